"""A Release's status, from its rollout and its Targets. No I/O."""

from collections import defaultdict
from collections.abc import Sequence

from legation.api import conditions
from legation.api.base import Condition
from legation.api.conditions import HEALTHY, READY
from legation.api.rollout import LAST_STAGE, RevisionSummary, RolloutStatus, StageStatus, TargetCounts
from legation.errors import Blocked
from legation.hub.rollout_records import RolloutRecord
from legation.reasons import Reason
from legation.rollouts import gates, history
from legation.rollouts.members import Member
from legation.rollouts.progress import Progress, named


def ready(problem: Blocked | None) -> Condition:
    if problem:
        return conditions.false(READY, problem.reason, str(problem))
    return conditions.true(READY, Reason.RESOLVED, "The ComponentVersion is there.")


def unresolved(problem: Blocked) -> Condition:
    return conditions.false(HEALTHY, problem.reason, str(problem))


def healthy(record: RolloutRecord, progress: Progress, members: Sequence[Member]) -> Condition:
    """It is never true of a spec that is not what runs, so that a pipeline can wait for it."""
    newest, connected = record.history[-1].number, [member for member in members if member.connected]
    if progress.phase in ("Halted", "RolledBack"):
        return conditions.false(HEALTHY, progress.reason, progress.message)
    if held := [(member, member.obstacle) for member in members if member.obstacle]:
        return conditions.false(HEALTHY, held[0][1].reason, named(held))
    if failed := [(member, member.message) for member in connected if member.health == "Failed"]:
        return conditions.false(HEALTHY, Reason.RELEASE_FAILED, named(failed))
    if not members:
        return conditions.false(HEALTHY, Reason.NO_TARGETS, gates.UNBOUND)
    count = sum(member.is_healthy_on(newest) for member in connected)
    if connected and count == len(connected):
        return conditions.true(HEALTHY, Reason.HEALTHY, f"Every connected Target is healthy on revision {newest}.")
    if progress.phase != "Complete":
        return conditions.false(HEALTHY, progress.reason, progress.message)
    if not connected:
        return conditions.unknown(HEALTHY, Reason.NOT_CONNECTED, "None of its Targets is connected.")
    message = f"{count} of {len(connected)} connected Targets are healthy on revision {newest}."
    return conditions.false(HEALTHY, Reason.ROLLING_OUT, message)


def counts(members: Sequence[Member], revision: int) -> TargetCounts:
    updated = passed = failed = offline = 0
    for member in members:  # once, since a large fleet's do not fit in the processor's cache
        updated += member.revision == revision
        passed += member.is_healthy_on(revision)
        failed += member.connected and (member.health == "Failed" or bool(member.obstacle))
        offline += not member.connected
    return TargetCounts(total=len(members), updated=updated, healthy=passed, failed=failed, offline=offline)


def rollout(record: RolloutRecord, progress: Progress, members: Sequence[Member]) -> RolloutStatus:
    revision, by_stage = history.wanted(record), defaultdict(list)
    for member in members if record.strategy else ():
        by_stage[record.stage_of(member.labels)].append(member)
    approvals = record.approvals if record.revision == revision else {}
    stages = tuple(
        StageStatus(name=name, targets=counts(by_stage[name], revision), approved_by=approvals.get(name))
        for name in ([stage.name for stage in record.strategy.every_stage] if record.strategy else ())
        if name != LAST_STAGE or by_stage[name]
    )
    message = progress.message[:2000]
    return RolloutStatus(phase=progress.phase, revision=revision, stage=progress.stage, message=message, stages=stages)


def revisions(record: RolloutRecord) -> tuple[RevisionSummary, ...]:
    return tuple(
        RevisionSummary(
            revision=one.number, created_at=one.created_at, chart=one.chart, authors=one.authors, passed=one.passed
        )
        for one in record.history
    )
