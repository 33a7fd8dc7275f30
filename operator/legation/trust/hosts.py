"""Whether a host's agent has the present settings. No I/O."""

from collections.abc import Set
from dataclasses import dataclass
from datetime import datetime

from legation.hub.heartbeats import Heartbeat
from legation.hub.host_records import HostRecord
from legation.protocol.settings import Trust


@dataclass(frozen=True)
class Lag:
    why: str
    needs_recreate: bool = False
    awaited: bool = True
    """Whether a rotation waits for it. One that is locked out already has nothing to lose."""


def is_live(record: HostRecord) -> bool:
    """Whether an agent has, or may be about to start with, CAs that it was given."""
    return bool(record.agent or record.code or record.node or record.migration)


def lag_of(
    record: HostRecord, heartbeat: Heartbeat | None, wanted: Trust, signers: Set[str], now: datetime
) -> Lag | None:
    """`signers` are the CAs of which an agent must have one to connect."""
    digest = wanted.digest
    if record.machine is None and (record.code or record.migration or (record.node and record.node.handover)):
        return Lag("It is being enrolled, by a script that may be older.")
    if heartbeat is None:
        launched_with = record.machine.settings_digest if record.machine else None
        return None if launched_with == digest else Lag("It is starting, with older settings.")
    report = heartbeat.report
    if report.trusted_until is not None and report.trusted_until <= now:
        return Lag("Every CA that it trusts has expired.", needs_recreate=True, awaited=False)
    # An agent from before updates knows nothing of `serving`, and cannot be asked to connect anew.
    if report.settings_digest == (digest if report.boot else wanted.model_copy(update={"serving": ""}).digest):
        return None
    if report.authorities and signers and not signers & set(report.authorities) and not heartbeat.is_fresh(now):
        return Lag("It does not trust the gateway's CA.", needs_recreate=True, awaited=False)
    if not report.boot:
        return Lag("Its agent is too old to take updates.", needs_recreate=True)
    if report.refused.digest == digest:
        return Lag(f"It went back to its last settings: {report.refused.error}")
    return Lag("It has not acknowledged yet." if heartbeat.is_fresh(now) else "It is offline.")
