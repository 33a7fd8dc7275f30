"""The pods and events of one namespace of a cluster, and one container's log, through the cluster's own agent."""

import asyncio
import re
from collections.abc import Mapping

import orjson

from legation.api import times
from legation.api.base import LABEL, Json
from legation.api.target import Target
from legation.client.inspection import Inspector
from legation.console.forms import Form
from legation.console.page import Page, named
from legation.console.view import View
from legation.errors import Failure
from legation.kube.client import refusal

_SECONDS = 10
_MOST_PODS, _MOST_EVENTS, _LOG_LINES = 200, 100, 500


async def _show(view: View, form: Form) -> Json:
    target = await named(view, Target, form)
    allowed = target.inspectable
    place, pod = form.get("in") or next(iter(allowed), "default"), form.get("pod", "")
    if not re.fullmatch(rf"{LABEL}/({LABEL}(\.{LABEL})*)?", f"{place}/{pod}"):
        raise Failure("that is not the name of a namespace and a pod")
    inspector = Inspector(view.client, target, _SECONDS, lambda _: None)
    shown: Json = {"target": target, "allowed": allowed, "place": place, "read_at": times.now()}
    try:
        return shown | await _read(inspector, f"/api/v1/namespaces/{place}", pod, form)
    except (KeyError, TypeError, AttributeError, ValueError):  # whoever runs the cluster writes its answers
        raise Failure("the cluster's answer is not a list of pods or events") from None


async def _read(inspector: Inspector, root: str, pod: str, form: Form) -> Json:
    about = {"fieldSelector": f"involvedObject.name={pod}"} if pod else {}
    pods, events = await asyncio.gather(
        _list(inspector, f"{root}/pods", {"limit": str(_MOST_PODS)}), _list(inspector, f"{root}/events", about)
    )
    rows = sorted(map(_pod_row, pods["items"]), key=lambda row: (row["is_well"], row["name"]))
    found = {
        "pods": rows,
        "has_more": bool(pods["metadata"].get("continue")),
        "events": sorted(map(_event_row, events["items"]), key=lambda row: row["at"], reverse=True)[:_MOST_EVENTS],
    }
    if pod:
        query = {"tailLines": str(_LOG_LINES)} | {key: form[key] for key in ("container", "previous") if form.get(key)}
        log = await inspector.read(f"{root}/pods/{pod}/log", query)
        found["log"] = log.body.decode(errors="replace") if log.status == 200 else str(refusal(log.status, log.body))
        found["has_log"] = log.status == 200
    return found


async def _list(inspector: Inspector, path: str, query: Mapping[str, str]) -> Json:
    if (answer := await inspector.read(path, query)).status != 200:
        raise refusal(answer.status, answer.body)
    return dict(orjson.loads(answer.body))


def _pod_row(pod: Json) -> Json:
    status = pod.get("status", {})
    states = {
        one["name"]: one for kind in ("initContainerStatuses", "containerStatuses") for one in status.get(kind, ())
    }
    containers = [*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"]]
    is_ready = any((one["type"], one["status"]) == ("Ready", "True") for one in status.get("conditions", ()))
    return {
        "name": str(pod["metadata"]["name"]),
        "phase": str(status.get("phase", "")),
        "is_well": is_ready or status.get("phase") == "Succeeded",
        "containers": [_container_row(str(one["name"]), states.get(one["name"], {})) for one in containers],
    }


def _container_row(name: str, status: Json) -> Json:
    state, detail = next(iter(status.get("state", {}).items()), ("", Json()))
    return {"name": name, "state": str(detail.get("reason", state)), "restarts": int(status.get("restartCount", 0))}


def _event_row(event: Json) -> Json:
    subject = event["involvedObject"]
    return {
        "at": str(event.get("lastTimestamp") or event.get("eventTime") or event["metadata"]["creationTimestamp"]),
        "is_warning": event.get("type") == "Warning",
        "reason": str(event.get("reason", "")),
        "subject": f"{subject.get('kind')}/{subject.get('name')}",
        "message": str(event.get("message", "")),
    }


PAGES = {"pods": Page(_show, is_snapshot=True)}
