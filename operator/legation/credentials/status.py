"""A Target's status, from what a reconcile found. No I/O."""

from datetime import datetime, timedelta

from legation.api import conditions, keys, times
from legation.api.base import Condition
from legation.api.conditions import AGENT_CONNECTED, CREDENTIAL_READY, READY, RELEASES_RENDERED
from legation.api.kubeconfig import Claims
from legation.api.target import AgentCredential, Target
from legation.credentials import plan
from legation.credentials.children import ROTATION, TokenSecret
from legation.errors import Stalled, Waiting
from legation.hub.reports import ReportSummary, is_connected
from legation.hub.status import not_ready
from legation.reasons import Reason

DISABLED = conditions.false(
    CREDENTIAL_READY, Reason.DISABLED, "Agent credentials are off; set controller.agent.apiserverURL to switch them on."
)
NOT_RENEWED = conditions.false(
    CREDENTIAL_READY,
    Reason.DISABLED,
    "controller.agent.apiserverURL is empty, so this Target's tokens work until they expire and are not renewed. "
    "Set it again, or revoke the Target.",
)
REVOKED = conditions.false(
    CREDENTIAL_READY,
    Reason.REVOKED,
    f"Revoked. To mint afresh, remove the annotation {keys.CREDENTIAL} the way it was set: in Git or with kubectl.",
)
REVOCATION_LIFTED = conditions.false(
    CREDENTIAL_READY,
    Reason.REVOKED,
    "The revocation is lifted. Minting starts 15 s later, when no old token is cached.",
)
_REPORTING = conditions.true(AGENT_CONNECTED, Reason.REPORTING, "The agent's heartbeat is current.")
RENDERING = conditions.unknown(RELEASES_RENDERED, Reason.RENDERING, "The charts are being rendered and pushed.")


def issued(current: TokenSecret, claims: Claims, asked: timedelta, awaited: str | None) -> Condition:
    message = f"Secret {current.key[1]} holds a token that expires at {times.stamp(claims.expires_at)}."
    if (granted := claims.expires_at - claims.issued_at) < asked - timedelta(seconds=5):
        message += f" The cluster caps tokens at {times.format_duration(granted)}."
    if awaited:
        message += f" Older tokens stay valid because {awaited}."
    return conditions.true(CREDENTIAL_READY, Reason.ISSUED, message)


def credential(target: Target, current: TokenSecret, claims: Claims, previous: int) -> AgentCredential:
    request, known = target.rotation_request, target.status.agent_credential
    handled = known.last_handled_rotation if known else None
    if request is not None and current.annotations.get(ROTATION) == plan.request_digest(request):
        handled = request[:256]
    return AgentCredential(
        secret_name=current.key[1],
        expires_at=claims.expires_at,
        renew_at=plan.renew_at(claims),
        lifetime=times.format_duration(claims.expires_at - claims.issued_at),
        previous=previous,
        last_handled_rotation=handled,
    )


def connection(report: ReportSummary | None, now: datetime) -> Condition:
    """AgentConnected. The message is the same for every heartbeat, so none causes a write."""
    if report is None or report.heard_at is None:
        return conditions.false(
            AGENT_CONNECTED, Reason.NEVER_REPORTED, "No agent has reported; see `legation target join`."
        )
    if is_connected(report, now):
        return _REPORTING
    message = f"No report since {times.stamp(report.heard_at)}; check the agent's log and its route to the hub."
    return conditions.false(AGENT_CONNECTED, Reason.HEARTBEAT_MISSED, message)


def summary(
    target: Target, identity: Condition | None, rendered: Condition, *, hold: Stalled | None, stalled: bool = False
) -> list[Condition]:
    """Ready, with Reconciling or Stalled. It does not wait for the agent, which is installed from a Ready Target."""
    needed = [] if identity is None or identity.reason == Reason.DISABLED else [identity]
    needed += [rendered] if target.registry_key else []
    problem = next((condition for condition in needed if not condition.holds), None)
    if hold and identity != REVOKED:
        return not_ready(hold)
    if identity is None:
        message = "Minting starts within 15 s, when no earlier token of this name is cached."
        return not_ready(Waiting(Reason.PROGRESSING, message))
    if problem is not None:
        return not_ready((Stalled if stalled or identity == REVOKED else Waiting)(problem.reason, problem.message))
    return [conditions.true(READY, Reason.RECONCILED, "The credential and the charts are up to date.")]
