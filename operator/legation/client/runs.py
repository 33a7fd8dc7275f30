"""Submitting, retrying and reviewing runs, with the user's own rights."""

import base64
import contextlib
import io
import secrets
import tarfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import yaml

from legation.api import keys, names
from legation.api.base import Json, Object
from legation.api.run import ENDINGS, AgentRun, PlaybookRef
from legation.client.actions import Kind
from legation.client.run_output import OutputReader
from legation.errors import Failure
from legation.hub import run_files
from legation.hub.resources import resource_of
from legation.kube import resources
from legation.kube.client import Client
from legation.kube.secrets import decode

Warn = Callable[[str], None]
ARCHIVE_KEY = "project.tar.gz"
_PART = 768 * 1024
_PROJECT = "run-project"
_SHOWN = 1 << 20


async def submit(client: Client, kind: type[Kind], metadata: Json, spec: Json, warn: Warn) -> Kind:
    """Strictly, or an older hub would drop a field that it does not know, and run without it."""
    resource = resource_of(kind)
    path, body = resource.path(metadata["namespace"]), resource.typed({"metadata": metadata, "spec": spec})
    return kind.model_validate(await client.request("POST", path, body, query={"fieldValidation": "Strict"}, warn=warn))


async def vault_passwords(client: Client, namespace: str, name: str | None) -> set[bytes]:
    """So that no file that holds one is sent. Whoever may name the Secret may read it."""
    found = await client.get(resources.SECRETS, (namespace, name)) if name else None
    return {password.strip() for password in decode(found or {}).values()} - {b""}


class Upload:
    """A project's archive in ConfigMaps. They are removed again unless a run or a schedule comes to own them."""

    def __init__(self, client: Client, namespace: str) -> None:
        self._client, self._namespace = client, namespace
        self._unowned: list[Json] = []

    async def __aenter__(self) -> "Upload":
        return self

    async def __aexit__(self, *_: object) -> None:
        for part in self._unowned:
            with contextlib.suppress(Failure):
                await self._client.delete(resources.CONFIG_MAPS, resources.key_of(part), part["metadata"]["uid"])

    async def store(self, archive: bytes, playbook: str) -> Json:
        """Returns the `configMapRef`."""
        stem = f"legation-project-{secrets.token_hex(6)}"
        for number, start in enumerate(range(0, len(archive), _PART)):
            metadata = {"namespace": self._namespace, "name": f"{stem}-{number}", "labels": {keys.COMPONENT: _PROJECT}}
            data = {ARCHIVE_KEY: base64.b64encode(archive[start : start + _PART]).decode()}
            body = {"metadata": metadata, "immutable": True, "binaryData": data}
            self._unowned.append(await self._client.create(resources.CONFIG_MAPS, body))
        first, *rest = (part["metadata"]["name"] for part in self._unowned)
        return {"name": first, "key": ARCHIVE_KEY, "path": playbook, **({"continuedIn": rest} if rest else {})}

    async def hand_to(self, owner: Object) -> None:
        parts, self._unowned = self._unowned, []
        for part in parts:
            await _add_owner(self._client, part, owner)


async def _add_owner(client: Client, part: Json, owner: Object) -> None:
    owners = [*part["metadata"].get("ownerReferences", ()), owner.reference()]
    patch = {"metadata": {"uid": part["metadata"]["uid"], "ownerReferences": owners}}
    await client.patch(resources.CONFIG_MAPS, resources.key_of(part), patch)


