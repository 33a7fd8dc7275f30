"""When to mint and what to retire. Pure decisions that take `now`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from legation.api import names
from legation.api.kubeconfig import Claims
from legation.credentials.children import ROTATION, TokenSecret
from legation.hub.reports import ReportSummary
from legation.hub.results import Withdrawal

Cause = Literal["First", "Requested", "Renewal", "Replaced", "Recipient", "Withdrawn"]


@dataclass(frozen=True)
class Mint:
    serial: int
    cause: Cause


@dataclass(frozen=True)
class Keep:
    until: datetime


def renew_at(claims: Claims) -> datetime:
    """When 20% is left of the lifetime that the cluster granted, whatever was asked for."""
    return (claims.issued_at + (claims.expires_at - claims.issued_at) * 0.8).replace(microsecond=0)


def request_digest(request: str) -> str:
    """How a value of the rotate annotation, which may be of any length, is recorded on a Secret."""
    return names.digest(request, length=32)


def newest_minted(secrets: Sequence[TokenSecret]) -> TokenSecret | None:
    return max((secret for secret in secrets if not secret.is_empty), key=lambda secret: secret.serial, default=None)


def usable(
    secrets: Sequence[TokenSecret], *, last_serial: int, works: Callable[[TokenSecret], bool]
) -> TokenSecret | None:
    """The credential to hand out. An older one never takes the place of a newer one that was lost."""
    newest = newest_minted(secrets)
    return newest if newest is not None and newest.serial >= last_serial and works(newest) else None


def plan_minting(
    secrets: Sequence[TokenSecret],
    current: TokenSecret | None,
    *,
    last_serial: int,
    request: str | None,
    now: datetime,
    recipient: str | None = None,
    withdrawn: str | None = None,
) -> Mint | Keep:
    newest = newest_minted(secrets)
    used = max(last_serial, newest.serial if newest else 0)
    serial = max([used + 1, *(secret.serial for secret in secrets if secret.is_empty)])
    if current is None or current.claims is None:
        return Mint(serial, "Replaced" if used else "First")
    if current.recipient != recipient:
        return Mint(serial, "Recipient")
    if current.claims.id == withdrawn:
        return Mint(serial, "Withdrawn")
    if request is not None and request_digest(request) != current.annotations.get(ROTATION):
        return Mint(serial, "Requested")
    due = renew_at(current.claims)
    return Keep(until=due) if now < due else Mint(serial, "Renewal")


def missing_proof(
    current: TokenSecret, report: ReportSummary | None, token_revisions: Mapping[str, str | None] | None
) -> str | None:
    """What is still missing from the proof that the agent has moved to `current`, or None if nothing is."""
    if token_revisions is None:
        return "the charts are being rendered"
    reported = {name: (revision, problem) for name, revision, problem, *_ in report.releases} if report else {}
    for name, revision in token_revisions.items():
        if revision is None:
            return f"no chart of release {name} carries the new token yet"
        seen, problem = reported.get(name, (None, None))
        if seen != revision or problem:
            return f"release {name} is not reported ready on revision {revision}" + (f" ({problem})" if problem else "")
    if report is None or current.claims is None or report.credential_id != current.claims.id:
        return "no report has been written with the new token"
    return None


def unprovable_token(withdrawal: Withdrawal | None, *, delivered: bool, silent: bool) -> str | None:
    """The withdrawn token, if nothing is left that could prove its successor.

    An agent that falls silent after a Release has lost the token may have been uninstalled with that Release.
    """
    return withdrawal.token if withdrawal and (not delivered or (withdrawal.by_release and silent)) else None


def plan_retirement(
    secrets: Sequence[TokenSecret], current: TokenSecret, *, proven: bool, now: datetime, unprovable: str | None = None
) -> list[TokenSecret]:
    """Without proof only Secrets that can serve nobody go, which bounds their number while a Target is offline.

    So do the one with the token `unprovable`, and those before it.
    """
    last = max((secret.serial for secret in secrets if unprovable and secret.token_id == unprovable), default=0)
    older = (secret for secret in secrets if secret.serial < current.serial)
    return [s for s in older if proven or s.serial <= last or s.is_empty or s.terminating or s.expired(now)]
