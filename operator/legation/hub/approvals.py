"""What a decision on a ClusterChange or an AgentRun comes to. `admission/approvals.py` says who may make one."""

from datetime import datetime

from legation.api import approval, keys
from legation.api.base import Metadata
from legation.errors import Stalled
from legation.reasons import Reason


def rejection(metadata: Metadata) -> Stalled | None:
    who = metadata.annotations.get(keys.REJECTED_BY)
    return None if who is None else Stalled(Reason.REJECTED, f"{who} rejected it")


def approved_at(metadata: Metadata, preview: str | None) -> datetime | None:
    """None until it is approved. Raises Stalled if the approver was shown anything but this preview."""
    if keys.APPROVED_BY not in metadata.annotations:
        return None
    if (decided := approval.decided(metadata)) is None or decided[1] != preview:
        raise Stalled(Reason.PREVIEW_CHANGED, "The approval is not for its preview")
    return decided[0]


def status_fields(metadata: Metadata) -> dict[str, object]:
    notes, decided = metadata.annotations, approval.decided(metadata)
    return {
        "proposed_by": notes.get(keys.PROPOSED_BY),
        "approved_by": notes.get(keys.APPROVED_BY),
        "rejected_by": notes.get(keys.REJECTED_BY),
        "decided_at": decided[0] if decided else None,
    }
