"""A hub's backup: which objects it holds, its file, and creating them again. The file has one JSON object to a line."""

import asyncio
import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence

from legation.api import keys
from legation.api.base import Json
from legation.api.inspection import TargetInspection
from legation.api.kinds import KINDS
from legation.errors import Failure
from legation.hub.resources import resource_of
from legation.kube import resources
from legation.kube.client import ApiError, Client
from legation.kube.resources import CONFIG_MAPS, NAMESPACES, SECRETS, key_of

_OURS = [resource_of(kind) for kind in KINDS if kind is not TargetInspection]
_RESOURCES = {resource.kind: resource for resource in (NAMESPACES, SECRETS, CONFIG_MAPS, *_OURS)}
_KEPT_COMPONENTS = {
    *("installation", "host-record", "host-route", "sweep-record", keys.DELIVERY_RECORD, "rollout-record"),
    *("revision-record", "discovered", "scheduled-run", "run-output"),
}
"""Of the objects that the operator has made, those that it could not make again."""
_REMADE_TYPES = ("helm.sh/release.v1", "kubernetes.io/service-account-token")
_OF_THE_OLD_HUB = ("uid", "resourceVersion", "ownerReferences", "managedFields")
_AT_ONCE = 8
_SPACE = re.compile(r"\s*")


async def collect(client: Client, own_namespace: str) -> list[Json]:
    """Legation's objects, with the Namespaces, Secrets and ConfigMaps around them.

    The Namespaces come first. The installation's Secret comes last, so that a file that is cut short is refused.
    """

    async def every(resource: resources.Resource, namespace: str = "") -> list[Json]:
        try:
            return [resource.typed(body) for body in await client.list(resource, namespace)]
        except ApiError as error:
            if error.status == 404:  # the hub is of a version without that kind
                return []
            raise

    ours = [body for resource in _OURS for body in await every(resource)]
    tenants = {key_of(body)[0] for body in ours} - {"", own_namespace}
    found = [body for body in await every(NAMESPACES) if body["metadata"]["name"] in tenants] + ours
    for resource in (SECRETS, CONFIG_MAPS):
        found += [body for body in await every(resource, own_namespace) if _label(body, keys.MANAGED_BY) != "Helm"]
        found += [body for namespace in sorted(tenants) for body in await every(resource, namespace)]
    found.sort(key=lambda body: _label(body, keys.COMPONENT) == "installation")
    return [_portable(body) for body in found if _is_kept(body)]


def dumps(objects: Iterable[Json]) -> str:
    return "".join(f"{json.dumps(body, separators=(',', ':'))}\n" for body in objects)


def loads(content: bytes) -> list[Json]:
    """All of it is read before any is used, so a damaged file restores nothing."""
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise Failure("the backup is not text in UTF-8; decrypt or convert it first") from None
    objects, decoder, position = [], json.JSONDecoder(), 0
    while (position := _skip_space(text, position)) < len(text):
        try:
            body, end = decoder.raw_decode(text, position)
            if body["kind"] not in _RESOURCES or not isinstance(body["metadata"]["name"], str):
                raise KeyError("kind")
        except (ValueError, RecursionError, KeyError, TypeError) as error:
            cause = "is cut off or damaged" if isinstance(error, ValueError) else "has no object that a backup holds"
            raise Failure(f"line {text.count(chr(10), 0, position) + 1} of the backup {cause}") from None
        objects.append(body)
        position = end
    if not objects:
        raise Failure("the backup is empty")
    return objects


async def check_installation(client: Client, objects: Sequence[Json], own_namespace: str, release: str) -> None:
    """Agents trust only the CA in the backup, and its VMs are tagged with the ID there."""
    key = own_namespace, f"{release}-installation"
    found = [body for body in objects if body["kind"] == "Secret" and _label(body, keys.COMPONENT) == "installation"]
    if (saved := next((body for body in found if key_of(body) == key), None)) is None:
        if not found:
            raise Failure(f"the backup has no Secret {'/'.join(key)}; it may be cut short")
        raise Failure(
            f"the backup has no Secret {'/'.join(key)}, but {'/'.join(key_of(found[0]))}; "
            "install under that release's name and namespace"
        )
    if (present := await client.get(SECRETS, key)) and present["data"].get("id") != saved.get("data", {}).get("id"):
        raise Failure("this hub has an installation of its own, so it has run without hold; start on an empty hub")


async def create_all(client: Client, objects: Sequence[Json]) -> tuple[Counter[str], list[str]]:
    """How many were `created` or `there` already, and why each of the rest was refused. None is ever overwritten."""
    counts, refusals = Counter[str](), []

    async def create_each(pending: Iterable[Json]) -> None:
        for body in pending:
            path, query = _RESOURCES[body["kind"]].path(key_of(body)[0]), {"fieldManager": "restore"}
            try:
                await client.request("POST", path, body, query=query)
                counts["created"] += 1
            except ApiError as error:
                if error.status == 409:
                    counts["there"] += 1
                elif error.status in (0, 401):
                    raise
                else:
                    refusals.append(f"{body['kind']} {'/'.join(filter(None, key_of(body)))}: {error}")

    for is_namespace in (True, False):
        pending = iter([body for body in objects if (body["kind"] == NAMESPACES.kind) == is_namespace])
        async with asyncio.TaskGroup() as workers:
            for _ in range(_AT_ONCE):
                workers.create_task(create_each(pending))
    return counts, sorted(refusals)


def _skip_space(text: str, position: int) -> int:
    return found.end() if (found := _SPACE.match(text, position)) else position


def _label(body: Json, name: str) -> str | None:
    return dict(body["metadata"].get("labels") or {}).get(name)


def _is_kept(body: Json) -> bool:
    meta = body["metadata"]
    if body.get("type") in _REMADE_TYPES or meta["name"] == "kube-root-ca.crt" or "deletionTimestamp" in meta:
        return False
    return not keys.is_ours(meta.get("labels")) or _label(body, keys.COMPONENT) in _KEPT_COMPONENTS


def _portable(body: Json) -> Json:
    meta = {name: value for name, value in body["metadata"].items() if name not in _OF_THE_OLD_HUB}
    if body["kind"] in ("AgentRun", "ClusterChange"):  # it may be carried out after this backup is taken
        meta["annotations"] = {keys.BOOKED: "restored", **meta.get("annotations", {})}
    left_out = ("status", "spec") if body["kind"] == "TargetReport" else ("status",)
    return {name: part for name, part in body.items() if name not in left_out} | {"metadata": meta}
