"""What differs between the types of run. Booking, leases, output and clean-up are the same for all."""

from abc import ABC, abstractmethod
from datetime import datetime

from legation.api.base import Json
from legation.api.host import AgentHost
from legation.api.run import AgentRun
from legation.errors import Blocked
from legation.hub.author import Author
from legation.hub.context import Hub
from legation.hub.run_records import Cluster, RunRecord
from legation.protocol.work import Credentials


class RunType(ABC):
    falls_back_to_worker = False
    """Whether the hub's worker stands in for an agent that has an `obstacle`. Otherwise the run waits for its agent."""

    def __init__(self, hub: Hub) -> None:
        self._hub = hub

    @abstractmethod
    def matches(self, run: AgentRun) -> bool: ...

    @abstractmethod
    async def admit(self, author: Author, run: AgentRun) -> None:
        """Check a new run's own section of the spec. Raises an AdmissionError."""

    @abstractmethod
    def choose_agent(self, run: AgentRun) -> tuple[str | None, str]:
        """The AgentHost's name, or None with why there is none."""

    @abstractmethod
    async def book(self, run: AgentRun) -> Cluster | None:
        """Check the run's credentials, so that a mistake shows now and not in its window. Returns what is pinned."""

    @abstractmethod
    async def job(self, run: AgentRun, record: RunRecord) -> tuple[Json, Credentials]:
        """The fields of the Job that belong to this type, and the credentials, which are read or minted only now."""

    def lasting_obstacle(self, run: AgentRun, host: AgentHost) -> Blocked | None:
        """Why this host could not take the run even if it were online."""
        return None

    def obstacle(self, run: AgentRun, record: RunRecord, now: datetime) -> Blocked | None:
        """Why the booked agent cannot take the run now. The reason `Starting` means that it is worth waiting for."""
        return None

    async def clean_up(self, record: RunRecord) -> None:  # noqa: B027
        """Remove what an ended run has left outside the hub. This is called with the records of every type."""
