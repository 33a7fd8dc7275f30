"""Turns a cluster's HelmReleases, nodes and pods into a report. No I/O."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

from legation.agent.readiness import FailingPod
from legation.api import keys, names
from legation.api.base import Json, Key
from legation.api.report import (
    MAX_KEYS,
    MAX_MESSAGE,
    MAX_RELEASES,
    MAX_RESOURCES,
    MAX_WORKLOADS,
    Capacity,
    ReleaseState,
)
from legation.kube.client import quantity
from legation.kube.resources import OCI_REPOSITORIES
from legation.protocol.masking import masked

_BINARY = (("Ti", 2**40), ("Gi", 2**30), ("Mi", 2**20), ("Ki", 2**10))
_PROGRESSING = {"reason": "Progressing", "message": "Flux has not finished with the present spec."}
# Each new chart has a new source, so Flux passes through these on its way. They are no failure.
_SOURCE_IS_NEW = (
    "could not get Source object",
    "latest generation of object has not been reconciled",
    "no artifact available for",
    "artifact not found",
    "does not have an artifact",
    "failed to get source",
)
_OWNERSHIP_REFUSAL = "exists and cannot be imported into the current release"
_OWNERSHIP_REMEDY = ". Remove that object, or set the Release's helm.takeOwnership to adopt it."


@dataclass(frozen=True)
class Observed:
    state: ReleaseState
    ours: bool
    is_wrapper: bool
    release: Key
    """The namespace and name of the Helm release."""
    pull_login: Key | None
    """The namespace in which the bootstrap chart offers a pull login, and that login's ID."""
    key_fingerprint: str
    """Of the delivery key that its wrapper chart was given."""


def read_helm_release(body: Json) -> Observed:
    meta, spec, status = body["metadata"], body.get("spec") or {}, body.get("status") or {}
    annotations = meta.get("annotations") or {}
    outcome = _outcome(body)
    ours = keys.RELEASE in annotations
    is_ready = outcome.get("status") == "True"
    message = "" if is_ready else outcome.get("message", "")
    state = ReleaseState(
        name=(annotations[keys.RELEASE] if ours else "")[:253] or f"{meta['namespace']}/{meta['name']}",
        revision=(annotations.get(keys.REVISION, "") if ours else status.get("lastAttemptedRevision", ""))[:128],
        ready=is_ready,
        reason=outcome.get("reason", "")[:128],
        message=for_report(message, _OWNERSHIP_REMEDY if ours and _OWNERSHIP_REFUSAL in message else ""),
        chart_version=_installed_version(spec, status),
    )
    login = annotations.get(keys.PULL_LOGIN, "")[:64]
    return Observed(
        state,
        ours,
        is_wrapper=ours and meta["name"] == names.wrapper(state.name),
        release=(spec.get("targetNamespace") or meta["namespace"], spec.get("releaseName") or meta["name"]),
        pull_login=(meta["namespace"], login) if login else None,
        key_fingerprint=annotations.get(keys.KEY_FINGERPRINT, "")[:64],
    )


def _installed_version(spec: Json, status: Json) -> str | None:
    """Flux puts an OCI artifact's digest in the version, in place of any build metadata."""
    history = status.get("history") or ()
    version: str = next((one.get("chartVersion", "") for one in history if one.get("status") == "deployed"), "")
    is_oci = spec.get("chartRef", {}).get("kind") == OCI_REPOSITORIES.kind
    return (version.partition("+")[0] if is_oci else version)[:128] or None


def current_condition(body: Json, type: str) -> Json:
    """A Flux object's condition of this type. Empty while it still describes an earlier spec."""
    generation, status = body["metadata"]["generation"], body.get("status") or {}
    found: Json = next((c for c in status.get("conditions") or () if c.get("type") == type), {})
    return found if found.get("observedGeneration", status.get("observedGeneration")) == generation else {}


def for_report(message: str, remedy: str = "") -> str:
    return masked(message)[: MAX_MESSAGE - len(remedy)] + remedy


def _outcome(body: Json) -> Json:
    """The condition that says how the present spec fares.

    Flux advances status.observedGeneration only when a reconcile ends without an error. So success needs it, and a
    failure goes by its condition alone.
    """
    ready, released = current_condition(body, "Ready"), current_condition(body, "Released")
    if ready.get("status") == "True":
        return ready if body["status"].get("observedGeneration") == body["metadata"]["generation"] else _PROGRESSING
    retrying = ready.get("status") != "False" or ready.get("reason") == "RetryAfterInterval"
    if retrying and released.get("status") == "False":
        return released  # Ready says only that a retry is running or, in Flux 2.7.0, that one is due
    if any(words in ready.get("message", "") for words in _SOURCE_IS_NEW):
        return ready | {"reason": "Progressing"}
    return ready or _PROGRESSING


