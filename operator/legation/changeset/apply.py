"""Previews a change, and carries it out. The hub does this, or an agent that keeps the login."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import orjson

from legation.api import names, times
from legation.api.base import Json
from legation.api.change import KINDS, MAX_DIFF, Preview, Step, StepResult, Subject
from legation.api.login import Login
from legation.api.text import printable
from legation.changeset import diffs, validation
from legation.errors import Blocked, Stalled, Waiting
from legation.kube.client import ApiError
from legation.kube.remote import Remote
from legation.kube.resources import Resource
from legation.protocol.changes import Journal
from legation.protocol.masking import masked
from legation.reasons import Reason

_HEADING = 3  # the lines of a unified diff before its first change
_WHEN_CARRIED_OUT = "(the time at which it is carried out)"
_READER, _CHANGER = "read-only login", "changes login"


@dataclass(frozen=True)
class _Request:
    method: str
    path: str
    body: Json

    async def send(self, cluster: Remote, *, dry: bool) -> Json:
        if self.method == "DELETE":
            return await cluster.request(self.method, self.path, self.body | ({"dryRun": ["All"]} if dry else {}))
        query = {"fieldManager": "legation-change", "fieldValidation": "Strict"} | ({"dryRun": "All"} if dry else {})
        content_type = "application/merge-patch+json" if self.method == "PATCH" else "application/json"
        return await cluster.request(self.method, self.path, self.body, content_type, query)


def merged(target: Any, patch: Any) -> Any:
    """A JSON merge patch, as RFC 7386 has it."""
    if not isinstance(patch, dict):
        return patch
    base = target if isinstance(target, dict) else {}
    kept = {key: value for key, value in base.items() if key not in patch}
    return kept | {key: merged(base.get(key), value) for key, value in patch.items() if value is not None}


async def preview(login: Login, steps: Sequence[Step], change_id: str) -> tuple[Preview, ...]:
    """It only reads, since a read-only login may not even dry-run. Raises Blocked."""
    previews, patched = [], dict[str, Json]()
    async with Remote(login.server, login.ca, login.token) as cluster:
        for step in steps:
            subject, found = step.subject, await _read(cluster, step.subject, _READER)
            if bool(found) == (subject.verb == "create"):
                raise Stalled(Reason.PREVIEW_FAILED, f"{subject}: it {'exists already' if found else 'does not exist'}")
            request = _request(step, found, change_id, _WHEN_CARRIED_OUT)
            # From what earlier steps leave, or one that undoes them would show no diff.
            before = {} if request.method == "POST" else patched.get(request.path, found)
            after = patched[request.path] = {} if request.method == "DELETE" else merged(before, request.body)
            if step.restart:
                _check_restart(subject, before)
            lines, warnings = diffs.between(before, after), _warnings(step, found, after)
            if len(shown := diffs.fitting(lines, MAX_DIFF)) < len(lines):
                if after:
                    too_long = f"its diff is over {MAX_DIFF // 1024} KiB, too long to approve"
                    raise Stalled(Reason.PREVIEW_FAILED, f"{subject}: {too_long}")
                warnings.append(_left_out(subject, lines, len(shown)))
            uid, diff = found.get("metadata", {}).get("uid", ""), "".join(shown)
            previews.append(
                Preview(step=str(subject), uid=uid, digest=_digest(found), diff=diff, warnings=tuple(warnings))
            )
    return tuple(previews)


async def execute(
    login: Login,
    steps: Sequence[Step],
    previews: Sequence[Preview],
    change_id: str,
    record: Callable[[Journal], Awaitable[None]],
    now: datetime,
) -> None:
    """A step is sent only after `record` has returned, so it must raise unless the journal is safely kept."""
    results = [StepResult() for _ in steps]

    async def note(reason: str = "", message: str = "") -> None:
        await record(Journal(steps=tuple(results), reason=reason, message=message[:2000]))

    async with Remote(login.server, login.ca, login.token) as cluster:
        requests = []
        for number, (step, seen) in enumerate(zip(steps, previews, strict=True)):
            try:
                requests.append(await _rehearse(cluster, step, seen, change_id, now))
            except Blocked as error:
                results[number] = StepResult(state="Failed", message=str(error)[:1000])
                await note(error.reason, f"Nothing was changed. {error}")
                return
            await note()
        for number, (step, request) in enumerate(zip(steps, requests, strict=True)):
            results[number] = StepResult(state="Started")
            await note()
            try:
                await request.send(cluster, dry=False)
            except ApiError as error:
                failure = _blocked(step.subject, error, Reason.STEP_FAILED)
                if 400 <= error.status < 500:  # otherwise it may have been applied
                    results[number] = StepResult(state="Failed", message=str(failure)[:1000])
                await note(failure.reason, str(failure))
                return
            results[number] = StepResult(state="Applied")
        await note(Reason.APPLIED, "Every step is applied")


async def _rehearse(cluster: Remote, step: Step, seen: Preview, change_id: str, now: datetime) -> _Request:
    subject = step.subject
    found = await _read(cluster, subject, _CHANGER) if subject.verb != "create" else {}
    if found.get("metadata", {}).get("uid", "") != seen.uid or _digest(found) != seen.digest:
        raise Stalled(Reason.OBJECT_CHANGED, f"{subject}: it has been replaced, deleted or edited since the preview")
    request = _request(step, found, change_id, times.stamp(now))
    try:
        result = await request.send(cluster, dry=True)
    except ApiError as error:
        raise _blocked(subject, error, Reason.DRY_RUN_FAILED) from None
    try:
        validation.validate_result(found, result if request.method != "DELETE" else found)
    except Blocked as error:
        raise error.reworded(f"{subject} {error}") from None
    return request


def _request(step: Step, found: Json, change_id: str, now: str) -> _Request:
    subject, own = step.subject, {"uid": found.get("metadata", {}).get("uid")}
    path = _resource(subject.kind).path(subject.namespace, subject.name)
    if step.create:
        return _Request("POST", _resource(subject.kind).path(subject.namespace), step.create.manifest)
    if step.delete:
        return _Request("DELETE", path, {"preconditions": own, "propagationPolicy": "Background"})
    if step.run_cron_job:
        template = found.get("spec", {}).get("jobTemplate", {})
        name = f"{subject.name[:52].rstrip('-.')}-{change_id[:8]}"
        owner = {"apiVersion": KINDS["CronJob"][0], "kind": "CronJob", "name": subject.name, **own}
        manual = {
            "name": name,
            "ownerReferences": [owner],
            "annotations": {"cronjob.kubernetes.io/instantiate": "manual"},
        }
        job = _resource("Job").typed(
            {"metadata": merged(template.get("metadata"), manual), "spec": template.get("spec")}
        )
        return _Request("POST", _resource("Job").path(subject.namespace), job)
    # Both go to the object itself, so that a login with no subresource is enough.
    patch: Json = {"spec": {"template": {"metadata": {"annotations": {"kubectl.kubernetes.io/restartedAt": now}}}}}
    patch = step.patch.patch if step.patch else {"spec": {"replicas": step.scale.replicas}} if step.scale else patch
    return _Request("PATCH", path, {**patch, "metadata": {**patch.get("metadata", {}), **own}})


async def _read(cluster: Remote, subject: Subject, login: str) -> Json:
    try:
        found = await cluster.request("GET", _resource(subject.kind).path(subject.namespace, subject.name))
    except ApiError as error:
        if error.status == 404:
            return {}
        raise _blocked(subject, error, Reason.READ_REFUSED, login) from None
    if not all(isinstance(found.get(part, {}), dict) for part in ("metadata", "spec")):
        raise Stalled(Reason.READ_REFUSED, f"{subject}: the server's answer is not such an object")
    return found


def _resource(kind: str) -> Resource:
    return Resource(KINDS[kind][0], kind, KINDS[kind][1])


def _blocked(subject: Subject, error: ApiError, reason: str, login: str = _CHANGER) -> Blocked:
    if error.status == 401:
        return Stalled(Reason.LOGIN_REJECTED, f"{subject}: the cluster no longer accepts the {login}; replace it")
    message = f"{subject}: {masked(str(error)[:700])}"
    if error.status == 403 and " cannot " in message:  # RBAC's words, and not a quota's or a policy's
        flag = " --read-only" * (login == _READER)
        message += f". That is the {login}; `legation change login{flag}` prints the rights that it needs"
    return Waiting(Reason.CLUSTER_UNREACHABLE, message) if error.status == 0 else Stalled(reason, message)


def _digest(body: Json) -> str:
    content = {key: value for key, value in body.items() if key not in ("metadata", "status")}
    return names.digest(orjson.dumps(content, option=orjson.OPT_SORT_KEYS).decode(), length=32)


def _check_restart(subject: Subject, workload: Json) -> None:
    """The new annotation would be accepted, and no pod would be replaced."""
    if _part(workload, "spec").get("paused"):
        remedy = "resume it first, or in an earlier step that patches spec.paused to false"
        raise Stalled(Reason.PREVIEW_FAILED, f"{subject}: a paused Deployment cannot be restarted; {remedy}")
    if _update_strategy(workload).get("type") == "OnDelete":
        raise Stalled(
            Reason.PREVIEW_FAILED, f"{subject}: its updateStrategy is OnDelete, so propose to delete its Pods"
        )


def _update_strategy(workload: Json) -> Json:
    return _part(_part(workload, "spec"), "updateStrategy")


def _part(body: Json, name: str) -> Json:
    return part if isinstance(part := body.get(name), dict) else {}


def _left_out(subject: Subject, lines: list[str], shown: int) -> str:
    command = f"kubectl -n {subject.namespace} get {subject.kind.lower()} {subject.name} -o yaml"
    first = lines[shown][1:].strip()
    return (
        f"The diff leaves out the last {len(lines) - shown} of the object's {len(lines) - _HEADING} lines, from "
        f"`{first[:80]}{'...' * (len(first) > 80)}` on. They are deleted too; read them with `{command}`."
    )


def _warnings(step: Step, found: Json, after: Json) -> list[str]:
    warnings = []
    if new := validation.secrets_in(after) - validation.secrets_in(found):
        warnings.append(f"It newly refers to the Secrets {_listed(new)}.")
    if step.patch and (held := validation.powers(after)):
        warnings.append(f"What it changes already has {_listed({power[0] for power in held})}.")
    if step.patch and "template" in _part(step.patch.patch, "spec") and _part(after, "spec").get("paused"):
        warnings.append("The Deployment is paused, so no pod changes until it is resumed.")
    if step.restart and _part(_update_strategy(after), "rollingUpdate").get("partition"):
        warnings.append("Its updateStrategy has a partition, and the pods below that are not restarted.")
    if step.delete and step.delete.kind == "PersistentVolumeClaim":
        warnings.append("The volume's data may be deleted with it.")
    return warnings


def _listed(items: set[str]) -> str:
    shown = diffs.fitting([f"{printable(item)}, " for item in sorted(items)], 900)
    rest = f"and {len(items) - len(shown)} more, which are in the diff or on the object" * (len(shown) < len(items))
    return ("".join(shown) + rest).removesuffix(", ")
