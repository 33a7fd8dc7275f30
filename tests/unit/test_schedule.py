from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from legation.api.host import Lifecycle
from legation.api.schedule import Schedule
from legation.api.window import ChangeWindowSpec
from legation.errors import Blocked
from legation.hosts import lifecycle
from legation.hub.host_records import ManualCommand


def schedule(cron, duration="1h", zone="UTC"):
    return Schedule.of(ChangeWindowSpec(schedule=cron, duration=duration, time_zone=zone))


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


@pytest.mark.parametrize(
    ("cron", "since", "expected"),
    [
        pytest.param("30 2 * * *", "2027-03-27", ["03-27 01:30", "03-28 01:00", "03-29 00:30"], id="a skipped time"),
        pytest.param("30 2 * * *", "2027-10-30", ["10-30 00:30", "10-31 00:30", "11-01 01:30"], id="a repeated time"),
        pytest.param(
            "*/30 2 * * *", "2027-03-28", ["03-28 01:00", "03-29 00:00", "03-29 00:30"], id="skipped, with a wildcard"
        ),
        pytest.param(
            "*/30 2 * * *",
            "2027-10-30T23:00",
            ["10-31 00:00", "10-31 00:30", "11-01 01:00"],
            id="repeated, with a wildcard",
        ),
        pytest.param(
            " 0  2 ? * sun ", "2027-01-01", ["01-03 01:00", "01-10 01:00", "01-17 01:00"], id="as people type it"
        ),
        pytest.param("@Daily", "2027-01-01", ["01-01 23:00", "01-02 23:00", "01-03 23:00"], id="a word"),
    ],
)
def test_each_occurrence_happens_once_in_berlin(cron, since, expected):
    upcoming = schedule(cron, "1s", "Europe/Berlin").upcoming(utc(since), 3)
    assert [f"{entry.start:%m-%d %H:%M}" for entry in upcoming] == expected


CHANGES = [
    ("Europe/Berlin", "2027-03-28"),
    ("Europe/Berlin", "2027-10-31"),
    ("America/Santiago", "2027-09-05"),
    ("Australia/Lord_Howe", "2027-04-03"),
]


@given(st.sampled_from(CHANGES), st.integers(0, 4), st.sampled_from([0, 15, 30, 45]), st.integers(-600, 1500))
def test_a_daily_window_opens_once_on_every_local_day_whenever_one_asks(change, hour, minute, asked):
    window, day = schedule(f"{minute} {hour} * * *", "1s", change[0]), utc(change[1])
    starts = [entry.start for entry in window.upcoming(day - timedelta(days=3), 7)]
    assert {
        (b.astimezone(window.zone).date() - a.astimezone(window.zone).date()).days for a, b in pairwise(starts)
    } == {1}
    now = day + timedelta(minutes=asked)
    assert window.latest_by(now) == max(start for start in starts if start <= now)
    assert window.first_after(now) == min(start for start in starts if start > now)


@cache
def minutes_around(zone, day):
    """Each minute on the wall, and the first instant at which the clocks have reached it. Found by watching them."""
    start, reached = utc(day) - timedelta(days=2), []
    highest = start.astimezone(ZoneInfo(zone)).replace(tzinfo=None)
    for instant in (start + timedelta(minutes=minute) for minute in range(5 * 24 * 60)):
        while highest < instant.astimezone(ZoneInfo(zone)).replace(tzinfo=None):
            reached.append((highest := highest + timedelta(minutes=1), instant))
    return reached


def cron_field(last):
    """Its text, and the numbers that it stands for."""
    number = st.integers(0, last)
    return st.one_of(
        st.just(("*", range(last + 1))),
        st.integers(2, last).map(lambda step: (f"*/{step}", range(0, last + 1, step))),
        st.sets(number, min_size=1, max_size=3).map(lambda some: (",".join(map(str, sorted(some))), some)),
        st.tuples(number, number).map(sorted).map(lambda ends: ("{}-{}".format(*ends), range(ends[0], ends[1] + 1))),
    )


