"""Whether a schedule's next run would find an executor. The webhook warns of it, and the status shows it."""

from datetime import datetime

from legation.api.run_schedule import AgentRunSchedule
from legation.api.schedule import Schedule
from legation.errors import Stalled
from legation.hub.run_records import Slot
from legation.reasons import Reason
from legation.runs.placement import Placement
from legation.runs.schedules import template


def check(placement: Placement, subject: AgentRunSchedule, table: Schedule, now: datetime) -> None:
    """Raises Blocked."""
    if (start := table.first_after(now)) is None:
        raise Stalled(Reason.INVALID_SCHEDULE, "Its schedule does not come round again")
    placement.need_executor(template.example(subject, start), Slot(opens=start, closes=start + table.duration), now)
