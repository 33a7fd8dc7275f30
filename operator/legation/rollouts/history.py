"""Which revision is to be rolled out: the newest, or one that was rolled back to. Pure decisions that take `now`."""

from collections.abc import Collection, Sequence
from datetime import datetime

from legation.api import keys
from legation.api.release import Release
from legation.api.rollout import Rollout
from legation.hub.rollout_records import HistoryEntry, Pin, Rollback, RolloutRecord
from legation.rollouts import pins
from legation.rollouts.members import Member
from legation.rollouts.requests import Request, spec_digest

KEPT = 10


def with_revision(
    record: RolloutRecord, digest: str, chart: str, authors: Sequence[str], now: datetime
) -> RolloutRecord:
    if record.history and record.history[-1].digest == digest:
        return record
    number = record.history[-1].number + 1 if record.history else 1
    entry = HistoryEntry(
        number=number, digest=digest, chart=chart, created_at=now.replace(microsecond=0), authors=tuple(authors)
    )
    return record.but(history=(*record.history, entry), rollback=None)


def pruned(record: RolloutRecord, delivered: Collection[int | None]) -> RolloutRecord:
    """The newest are kept, and any that a Target has or is to have."""
    in_use = {record.stable, wanted(record), record.revision, *record.stage_revisions.values(), *delivered}
    in_use.update(pin.revision for pin in record.pins)
    newest = record.history[-KEPT:]
    return record.but(history=tuple(entry for entry in record.history if entry in newest or entry.number in in_use))


def wanted(record: RolloutRecord) -> int:
    return record.rollback.to if record.rollback else record.history[-1].number


def following(record: RolloutRecord, release: Release, members: Sequence[Member]) -> RolloutRecord:
    """The record once it has taken up the spec and any request. No Target is given anything by stages yet."""
    if record.rollback and record.rollback.spec != spec_digest(release):
        record = record.but(rollback=None)
    record, rollback = _take(record, release, keys.ROLLBACK_REQUEST)
    if rollback and record.entry(rollback.revision):
        record = rolling_back(record, release, rollback.revision, f"{rollback.by} asked for it.")
    # The agent's first revision has no earlier one that could carry a token, and none can report without it.
    is_owed = release.wants_credential and record.stable is None
    if release.spec.suspend and not is_owed:
        record = _suspended(record, members)
    else:
        record = _begun(record.but(suspended=False), release.spec.rollout, members, at_once=is_owed)
    record, approval = _take(record, release, keys.APPROVAL_REQUEST)
    if approval and approval.revision == record.revision != record.stable:
        record = record.but(approvals={**record.approvals, approval.stage: approval.by})
    return record


def rolling_back(record: RolloutRecord, release: Release, to: int, because: str) -> RolloutRecord:
    """The newest revision must then pass the stages again. To go back to that one ends a rollback."""
    *earlier, newest = record.history
    if to == newest.number:
        return record.but(rollback=None)
    rollback = Rollback(to=to, because=because, spec=spec_digest(release))
    return record.but(rollback=rollback, history=(*earlier, newest.but(passed=False)))


def completed(record: RolloutRecord, number: int) -> RolloutRecord:
    """Every Target is to have this revision."""
    history = tuple(entry.but(passed=True) if entry.number == number else entry for entry in record.history)
    approvals = record.approvals if record.revision == number else {}
    return _at_start(record, number).but(
        history=history, stable=number, stage_revisions={}, pins=(), approvals=approvals
    )


def _take(record: RolloutRecord, release: Release, annotation: str) -> tuple[RolloutRecord, Request | None]:
    request = Request.on(release, annotation)
    if request is None or record.handled.get(annotation) == str(request):
        return record, None
    record = record.but(handled={**record.handled, annotation: str(request)})
    return record, request if request.spec == spec_digest(release) else None


def _suspended(record: RolloutRecord, members: Sequence[Member]) -> RolloutRecord:
    """In mid-rollout each Target is pinned, so that not even a new label changes its revision."""
    if record.suspended or record.revision == record.stable:
        return record.but(suspended=True)
    has, known = record.revisions_for(), record.pins_by_target()
    held = (
        (one.id, known[one.id] if one.id in known and known[one.id].stage == stage else _pin(stage, revision))
        for one in members
        for stage, revision in [(record.stage_of(one.labels), has(one.key, one.labels))]
    )
    return record.but(suspended=True, pins=pins.grouped(held))


def _begun(
    record: RolloutRecord, strategy: Rollout | None, members: Sequence[Member], *, at_once: bool
) -> RolloutRecord:
    """Another revision, or other stages, start at the first stage. Until its turn each Target keeps what it has."""
    number, same_stages = wanted(record), _layout(strategy) == _layout(record.strategy)
    entry = record.entry(number)
    if at_once or strategy is None or (entry and entry.passed) or number == record.stable:
        return completed(record, number).but(strategy=strategy)
    if number == record.revision and same_stages:
        return record.but(strategy=strategy)
    had = record.revisions_for()
    given = record.stage_revisions if same_stages else {}
    record = _at_start(record, number).but(strategy=strategy, stage_revisions=given, approvals={})
    held = (
        (one.id, _pin(stage, revision))
        for one in members
        for stage, revision in [(record.stage_of(one.labels), had(one.key, one.labels))]
        if revision != record.revision_in(stage, None)
    )
    return record.but(pins=pins.grouped(held))


def _at_start(record: RolloutRecord, number: int) -> RolloutRecord:
    return record.but(revision=number, stage=0, opened_at=None, healthy_since=None, unsteady_since=None, failed="")


def _pin(stage: str, revision: int | None) -> Pin:
    return Pin(stage=stage, revision=revision, targets="")


def _layout(strategy: Rollout | None) -> object:
    return strategy and [(stage.name, stage.target_selector) for stage in strategy.stages]
