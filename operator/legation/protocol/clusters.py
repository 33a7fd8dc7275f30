"""The gateway's routes for a cluster's own agent, and their bodies. Unknown fields are ignored."""

from typing import Annotated, Literal

from pydantic import Field

from legation.api.base import Model
from legation.api.inspection import MAX_ANSWER, TargetInspectionSpec
from legation.protocol.messages import LONGEST_WAIT

MAX_WORK = 16
"""How much an agent has under way at once."""
MAX_BODY = MAX_ANSWER + 1024
Action = Literal["poll", "change", "inspection"]
_Id = Annotated[str, Field(pattern="^[0-9a-f]{24}$")]


def path(agent_id: str, action: Action) -> str:
    return f"/v1/clusters/{agent_id}/{action}"


class Work(Model):
    id: _Id
    stage: Annotated[str, Field(max_length=16)]
    """Inspect, or for a change Preview or Apply."""


class Offer(Work):
    request: TargetInspectionSpec | None = None
    """For an inspection. A change is asked for by its ID."""

    @property
    def work(self) -> Work:
        return Work(id=self.id, stage=self.stage)


class Poll(Model):
    """The answer is held for up to `wait` seconds while there is nothing to offer."""

    under_way: Annotated[tuple[Work, ...], Field(max_length=MAX_WORK)] = ()
    wait: Annotated[int, Field(ge=0, le=LONGEST_WAIT)] = 0


class Offers(Model):
    offers: tuple[Offer, ...] = ()


class Inspected(Model):
    id: _Id
    answer: Annotated[str, Field(min_length=1, max_length=MAX_ANSWER, repr=False)]
    status: Annotated[int, Field(ge=100, le=599)]
    """The answer's HTTP status, for the audit trail."""
