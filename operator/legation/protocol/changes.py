"""What the hub and the agent that carries a change out tell each other."""

from typing import Annotated, Literal

from pydantic import Field

from legation.api.base import Changeable, Key, Model
from legation.api.change import MAX_STEPS, Preview, Step, StepResult

JOB_TYPE = "cluster_change"
LOGINS = "config/logins"
KEY_FILE = "state/changes.v1.key"
ChangeId = Annotated[str, Field(pattern="^[0-9a-f]{24}$")]


def login_purpose(agent_id: str, target: Key) -> list[str]:
    """What `legation change seal` seals a login for."""
    return ["changes-login", agent_id, *target]


def reading_purpose(agent_id: str, change_id: str) -> list[str]:
    """What the hub seals the read-only login for."""
    return ["changes-preview", agent_id, change_id]


class Journal(Changeable):
    """How far carrying it out has come. It is recorded before and after each step."""

    steps: Annotated[tuple[StepResult, ...], Field(max_length=MAX_STEPS)] = ()
    reason: Annotated[str, Field(max_length=64, pattern="^([A-Z][a-zA-Z]*)?$")] = ""
    """Set once it has ended: Applied, or why not."""
    message: Annotated[str, Field(max_length=2000)] = ""

    @property
    def progress(self) -> int:
        """It never falls from one journal to the next, so one that arrives late or again can be told."""
        return sum({"NotRun": 0, "Started": 1}.get(step.state, 2) for step in self.steps)


class Task(Model):
    stage: Literal["Preview", "Apply"]
    target: Key
    namespaces: tuple[str, ...]
    steps: tuple[Step, ...]
    sealed_login: str | None = None
    login_name: Annotated[str, Field(pattern=r"^[a-z0-9][-a-z0-9.]*$")] | None = None
    server: str = ""
    previews: tuple[Preview, ...] = ()


class ChangeMessage(Model):
    """With only an ID and a claim, it asks for the Task. The first claim of an approved change is the only one."""

    id: ChangeId
    claim: Annotated[str, Field(pattern="^[0-9a-f]{32}$")]
    previews: Annotated[tuple[Preview, ...], Field(max_length=MAX_STEPS)] | None = None
    journal: Journal | None = None
