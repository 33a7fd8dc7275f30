"""ChangeWindow: when work may happen."""

from datetime import datetime
from typing import Annotated

from pydantic import Field

from legation.api.base import READY, Column, Duration, Model, Reconciled, Status, rules

Cron = Annotated[str, Field(min_length=1, max_length=256)]
TimeZone = Annotated[str, Field(max_length=64, pattern=r"^[a-zA-Z][-+_a-zA-Z0-9]*(/[-+_a-zA-Z0-9]+)*$")]


class ChangeWindowSpec(Model):
    schedule: Cron
    """When each occurrence opens: five cron fields, or a word such as `@daily`. A time that the clocks skip happens
    when they have gone forward, and one that they repeat happens the first time."""
    duration: Annotated[
        Duration,
        Field(
            json_schema_extra=rules(
                ("duration(self) >= duration('1s') && duration(self) <= duration('744h')", "must be from 1s to 744h")
            )
        ),
    ]
    """How long each stays open, in elapsed time, such as 2h or 90m."""
    time_zone: TimeZone = "UTC"
    """The schedule's IANA time zone, such as Europe/Berlin."""


class Occurrence(Model):
    start: datetime
    """When it opens."""
    end: datetime
    """When it closes."""


class ChangeWindowStatus(Status):
    upcoming: tuple[Occurrence, ...] = ()
    """The next five occurrences in UTC, beginning with one that is open now."""


class ChangeWindow(Reconciled):
    """A recurring period in which work may happen. Hosts can be built for it, and removed after it."""

    plural = "changewindows"
    short_name = "lwindow"
    columns = (
        *READY,
        Column("Schedule", ".spec.schedule"),
        Column("Duration", ".spec.duration"),
        Column("Next", ".status.upcoming[0].start"),
        Column("Zone", ".spec.timeZone", wide=True),
    )

    spec: ChangeWindowSpec
    """When it recurs."""
    status: ChangeWindowStatus = ChangeWindowStatus()
    """When it comes next."""
