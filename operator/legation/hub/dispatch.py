"""The Protocols by which the gateway offers work to agents, and by which runs ask about hosts."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Protocol

from legation.api.host import AgentHost
from legation.api.hostclass import AgentHostClass, ManagedCluster, Network
from legation.api.login import Login
from legation.hub.host_records import HostRecord
from legation.protocol.clusters import Offer
from legation.protocol.messages import PublicKeys, Report


@dataclass(frozen=True)
class Executor:
    """One whose signature the gateway has checked."""

    id: str
    keys: PublicKeys
    host: HostRecord | None
    """None for the hub's worker."""


class Dispatcher(Protocol):
    """The runs feature provides one, and so does the changes feature."""

    def offers(self, host: HostRecord, report: Report) -> tuple[str, ...]:
        """The IDs of the work that this agent may take now."""

    def listen(self, changed: Callable[[str], None]) -> None:
        """Call `changed` with the ID of an agent whose offers may have changed."""


class ClusterDispatcher(Protocol):
    """The changes feature provides one, and so does the inspections feature."""

    def offers_to_cluster(self, agent_id: str) -> list[Offer]:
        """The work that this cluster's agent may take now."""

    def listen(self, changed: Callable[[str], None]) -> None:
        """Call `changed` with the ID of an agent whose offers may have changed."""


class HostAvailability(Protocol):
    def is_up_within(self, host: AgentHost, start: datetime, end: datetime) -> bool:
        """Whether, as things stand, it takes work at some time in that span. Raises Blocked if that cannot be told."""

    async def cluster_login(self, host_class: AgentHostClass, cluster: ManagedCluster, origin: Network | None) -> Login:
        """For a host in the subnet `origin`, or with None for the hub.

        Raises Stalled if a person must act, and any other Failure if it is worth asking again.
        """