@given(
    st.sampled_from([*CHANGES, ("Pacific/Apia", "2011-12-30"), ("Asia/Kathmandu", "2028-02-29")]),
    cron_field(59),
    cron_field(23),
    st.just(("*", range(7))) | cron_field(6),
    st.integers(0, 24 * 3600) | st.integers(0, 4 * 60).map(lambda minutes: minutes * 60),
)
def test_any_schedule_opens_when_somebody_watching_the_clocks_would_say(change, minutes, hours, days, asked):
    window = schedule(f"{minutes[0]} {hours[0]} * * {days[0]}", "1s", change[0])
    now, watched = utc(change[1]) + timedelta(seconds=asked), minutes_around(*change)
    starts = {
        instant
        for wall, instant in watched
        if wall.minute in minutes[1] and wall.hour in hours[1] and wall.isoweekday() % 7 in days[1]
    }
    later = sorted(start for start in starts if start > now)[:70]
    found = window.starts_after(now)
    assert [next(found) for _ in later] == later
    assert len(later) == 70 or next(found) > watched[-1][1]
    latest = window.latest_by(now)
    assert latest == max((start for start in starts if start <= now), default=min(latest, watched[0][1]))


WORDS = st.sampled_from(
    ["*", "0", "1", "31", "2", "L", "LW", "5L", "1#5", "1#9", "*/0", "5-1", "mon", "feb", "-", "²", "?"]
)


@given(
    st.lists(WORDS | st.text("019*/,-#LW", min_size=1, max_size=4), min_size=1, max_size=2),
    st.integers(0, 4),
    st.sampled_from(["UTC", "UTC", "Europe/Berlin", "Europe", "Mars/Olympus", "tzdata"]),
)
def test_a_schedule_is_refused_with_a_reason_or_else_can_be_evaluated(words, place, zone):
    fields = ["0", "0", "*", "*", "*"]
    fields[place : place + len(words)] = words
    try:
        window = schedule(" ".join(fields), "1h", zone)
    except Blocked as error:
        assert error.reason == "InvalidSchedule"
        return
    start = window.first_after(at("00:00"))
    assert window.latest_by(start) == start > at("00:00")


def at(clock, day=4):
    return utc(f"2027-01-{day:02}T{clock}")


def wish(now, order=None, cron="0 2 * * *", duration="2h"):
    given = ManualCommand(verb=order.split()[0], at=at(order.split()[1])) if order else None
    return lifecycle.with_window(Lifecycle(), schedule(cron, duration), given, now)


TOMORROW = at("01:40", 5)


@pytest.mark.parametrize(
    ("now", "order", "keep", "open", "next_up", "next_down", "changes_at"),
    [
        pytest.param("01:39:59", None, False, False, at("01:40"), at("04:15"), at("01:40"), id="parked ahead"),
        pytest.param("01:40", None, True, True, TOMORROW, at("04:15"), at("04:00"), id="up at startBefore"),
        pytest.param("04:00", None, True, False, TOMORROW, at("04:15"), at("04:15"), id="no new work once closed"),
        pytest.param("04:15", None, False, False, TOMORROW, at("04:15", 5), TOMORROW, id="down at keepAfter"),
        pytest.param("00:30", "start 00:10", True, True, TOMORROW, at("04:15"), at("02:00"), id="started ahead"),
        pytest.param(
            "04:15", "start 00:10", False, False, TOMORROW, at("04:15", 5), TOMORROW, id="started ahead, and over"
        ),
        pytest.param(
            "04:20", "start 04:05", True, True, at("01:40", 6), at("04:15", 5), at("02:00", 5), id="started after it"
        ),
        pytest.param("03:00", "stop 02:30", False, False, TOMORROW, at("04:15", 5), TOMORROW, id="stopped in it"),
        pytest.param(
            "01:40", "stop 00:10", True, True, TOMORROW, at("04:15"), at("04:00"), id="a stop ahead skips nothing"
        ),
        pytest.param(
            "01:55", "stop 01:50", False, False, at("02:00"), at("04:15"), at("02:00"), id="stopped in the lead time"
        ),
        pytest.param(
            "02:00", "stop 01:50", True, True, TOMORROW, at("04:15"), at("04:00"), id="and back for the window"
        ),
    ],
)
def test_a_windows_host(now, order, keep, open, next_up, next_down, changes_at):
    found = wish(at(now), order)
    assert found == lifecycle.DesiredState(keep, open, next_up, next_down, changes_at, found.order_spent)
    assert not found.order_spent or wish(at(now)) == replace(found, order_spent=False)