def release_states(
    observed: Iterable[Observed], unready: Callable[[Key], str | None] = lambda release: None
) -> tuple[ReleaseState, ...]:
    """One state for each Release, from its wrapper's HelmRelease and its own. Ours and the failing ones come first.

    `unready` says what a Helm release's workloads lack.
    """
    parts: defaultdict[tuple[bool, str], list[Observed]] = defaultdict(list)
    for part in observed:
        parts[not part.ours, part.state.name].append(part)
    states = [(foreign, _combined(group, unready)) for (foreign, _), group in parts.items()]
    states.sort(key=lambda entry: (entry[0], entry[0] and entry[1].ready, entry[1].name))
    return tuple(state for _, state in states[:MAX_RELEASES])


def _combined(parts: list[Observed], unready: Callable[[Key], str | None]) -> ReleaseState:
    wrapper = next((part.state for part in parts if part.is_wrapper), None)
    inner = next((part for part in parts if not part.is_wrapper), None)
    if wrapper is not None:
        wrapper = wrapper.model_copy(update={"chart_version": inner and inner.state.chart_version})
    if wrapper is not None and not wrapper.ready:
        return wrapper
    if inner is None or (wrapper is not None and inner.state.revision != wrapper.revision):
        message = "The wrapper chart is installed, and its HelmRelease is not there yet."
        return _not_ready(wrapper or parts[0].state, "Progressing", message)
    if inner.ours and inner.state.ready and (lack := unready(inner.release)):
        return _not_ready(inner.state, "WorkloadNotReady", for_report(lack))
    return inner.state


def _not_ready(state: ReleaseState, why: str, message: str) -> ReleaseState:
    return state.model_copy(update={"ready": False, "reason": why, "message": message})


def with_failures(
    states: Iterable[ReleaseState], earlier: Iterable[ReleaseState], now: datetime
) -> tuple[ReleaseState, ...]:
    """Notes when each of ours last stopped being ready, so that the hub learns of it even if it was down meanwhile."""
    before = {(state.name, state.revision): state for state in earlier if "/" not in state.name}

    def noted(state: ReleaseState) -> ReleaseState:
        if (last := before.get((state.name, state.revision))) is None:
            return state
        moment = now.replace(microsecond=0) if last.ready and not state.ready else last.last_failure_time
        return state.model_copy(update={"last_failure_time": moment})

    return tuple(map(noted, states))


def key_fingerprints(observed: Iterable[Observed]) -> tuple[str, ...]:
    """A cluster has several if it is joined as several Targets."""
    return tuple(sorted({part.key_fingerprint for part in observed if part.key_fingerprint}))[:MAX_KEYS]


def read_node(body: Json) -> Mapping[str, str]:
    return dict((body.get("status") or {}).get("allocatable") or {})


def read_pod(body: Json) -> tuple[str, FailingPod | None]:
    """Its ServiceAccount, and what is wrong with it."""
    account = f"{body['metadata']['namespace']}/{body['spec'].get('serviceAccountName') or 'default'}"
    return account, FailingPod.read(body)


def workloads(pods: Iterable[str]) -> tuple[tuple[str, ...], int]:
    """As many as a report takes, and how many more there are. Namespaces take turns, so none crowds out another."""
    turns: Counter[str] = Counter()
    ranked = []
    for workload in sorted(set(pods)):
        turns[namespace := workload.partition("/")[0]] += 1
        ranked.append((turns[namespace], workload))
    return tuple(sorted(workload for _, workload in sorted(ranked)[:MAX_WORKLOADS])), max(
        len(ranked) - MAX_WORKLOADS, 0
    )


def capacity(nodes: Iterable[Mapping[str, str]]) -> Capacity:
    totals: defaultdict[str, Decimal] = defaultdict(Decimal)
    nodes = list(nodes)
    for (resource, amount), count in Counter(item for node in nodes for item in node.items()).items():
        totals[resource] += quantity(amount) * count
    # The standard resources have no slash, and come first should there be more than a report takes.
    listed = sorted((name for name in totals if totals[name]), key=lambda name: ("/" in name, name))[:MAX_RESOURCES]
    return Capacity(node_count=len(nodes), allocatable={name: _format(name, totals[name]) for name in listed})


def _format(resource: str, amount: Decimal) -> str:
    if amount != int(amount):
        return f"{int(amount * 1000)}m"
    in_bytes = resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-")
    suffix, unit = next((entry for entry in _BINARY if in_bytes and amount % entry[1] == 0), ("", 1))
    return f"{int(amount) // unit}{suffix}"
