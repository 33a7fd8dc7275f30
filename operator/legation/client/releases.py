"""What a person can ask about a Release, and ask of it."""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from time import monotonic

from legation.api import conditions, keys
from legation.api.base import Json
from legation.api.binding import ReleaseBinding
from legation.api.release import Release
from legation.api.target import Target
from legation.changeset import diffs
from legation.client.actions import fetch
from legation.errors import Failure
from legation.hub.resources import resource_of
from legation.hub.revisions import unpack_snapshots
from legation.kube.client import Client
from legation.reasons import Reason

_PATIENCE = 30


@dataclass(frozen=True)
class TargetRow:
    namespace: str
    name: str
    stage: str | None
    revision: int | None = None
    chart_version: str | None = None
    health: str | None = None
    """None where it has not been delivered."""
    message: str | None = None


def rows(release: Release, targets: Iterable[Target], bindings: Iterable[ReleaseBinding]) -> list[TargetRow]:
    """One for each of the Release's Targets, by stage."""
    own = (binding for binding in bindings if binding.release_key == release.key)
    bound = {one.target_key for one in own if (ready := one.status.condition(conditions.READY)) and ready.holds}
    rollout = release.spec.rollout
    found = [row for target in targets if (row := _row(release, target, is_bound=target.key in bound))]
    order = {stage.name: number for number, stage in enumerate(rollout.every_stage if rollout else ())}
    return sorted(found, key=lambda row: (order.get(row.stage or "", 0), row.namespace, row.name))


def _row(release: Release, target: Target, *, is_bound: bool) -> TargetRow | None:
    entry, pushed = target.delivered(release.key), target.status.condition(conditions.RELEASES_RENDERED)
    stage = release.spec.rollout.stage_of(target.metadata.labels) if release.spec.rollout else None
    problem = pushed.message if pushed and pushed.status == "False" else None
    if entry is None:
        return TargetRow(*target.key, stage, message=problem) if is_bound and target.registry_key else None
    is_behind = release.status.rollout is not None and entry.release_revision != release.status.rollout.revision
    message = (problem if is_behind else None) or entry.message
    return TargetRow(*target.key, stage, entry.release_revision, entry.chart_version, entry.health, message)


def wanted(release: Release) -> int:
    """The revision that is being rolled out."""
    if (rollout := release.status.rollout) is None:
        why = release.status.condition(conditions.READY)
        raise Failure(
            f"Release {release.key[1]} has no revision yet. {why.message if why else 'Is the operator running?'}"
        )
    return rollout.revision


def earlier(release: Release, than: int | None = None) -> int | None:
    """The last revision before the one being rolled out that passed every stage."""
    limit = than or wanted(release)
    return max((one.revision for one in release.status.history if one.passed and one.revision < limit), default=None)


def unapproved(release: Release) -> list[str]:
    """The stages that the revision being rolled out still needs an approval for."""
    rollout, spec = release.status.rollout, release.spec.rollout
    if not (rollout and spec) or any(one.passed and one.revision == rollout.revision for one in release.status.history):
        return []
    approved = {stage.name for stage in rollout.stages if stage.approved_by}
    return [stage.name for stage in spec.stages if stage.approval_required and stage.name not in approved]


def diff(release: Release, before: int | None, after: int) -> list[str]:
    """The lines of a unified diff, without its heading."""
    snapshots = unpack_snapshots(release)

    def shown(number: int | None) -> Json:
        if number is None:
            return {}
        if number not in snapshots:
            is_kept = any(one.revision == number for one in release.status.history)
            why = "is too large to be shown" if is_kept else "does not exist; see `legation release history`"
            raise Failure(f"revision {number} of Release {release.key[1]} {why}")
        revision = snapshots[number]
        marks = {keys.TARGET_CREDENTIAL: revision.annotated, keys.SPIRE_AGENT: revision.spire}
        content = revision.model_dump(mode="json", by_alias=True, exclude_defaults=True, include={"chart", "spec"})
        return content | {"metadata": {"annotations": {key: "true" for key in marks if marks[key]}}}

    return [line.rstrip("\n") for line in diffs.between(shown(before), shown(after))[2:]]


async def approve(client: Client, release: Release, stage: str, revision: int) -> Release:
    if revision != wanted(release):
        raise Failure(f"revision {revision} is no longer being rolled out; {wanted(release)} is")
    await _ask(client, release, keys.APPROVE_STAGE, f"{stage}@{revision}")
    return await _confirmed(client, release, lambda now: wanted(now) == revision and stage not in unapproved(now))


async def roll_back(client: Client, release: Release, revision: int) -> Release:
    await _ask(client, release, keys.ROLLBACK_TO, str(revision))
    return await _confirmed(client, release, lambda now: wanted(now) == revision)


async def set_suspended(client: Client, release: Release, *, suspended: bool) -> Release:
    patched = await _patch(client, release, {"spec": {"suspend": suspended or None}})
    return await _confirmed(client, release, lambda now: now.status.observed_generation >= patched.metadata.generation)


def outcome(release: Release) -> str:
    rollout, health = release.status.rollout, release.status.condition(conditions.HEALTHY)
    if rollout is None or (rollout.phase == "Complete" and health and health.reason != Reason.HEALTHY):
        return health.message if health else ""
    return rollout.message


async def _ask(client: Client, release: Release, annotation: str, value: str) -> None:
    """Only a write that changes the annotation asks for anything."""
    if release.metadata.annotations.get(annotation) == value:
        await _patch(client, release, {"metadata": {"annotations": {annotation: None}}})
    await _patch(client, release, {"metadata": {"annotations": {annotation: value}}})


async def _patch(client: Client, release: Release, patch: Json) -> Release:
    guarded = {**patch, "metadata": {**patch.get("metadata", {}), "uid": release.metadata.uid}}
    return Release.model_validate(await client.patch(resource_of(Release), release.key, guarded))


async def _confirmed(client: Client, release: Release, is_done: Callable[[Release], bool]) -> Release:
    deadline = monotonic() + _PATIENCE
    while not is_done(release := await fetch(client, Release, release.key)):
        if monotonic() > deadline:
            raise Failure(
                f"the operator has not confirmed it in {_PATIENCE} s; see `legation release status {release.key[1]}`"
            )
        await asyncio.sleep(0.25)
    return release
