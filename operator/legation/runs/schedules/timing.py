"""Which occurrences of a schedule are due, and which have been missed. No I/O."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import islice, takewhile
from typing import Self

from legation.api import gitops, keys, names, times
from legation.api.run_schedule import AgentRunSchedule, Miss
from legation.api.schedule import Schedule
from legation.api.window import ChangeWindow, ChangeWindowSpec
from legation.errors import Waiting
from legation.reasons import Reason

_MOST_MISSED = 100
_MOMENT = timedelta(seconds=1)
_AWAY = "The operator was away, on hold or could not make the run until the time for it had passed."


def timetable(subject: AgentRunSchedule, window: ChangeWindow | None) -> Schedule:
    """A cron time stays open for as long as its run may wait. Raises Blocked."""
    spec = subject.spec
    if spec.schedule is not None:
        timing = ChangeWindowSpec(
            schedule=spec.schedule, time_zone=spec.time_zone or "UTC", duration=spec.template.start_within
        )
        return Schedule.of(timing)
    if window is None:
        name = spec.window_ref.name if spec.window_ref else ""
        raise Waiting(Reason.WINDOW_NOT_FOUND, f"ChangeWindow {name} does not exist yet")
    return Schedule.of(window.spec)


@dataclass(frozen=True)
class Cursor:
    """Every occurrence that began by `through` has been dealt with. It is an annotation, so a backup has it."""

    through: datetime
    timetable: str
    """A digest of the times that it was worked out for."""
    owner: str
    """A digest of the schedule's UID, which a restore changes."""

    def __str__(self) -> str:
        return f"{times.stamp(self.through)} {self.timetable} {self.owner}"

    @classmethod
    def stored(cls, subject: AgentRunSchedule) -> Self | None:
        try:
            moment, table, owner = subject.metadata.annotations[keys.SCHEDULED_THROUGH].split()
            return cls(datetime.strptime(moment, "%Y-%m-%dT%H:%M:%S%z"), table, owner)
        except (KeyError, ValueError):
            return None


@dataclass(frozen=True)
class Plan:
    cursor: Cursor
    """What to store once the rest has been done."""
    due: datetime | None = None
    """The occurrence to make a run for."""
    missed: tuple[Miss, ...] = ()


def plan(subject: AgentRunSchedule, table: Schedule, *, since: datetime, active: str | None, now: datetime) -> Plan:
    """`since` is from when both it and its window have existed, and `active` a run of it that has not ended."""
    marks = names.digest(table.cron, str(table.zone), length=8), names.digest(subject.metadata.uid, length=8)
    stored = Cursor.stored(subject)
    cursor = Cursor(stored.through if stored else _beginning(subject, table, since), *marks)
    if stored and stored.timetable != cursor.timetable:  # new times bring no debt from the past
        return Plan(replace(cursor, through=max(stored.through, now.replace(microsecond=0))))
    if (latest := table.latest_by(now)) is None or latest <= cursor.through:
        return Plan(cursor)
    is_open, handled = now < latest + table.duration, replace(cursor, through=latest)
    may_have_run = stored is not None and stored.owner != cursor.owner and latest < since
    if subject.spec.suspend:  # an occurrence that is still open when it is resumed gets its run
        waits = is_open and not may_have_run
        return Plan(replace(cursor, through=latest - _MOMENT) if waits else handled)
    earlier = islice(takewhile(lambda start: start < latest, table.starts_after(cursor.through)), _MOST_MISSED - 1)
    missed = [Miss(time=start, message=_AWAY) for start in earlier]
    if may_have_run:
        cause = "It began before the schedule was restored, so the earlier hub may have run it."
    elif not is_open:
        cause = _AWAY
    elif active:
        cause = f"AgentRun {active} had not ended."
    else:
        return Plan(handled, latest, tuple(missed))
    return Plan(handled, None, (*missed, Miss(time=latest, message=cause)))


def _beginning(subject: AgentRunSchedule, table: Schedule, since: datetime) -> datetime:
    """Like a booking, a new schedule takes a window that is open. One from Git may have had that on an earlier hub."""
    if subject.window_key and not gitops.is_synced(subject.metadata):
        start = table.latest_by(since)
        if start is not None and since < start + table.duration:
            return start - _MOMENT
    return since
