"""Condition types, and how a fresh set of conditions replaces the stored one."""

from collections.abc import Iterable
from datetime import datetime

from legation.api.base import Condition, Status

READY = "Ready"
RECONCILING = "Reconciling"
STALLED = "Stalled"
CREDENTIAL_READY = "AgentCredentialReady"
RELEASES_RENDERED = "ReleasesRendered"
RELEASES_HEALTHY = "ReleasesHealthy"
HEALTHY = "Healthy"
DISCOVERED = "Discovered"
PULL_SECRET_DELIVERED = "PullSecretDelivered"
DELIVERY_KEY_APPLIED = "DeliveryKeyApplied"
AGENT_CONNECTED = "AgentConnected"
WORKLOADS_REGISTERED = "WorkloadsRegistered"
KUBERNETES_READY = "KubernetesReady"
UPGRADED = "Upgraded"
CHANGES_READY = "ChangesReady"
SUCCEEDED = "Succeeded"
SPEC_APPLIED = "SpecApplied"
ROUTES_READY = "RoutesReady"
CREDENTIALS_VALID = "CredentialsValid"
SUBNET_READY = "SubnetReady"

UNREMARKABLE = frozenset(
    {
        "AwaitingAgent",
        "AwaitingApproval",
        "AwaitingCredential",
        "AwaitingSpire",
        "AwaitingWindow",
        "AwaitingWorker",
        "ChangesOff",
        "Checking",
        "Disabled",
        "Installing",
        "NeverReported",
        "NoGateway",
        "NotChecked",
        "PendingRestart",
        "NoRegistry",
        "NoTargets",
        "NotConnected",
        "NotOnline",
        "Queued",
        "ReadingInventory",
        "Rendering",
        "RollingOut",
        "Running",
        "Suspended",
        "Upgrading",
        "Verifying",
        "WorkloadsNotReported",
    }
)
"""Reasons for which a condition is not true although nothing is wrong. They post no event."""

_MESSAGE_LIMIT = 2000


def true(type: str, reason: str, message: str) -> Condition:
    return Condition(type=type, status="True", reason=reason, message=message[:_MESSAGE_LIMIT])


def false(type: str, reason: str, message: str) -> Condition:
    return Condition(type=type, status="False", reason=reason, message=message[:_MESSAGE_LIMIT])


def unknown(type: str, reason: str, message: str) -> Condition:
    return Condition(type=type, status="Unknown", reason=reason, message=message)


def stamped(known: Status, fresh: Iterable[Condition], *, generation: int, now: datetime) -> tuple[Condition, ...]:
    """`fresh`, ready to store. A transition time advances only where the status flipped."""

    def since(new: Condition) -> datetime:
        old = known.condition(new.type)
        if old is not None and old.status == new.status and old.last_transition_time is not None:
            return old.last_transition_time
        return now.replace(microsecond=0)

    return tuple(
        new.model_copy(update={"observed_generation": generation, "last_transition_time": since(new)}) for new in fresh
    )
