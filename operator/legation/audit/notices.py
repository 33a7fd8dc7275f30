"""What people are told about, from an object's status. No I/O."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum

from legation.api import conditions, times
from legation.api.base import Reconciled
from legation.api.change import ClusterChange
from legation.api.host import AgentHost
from legation.api.release import Release
from legation.api.run import AgentRun
from legation.api.target import Target
from legation.api.trust import AgentTrust
from legation.reasons import Reason

_NEWS_LASTS = timedelta(days=1)
_RENEWAL_OVERDUE = timedelta(minutes=10)
_CA_WARNING = timedelta(days=7)


class NoticeType(StrEnum):
    APPROVAL_WAITING = "ApprovalWaiting"
    RUN_FAILED = "RunFailed"
    CHANGE_FAILED = "ChangeFailed"
    ROLLOUT_HALTED = "RolloutHalted"
    HOST_IN_ERROR = "HostInError"
    AGENT_SILENT = "AgentSilent"
    EXPIRY_NEAR = "ExpiryNear"


@dataclass(frozen=True, slots=True)
class Notice:
    type: NoticeType
    transition: str
    """Differs from one occurrence to the next, and stays the same while one lasts."""
    text: str
    begins: datetime | None = None
    """It is not told before this."""
    ends: datetime | None = None
    """Nor after this."""


def notices(one: Reconciled) -> Iterator[Notice]:
    ready = one.status.condition(conditions.READY)
    why = ready.message if ready else ""
    if isinstance(one, AgentRun | ClusterChange):
        yield from _of_work(one, why) if not ready or ready.reason != Reason.RESTORED else ()
    elif isinstance(one, Release):
        yield from _of_release(one)
    elif isinstance(one, AgentHost) and one.status.phase == "Error":
        yield Notice(NoticeType.HOST_IN_ERROR, one.status.last_handled_start or "", why)
    elif isinstance(one, AgentHost) and one.status.phase == "Offline":
        yield Notice(NoticeType.AGENT_SILENT, "", why)
    elif isinstance(one, Target) and not one.revoked:
        yield from _of_target(one)
    elif isinstance(one, AgentTrust) and (expiry := one.status.ca_expires_at):
        text = f"The gateway's CA expires at {times.stamp(expiry)}; see `legation trust status`."
        yield Notice(NoticeType.EXPIRY_NEAR, times.stamp(expiry), text, expiry - _CA_WARNING)


def _of_work(one: AgentRun | ClusterChange, why: str) -> Iterator[Notice]:
    status, is_run = one.status, isinstance(one, AgentRun)
    if status.phase in ("AwaitingApproval", "Proposed") and status.preview_digest:
        reason = f" Its reason: {one.spec.reason}" if isinstance(one, ClusterChange) else ""
        yield Notice(NoticeType.APPROVAL_WAITING, "", f"It was proposed by {status.proposed_by}.{reason}")
    elif status.phase == "Failed":
        ended = one.status.end_time if isinstance(one, AgentRun) else status.decided_at
        since = ended or one.metadata.creation_timestamp
        type = NoticeType.RUN_FAILED if is_run else NoticeType.CHANGE_FAILED
        yield Notice(type, "", why, ends=since + _NEWS_LASTS if since else None)


def _of_release(release: Release) -> Iterator[Notice]:
    if (rollout := release.status.rollout) is None:
        return
    if rollout.phase in ("Halted", "RolledBack"):
        yield Notice(NoticeType.ROLLOUT_HALTED, str(release.status.revision), rollout.message)
    stages = release.spec.rollout.stages if release.spec.rollout else ()
    is_gated = any(stage.name == rollout.stage and stage.approval_required for stage in stages)
    is_approved = any(stage.name == rollout.stage and stage.approved_by for stage in rollout.stages)
    if rollout.phase == "Waiting" and is_gated and not is_approved and not release.spec.suspend:
        yield Notice(NoticeType.APPROVAL_WAITING, f"{rollout.stage}@{rollout.revision}", rollout.message)


def _of_target(target: Target) -> Iterator[Notice]:
    connected = target.status.condition(conditions.AGENT_CONNECTED)
    if connected and connected.reason == Reason.HEARTBEAT_MISSED:
        yield Notice(NoticeType.AGENT_SILENT, connected.message, connected.message)
    if (held := target.status.agent_credential) is None:
        return
    if held.previous and held.lifetime:
        # A token is renewed with a fifth of its life left, so this is halfway from there to the old one's end.
        lifetime = times.parse_duration(held.lifetime)
        text = "Its agent has not taken up the new token, and is locked out once the old one expires."
        yield Notice(NoticeType.EXPIRY_NEAR, held.secret_name, text, held.expires_at - lifetime * 0.9)
    else:
        text = f"Its token expires at {times.stamp(held.expires_at)}, and has not been renewed."
        overdue = held.renew_at + min(_RENEWAL_OVERDUE, (held.expires_at - held.renew_at) / 2)
        yield Notice(NoticeType.EXPIRY_NEAR, held.secret_name, text, overdue)