async def retry(client: Client, run: AgentRun, warn: Warn, *, only_failed: bool, now: bool = False) -> AgentRun:
    """A new run of the same content. It keeps to the window of the first unless `now`, and needs its own approval."""
    namespace, name = run.key
    if run.status.phase not in ENDINGS:
        raise Failure(f"AgentRun {name} has not ended; wait for it, or cancel it")
    spec = run.spec.model_dump(mode="json", by_alias=True, exclude_defaults=True, exclude={"run_at"})
    if now:
        spec.pop("windowRef", None)
    section = spec["ansible" if run.spec.ansible else "kubernetes"]
    if run.spec.plays.git and run.status.commit:
        section["git"]["ref"] = run.status.commit
    elif run.spec.plays.git and run.booked_as not in (None, run.id):
        raise Failure(f"AgentRun {name} was restored without its commit; make a new run, with the ref that you want")
    if only_failed:
        section["limit"] = _failed_hosts(run)
    if ref := run.spec.plays.config_map_ref:
        await _pinned_files(client, run, ref)
    stem = names.shorten(name.partition("-retry-")[0], 50)
    made = await submit(client, AgentRun, {"namespace": namespace, "generateName": f"{stem}-retry-"}, spec, warn)
    for part_name in ref.names if ref else ():
        part = await client.get(resources.CONFIG_MAPS, (namespace, part_name))
        if part and part["metadata"].get("labels", {}).get(keys.COMPONENT) == _PROJECT:
            await _add_owner(client, part, made)
    return made


def _failed_hosts(run: AgentRun) -> str:
    if run.spec.ansible is None:
        raise Failure("work on a cluster has no hosts to choose from; retry all of it")
    if not (hosts := [entry.host for entry in run.status.recap if entry.needs_retry]):
        raise Failure(f"the recap of AgentRun {run.key[1]} has no host that failed or was not reached; retry all of it")
    if any("*" in host for host in hosts):  # as a pattern, it would match others
        raise Failure("a host's name holds the value of a Secret, so the recap hides it; make a run with a limit")
    return ",".join(hosts)


async def _pinned_files(client: Client, run: AgentRun, ref: PlaybookRef) -> dict[str, bytes]:
    files = await run_files.read(client, run.key[0], ref)
    if run.status.content_digest not in (None, run_files.digest(files)):
        raise Failure(f"ConfigMap {ref.name} is no longer what AgentRun {run.key[1]} pinned; make a new run")
    return files


def spec_text(run: AgentRun) -> str:
    """As YAML for people, in which a playbook keeps its lines."""
    spec = run.spec.model_dump(mode="json", by_alias=True, exclude_defaults=True)
    return yaml.dump(spec, Dumper=_Readable, sort_keys=False, allow_unicode=True)


class _Readable(yaml.SafeDumper):
    def represent_str(self, data: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", data, style="|" if "\n" in data else None)


_Readable.add_representer(str, _Readable.represent_str)


@dataclass(frozen=True)
class Preview:
    files: dict[str, str]
    """Those from ConfigMaps, as text or as a note on why not."""
    archive: bytes
    output: str


async def preview(client: Client, run: AgentRun) -> Preview:
    """What an approver is shown. Its author may be able to edit ConfigMaps, so all is held against the status."""
    chunks = [text async for text in OutputReader(client, run).more(run)]
    if run.status.phase != "AwaitingApproval":
        return Preview({}, b"", "".join(chunks))
    if reduce(run_files.output_digest, chunks, "") != run.status.output_digest:
        raise Failure(f"the stored output of AgentRun {run.key[1]} has been altered; reject it")
    if (ref := run.spec.plays.config_map_ref) is None:
        return Preview({}, b"", "".join(chunks))
    files = await _pinned_files(client, run, ref)
    archive = files.get(ref.key or next(iter(files)), b"") if ref.path else b""
    texts = _unpacked(archive) if ref.path else {name: _text(content) for name, content in files.items()}
    return Preview(texts, archive, "".join(chunks))


def _unpacked(archive: bytes) -> dict[str, str]:
    texts, room = dict[str, str](), _SHOWN
    try:
        with tarfile.open(fileobj=io.BytesIO(archive), mode="r:gz") as members:
            for member in members:
                if (room := room - member.size - len(member.name)) < 0:
                    return texts | {"…": "[More files follow. `legation run show --save` writes them all.]"}
                if member.isfile() and (file := members.extractfile(member)):
                    texts[member.name] = _text(file.read())
                elif not member.isdir():
                    texts[member.name] = f"[A link to {member.linkname}.]"
    except (tarfile.TarError, OSError, EOFError, zlib.error) as error:
        raise Failure(f"the run's archive cannot be read: {error}") from None
    return texts


def _text(content: bytes) -> str:
    return f"[{len(content)} bytes that are not text.]" if b"\0" in content else content.decode(errors="replace")
