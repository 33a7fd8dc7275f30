"""Durations and timestamps, as Kubernetes writes them."""

import re
from datetime import UTC, datetime, timedelta

from legation.errors import Failure

DURATION_PATTERN = r"^([0-9]{1,10}(\.[0-9]{1,9})?(ms|s|m|h))+$"
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}


def parse_duration(text: str) -> timedelta:
    if not re.fullmatch(DURATION_PATTERN, text):
        raise ValueError(
            f"{text!r} is not a duration; write it like 90s, 10m, 1h30m or 8760h (there is no unit for days)"
        )
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(r"([0-9.]+)([a-z]+)", text))
    if seconds >= timedelta.max.total_seconds():
        raise ValueError(f"{text!r} is not a duration that can be counted; write a shorter one")
    return timedelta(seconds=seconds)


def format_duration(duration: timedelta) -> str:
    minutes, seconds = divmod(round(duration.total_seconds()), 60)
    hours, minutes = divmod(minutes, 60)
    return "".join(f"{count}{unit}" for count, unit in ((hours, "h"), (minutes, "m"), (seconds, "s")) if count) or "0s"


def stamp(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def now() -> datetime:
    return datetime.now(UTC)


def duration_setting(name: str, text: str, shortest: str, longest: str) -> timedelta:
    """A duration that a person configured as `name`."""
    try:
        duration = parse_duration(text)
    except ValueError as error:
        raise Failure(f"{name}: {error}") from None
    if not parse_duration(shortest) <= duration <= parse_duration(longest):
        raise Failure(f"{name} is {text}; it must be at least {shortest} and at most {longest}")
    return duration
