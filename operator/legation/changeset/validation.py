"""What a change may never ask for. The webhook, the hub and an agent each check it. No I/O."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import orjson

from legation.api.base import LABEL, Json
from legation.api.bounds import MAX_DEPTH, is_too_deep
from legation.api.change import KINDS, SPEC_LIMIT, Step
from legation.errors import Blocked, Stalled
from legation.reasons import Reason

LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_MAX_DEPTH = 32
_MAX_REPLICAS = 20
_TEXTS = ("labels", "matchLabels", "nodeSelector", "selector", "volumeAttributes", "options", "managedFields")
_ACCOUNT = ("serviceAccountName", "serviceAccount")
_APPARMOR = "container.apparmor.security.beta.kubernetes.io/"


def _on(value: Any) -> bool:
    return bool(value)


def _unconfined(value: Any) -> bool:
    return isinstance(value, dict) and value.get("type") not in (None, "RuntimeDefault")


def _root(value: Any) -> bool:
    return value is not None and not (isinstance(value, int) and value)


_POWERS: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys(("privileged", "allowPrivilegeEscalation", "hostProcess", "sysctls", "seLinuxOptions"), _on),
    **dict.fromkeys(("hostNetwork", "hostPID", "hostIPC", "hostPort", "externalIPs"), _on),
    **dict.fromkeys(("seccompProfile", "appArmorProfile"), _unconfined),
    **dict.fromkeys(("runAsUser", "runAsNonRoot"), _root),
    **dict.fromkeys(("hostPath", "flexVolume", "gitRepo"), lambda value: value is not None),
    "capabilities": lambda value: isinstance(value, dict) and bool(value.get("add")),
    "procMount": lambda value: value not in (None, "Default"),
    "type": lambda value: value in ("NodePort", "LoadBalancer"),  # each opens a port on every node
    **dict.fromkeys(("httpGet", "tcpSocket"), lambda value: isinstance(value, dict) and bool(value.get("host"))),
}


def validate(steps: Sequence[Step], namespaces: Collection[str] | None) -> None:
    """Raises Blocked. With `namespaces` None, those are not known yet."""
    check_size(steps)
    for number, step in enumerate(steps):
        try:
            _validate(step, namespaces)
        except Blocked as error:
            raise error.reworded(f"steps[{number}] {error}") from None


def check_size(steps: Sequence[Step]) -> None:
    for number, step in enumerate(steps):
        if is_too_deep(_body(step)):
            raise _refusal(f"steps[{number}] is nested more than {MAX_DEPTH} deep")
    if (size := len(orjson.dumps([step.wire() for step in steps]))) > SPEC_LIMIT:
        raise _refusal(f"The steps are {size} bytes as JSON, and the limit is {SPEC_LIMIT}")


def _body(step: Step) -> Json | None:
    return step.create.manifest if step.create else step.patch.patch if step.patch else None


def _validate(step: Step, namespaces: Collection[str] | None) -> None:
    subject = step.subject
    if subject.kind not in KINDS:
        raise _refusal(f"is for the kind {subject.kind!r}, which is never changed; the kinds are {', '.join(KINDS)}")
    if not re.fullmatch(rf"{LABEL}/{LABEL}(\.{LABEL})*", f"{subject.namespace}/{subject.name}"):
        raise _refusal("needs a valid metadata.name and metadata.namespace")
    if namespaces is not None and subject.namespace not in namespaces:
        raise _refusal(f"is in namespace {subject.namespace}, and changes are allowed in {', '.join(namespaces)}")
    if (body := _body(step)) is None:
        return
    meta, version = body.get("metadata", {}), KINDS[subject.kind][0]
    if not isinstance(meta, dict):
        raise _refusal("has a metadata that is not an object")
    notes = meta.get("annotations")
    if "managedFields" in meta or (isinstance(notes, dict) and LAST_APPLIED in notes):
        raise _refusal(f"sets managedFields or {LAST_APPLIED}, which no diff shows; leave those out")
    identity = body.get("kind", subject.kind), meta.get("namespace", subject.namespace), meta.get("name", subject.name)
    if body.get("apiVersion", "" if step.create else version) != version or identity != (
        subject.kind,
        subject.namespace,
        subject.name,
    ):
        raise _refusal(f"must be a {subject.kind} of {version}, and keep its name and namespace")
    if found := powers(body):
        raise _refusal(
            f"asks for {min(found)[0]}; privileges and the host's network, processes, ports and files are refused"
        )
    for path, value in _fields(body):
        # A patch cannot be compared with the object here, and `null` in one would change the account as well.
        if path[-1] in _ACCOUNT and (step.patch or value not in (None, "", "default")):
            raise _refusal(f"sets {path[-1]}; a change never chooses a ServiceAccount, so leave that out")
        if path == ("replicas",) and not (value is None or (type(value) is int and 0 <= value <= _MAX_REPLICAS)):
            raise _refusal(f"sets replicas, which must be from 0 to {_MAX_REPLICAS}")


def validate_result(before: Json, after: Json) -> None:
    """Checks what the server would store, so that no default, webhook or way of writing a patch gets round it."""
    if gained := powers(after) - powers(before):
        raise _refusal(f"would give it {min(gained)[0]}, which is refused")
    if _accounts(after) != _accounts(before):
        raise _refusal("would give it another ServiceAccount, which is refused")


def powers(body: Json) -> set[tuple[str, bytes]]:
    """Each privilege or access to the host that it has, by its path within the pod's spec, with its value."""
    return {
        (".".join(path), orjson.dumps(value, option=orjson.OPT_SORT_KEYS))
        for path, value in _fields(body)
        if _POWERS.get(path[-1], lambda _: False)(value)
        or (path[-1].startswith(_APPARMOR) and value not in (None, "runtime/default"))
    }


def secrets_in(body: Json) -> set[str]:
    """The Secrets that it refers to."""
    found = set()
    for path, value in _fields(body):
        holder = path[-3] if path[-3:-2] == ("imagePullSecrets",) else path[-2] if len(path) > 1 else ""
        if isinstance(value, str) and (
            path[-1] == "secretName" or (path[-1] == "name" and "secret" in holder.lower() and "[" not in holder)
        ):
            found.add(value)
    return found


def _accounts(body: Json) -> set[str]:
    return {str(value) for path, value in _fields(body) if path[-1] in _ACCOUNT and value} - {"default"}


def _fields(body: Json) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Every field under spec and metadata, however deep, and none of the maps whose keys are the user's own words."""

    def walk(node: Any, path: tuple[str, ...], depth: int) -> Iterator[tuple[tuple[str, ...], Any]]:
        if depth > _MAX_DEPTH:
            raise _refusal(f"is nested more than {_MAX_DEPTH} deep")
        if isinstance(node, list):
            for item in node:
                name = item.get("name") if isinstance(item, dict) else None
                yield from walk(item, (*path, f"[{name if isinstance(name, str) else ''}]"), depth + 1)
        elif isinstance(node, dict):
            for key, value in node.items():
                if path[-1:] != ("annotations",) or key.startswith(_APPARMOR):
                    yield (*path, key), value
                    if key not in _TEXTS:
                        yield from walk(value, () if key in ("spec", "metadata") else (*path, key), depth + 1)

    return walk({key: body.get(key) for key in ("spec", "metadata")}, (), 0)


def _refusal(message: str) -> Blocked:
    return Stalled(Reason.REFUSED, message)
