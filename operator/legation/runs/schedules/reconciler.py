"""The AgentRunSchedule reconciler.

Watches: AgentRunSchedules, their runs and ChangeWindows, and the AgentHosts and AgentRoutes of their namespace.

Writes: an AgentRun for each occurrence, the schedule's cursor and its status. It deletes the runs beyond `history`.

Always holds: an occurrence gets at most one run, and none while another of the schedule's has not ended. A run's name
is that of its occurrence, which covers a crash until the cursor has been written. Only then may the run be pruned.
"""

from datetime import datetime, timedelta

from legation.api import conditions, keys, names, times
from legation.api.base import Key
from legation.api.run import ENDINGS, AgentRun
from legation.api.run_schedule import MAX_MISSES, AgentRunSchedule, Miss
from legation.api.schedule import Schedule
from legation.errors import Blocked, Stalled
from legation.hub.context import Hub
from legation.hub.status import not_ready
from legation.kube.client import ApiError
from legation.reasons import Reason
from legation.runs.placement import Placement
from legation.runs.schedules import outlook, template, timing

_RECHECK = timedelta(seconds=30)


class ScheduleReconciler:
    def __init__(self, hub: Hub, placement: Placement) -> None:
        self._hub = hub
        self._placement = placement
        self._runs_of = hub.cache.runs.index(template.schedule_label)

    async def reconcile(self, key: Key) -> datetime | None:
        subject, now = self._hub.cache.schedules.get(key), self._hub.now()
        if subject is None or subject.metadata.deletion_timestamp:
            return None
        await self._take_back(subject)
        window = self._hub.cache.windows.get(subject.window_key)
        try:
            table = timing.timetable(subject, window)
            since = max(one.metadata.creation_timestamp or now for one in (subject, window) if one)
            active = next((run.key[1] for run in self._runs(subject) if not _ending(run)), None)
            plan = timing.plan(subject, table, since=since, active=active, now=now)
            if plan.due is not None:
                await self._make_run(subject, plan.due)
        except Blocked as error:
            await self._write_status(subject, None, (), error, now)
            return now + _RECHECK if error.reason == Reason.CONFLICT else None  # that run is not watched
        await self._write_status(subject, table, plan.missed, self._obstacle(subject, table, now), now)
        if timing.Cursor.stored(subject) != plan.cursor:
            patch = {"metadata": {"annotations": {keys.SCHEDULED_THROUGH: str(plan.cursor)}}}
            await self._hub.cache.schedules.patch(key, subject.metadata.uid, patch)
        finished = [run for run in self._runs(subject) if _ending(run)]
        for run in finished[: max(len(finished) - subject.spec.history, 0)]:
            await self._hub.cache.runs.delete(run.key, run.metadata.uid)
        moments = [table.first_after(now), *(occurrence.end for occurrence in table.upcoming(now, 1))]
        return min(filter(None, moments), default=None)

    def _runs(self, subject: AgentRunSchedule) -> list[AgentRun]:
        """The oldest first, since an index goes by name, and their names end in their times."""
        return self._runs_of[subject.key[0], names.label_value(subject.key[1])]

    async def _take_back(self, subject: AgentRunSchedule) -> None:
        """After a restore, its runs have no owner, or one with the old UID."""
        for run in self._runs(subject):
            if all(owner.uid != subject.metadata.uid for owner in run.metadata.owner_references):
                patch = {"metadata": {"ownerReferences": [subject.as_owner()]}}
                await self._hub.cache.runs.patch(run.key, run.metadata.uid, patch)

    async def _make_run(self, subject: AgentRunSchedule, occurrence: datetime) -> None:
        body = template.manifest(subject, occurrence)
        try:
            run = await self._hub.cache.runs.create(body)
        except ApiError as error:
            if error.status != 409:
                raise
            found = await self._hub.cache.runs.refresh((subject.key[0], name := body["metadata"]["name"]))
            if found is not None and template.schedule_label(found) is None:
                raise Stalled(Reason.CONFLICT, f"AgentRun {name} is not this schedule's; delete it") from None
        else:
            self._hub.status.event(subject, Reason.SCHEDULED, f"Made AgentRun {run.key[1]}.")

    def _obstacle(self, subject: AgentRunSchedule, table: Schedule, now: datetime) -> Blocked | None:
        try:
            if not subject.spec.suspend:
                last = next((run for run in reversed(self._runs(subject)) if run.status.executor), None)
                outlook.check(self._placement, subject, table, last, now)
        except Blocked as error:
            return error.reworded(f"As things stand, its next run cannot start: {error}.")
        return None

    async def _write_status(
        self,
        subject: AgentRunSchedule,
        table: Schedule | None,
        missed: tuple[Miss, ...],
        problem: Blocked | None,
        now: datetime,
    ) -> None:
        """Before the cursor is written, so that no miss goes unsaid. None is counted twice."""
        known, runs = subject.status, self._runs(subject)
        made, counted = {run.key[1] for run in runs}, known.recent_misses[-1].time if known.recent_misses else None
        new = [
            miss
            for miss in missed
            if names.scheduled_run(subject.key[1], miss.time) not in made and (counted is None or miss.time > counted)
        ]
        upcoming = table.first_after(now) if table and not subject.spec.suspend else None
        if upcoming is None:
            ready = conditions.true(conditions.READY, Reason.SUSPENDED, "It makes no runs until it is resumed.")
        else:
            ready = conditions.true(conditions.READY, Reason.SCHEDULED, f"Its next run is at {times.stamp(upcoming)}.")
        successes = (
            run.status.end_time for run in runs if run.status.reason != Reason.RESTORED and _ending(run) == "Succeeded"
        )
        await self._hub.status.write(
            self._hub.cache.schedules,
            subject,
            not_ready(problem) if problem else [ready],
            now=now,
            next_run_time=upcoming,
            last_run=runs[-1].key[1] if runs else known.last_run,
            last_result=next(filter(None, map(_ending, reversed(runs))), known.last_result),
            last_success_time=max(filter(None, [known.last_success_time, *successes]), default=None),
            missed=known.missed + len(new),
            recent_misses=(*known.recent_misses, *new)[-MAX_MISSES:],
        )
        if new:
            more = f" It also missed {len(new) - 1} before it." if len(new) > 1 else ""
            message = f"It made no run for {times.stamp(new[-1].time)}. {new[-1].message}{more}"
            self._hub.status.event(subject, "Missed", message, warning=True)


def _ending(run: AgentRun) -> str | None:
    return run.status.phase if run.status.phase in ENDINGS else None
