"""Which revision of a Release each Target is to have. The feature rollouts writes it, and delivery goes by it alone.

The record and each revision are Secrets in the operator's namespace, where no tenant can write. They go by the
Release's name, so they outlast a restore.
"""

from collections.abc import Callable, Mapping
from datetime import datetime

from legation.api import names
from legation.api.base import Changeable, Key, Model
from legation.api.rollout import LAST_STAGE, Rollout
from legation.hub import revisions
from legation.hub.cache import Cache
from legation.hub.record_format import Format
from legation.hub.revisions import Revision
from legation.hub.secret_store import SecretStore


class HistoryEntry(Changeable):
    number: int
    digest: str
    """Of the revision, whose Secret is named for it."""
    chart: str
    created_at: datetime
    authors: tuple[str, ...] = ()
    passed: bool = False


class Pin(Model):
    """Targets that have another revision than their stage as a whole has been given."""

    stage: str
    revision: int | None = None
    given_at: datetime | None = None
    """For those that are being updated."""
    targets: str
    """Their IDs, with spaces between."""


class Rollback(Model):
    to: int
    because: str
    spec: str
    """A digest of the spec that it holds for."""


class RolloutRecord(Changeable):
    release: Key
    history: tuple[HistoryEntry, ...] = ()
    """The last one is the present spec's."""
    stable: int | None = None
    """The last revision that every Target was given."""
    revision: int | None = None
    """The one that is being rolled out, or else the stable one."""
    strategy: Rollout | None = None
    stage: int = 0
    stage_revisions: dict[str, int] = {}
    """What each stage as a whole has been given since the stable revision."""
    pins: tuple[Pin, ...] = ()
    opened_at: datetime | None = None
    """When the stage under way was given the revision, if it takes it all at once."""
    healthy_since: datetime | None = None
    """When its soak began."""
    unsteady_since: datetime | None = None
    """When a Target first broke the soak, unless it has since lasted for a whole `progressDeadline`."""
    failed: str = ""
    """The IDs of the Targets that have failed on the revision, and have not been healthy since."""
    approvals: dict[str, str] = {}
    """Who approved which stage."""
    suspended: bool = False
    rollback: Rollback | None = None
    handled: dict[str, str] = {}
    """The last value of each annotation by which the webhook passes on a request."""

    def entry(self, number: int | None) -> HistoryEntry | None:
        return next((entry for entry in self.history if entry.number == number), None)

    def stage_of(self, labels: Mapping[str, str]) -> str:
        return self.strategy.stage_of(labels) if self.strategy else LAST_STAGE

    def pins_by_target(self) -> dict[str, Pin]:
        return {id: pin for pin in self.pins for id in pin.targets.split()}

    def revision_for(self, target: Key, labels: Mapping[str, str]) -> int | None:
        """None while the first rollout has not reached it."""
        id = target_id(target)
        return self.revision_in(self.stage_of(labels), next((pin for pin in self.pins if id in pin.targets), None))

    def revisions_for(self) -> Callable[[Key, Mapping[str, str]], int | None]:
        """`revision_for`, for use on many Targets."""
        pins = self.pins_by_target()
        return lambda target, labels: self.revision_in(self.stage_of(labels), pins.get(target_id(target)))

    def revision_in(self, stage: str, pin: Pin | None) -> int | None:
        """A Target that moves to another stage gets what that one has, unless the Release is suspended."""
        if pin and (pin.stage == stage or self.suspended):
            return pin.revision
        return self.stage_revisions.get(stage, self.stable)


def target_id(target: Key) -> str:
    """Short, so that one Secret has room for 50,000."""
    return names.digest(*target, length=16)


def record_id(release: Key) -> str:
    return names.digest(*release, length=32)


_FIELDS = (
    "release history stable revision strategy stage stageRevisions pins openedAt healthySince unsteadySince "
    "failed approvals suspended rollback handled"
)


class RolloutRecords:
    def __init__(self, cache: Cache) -> None:
        self.records = SecretStore(cache, "rollout", Format(RolloutRecord, "rollout.v1.json", _FIELDS))
        self.revisions = SecretStore(cache, "revision", revisions.FORMAT)

    def of(self, release: Key) -> RolloutRecord | None:
        return self.records.get(record_id(release))

    def revision(self, record: RolloutRecord, number: int | None) -> Revision | None:
        entry = record.entry(number)
        return self.revisions.get(entry.digest) if entry else None
