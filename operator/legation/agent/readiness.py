"""Whether the workloads and volume claims that Helm installed are ready. No I/O.

Helm is told not to wait for them, since that holds one of helm-controller's workers, so the agent judges them.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from legation.api.base import Json, Key
from legation.kube import resources
from legation.kube.resources import Resource

INSTALLED_BY_HELM = "app.kubernetes.io/managed-by=Helm"
_UNSEEN = "its controller has not seen the present spec"


@dataclass(frozen=True, order=True)
class Unready:
    release: Key
    """The namespace and name of the Helm release."""
    message: str
    namespace: str = ""
    pod_labels: Mapping[str, str] = field(default_factory=dict, compare=False)


@dataclass(frozen=True, order=True)
class FailingPod:
    namespace: str
    cause: str
    """The same for each restart, so that a crash loop makes no new report. It holds none of the pod's own output."""
    labels: Mapping[str, str] = field(compare=False)

    @classmethod
    def read(cls, body: Json) -> Self | None:
        meta, status = body["metadata"], body.get("status") or {}
        containers = (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
        causes = [_container_failure(container) for container in containers if not container.get("ready")]
        if (scheduled := _condition(status, "PodScheduled")).get("status") == "False":
            causes.append(f"a pod cannot be scheduled: {scheduled.get('message', '')}")
        cause = next(filter(None, causes), None)
        return cls(meta["namespace"], cause, meta.get("labels") or {}) if cause else None


def read(resource: Resource, body: Json) -> Unready | None:
    """None also for a hook, and for what a controller made with a copy of its owner's labels."""
    meta = body["metadata"]
    notes = meta.get("annotations") or {}
    release = notes.get("meta.helm.sh/release-namespace", ""), notes.get("meta.helm.sh/release-name", "")
    if not all(release) or "helm.sh/hook" in notes or any(o.get("controller") for o in meta.get("ownerReferences", ())):
        return None
    status = body.get("status") or {}
    if resource in _ROLLED_OUT and status.get("observedGeneration", 0) < meta["generation"]:
        lack: str | None = _UNSEEN
    else:
        lack = CHECKS[resource](body["spec"], status)
    if not lack:
        return None
    pod_labels = body["spec"].get("template", {}).get("metadata", {}).get("labels") or {}
    return Unready(
        release, f"{resource.kind} {meta['namespace']}/{meta['name']}: {lack}", meta["namespace"], pod_labels
    )


def by_release(found: Iterable[Unready | None], pods: Sequence[FailingPod] = ()) -> dict[Key, str]:
    messages: dict[Key, list[str]] = {}
    for unready in sorted(filter(None, found)):
        own = (pod for pod in pods if pod.namespace == unready.namespace and unready.pod_labels)
        cause = min((pod.cause for pod in own if unready.pod_labels.items() <= pod.labels.items()), default=None)
        messages.setdefault(unready.release, []).append(unready.message + (f", and {cause}" if cause else ""))
    return {release: "; ".join(parts) for release, parts in messages.items()}


def _container_failure(container: Json) -> str | None:
    state, name = container.get("state") or {}, container["name"]
    ended = state.get("terminated") or (container.get("lastState") or {}).get("terminated") or {}
    if ended.get("exitCode"):
        return f"its container {name} crashes ({ended.get('reason', 'Error')}, exit code {ended['exitCode']})"
    waiting = state.get("waiting") or {}
    if (reason := waiting.get("reason")) in ("ErrImagePull", "ImagePullBackOff"):
        return f"its container {name} cannot pull the image {container.get('image')}"
    if reason and reason not in ("ContainerCreating", "PodInitializing"):
        return f"its container {name} waits ({reason}: {waiting.get('message', '')})"
    return None


def _deployment(spec: Json, status: Json) -> str | None:
    wanted, available = spec.get("replicas", 1), status.get("availableReplicas", 0)
    progressing = _condition(status, "Progressing")
    rolled_out = progressing.get("reason") == "NewReplicaSetAvailable"
    if spec.get("paused"):
        return None
    lack = _short(status.get("updatedReplicas", 0), wanted, "updated")
    if not lack and status.get("replicas", 0) > status.get("updatedReplicas", 0):
        lack = "old pods are still running"
    # After the rollout, scaling up or one lost pod is no news while the Deployment keeps its minimum.
    if not lack and not (rolled_out and available and _condition(status, "Available").get("status") == "True"):
        lack = _short(available, wanted, "available")
    causes = (_condition(status, "ReplicaFailure"), progressing if progressing.get("status") == "False" else {})
    cause = next(filter(None, causes), None)
    return f"{lack} ({cause.get('reason')}: {cause.get('message', '')})" if lack and cause else lack


def _stateful_set(spec: Json, status: Json) -> str | None:
    wanted, strategy = spec.get("replicas", 1), spec.get("updateStrategy", {})
    held_back = wanted if strategy.get("type") == "OnDelete" else strategy.get("rollingUpdate", {}).get("partition", 0)
    updated = _short(status.get("updatedReplicas", 0), wanted - held_back, "updated")
    return updated or _short(status.get("readyReplicas", 0), wanted, "ready")


def _daemon_set(spec: Json, status: Json) -> str | None:
    wanted = status.get("desiredNumberScheduled", 0)
    rolls = spec.get("updateStrategy", {}).get("type") != "OnDelete"
    updated = _short(status.get("updatedNumberScheduled", 0), wanted if rolls else 0, "updated")
    return updated or _short(status.get("numberAvailable", 0), wanted, "available")


def _job(spec: Json, status: Json) -> str | None:
    if (failed := _condition(status, "Failed")).get("status") == "True":
        return f"it failed ({failed.get('reason')}: {failed.get('message', '')})"
    done = spec.get("suspend") or _condition(status, "Complete").get("status") == "True"
    return None if done else "it has not completed"


def _claim(_: Json, status: Json) -> str | None:
    phase = status.get("phase", "Pending")
    return None if phase == "Bound" else f"it is {phase}"


def _short(count: int, wanted: int, what: str) -> str | None:
    return f"{count} of {wanted} pods are {what}" if count < wanted else None


def _condition(status: Json, type: str) -> Json:
    return next((condition for condition in status.get("conditions") or () if condition.get("type") == type), {})


_ROLLED_OUT = (resources.DEPLOYMENTS, resources.STATEFUL_SETS, resources.DAEMON_SETS)
CHECKS: dict[Resource, Callable[[Json, Json], str | None]] = {
    resources.DEPLOYMENTS: _deployment,
    resources.STATEFUL_SETS: _stateful_set,
    resources.DAEMON_SETS: _daemon_set,
    resources.JOBS: _job,
    resources.VOLUME_CLAIMS: _claim,
}