def test_a_start_by_hand_is_spent_once_its_window_opens():
    assert [wish(at(now), "start 00:10").order_spent for now in ("01:59:59", "02:00")] == [False, True]


@pytest.mark.parametrize(
    ("duration", "one_vm"), [("85m", True), ("84m59s", False), ("3h", True)], ids=["touch", "a gap", "overlap"]
)
def test_occurrences_that_overlap_or_touch_keep_one_vm(duration, one_vm):
    now, kept = at("01:40"), []
    while now < at("05:00"):
        found = wish(now, cron="0 2,4 * * *", duration=duration)
        kept.append(found.keep)
        now = found.changes_at
    assert all(kept) == one_vm == (wish(at("01:40"), cron="0 2,4 * * *", duration=duration).next_down > at("05:00"))


def test_a_window_that_never_closes_has_no_next_down():
    found = wish(at("12:00"), cron="* * * * *")
    assert (found.keep, found.open, found.next_down) == (True, True, None)


@pytest.mark.parametrize(
    ("now", "order", "up"),
    [
        ("02:59:59", None, True),
        ("03:00", None, False),
        ("04:00", "start 02:00", False),
        ("23:00", "start 03:00", True),
        ("02:30", "stop 02:00", False),
    ],
)
def test_until(now, order, up):
    given = ManualCommand(verb=order.split()[0], at=at(order.split()[1])) if order else None
    assert lifecycle.without_window(Lifecycle(type="Until", until=at("03:00")), given, at(now)).keep == up


@pytest.mark.parametrize(
    ("cron", "days"),
    [
        ("0 2 * * sat-sun", [2, 3, 9]),
        ("0 2 * * 6-0", [2, 3, 9]),
        ("0 2 * * wed,FRI-Mon", [1, 2, 3]),
        ("0 2 * * SUN-TUE", [3, 4, 5]),
        ("0 2 * * TUE#2", [12, 9, 9]),
        ("0 2 * * 6L", [30, 27, 27]),
    ],
)
def test_days_of_the_week_as_people_write_them(cron, days):
    found = schedule(cron, zone="utc")
    assert ([one.start.day for one in found.upcoming(utc("2027-01-01"), 3)], found.warning) == (days, None)


def test_a_day_of_the_month_beside_a_day_of_the_week_is_not_monthly():
    assert "SUN#1" in schedule("0 2 1-7 * SUN").warning and schedule("0 2 1-7 * ?").warning is None


@pytest.mark.parametrize(
    ("cron", "now", "start"),
    [
        ("* * * * *", "12:00:59", "12:00:00"),
        ("0 12 * * *", "12:59:59", "12:00:00"),
        ("0 12,15 * * *", "13:00:00", "15:00:00"),
    ],
)
def test_a_run_gets_the_open_occurrence_that_lasts_longest_or_else_the_next(cron, now, start):
    schedule = Schedule.of(ChangeWindowSpec(schedule=cron, duration="1h"))
    assert f"{schedule.open_or_next(datetime.fromisoformat(f'2030-01-01T{now}Z')).start:%T}" == start
