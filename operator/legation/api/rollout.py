"""How a Release reaches its Targets in stages, and how far it has come."""

from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from legation.api.base import LABEL, Duration, LocalRef, Model, keyed_by, rules
from legation.api.selector import Selector

LAST_STAGE = "remaining"
"""The name of the stage of those Targets that no listed stage matches."""
PROGRESS_DEADLINE = "15m"

Health = Literal["Progressing", "Healthy", "Failed", "Unknown"]
Phase = Literal["Progressing", "Waiting", "Halted", "RolledBack", "Complete"]


def _amount(least: int) -> dict[str, object]:
    percentage = f"self.matches('^({'0|' * (not least)}[1-9][0-9]?|100)%$')"
    rule = f"type(self) == int ? self >= {least} && self <= 1000000 : {percentage}"
    return {"maxLength": 4, **rules((rule, f"must be a number from {least} on, or a percentage such as 25%"))}


def _share(amount: int | str, total: int) -> int:
    return amount if isinstance(amount, int) else total * int(amount.removesuffix("%")) // 100


class Stage(Model):
    model_config = ConfigDict(
        json_schema_extra=rules(
            ("!has(self.soak) || duration(self.soak) <= duration('744h')", "soak must be at most 744h"),
            (f"self.name != '{LAST_STAGE}'", f"the name {LAST_STAGE} is for the Targets that no stage matches"),
        )
    )

    name: Annotated[str, Field(min_length=1, max_length=63, pattern=rf"^{LABEL}$")]
    """What approvals and the status call it."""
    target_selector: Selector
    """Chooses among the Release's Targets. Each is in the first stage that matches it."""
    soak: Duration | None = None
    """How long the stage must stay healthy before it has passed."""
    max_concurrent: Annotated[int | str | None, Field(json_schema_extra=_amount(1))] = None
    """How many of its Targets are updated at a time, or what percentage, which is at least one. Defaults to all."""
    approval_required: bool = False
    """The stage begins only once somebody other than the revision's author has approved it."""
    window_ref: LocalRef | None = None
    """The stage gives Targets a revision only while this ChangeWindow is open."""

    def at_once(self, total: int) -> int | None:
        return None if self.max_concurrent is None else max(_share(self.max_concurrent, total), 1)


class Rollout(Model):
    model_config = ConfigDict(
        json_schema_extra=rules(
            (
                "!has(self.progressDeadline) || (duration(self.progressDeadline) >= duration('1s')"
                " && duration(self.progressDeadline) <= duration('744h'))",
                "progressDeadline must be from 1s to 744h",
            )
        )
    )

    stages: Annotated[tuple[Stage, ...], Field(max_length=32, json_schema_extra=keyed_by("name"))] = ()
    """In order, and up to 64 KiB as JSON. The Targets that none matches make a last stage, named `remaining`."""
    progress_deadline: Duration = PROGRESS_DEADLINE
    """A connected Target that is not healthy after this long has failed."""
    max_failures: Annotated[int | str, Field(json_schema_extra=_amount(0))] = 0
    """How many Targets may fail, or what percentage of those in the stages that have begun."""
    on_failure: Literal["Halt", "RollBack"] = "Halt"
    """What happens when more fail. `RollBack` returns to the last revision that passed every stage."""

    @property
    def every_stage(self) -> tuple[Stage, ...]:
        return *self.stages, _REMAINING

    def stage_of(self, labels: Mapping[str, str]) -> str:
        return next((stage.name for stage in self.stages if stage.target_selector.matches(labels)), LAST_STAGE)

    def failures_allowed(self, total: int) -> int:
        return _share(self.max_failures, total)


_REMAINING = Stage.model_construct(name=LAST_STAGE, target_selector=Selector.model_construct())


class TargetCounts(Model):
    total: int = 0
    """The Targets that it is delivered to."""
    updated: int = 0
    """Those whose charts hold the revision that is being rolled out."""
    healthy: int = 0
    """Those that are connected, and healthy on that revision."""
    failed: int = 0
    """Those that are connected and have failed, on any revision, or for which it cannot be rendered."""
    offline: int = 0
    """Those whose agent is not connected."""


class StageStatus(Model):
    name: str
    """The stage."""
    targets: TargetCounts
    """Its Targets."""
    approved_by: str | None = None
    """Who approved it, for the revision that is being rolled out."""


class RolloutStatus(Model):
    phase: Phase
    """`Waiting` is for an approval, a window, a Target to connect, or the end of `suspend`."""
    revision: int
    """The revision that is being rolled out. After a rollback it is an earlier one than `status.revision`."""
    stage: str | None = None
    """The stage that is under way, or is waited for."""
    message: str = ""
    """What is happening, or why nothing is."""
    stages: tuple[StageStatus, ...] = ()
    """Each stage, in order."""


class RevisionSummary(Model):
    revision: int
    """Its number."""
    created_at: datetime
    """When the operator first saw it."""
    chart: str
    """The chart, with its tag."""
    authors: tuple[str, ...] = ()
    """Who wrote it. They are known for a Release that had `rollout` or `suspend`."""
    passed: bool = False
    """Whether it passed every stage, so that a rollback to it goes to all Targets at once."""
