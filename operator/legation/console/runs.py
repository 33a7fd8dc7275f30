"""The page Runs, its form for a new one, and one run's output."""

from urllib.parse import urlencode

from legation.api.base import Json
from legation.api.host import AgentHost
from legation.api.hostclass import AgentHostClass
from legation.api.run import AgentRun
from legation.api.target import Target
from legation.api.window import ChangeWindow
from legation.client.actions import cancel, words
from legation.console.outputs import TAIL
from legation.console.page import Done, Form, Page, by_key, given, metadata, named, paged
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
    return {"runs": runs, "clusters": clusters, "executors": executors}


async def _show_form(view: View, _: Form) -> Json:
    return {"windows": view.all(ChangeWindow), "hosts": view.all(AgentHost)}


async def _book(view: View, form: Form) -> Done:
    def ref(field: str) -> Json:
        return given(name=form.get(field, "").strip())

    at = form.get("at", "")
    ansible = given(
        playbook=form.get("playbook", "").replace("\r\n", "\n"),
        credentialsSecretRef=ref("secret"),
        check="check" in form,
    )
    spec = given(
        ansible=ansible | {"hosts": words(form.get("hosts", ""))},
        windowRef=ref("window"),
        agentHostRef=ref("agent"),
        runAt=at and f"{at}:00Z",
    )
    placed = metadata(view, form)
    await view.client.create(resource_of(AgentRun), {"metadata": placed, "spec": spec})
    return Done("The run was booked.", f"run?{urlencode(placed)}")


async def _show_run(view: View, form: Form) -> Json:
    run = await named(view, AgentRun, form)
    try:
        output = await view.outputs.end_of(run)
    except Failure as error:
        return {"run": run, "output": "", "unread": str(error)}
    return {"run": run, "output": output, "cut": len(output) == TAIL}


async def _cancel(view: View, form: Form) -> Done:
    run = await named(view, AgentRun, form)
    if form.get("uid") != run.metadata.uid:
        raise Failure("the run was replaced after you opened it; this is the new one")
    await cancel(view.client, run)
    return Done("The run was told to stop.")


PAGES = {"runs": Page(_show), "book": Page(_show_form, _book), "run": Page(_show_run, _cancel)}
