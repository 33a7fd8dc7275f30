"""The API group, and the labels, annotations and verbs that Legation reads or writes."""

from collections.abc import Mapping

GROUP = "solar.opendefense.cloud"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"

# What people write.
ROTATE = f"{GROUP}/rotate-agent-credential"
CREDENTIAL = f"{GROUP}/agent-credential"
REVOKED = "revoked"
TARGET_CREDENTIAL = f"{GROUP}/target-credential"
SPIRE_AGENT = f"{GROUP}/spire-agent"
INJECT_VERB = "inject-target-credential"
START = f"{GROUP}/start"
STOP = f"{GROUP}/stop"
ENROL = f"{GROUP}/enrol"
MIGRATE = f"{GROUP}/migrate"
ENROL_VERB = "enrol"
RESTART = f"{GROUP}/restart"
UPGRADE = f"{GROUP}/upgrade"
ALLOW_DOWNGRADE = f"{GROUP}/allow-downgrade"
ROTATE_CA = f"{GROUP}/rotate-ca"
ABANDON = f"{GROUP}/abandon-ca-rotation"
REPIN = f"{GROUP}/repin-url"
TAKE_INVENTORY = f"{GROUP}/take-inventory"

CANCEL = f"{GROUP}/cancel"
ADMINISTER_VERB = "administer"
INSPECT_VERB = "inspect"
APPROVED_BY = f"{GROUP}/approved-by"
REJECTED_BY = f"{GROUP}/rejected-by"
APPROVE_VERB = "approve"
APPROVE_STAGE = f"{GROUP}/approve-stage"
ROLLBACK_TO = f"{GROUP}/rollback-to"
HOST_FINALIZER = f"{GROUP}/machine"

# An object without this label is never adopted, changed or deleted.
MANAGED_BY = "app.kubernetes.io/managed-by"
MANAGER = "legation"
OURS = f"{MANAGED_BY}={MANAGER}"
COMPONENT = "app.kubernetes.io/component"
DELIVERY_RECORD = "delivery-record"  # the component of a Target's delivery record, and of its delivery key

# What the webhook writes on a ClusterChange and an AgentRun.
PROPOSED_BY = f"{GROUP}/proposed-by"
DECIDED = f"{GROUP}/decided"

# What it writes on a Release, and the first also on a ComponentVersion, a schedule and an inspection.
WRITTEN_BY = f"{GROUP}/written-by"
APPROVAL_REQUEST = f"{GROUP}/approval-request"
ROLLBACK_REQUEST = f"{GROUP}/rollback-request"

# On any kind, the ID of the last audit record. On that record's Event, the record itself.
AUDIT_ID = f"{GROUP}/audit-id"
AUDIT_RECORD = f"{GROUP}/audit-record"

# On a ComponentVersion that was discovered: its Registry, repository and tag.
DISCOVERED_FROM = f"{GROUP}/discovered-from"

# On an AgentRun or a ClusterChange, so that a restored one is never carried out, and on a run's output.
BOOKED = f"{GROUP}/booked"
OUTCOME = f"{GROUP}/outcome"
RUN = f"{GROUP}/run"

# A label on an AgentRunSchedule's runs, and the annotation on it that says which occurrences have been dealt with.
SCHEDULE = f"{GROUP}/schedule"
SCHEDULED_THROUGH = f"{GROUP}/scheduled-through"

# On a Target's children. The label may be shortened; the annotation of the same name never is.
TARGET = f"{GROUP}/target"
TARGET_UID = f"{GROUP}/target-uid"

# On the Flux objects in a rendered chart, for the agent to read.
RELEASE = f"{GROUP}/release"
REVISION = f"{GROUP}/revision"
PULL_LOGIN = f"{GROUP}/pull-login"
KEY_FINGERPRINT = f"{GROUP}/delivery-key-fingerprint"


def is_ours(labels: Mapping[str, str] | None) -> bool:
    return labels is not None and labels.get(MANAGED_BY) == MANAGER


def labels(component: str) -> dict[str, str]:
    return {MANAGED_BY: MANAGER, "app.kubernetes.io/part-of": "legation", COMPONENT: component}
