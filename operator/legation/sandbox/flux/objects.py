"""One of Flux's objects during a reconcile: its conditions, its finalizer and the writing of its status."""

import copy
import logging
from datetime import datetime

from legation.api import times
from legation.kube.client import Client
from legation.kube.resources import Json, Resource, key_of

log = logging.getLogger(__name__)

FINALIZER = "finalizers.fluxcd.io"
REQUESTED_AT = "reconcile.fluxcd.io/requestedAt"
_LONGEST_MESSAGE = 32768
_FIRST = {"Stalled": 0, "Reconciling": 1, "Ready": 2}


def condition_of(body: Json, kind: str) -> Json:
    """Empty if there is none."""
    return next((entry for entry in body.get("status", {}).get("conditions", ()) if entry["type"] == kind), {})


def holds(body: Json, kind: str) -> bool:
    return condition_of(body, kind).get("status") == "True"


def annotation_of(body: Json, name: str) -> str | None:
    value: str | None = body["metadata"].get("annotations", {}).get(name)
    return value


def needs_reconcile(old: Json | None, new: Json | None) -> bool:
    """Flux acts on a new generation, which a deletion also makes, and on request. It ignores other changes."""

    def trigger(body: Json | None) -> object:
        return body and (body["metadata"]["uid"], body["metadata"]["generation"], annotation_of(body, REQUESTED_AT))

    return trigger(old) != trigger(new)


def after(duration: str) -> datetime:
    return times.now() + times.parse_duration(duration)


def unsupported(spec: Json, paths: tuple[str, ...]) -> str | None:
    """A refusal that names those of the dotted `paths` that are set in `spec`, if any is."""

    def is_set(value: object, path: list[str]) -> bool:
        if isinstance(value, list):
            return any(is_set(item, path) for item in value) if path else bool(value)
        return isinstance(value, dict) and is_set(value.get(path[0]), path[1:]) if path else bool(value)

    found = ", ".join(f"spec.{path}" for path in paths if is_set(spec, path.split(".")))
    return f"the stand-in for Flux does not implement {found}; put Flux's controllers on PATH" if found else None


class FluxObject:
    def __init__(self, client: Client, resource: Resource, body: Json) -> None:
        self._client = client
        self._resource = resource
        self.body = body
        self.key = key_of(body)
        self.spec: Json = body["spec"]
        self.status: Json = body.setdefault("status", {})
        self.generation: int = body["metadata"]["generation"]
        self.is_deleted = "deletionTimestamp" in body["metadata"]
        self._saved = copy.deepcopy(self.status)

    def condition(self, kind: str) -> Json:
        return condition_of(self.body, kind)

    def mark(self, kind: str, status: str, reason: str, message: str) -> None:
        if kind in ("Reconciling", "Stalled"):
            self.unmark(*({"Reconciling", "Stalled"} - {kind}))
        new = {"type": kind, "status": status, "reason": reason, "message": message[:_LONGEST_MESSAGE]}
        old = self.condition(kind)
        since = old["lastTransitionTime"] if new.items() <= old.items() else times.stamp(times.now())
        self.unmark(kind)
        self.status["conditions"].append({**new, "lastTransitionTime": since, "observedGeneration": self.generation})
        self.status["conditions"].sort(key=lambda entry: (_FIRST.get(entry["type"], len(_FIRST)), entry["type"]))

    def unmark(self, *kinds: str) -> None:
        self.status["conditions"] = [entry for entry in self.status.get("conditions", ()) if entry["type"] not in kinds]

    def refuse(self, message: str) -> None:
        """For a spec that the stand-in cannot honour, which it must not pass over in silence."""
        log.error("%s %s/%s: %s", self._resource.kind, *self.key, message)
        self.mark("Stalled", "True", "NotImplemented", message)
        self.mark("Ready", "False", "NotImplemented", message)
        self.mark_observed()

    def mark_observed(self) -> None:
        """Flux says that it has observed a generation only when it has no retry with back-off ahead of it."""
        self.status["observedGeneration"] = self.generation

    async def save(self) -> None:
        if self.status != self._saved:
            await self._client.replace_status(self._resource, self.key, self.body["metadata"]["uid"], self.status)
            self._saved = copy.deepcopy(self.status)

    async def finish(self) -> None:
        if requested := annotation_of(self.body, REQUESTED_AT):
            self.status["lastHandledReconcileAt"] = requested
        await self.save()

    async def set_finalizer(self, *, present: bool) -> None:
        if (FINALIZER in self.body["metadata"].get("finalizers", ())) == present:
            return
        metadata = (await self._client.request("GET", self._resource.path(*self.key)))["metadata"]
        finalizers = [name for name in metadata.get("finalizers", ()) if name != FINALIZER] + [FINALIZER] * present
        guard = {"uid": self.body["metadata"]["uid"], "resourceVersion": metadata["resourceVersion"]}
        await self._client.patch(self._resource, self.key, {"metadata": {**guard, "finalizers": finalizers}})
