"""A ChangeWindow's occurrences.

Cron is evaluated on the wall clock, and each wall time is then given exactly one instant. So a change of daylight
saving neither drops an occurrence nor repeats one, whichever fields hold a wildcard.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from cronsim import CronSim, CronSimError

from legation.api import times
from legation.api.window import ChangeWindowSpec, Occurrence
from legation.errors import Stalled
from legation.reasons import Reason

_WORDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_DAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
_DAY = "|".join([*_DAYS, "[0-7]"])
_DAY_RANGE = re.compile(rf"(?<![^,])({_DAY})-({_DAY})(?![^,])")
_SECOND, _MINUTE = timedelta(seconds=1), timedelta(minutes=1)


@dataclass(frozen=True)
class Schedule:
    cron: str
    zone: ZoneInfo
    duration: timedelta

    @classmethod
    def of(cls, spec: ChangeWindowSpec) -> Self:
        cron = _WORDS.get(spec.schedule.strip().lower(), spec.schedule.replace("?", "*"))
        try:
            if len(fields := cron.upper().split()) != 5:
                raise CronSimError("it needs five fields: minute, hour, day of month, month and day of week")
            cron = " ".join([*fields[:4], _DAY_RANGE.sub(_split_at_sunday, fields[4])])
            if next(CronSim(cron, datetime(2024, 1, 1, tzinfo=UTC)), None) is None:
                raise CronSimError("no date matches it")
        except (CronSimError, ValueError) as error:
            raise Stalled(
                Reason.INVALID_SCHEDULE, f"spec.schedule {spec.schedule!r} is not a cron schedule: {error}"
            ) from None
        try:
            zone = _zone(spec.time_zone)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            message = f"spec.timeZone {spec.time_zone!r} is not an IANA time zone; write it like Europe/Berlin"
            raise Stalled(Reason.INVALID_SCHEDULE, message) from None
        return cls(cron, zone, times.parse_duration(spec.duration))

    @property
    def warning(self) -> str | None:
        """Of a schedule that is valid, and most likely not what its author meant."""
        _, _, day, _, weekday = self.cron.split()
        if day.startswith("*") or weekday.startswith("*"):
            return None
        return (
            f"cron takes the day of the month ({day}) or the day of the week ({weekday}), so this is not monthly: it "
            "matches every day on which either holds. For a month's first Sunday, write `0 2 * * SUN#1`"
        )

    def starts_after(self, moment: datetime) -> Iterator[datetime]:
        for start in map(self._instant, CronSim(self.cron, self._wall(moment))):
            if start > moment:
                yield (moment := start)

    def first_after(self, moment: datetime) -> datetime | None:
        return next(self.starts_after(moment), None)

    def latest_by(self, moment: datetime) -> datetime | None:
        """The last start at or before `moment`."""
        # While the clocks repeat an hour, later wall times have already had their turn.
        repeated = moment - self._instant(self._wall(moment))
        walls = CronSim(self.cron, self._wall(moment).replace(microsecond=0) + repeated + _SECOND, reverse=True)
        return next((start for start in map(self._instant, walls) if start <= moment), None)

    def upcoming(self, now: datetime, count: int) -> tuple[Occurrence, ...]:
        starts = zip(self.starts_after(now - self.duration), range(count), strict=False)
        return tuple(Occurrence(start=start, end=start + self.duration) for start, _ in starts)

    def open_or_next(self, now: datetime) -> Occurrence | None:
        """Of several that overlap, the one that stays open longest."""
        latest = self.latest_by(now)
        start = latest if latest and now < latest + self.duration else self.first_after(now)
        return Occurrence(start=start, end=start + self.duration) if start else None

    def _wall(self, moment: datetime) -> datetime:
        return moment.astimezone(self.zone).replace(tzinfo=None, fold=0)

    def _instant(self, wall: datetime) -> datetime:
        """A time that the clocks skip, by up to a whole day, happens at the first minute that they show again."""

        def is_shown(minutes: int) -> bool:
            later = wall + minutes * _MINUTE
            return self._wall(later.replace(tzinfo=self.zone).astimezone(UTC)) == later

        skipped = 0 if is_shown(0) else bisect_left(range(24 * 60 + 1), True, key=is_shown)
        return (wall + skipped * _MINUTE).replace(tzinfo=self.zone).astimezone(UTC)


def _split_at_sunday(days: re.Match[str]) -> str:
    """Cron's week begins on Sunday, so it takes a range such as SAT-SUN or FRI-MON only as two."""
    first, last = (_DAYS.index(day) if day in _DAYS else int(day) for day in days.groups())
    return f"{first}-7,0-{last}" if first > last else days[0]


def _zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except ZoneInfoNotFoundError:
        return ZoneInfo(_zones_by_lower_case().get(name.lower(), name))


@cache
def _zones_by_lower_case() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones()}
