"""The page Runs, with the schedules, and one run's output and review."""

from urllib.parse import urlencode

from legation.api import keys
from legation.api.base import Json
from legation.api.host import AgentHost
from legation.api.hostclass import AgentHostClass
from legation.api.run import AgentRun
from legation.api.run_schedule import AgentRunSchedule
from legation.api.target import Target
from legation.client.actions import cancel
from legation.client.commands import decide
from legation.client.runs import preview, retry, spec_text
from legation.console.outputs import TAIL
from legation.console.page import Done, Form, Page, by_key, named, paged, with_warnings
from legation.console.view import View
from legation.errors import Failure
from legation.hub import eligibility
from legation.hub.resources import resource_of


async def _show(view: View, form: Form) -> Json:
    def newest(run: AgentRun) -> tuple[bool, str]:
        return run.status.end_time is None, str(run.metadata.creation_timestamp)

    clouds = {found.metadata.name: found.spec.cloud for found in view.all(AgentHostClass)}
    clusters = paged("clusters", [target for target in view.all(Target) if target.spec.access], form, by_key)
    executors = {
        target.key: [
            (host.key[1], eligibility.as_shown(host, target.spec.access, clouds))
            for host in view.all(AgentHost)
            if host.key[0] == target.key[0] and target.spec.access.managed
        ]
        for target in clusters.rows
    }
    runs = paged("runs", sorted(view.all(AgentRun), key=newest, reverse=True), form, by_key)
    schedules = paged("schedules", view.all(AgentRunSchedule), form, by_key)
    return {"runs": runs, "schedules": schedules, "clusters": clusters, "executors": executors}


async def _suspend(view: View, form: Form) -> Done:
    subject, suspend = await named(view, AgentRunSchedule, form), form.get("do") == "suspend"
    await view.client.patch(resource_of(AgentRunSchedule), subject.key, {"spec": {"suspend": suspend}})
    return Done(f"{by_key(subject)} is {'suspended' if suspend else 'resumed'}.")


async def _show_run(view: View, form: Form) -> Json:
    run = await named(view, AgentRun, form)
    try:
        output = await view.outputs.end_of(run)
    except Failure as error:
        return {"run": run, "output": "", "unread": str(error)}
    return {"run": run, "output": output, "cut": len(output) == TAIL}


async def _same_run(view: View, form: Form) -> AgentRun:
    run = await named(view, AgentRun, form)
    if form.get("uid") != run.metadata.uid:
        raise Failure("the run was replaced after you opened it; this is the new one")
    return run


async def _cancel_or_retry(view: View, form: Form) -> Done:
    run = await _same_run(view, form)
    if (order := form.get("do")) not in ("retry", "retry-failed"):
        await cancel(view.client, run)
        return Done("The run was told to stop.")
    warnings: list[str] = []
    made = await retry(view.client, run, warnings.append, only_failed=order == "retry-failed")
    return Done(with_warnings("This is the retry.", warnings), _page_of(made))


async def _show_review(view: View, form: Form) -> Json:
    run = await named(view, AgentRun, form)
    try:
        return {"run": run, "spec": spec_text(run), "shown": await preview(view.client, run)}
    except Failure as error:  # it can still be rejected
        return {"run": run, "spec": spec_text(run), "unread": str(error)}


async def _decide(view: View, form: Form) -> Done:
    run, approved = await _same_run(view, form), form.get("do") == "approve"
    if approved and form.get("preview") != run.status.preview_digest:
        raise Failure("that is not the run's preview; read it again")
    await decide(view.client, run, keys.APPROVED_BY if approved else keys.REJECTED_BY)
    return Done("You approved it." if approved else "You rejected it.", _page_of(run))


def _page_of(run: AgentRun) -> str:
    return f"run?{urlencode({'namespace': run.key[0], 'name': run.key[1]})}"


PAGES = {"runs": Page(_show, _suspend), "run": Page(_show_run, _cancel_or_retry), "review": Page(_show_review, _decide)}
