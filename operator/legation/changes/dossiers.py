"""What the hub must not forget about a change."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from legation.api import names
from legation.api.base import Changeable, Key
from legation.api.change import Phase, Preview
from legation.errors import Blocked
from legation.fleet.stored import Format
from legation.fleet.vault import Vault
from legation.fleet.view import Fleet
from legation.protocol.changes import Journal


@dataclass(frozen=True)
class ChangeSettings:
    enabled: bool
    proposal_life: timedelta
    approval_life: timedelta


class Dossier(Changeable):
    id: str
    change: Key
    target: Key
    runner: str | None = None
    """The ID of the agent that keeps the login."""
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

    def ended(self, phase: Phase, reason: str, message: str) -> "Dossier":
        """The first ending stands."""
        return (
            self
            if self.ending
            else self.but(ending=phase, journal=self.journal.but(reason=reason, message=message[:2000]))
        )

    def stopped(self, phase: Phase, error: Blocked) -> "Dossier":
        """Ended, unless it has just begun after all."""
        return self if self.claim else self.ended(phase, error.reason, str(error))

    def with_journal(self, journal: Journal, now: datetime) -> "Dossier":
        ending = ("Applied" if journal.reason == "Applied" else "Failed") if journal.reason else None
        return self.but(journal=journal, heard_at=now, ending=ending)


FORMAT = Format(
    Dossier,
    "change.v1.json",
    "id change target runner server previews approvedUntil claim login journal heardAt ending",
)


class Dossiers(Vault[Dossier]):
    def __init__(self, fleet: Fleet) -> None:
        super().__init__(fleet, "change", FORMAT)
        self.by_change = self.store.index(lambda kept: kept.value.change)
        self.by_target = self.store.index(lambda kept: kept.value.target)
        self.open_by_runner = self.store.index(lambda kept: None if kept.value.ending else kept.value.runner)
