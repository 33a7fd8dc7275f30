"""Whether a schedule's next run would find an executor. The webhook warns of it, and the status shows it."""

from datetime import datetime

from legation.api.base import LocalRef
from legation.api.run import AgentRun
from legation.api.run_schedule import AgentRunSchedule
from legation.api.schedule import Schedule
from legation.errors import Stalled
from legation.hub.run_records import Slot
from legation.reasons import Reason
from legation.runs.placement import Placement
from legation.runs.schedules import template
from legation.runs.status import WORKER


def check(
    placement: Placement, subject: AgentRunSchedule, table: Schedule, last: AgentRun | None, now: datetime
) -> None:
    """Raises Blocked. Where an inventory leads is known only from the `last` run, if that was of the same work."""
    if (start := table.first_after(now)) is None:
        raise Stalled(Reason.INVALID_SCHEDULE, "Its schedule does not come round again")
    run, slot = template.example(subject, start), Slot(opens=start, closes=start + table.duration)
    placement.need_executor(run, slot, now)
    if not run.spec.has_inventory or run.spec.agent_host_ref:
        return
    if (executor := last.status.executor if last and last.spec.ansible == run.spec.ansible else None) == WORKER:
        return
    if executor is not None:
        run = run.model_copy(update={"spec": run.spec.model_copy(update={"agent_host_ref": LocalRef(name=executor)})})
    if placement.has_agents(run):
        placement.need_any_up(run, slot, now)
