"""Takes a rollout through its stages. Pure decisions that take `now`."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime

from legation.api import times
from legation.api.release import Release
from legation.api.rollout import Rollout, Stage
from legation.hub import health
from legation.hub.rollout_records import Pin, RolloutRecord
from legation.reasons import Reason
from legation.rollouts import gates, history, pins
from legation.rollouts.gates import Windows
from legation.rollouts.members import Member
from legation.rollouts.progress import Progress, named


def advance(
    record: RolloutRecord, release: Release, members: Sequence[Member], windows: Windows, now: datetime
) -> tuple[RolloutRecord, Progress]:
    """`record` is from `history.following`."""
    if record.suspended and not record.stable == record.revision == history.wanted(record):
        message = f"It is suspended, so revision {history.wanted(record)} goes no further; resume it."
        return record, Progress("Waiting", Reason.SUSPENDED, message)
    if record.strategy and record.revision != record.stable:
        walk = _Walk(record, record.strategy, members, windows, now)
        progress, record = walk.run(), walk.record
        if progress is None:
            record = history.completed(record, history.wanted(record))
        elif progress.phase == "Halted" and walk.strategy.on_failure == "RollBack" and record.stable is not None:
            record = history.completed(
                history.rolling_back(record, release, record.stable, progress.message), record.stable
            )
        else:
            return record, progress
    if record.rollback:
        message = (
            f"Revision {record.history[-1].number} is rolled back to {record.rollback.to}. {record.rollback.because}"
        )
        return record, Progress("RolledBack", Reason.ROLLED_BACK, message)
    return record, Progress("Complete", Reason.ROLLING_OUT, f"Every Target is given revision {record.revision}.")


class _Walk:
    """One pass from the stage under way to the first that cannot be passed."""

    def __init__(
        self, record: RolloutRecord, strategy: Rollout, members: Sequence[Member], windows: Windows, now: datetime
    ) -> None:
        self.record, self.strategy = record, strategy
        self._windows, self._now = windows, now
        self._revision = history.wanted(record)
        self._deadline = times.parse_duration(strategy.progress_deadline)
        self._members: defaultdict[str, list[Member]] = defaultdict(list)
        known = record.pins_by_target()
        self._pins: dict[str, Pin] = {}
        for member in members:
            self._members[stage := strategy.stage_of(member.labels)].append(member)
            if (pin := known.get(member.id)) and pin.stage == stage:
                self._pins[member.id] = pin
        self._unseen = {id: known[id] for id in known.keys() - {member.id for member in members}}
        self._failed = set(record.failed.split())

    def run(self) -> Progress | None:
        """None once every stage has passed."""
        before, stages = dict(self._pins), self.strategy.every_stage
        if not self._members:
            return Progress("Waiting", Reason.NO_TARGETS, gates.UNBOUND, stages[self.record.stage].name)
        while True:
            stage, later = stages[self.record.stage], stages[self.record.stage + 1 :]
            self._check_soak(stage)
            if progress := self._halt(stage) or self._gate(stage) or self._work(stage):
                break
            # A stage that has passed is left only when the next begins, so that it must stay healthy until then.
            self._give_whole(stage)
            if not any(self._members[one.name] for one in later):  # their Targets may only be missing for a moment
                progress = next(filter(None, (gates.unapproved(one, self.record) for one in later)), None)
                break
            if progress := self._gate(later[0]) or gates.closed(later[0], self._windows, self._now):
                break
            reset = dict.fromkeys(("opened_at", "healthy_since", "unsteady_since"))
            self.record = self.record.but(stage=self.record.stage + 1, **reset)
        if self._pins != before:
            self.record = self.record.but(pins=pins.grouped((self._unseen | self._pins).items()))
        return progress

    def _gate(self, stage: Stage) -> Progress | None:
        return gates.empty(stage, self._members[stage.name]) or gates.unapproved(stage, self.record)

    def _active(self, stage: Stage) -> list[Member]:
        return [member for member in self._members[stage.name] if member.takes_part and member.id not in self._failed]

    def _check_soak(self, stage: Stage) -> None:
        """It starts again after any lapse, and when no Target is left that has been there all along."""
        if (since := self.record.healthy_since) is None:
            return
        active = self._active(stage)
        if any(one.last_failure and one.last_failure >= since for one in active):
            was_steady = self.record.unsteady_since is None or self._now - since >= self._deadline
            unsteady_since = self._now if was_steady else self.record.unsteady_since
            self.record = self.record.but(healthy_since=None, unsteady_since=unsteady_since)
        elif not any(
            one.is_healthy_on(self._revision) and (one.connected_since or self._now) <= since for one in active
        ):
            self.record = self.record.but(healthy_since=None)

    def _halt(self, stage: Stage) -> Progress | None:
        """A Target that has failed counts until it is healthy, even while Flux tries again or it is offline."""
        begun = self.strategy.every_stage[: self.record.stage + 1]
        members = [(member, one is stage) for one in begun for member in self._members[one.name]]
        failures = {}
        for member, is_under_way in members:
            if member.is_healthy_on(self._revision):
                if is_under_way and member.id in self._failed:
                    self.record = self.record.but(healthy_since=None)
            elif why := self._failure(member, is_under_way=is_under_way):
                failures[member.id] = member, why
        self._failed = set(failures)
        self.record = self.record.but(failed=" ".join(sorted(failures)))
        if len(failures) <= self.strategy.failures_allowed(len(members)):
            return None
        self.record = self.record.but(healthy_since=None)
        message = f"Revision {self._revision} has failed in stage {stage.name}. {named(failures.values())}"
        return Progress("Halted", Reason.HALTED, message, stage.name)

    def _failure(self, member: Member, *, is_under_way: bool) -> str | None:
        """A Target's own deadline does not start until its charts are pushed, and starts again whenever it is ready."""
        has_it, unpushed = member.revision == self._revision, member.push_failure
        lack = (member.message if has_it else unpushed.message if unpushed else None) or "It is not healthy."
        if member.takes_part and has_it and member.health == "Failed":
            return lack
        if is_under_way and member.takes_part and (fails_at := self._fails_at(member)) and self._now >= fails_at:
            return health.overdue(self.strategy.progress_deadline, lack)
        return lack if member.id in self._failed else None

    def _fails_at(self, member: Member) -> datetime | None:
        """For one that keeps lapsing, or whose charts cannot be pushed."""
        if member.revision == self._revision:
            since = self.record.unsteady_since if member.last_failure else None
        else:
            failing = member.push_failure.last_transition_time if member.push_failure else None
            since = max(given_at, failing) if failing and (given_at := self._given_at(member)) else None
        return since + self._deadline if since else None

    def _work(self, stage: Stage) -> Progress | None:
        """None if the stage has passed."""
        members = self._members[stage.name]
        if closed := self._give(stage, members):
            return closed
        if not (active := self._active(stage)):
            return gates.stuck(stage, members)
        if waited := [member for member in active if not member.is_healthy_on(self._revision)]:
            deadlines = (*map(self._fails_at, waited), *map(self._place_kept_until, members))
            due = min((moment for moment in deadlines if moment and moment > self._now), default=None)
            count = f"{len(active) - len(waited)} of {len(active)}"
            message = f"Stage {stage.name}: {count} Targets are healthy on revision {self._revision}."
            return Progress("Progressing", Reason.ROLLING_OUT, message, stage.name, due, len(waited))
        self.record = self.record.but(healthy_since=(since := self.record.healthy_since or self._now))
        if self._now < (soaked := since + times.parse_duration(stage.soak or "0s")):
            message = (
                f"Stage {stage.name} is healthy on revision {self._revision}, and soaks until {times.stamp(soaked)}."
            )
            return Progress("Progressing", Reason.ROLLING_OUT, message, stage.name, soaked)
        return None

    def _give(self, stage: Stage, members: Sequence[Member]) -> Progress | None:
        """Give the revision to as many as may have it now. Returns why not, if the window is closed."""
        if (at_once := stage.at_once(len(members))) is None:
            if self.record.opened_at:
                return None
            if not (closed := gates.closed(stage, self._windows, self._now)):
                self._give_whole(stage)
                self.record = self.record.but(opened_at=self._now)
            return closed
        # With none connected the offline ones get their turn, since this revision may be what brings them back.
        turn = [member for member in members if member.connected] or members[:at_once]
        waiting = [member for member in turn if not self._is_given(member, stage)]
        if not waiting:
            return None
        if closed := gates.closed(stage, self._windows, self._now):
            return closed
        busy = {member.id for member in members if self._is_updating(member, stage)}
        if not (admitted := waiting[: max(at_once - len(busy), 0)]):
            return None
        done = Pin(stage=stage.name, revision=self._revision, targets="")
        self._pins |= {
            member.id: done for member in members if member.id in self._pins and member.is_healthy_on(self._revision)
        }
        updating = done.model_copy(update={"given_at": self._now})
        self._pins |= {member.id: updating if member.connected else done for member in admitted}
        self.record = self.record.but(healthy_since=None)
        return None

    def _give_whole(self, stage: Stage) -> None:
        self._pins = {id: pin for id, pin in self._pins.items() if pin.stage != stage.name}
        self._unseen = {id: pin for id, pin in self._unseen.items() if pin.stage != stage.name}
        self.record = self.record.but(stage_revisions={**self.record.stage_revisions, stage.name: self._revision})

    def _is_given(self, member: Member, stage: Stage) -> bool:
        return self.record.revision_in(stage.name, self._pins.get(member.id)) == self._revision

    def _is_updating(self, member: Member, stage: Stage) -> bool:
        if not self._is_given(member, stage) or member.is_healthy_on(self._revision):
            return False
        if member.obstacle or member.id in self._failed:
            return False
        return member.connected or self._now < (self._place_kept_until(member) or self._now)

    def _place_kept_until(self, member: Member) -> datetime | None:
        """One that falls silent in its turn keeps its place for a while, since the revision may have silenced it."""
        pin = None if member.connected else self._pins.get(member.id)
        return pin.given_at + self._deadline if pin and pin.given_at else None

    def _given_at(self, member: Member) -> datetime | None:
        return pin.given_at if (pin := self._pins.get(member.id)) else self.record.opened_at
