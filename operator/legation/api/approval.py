"""What a ClusterChange and an AgentRun share when a person must approve them."""

from datetime import datetime
from typing import Literal

from legation.api import keys
from legation.api.base import Metadata

Approval = Literal["Required", "AfterCheck"]
DECISIONS = (keys.APPROVED_BY, keys.REJECTED_BY)


def decided(metadata: Metadata) -> tuple[datetime, str] | None:
    """When, and for which preview. The webhook writes this."""
    try:
        moment, _, preview = metadata.annotations[keys.DECIDED].partition(" ")
        return datetime.strptime(moment, "%Y-%m-%dT%H:%M:%S%z"), preview
    except (KeyError, ValueError):
        return None
