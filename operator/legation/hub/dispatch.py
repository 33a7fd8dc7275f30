"""What runs, changes, hosts, the gateway and the webhook need of each other. `app.py` connects them."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Protocol

from legation.api.base import Json
from legation.api.host import AgentHost
from legation.api.hostclass import AgentHostClass, ManagedCluster
from legation.api.login import Login
from legation.api.run import AgentRun
from legation.hub.host_records import HostRecord
from legation.protocol.messages import PublicKeys, Report
from legation.protocol.work import RunAction


@dataclass(frozen=True)
class Executor:
    """One whose signature the gateway has checked."""

    id: str
    keys: PublicKeys
    host: HostRecord | None
    """None for the hub's worker."""


class RunDispatch(Protocol):
    def offers(self, host: HostRecord, report: Report) -> tuple[str, ...]:
        """The IDs of the runs that this agent may claim now."""

    def held_by(self, agent_id: str) -> int: ...

    def listen(self, changed: Callable[[str], None]) -> None:
        """Call `changed` with the ID of an agent whose runs have changed."""

    def executor_of(self, run_id: str) -> str | PublicKeys:
        """The agent's ID, or the keys of the worker's Job. Raises NotYours."""

    async def answer(self, run_id: str, action: RunAction, executor: Executor, body: bytes) -> Json: ...

    def check(self, run: AgentRun, now: datetime) -> str | None:
        """Raises Blocked if nothing would carry out this new run. Returns what it will wait for, if anything."""


class ChangeDispatch(Protocol):
    def offers(self, agent_id: str, report: Report) -> tuple[str, ...]:
        """The IDs of the changes that this agent is to preview or carry out now."""

    def listen(self, changed: Callable[[str], None]) -> None: ...

    async def answer(self, agent: Executor, body: bytes) -> Json: ...


class HostAvailability(Protocol):
    def is_up_within(self, host: AgentHost, start: datetime, end: datetime) -> bool:
        """Whether, as things stand, it takes work at some time in that span. Raises Blocked if that cannot be told."""

    async def cluster_login(self, host_class: AgentHostClass, cluster: ManagedCluster) -> Login:
        """Raises Blocked if a person must act, and any other Failure if it is worth asking again."""
