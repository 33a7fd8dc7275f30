"""Where a rollout stands, in words."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from legation.api.rollout import Phase
from legation.rollouts.members import Member

_NAMED = 3


@dataclass(frozen=True)
class Progress:
    phase: Phase
    reason: str
    message: str
    stage: str | None = None
    due: datetime | None = None
    """When it may change with nothing else happening."""
    awaited: int = 0
    """How many Targets must yet become healthy for the stage to go on."""


def named(troubles: Iterable[tuple[Member, object]]) -> str:
    """The first few Targets, each with what is wrong."""
    found = [f"Target {member}: {str(why).rstrip('.')}." for member, why in troubles]
    return " ".join(found[:_NAMED]) + (f" And {len(found) - _NAMED} more." if len(found) > _NAMED else "")
