"""When a host's VM should exist. Pure decisions that take `now`."""

from dataclasses import dataclass, replace
from datetime import datetime

from legation.api.host import Lifecycle
from legation.api.schedule import Schedule
from legation.hub.host_records import ManualCommand

_MAX_MERGES = 50


@dataclass(frozen=True)
class DesiredState:
    keep: bool
    """A VM that exists stays."""
    open: bool
    """One that does not is launched, and it takes new work."""
    next_up: datetime | None = None
    next_down: datetime | None = None
    changes_at: datetime | None = None
    order_spent: bool = False
    """The last start or stop by hand has no more say."""


PARKED = DesiredState(keep=False, open=False)
_ALWAYS = DesiredState(keep=True, open=True)


def without_window(lifecycle: Lifecycle, order: ManualCommand | None, now: datetime) -> DesiredState:
    if order is not None and order.verb == "stop":
        return PARKED
    until = lifecycle.until
    if until is None or (order is not None and order.at >= until):
        return _ALWAYS
    return DesiredState(keep=True, open=True, next_down=until, changes_at=until) if now < until else PARKED


def with_broken_window(down_at: datetime | None, now: datetime) -> DesiredState:
    """A running VM keeps the end that it was given, if any, and nothing is launched."""
    if down_at is not None and now >= down_at:
        return PARKED
    return DesiredState(keep=True, open=down_at is not None, next_down=down_at, changes_at=down_at)


def with_window(lifecycle: Lifecycle, schedule: Schedule, order: ManualCommand | None, now: datetime) -> DesiredState:
    spans = _Spans(lifecycle, schedule)
    if order is not None and order.verb == "stop":
        # It ends the occurrence that is open, if any. One whose lead time has begun is not skipped, but starts on time.
        if (start := schedule.first_after(order.at)) is None:
            return PARKED
        back_at = start - lifecycle.lead if start - lifecycle.lead > order.at else start
        if now < back_at:
            return DesiredState(False, False, back_at, spans.end_of(start), back_at)
    elif order is not None and (start := schedule.first_after(order.at - schedule.duration)) and now < start:
        return spans.up(start, open=True, changes_at=start)
    return replace(_by_schedule(spans, now), order_spent=order is not None)


def _by_schedule(spans: "_Spans", now: datetime) -> DesiredState:
    lifecycle, schedule = spans.lifecycle, spans.schedule
    coming = schedule.first_after(now + lifecycle.lead)
    next_up = coming - lifecycle.lead if coming else None
    latest = schedule.latest_by(now + lifecycle.lead)
    if latest is None or now >= (closes := latest + schedule.duration) + lifecycle.grace:
        return DesiredState(False, False, next_up, spans.end_of(coming) if coming else None, next_up)
    boundary = closes if now < closes else closes + lifecycle.grace
    return spans.up(latest, open=now < closes, changes_at=min(filter(None, (boundary, next_up))))


@dataclass(frozen=True)
class _Spans:
    """Occurrences, each widened by startBefore and keepAfter, and merged where they overlap or touch."""

    lifecycle: Lifecycle
    schedule: Schedule

    def end_of(self, start: datetime) -> datetime | None:
        """None if they run into one another for as far as is looked."""
        lead, length = self.lifecycle.lead, self.schedule.duration + self.lifecycle.grace
        for _ in range(_MAX_MERGES):
            latest = self.schedule.latest_by(start + length + lead)
            if latest is None or latest <= start:
                return start + length
            start = latest
        return None

    def up(self, start: datetime, *, open: bool, changes_at: datetime) -> DesiredState:
        end = self.end_of(start)
        following = self.schedule.first_after(end + self.lifecycle.lead) if end else None
        return DesiredState(True, open, following - self.lifecycle.lead if following else None, end, changes_at)
