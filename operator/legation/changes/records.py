"""What the hub must not forget about a change."""

from datetime import datetime

from legation.api import names
from legation.api.base import Changeable, Key
from legation.api.change import Phase, Preview
from legation.errors import Blocked
from legation.hub.cache import Cache
from legation.hub.record_format import Format
from legation.hub.secret_store import SecretStore
from legation.protocol.changes import Journal
from legation.reasons import Reason


class ChangeRecord(Changeable):
    id: str
    change: Key
    target: Key
    runner: str | None = None
    """The ID of the agent that carries it out: a host's, or the cluster's own."""
    server: str = ""
    previews: tuple[Preview, ...] = ()
    approved_until: datetime | None = None
    claim: str | None = None
    """Set once, as carrying it out begins."""
    login: str = ""
    """Names the login that was used."""
    journal: Journal = Journal()
    heard_at: datetime | None = None
    ending: Phase | None = None

    @property
    def preview_digest(self) -> str | None:
        shown = (preview.model_dump_json() for preview in self.previews)
        return names.digest(self.id, self.server, *shown, length=32) if self.previews else None

    def ended(self, phase: Phase, reason: str, message: str) -> "ChangeRecord":
        """The first ending stands."""
        return (
            self
            if self.ending
            else self.but(ending=phase, journal=self.journal.but(reason=reason, message=message[:2000]))
        )

    def stopped(self, phase: Phase, error: Blocked) -> "ChangeRecord":
        """Ended, unless it has just begun after all."""
        return self if self.claim else self.ended(phase, error.reason, str(error))

    def with_journal(self, journal: Journal, now: datetime) -> "ChangeRecord":
        if journal.progress < self.journal.progress and not journal.reason:
            return self
        ending = ("Applied" if journal.reason == Reason.APPLIED else "Failed") if journal.reason else None
        return self.but(journal=journal, heard_at=now, ending=ending)


FORMAT = Format(
    ChangeRecord,
    "change.v1.json",
    "id change target runner server previews approvedUntil claim login journal heardAt ending",
)


class ChangeRecords(SecretStore[ChangeRecord]):
    def __init__(self, cache: Cache) -> None:
        super().__init__(cache, "change", FORMAT)
        self.by_change = self.informer.index(lambda stored: stored.value.change)
        self.by_target = self.informer.index(lambda stored: stored.value.target)
        self.open_by_runner = self.informer.index(lambda stored: None if stored.value.ending else stored.value.runner)
