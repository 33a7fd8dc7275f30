"""The page Runs, with the schedules, and one run's output and review."""

from collections.abc import Iterable
from operator import attrgetter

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
from legation.console.forms import Form, sentence
from legation.console.outputs import TAIL
from legation.console.page import Done, Page, address, named, same, with_warnings
from legation.console.tables import Columns, Table, by_key, labels_and_reasons, reason_of, table
from legation.console.view import View
from legation.errors import Failure
from legation.hub import eligibility
from legation.hub.resources import resource_of

_RUNS: Columns = {
    "Name": by_key,
    "Phase": lambda run: run.status.phase,
    "Reason": lambda run: run.status.reason,
    "Executor": lambda run: run.status.executor,
    "Not before": lambda run: run.status.not_before,
    "Ended": lambda run: run.status.end_time,
}
_SCHEDULES: Columns = {
    "Name": by_key,
    "When": lambda one: one.spec.schedule or f"window {one.spec.window_ref.name}",
    "State": reason_of(),
    "Next": lambda one: one.status.next_run_time,
    "Last run": lambda one: one.status.last_run,
    "Result": lambda one: one.status.last_result,
    "Missed": lambda one: one.status.missed,
    "": None,
}
_CLUSTERS: Columns = {
    "Target": by_key,
    "Chosen": lambda target: (ref := target.spec.access.executor_ref) and ref.name,
    "Who could": None,
}
_HOSTS: Columns = {
    "Host": attrgetter("host"),
    "Result": lambda entry: "Failed" if entry.needs_retry else "Done",
    **{count.capitalize(): attrgetter(count) for count in ("ok", "changed", "failed", "unreachable", "skipped")},
}


def agent_of(run: AgentRun) -> str | None:
    return run.status.executor or (run.spec.agent_host_ref.name if run.spec.agent_host_ref else None)


def listing(view: View, form: Form, runs: Iterable[AgentRun], namespace: str = "") -> Table:
    def newest(run: AgentRun) -> tuple[bool, str]:
        return run.status.end_time is None, str(run.metadata.creation_timestamp)

    def also(run: AgentRun) -> list[object]:
        hosts = [*(run.spec.ansible.hosts if run.spec.ansible else ()), *(entry.host for entry in run.status.recap)]
        return [*labels_and_reasons(run), agent_of(run), run.target_key and run.target_key[1], *hosts]

    rows = sorted(runs, key=newest, reverse=True)
    return table("runs", rows, form, _RUNS, state="Phase", also=also, unknown=view.why_unknown(AgentRun, namespace))


def executors(view: View, target: Target) -> list[tuple[str, str | None]]:
    """The hosts beside a managed cluster, each with why it cannot work on it."""
    if (access := target.spec.access) is None or access.managed is None:
        return []
    clouds = {found.metadata.name: found.spec.cloud for found in view.all(AgentHostClass)}
    hosts = (host for host in view.all(AgentHost) if host.key[0] == target.key[0])
    if unknown := view.why_unknown(AgentHostClass):
        return [(host.key[1], f"Unknown. {unknown}") for host in hosts]
    return [(host.key[1], eligibility.as_shown(host, access, clouds)) for host in hosts]


async def _show(view: View, form: Form) -> Json:
    reached, unknown = [target for target in view.all(Target) if target.spec.access], view.why_unknown
    clusters = table("clusters", reached, form, _CLUSTERS, unknown=unknown(Target))
    return {
        "runs": listing(view, form, view.all(AgentRun)),
        "schedules": table(
            "schedules", view.all(AgentRunSchedule), form, _SCHEDULES, unknown=unknown(AgentRunSchedule)
        ),
        "clusters": clusters,
        "executors": {target.key: executors(view, target) for target in clusters.rows},
        "hosts_unknown": unknown(AgentHost),
    }


async def _suspend(view: View, form: Form) -> Done:
    subject, suspend = await same(view, AgentRunSchedule, form), form.get("do") == "suspend"
    await view.client.patch(resource_of(AgentRunSchedule), subject.key, {"spec": {"suspend": suspend}})
    return Done(f"{by_key(subject)} is {'suspended' if suspend else 'resumed'}.")


async def _show_run(view: View, form: Form) -> Json:
    run = await named(view, AgentRun, form)
    worst_first = sorted(run.status.recap, key=lambda entry: not entry.needs_retry)
    shown = {"run": run, "recap": table("recap", worst_first, form, _HOSTS, state="Result")}
    try:
        output = await view.outputs.end_of(run)
    except Failure as error:
        return shown | {"output": "", "unread": sentence(error)}
    return shown | {"output": output, "cut": len(output) == TAIL}


async def _cancel_or_retry(view: View, form: Form) -> Done:
    run = await same(view, AgentRun, form)
    if (order := form.get("do")) not in ("retry", "retry-failed"):
        await cancel(view.client, run)
        return Done("The run was told to stop.")
    warnings: list[str] = []
    made = await retry(view.client, run, warnings.append, only_failed=order == "retry-failed")
    return with_warnings("This is the retry.", warnings, address("run", made.key))


async def _show_review(view: View, form: Form) -> Json:
    run = await named(view, AgentRun, form)
    try:
        return {"run": run, "spec": spec_text(run), "shown": await preview(view.client, run)}
    except Failure as error:  # it can still be rejected
        return {"run": run, "spec": spec_text(run), "unread": sentence(error)}


async def _decide(view: View, form: Form) -> Done:
    run, approved = await same(view, AgentRun, form), form.get("do") == "approve"
    if approved and form.get("preview") != run.status.preview_digest:
        raise Failure("that is not the run's preview; read it again")
    await decide(view.client, run, keys.APPROVED_BY if approved else keys.REJECTED_BY)
    return Done("You approved it." if approved else "You rejected it.", address("run", run.key))


PAGES = {"runs": Page(_show, _suspend), "run": Page(_show_run, _cancel_or_retry), "review": Page(_show_review, _decide)}
