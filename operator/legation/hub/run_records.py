"""What the hub must not forget about a run."""

from collections.abc import Iterator
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import Field

from legation.api import names
from legation.api.approval import Approval
from legation.api.base import Changeable, Key, Model
from legation.api.run import Phase, Recap, SuggestedLimit, TaskFailure
from legation.api.target import ManagedRef
from legation.hub.cache import Cache
from legation.hub.record_format import Format
from legation.hub.secret_store import SecretStore
from legation.protocol.signing import PrivateKeys
from legation.protocol.work import Listing


class Slot(Model):
    """When a run may start."""

    opens: datetime
    closes: datetime
    window: str | None = None
    """A digest of the ChangeWindow's spec that this was worked out from."""


class Cluster(Model):
    """A managed one, or the Secret with a login for this server."""

    managed: ManagedRef | None = None
    secret: str | None = None
    server: str | None = None


class Tree(Model):
    playbook: str
    parts: int = 0
    """How many Secrets hold it. A playbook in the spec needs none."""
    commit: str | None = None
    digest: str | None = None


class Worker(Changeable):
    keys: Annotated[PrivateKeys, Field(repr=False)]
    ca_bundle: str = ""
    notice: str = ""
    """Why it stands in for an agent."""
    started: bool = False


class Lease(Changeable):
    claim: str
    started_at: datetime
    heard_at: datetime
    enrolment: str | None = None
    account: bool = False
    """The run's ServiceAccount may still be on its cluster."""
    told_to_stop: bool = False
    """Its executor has been answered that the run is cancelled."""


class Output(Changeable):
    chunks: int = 0
    size: int = 0
    page: int = 0
    page_size: int = 0
    page_uid: str | None = None
    cut: bool = False
    refusal: str | None = None
    """Why the next chunk could not be stored."""
    unsent: int = 0
    """How many bytes the executor had left when it finished, if it said."""
    digest: str = ""


class Ending(Model):
    phase: Phase
    reason: str
    message: str
    at: datetime
    recap: tuple[Recap, ...] = ()
    failures: tuple[TaskFailure, ...] = ()
    suggested_limits: tuple[SuggestedLimit, ...] = ()


class Review(Changeable):
    """The way to an approval."""

    mode: Approval
    variables: str = ""
    """A digest of those from Secrets. It is in no preview's digest, from which a value could then be guessed."""
    check: tuple[Recap, ...] | None = None
    preview: str | None = None
    """The digest that an approval must name. It is set once all that the approver is shown is there."""
    output: str | None = None
    """The output's digest at that time."""
    approved_by: str | None = None
    """Here too, since an executor may claim the run before its status is written."""


class RunRecord(Changeable):
    id: str
    run: Key
    slot: Slot | None = None
    """None for a run that ended without being booked."""
    host: str | None = None
    """The AgentHost that is to carry it out, unless the worker does."""
    cluster: Cluster | None = None
    tree: Tree | None = None
    worker: Worker | None = None
    lease: Lease | None = None
    output: Output = Output()
    ending: Ending | None = None
    tidied: bool = False
    stage: Literal["inventory", "check"] | None = None
    """What an executor is needed for before the run itself. Each stage has a lease of its own."""
    listing: Listing | None = None
    review: Review | None = None
    job_made: bool = False
    """The worker's Job of an earlier stage may be left."""

    @property
    def had_worker(self) -> bool:
        return self.job_made or self.worker is not None

    @property
    def is_stage_done(self) -> bool:
        """Whether its executor has delivered, and the reconciler has yet to go on."""
        checked = self.review is not None and self.review.check is not None
        return (self.stage == "inventory" and self.listing is not None) or (self.stage == "check" and checked)

    @property
    def awaits_approval(self) -> bool:
        return self.review is not None and self.review.preview is not None and not self.review.approved_by

    @property
    def host_key(self) -> Key | None:
        return (self.run[0], self.host) if self.host and self.worker is None else None

    @property
    def agent_id(self) -> str | None:
        return names.agent_id(*self.host_key) if self.host_key else None

    def ended(self, phase: Phase, reason: str, message: str, now: datetime, **details: Any) -> "RunRecord":
        """The first ending stands."""
        ending = Ending(phase=phase, reason=reason, message=message, at=now, **details)
        return self if self.ending else self.but(ending=ending, listing=None)

    def never_started(self, reason: str, message: str, now: datetime, **details: Any) -> "RunRecord":
        """Failed, unless it has just been claimed after all."""
        return self if self.lease else self.ended("Failed", reason, message, now, **details)


def object_name(run_id: str) -> str:
    """Of a run's record, and of its worker's Job and Secret."""
    return f"legation-run-{run_id}"


FORMAT = Format(RunRecord, "booking.v1.json", "id run slot host cluster tree worker lease output ending tidied")


class RunRecords(SecretStore[RunRecord]):
    def __init__(self, cache: Cache) -> None:
        super().__init__(cache, "run", FORMAT)
        self.by_run = self.informer.index(lambda stored: stored.value.run)
        self._open = self.informer.index(lambda stored: None if stored.value.ending else stored.value.agent_id or "")

    def open_for(self, agent_id: str | None) -> list[RunRecord]:
        """Those that have not ended. None stands for the worker."""
        return [stored.value for stored in self._open[agent_id or ""]]

    def held_by(self, agent_id: str) -> int:
        """How many runs this agent has claimed and not finished."""
        return sum(record.lease is not None for record in self.open_for(agent_id))

    def worker_bundles(self) -> Iterator[tuple[Key, str]]:
        """Each run that the hub's worker has, and the CAs that its Job was given. A Job takes no update."""
        return ((record.run, record.worker.ca_bundle) for record in self.open_for(None) if record.worker)
