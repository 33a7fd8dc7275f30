"""The page Hosts, and its form for a new one."""

import contextlib
from datetime import datetime, timedelta
from itertools import islice, takewhile

from legation.api import text, times
from legation.api.base import Json
from legation.api.host import AgentHost
from legation.api.hostclass import AgentHostClass
from legation.api.route import AgentRoute
from legation.api.run import AgentRun
from legation.api.schedule import Schedule
from legation.api.window import ChangeWindow
from legation.client.actions import words
from legation.console.page import Done, Form, Page, by_key, direct, given, metadata, paged
from legation.console.view import View
from legation.errors import Blocked
from legation.hub.resources import resource_of

_A_DAY = timedelta(days=1)
_PER_DAY = 12


def _day(view: View, begins: datetime) -> list[Json]:
    """What is open or booked on one day, with one more than is shown if there are more."""
    ends, entries = begins + _A_DAY, list[Json]()
    for window in view.all(ChangeWindow):
        with contextlib.suppress(Blocked):  # Fleet lists it as trouble
            schedule = Schedule.of(window.spec)
            starts = takewhile(lambda start: start < ends, schedule.starts_after(begins - schedule.duration))
            entries += (
                {"from": max(start, begins), "to": min(start + schedule.duration, ends), "window": window}
                for start in islice(starts, _PER_DAY + 1)
            )
    for run in view.all(AgentRun):
        if run.status.end_time is None and run.status.not_before and begins <= run.status.not_before < ends:
            entries.append({"from": run.status.not_before, "run": run})
    return sorted(entries, key=lambda entry: entry["from"])


async def _show(view: View, form: Form) -> Json:
    today = times.now().replace(hour=0, minute=0, second=0, microsecond=0)
    return {
        "hosts": paged("hosts", view.all(AgentHost), form, by_key),
        "routes": paged("routes", view.all(AgentRoute), form, lambda route: f"{by_key(route)} {route.spec.range}"),
        "week": {(day := today + _A_DAY * ahead): _day(view, day) for ahead in range(7)},
        "per_day": _PER_DAY,
    }


async def _show_form(view: View, _: Form) -> Json:
    places = []
    for found in view.all(AgentHostClass):
        networks = {network.subnet: network for network in found.status.networks}
        if view.everywhere or {"*", view.home} & set(found.spec.allowed_namespaces):
            places += [
                {"class": found, "subnet": subnet, "network": networks.get(subnet)} for subnet in found.spec.subnets
            ]
    return {"places": places, "windows": view.all(ChangeWindow)}


async def _deploy(view: View, form: Form) -> Done | Json:
    class_name, _, subnet = form.get("place", "").partition(" ")
    window = form.get("window", "").strip()
    spec = given(
        className=class_name,
        subnet=subnet,
        size=form.get("size", "").strip(),
        ranges=words(form.get("ranges", "")),
        lifecycle=window and {"type": "Window", "windowRef": {"name": window}},
        allowKubernetesWork="kubernetes" in form,
    )
    body = resource_of(AgentHost).typed({"metadata": metadata(view, form), "spec": spec})
    if form.get("do") != "deploy":
        return {"yaml": text.manifests([body])}
    made = AgentHost.model_validate(await view.client.create(resource_of(AgentHost), body))
    return Done(f"{by_key(made)} was created.", "hosts")


PAGES = {"hosts": Page(_show, direct), "deploy": Page(_show_form, _deploy)}
