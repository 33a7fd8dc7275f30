"""What the webhook does for AgentRunSchedules. The operator makes their runs, so their authors are checked here."""

from legation.admission.refusals import BadRequestError, same_spec
from legation.api import keys
from legation.api.run_schedule import AgentRunSchedule
from legation.errors import Blocked
from legation.hub.author import Author
from legation.hub.context import Hub
from legation.reasons import Reason
from legation.runs.admission import RunRules, check_depths, dropped
from legation.runs.placement import Placement
from legation.runs.schedules import outlook, template, timing


class ScheduleRules:
    def __init__(self, hub: Hub, runs: RunRules, placement: Placement) -> None:
        self._hub = hub
        self._runs = runs
        self._placement = placement

    def stamps(self, author: Author, new: AgentRunSchedule, old: AgentRunSchedule | None) -> dict[str, str | None]:
        """Whoever wrote the template proposes each of its runs, and so cannot approve one."""
        check_depths(new.spec.template)
        writer = old.metadata.annotations.get(keys.WRITTEN_BY) if old else None
        if old is None or old.spec.template.model_dump_json() != new.spec.template.model_dump_json():
            writer = author.name
        stamps = {} if new.metadata.annotations.get(keys.WRITTEN_BY) == writer else {keys.WRITTEN_BY: writer}
        return {**stamps, **dropped(new, old, keys.SCHEDULED_THROUGH)}

    async def schedule(self, author: Author, new: AgentRunSchedule, old: AgentRunSchedule | None) -> None:
        check_depths(new.spec.template)
        suspended = old and old.model_copy(update={"spec": old.spec.model_copy(update={"suspend": True})})
        if same_spec(new, old) or same_spec(new, suspended):  # stopping it needs no right to what it names
            return
        await self._runs.check_work(author, template.example(new, now := self._hub.now()), "template.")
        try:
            table = timing.timetable(new, self._hub.cache.windows.get(new.window_key))
            author.warnings.extend(filter(None, [table.warning]))
            outlook.check(self._placement, new, table, None, now)
        except Blocked as error:
            if error.reason == Reason.INVALID_SCHEDULE and new.spec.schedule is not None:
                raise BadRequestError(str(error)) from None
            author.warnings.append(f"as things stand, its next run cannot start: {error}")
