"""A Target's page: its conditions and Releases, its work, the agent for its runs, and its logins for changes."""

from typing import get_args

from legation.api.base import Json
from legation.api.change import ClusterChange
from legation.api.host import AgentHost
from legation.api.login import Login
from legation.api.run import AgentRun
from legation.api.target import Target
from legation.client import logins
from legation.client.actions import words
from legation.console import changes, runs
from legation.console.forms import FieldError, Form, blaming, check_exists, word
from legation.console.orders import direct
from legation.console.page import Done, Page, named, same
from legation.console.view import View
from legation.errors import Blocked, Failure
from legation.hub.resources import resource_of


async def _show(view: View, form: Form) -> Json:
    target = await named(view, Target, form)
    own_runs = [run for run in view.all(AgentRun) if run.target_key == target.key]
    own_changes = [change for change in view.all(ClusterChange) if change.target_key == target.key]
    return {
        "target": target,
        "runs": runs.listing(view, form, own_runs, target.key[0]),
        "changes": changes.listing(view, form, own_changes, target.key[0]),
        "executors": runs.executors(view, target),
        "logins": {which: logins.saved(target, which) for which in get_args(logins.Which)},
    }


async def _act(view: View, form: Form) -> Done:
    verb, _, argument = form.get("do", "").partition(" ")
    if verb == "choose":
        return await _choose_executor(view, form)
    if verb not in ("save", "remove"):
        return await direct(view, form)
    if (which := next((known for known in get_args(logins.Which) if known == argument), None)) is None:
        raise Failure("there is no such login")
    target = await same(view, Target, form)
    if verb == "remove":
        await logins.remove(view.client, target, which)
        return Done("The login is removed from the Target. It works on the cluster until you delete its token there.")
    try:
        new = Login.read(form.get(which, "").encode(), "What you pasted")
    except Blocked as error:
        raise FieldError(which, str(error).replace("its key kubeconfig", "it")) from None
    more = {"enabled": "enabled" in form, "namespaces": words(form["namespaces"])} if "namespaces" in form else {}
    with blaming({"spec.changes.namespaces": "namespaces", "spec.changes": which}):
        await logins.save(view.client, target, which, new, more)
    return Done("The login is saved. The condition ChangesReady says whether it can be used.")


async def _choose_executor(view: View, form: Form) -> Done:
    target, name = await same(view, Target, form), word(form, "executor")
    await check_exists(view, form, "executor", AgentHost, target.key[0])
    access = {"executorRef": {"name": name} if name else None}
    patch = {"metadata": {"uid": target.metadata.uid}, "spec": {"access": access}}
    await view.client.patch(resource_of(Target), target.key, patch)
    return Done(f"Its runs now go to {name}." if name else "Its runs now go to the hub's worker.")


PAGES = {"target": Page(_show, _act)}
