"""The form for a new host."""

from legation.api import text
from legation.api.base import Json
from legation.api.host import AgentHost
from legation.api.hostclass import AgentHostClass
from legation.api.window import ChangeWindow
from legation.client.actions import words
from legation.client.runs import submit
from legation.console.forms import Form, blaming, check_exists, given, metadata, word
from legation.console.page import Done, Page, address, with_warnings
from legation.console.view import View
from legation.hub.resources import resource_of

_FIELDS = {
    "spec.className": "place",
    "spec.subnet": "place",
    "spec.size": "size",
    "spec.ranges": "ranges",
    "spec.lifecycle": "window",
}


async def _show(view: View, _: Form) -> Json:
    places = []
    for found in view.all(AgentHostClass):
        networks = {network.subnet: network for network in found.status.networks}
        if view.everywhere or {"*", view.home} & set(found.spec.allowed_namespaces):
            places += [
                {"class": found, "subnet": subnet, "network": networks.get(subnet)} for subnet in found.spec.subnets
            ]
    return {"places": places, "classes_unknown": view.why_unknown(AgentHostClass), "windows": view.all(ChangeWindow)}


async def _deploy(view: View, form: Form) -> Done | Json:
    (class_name, _, subnet), window = word(form, "place").partition(" "), word(form, "window")
    placed = metadata(view, form)
    spec = given(
        className=class_name,
        subnet=subnet.strip(),
        size=word(form, "size"),
        ranges=words(form.get("ranges", "")),
        lifecycle=window and {"type": "Window", "windowRef": {"name": window}},
        allowKubernetesWork="kubernetes" in form,
    )
    if form.get("do") != "deploy":
        return {"yaml": text.manifests([resource_of(AgentHost).typed({"metadata": placed, "spec": spec})])}
    await check_exists(view, {"place": class_name}, "place", AgentHostClass)
    await check_exists(view, form, "window", ChangeWindow, placed["namespace"])
    warnings: list[str] = []
    with blaming(_FIELDS):
        made = await submit(view.client, AgentHost, placed, spec, warnings.append)
    return with_warnings("The host was created.", warnings, address("host", made.key))


PAGES = {"deploy": Page(_show, _deploy)}
