"""The chart's `changes` values."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated, Self

from legation.api import times


@dataclass(frozen=True)
class ChangeSettings:
    enabled: bool
    proposal_life: timedelta
    approval_life: timedelta

    @classmethod
    def from_flags(
        cls,
        changes: Annotated[bool, "Let ClusterChanges be proposed and carried out."] = False,
        proposal_ttl: Annotated[str, "How long a change waits for a decision."] = "24h",
        approval_ttl: Annotated[str, "How long after its approval it may begin."] = "15m",
    ) -> Self:
        return cls(
            enabled=changes,
            proposal_life=times.duration_setting("changes.proposalTTL", proposal_ttl, "1s", "744h"),
            approval_life=times.duration_setting("changes.approvalTTL", approval_ttl, "1s", "24h"),
        )
