"""A run's playbook and the files around it, pinned when it is booked."""

import asyncio
import io
import tarfile
from collections.abc import Mapping
from time import monotonic

from legation.api import keys
from legation.api.run import AgentRun, Git, PlaybookRef
from legation.errors import Blocked, NotAssignedError, Stalled, Waiting
from legation.hub import run_files
from legation.hub.context import Hub
from legation.hub.run_records import RunRecord, Tree, object_name
from legation.hub.secret_store import Stored
from legation.kube import resources, secrets
from legation.protocol.work import MAX_CONTENT
from legation.reasons import Reason
from legation.runs import git
from legation.runs.secrets import read as read_secret

INLINE = Tree(playbook="playbook.yml")
_PART = 768 * 1024


class PlaybookContent:
    def __init__(self, hub: Hub) -> None:
        self._client = hub.client
        self._namespace = hub.namespace
        self._queued: set[str] = set()
        self._cooling_down: dict[tuple[str, str], tuple[float, str]] = {}
        self._fetching = asyncio.Lock()  # each may take half of the pod's /tmp

    async def pin(self, run: AgentRun, stored: Stored[RunRecord]) -> Tree:
        """A private repository's files are secrets too, so they lie beside the record, which owns them."""
        plays, commit = run.spec.plays, None
        if plays.config_map_ref:
            playbook, content, digest = await self._from_config_map(run.key[0], plays.config_map_ref)
        elif source := plays.git:
            login = await read_secret(self._client, run, source.secret_ref.name) if source.secret_ref else {}
            fetched = await self._fetch(run.key[0], source, login)
            playbook, content, commit = source.path.removeprefix("./"), fetched.content, fetched.commit
            digest = run_files.digest({"": content})
        else:
            return INLINE
        owner = {"apiVersion": "v1", "kind": "Secret", "name": object_name(run.id), "uid": stored.uid}
        starts = range(0, len(content), _PART)
        for number, start in enumerate(starts):
            metadata = {"namespace": self._namespace, "name": f"{owner['name']}-{number}", "ownerReferences": [owner]}
            data = secrets.encode({"part": content[start : start + _PART]})
            await self._client.apply(
                resources.SECRETS, {"metadata": metadata | {"labels": _labels(run.id)}, "data": data}
            )
        return Tree(playbook=playbook, parts=len(starts), commit=commit, digest=digest)

    async def _fetch(self, namespace: str, source: Git, login: Mapping[str, bytes]) -> git.Tree:
        """Namespaces take turns. A repository that does not answer is left alone for four times as long as it took."""
        if namespace in self._queued:
            raise Waiting(Reason.QUEUED, "It waits for its turn to be fetched")
        if (cooling := self._cooling_down.get((namespace, source.url))) and monotonic() < cooling[0]:
            raise Waiting(Reason.GIT_UNREACHABLE, cooling[1])
        self._cooling_down.pop((namespace, source.url), None)
        self._queued.add(namespace)
        try:
            async with self._fetching:
                began = monotonic()
                return await git.fetch(source, login)
        except Blocked as error:
            if error.reason == Reason.GIT_UNREACHABLE:
                self._cooling_down[namespace, source.url] = monotonic() + 4 * (monotonic() - began), str(error)
            raise
        finally:
            self._queued.remove(namespace)

    async def part(self, run: AgentRun, number: int) -> bytes:
        if (inline := run.spec.plays.playbook) is not None:
            return _archive({INLINE.playbook: inline.encode()})
        if (
            secret := await self._client.get(resources.SECRETS, (self._namespace, f"{object_name(run.id)}-{number}"))
        ) is None:
            raise NotAssignedError("the run has no such part")
        return secrets.decode(secret)["part"]

    async def remove(self, run_id: str) -> None:
        selector = ",".join(f"{key}={value}" for key, value in _labels(run_id).items())
        for part in await self._client.list(resources.SECRETS, self._namespace, labelSelector=selector):
            await self._client.delete(resources.SECRETS, resources.key_of(part), part["metadata"]["uid"])

    async def _from_config_map(self, namespace: str, ref: PlaybookRef) -> tuple[str, bytes, str]:
        """The playbook's path, the archive and the files' digest. Only a runner opens a tenant's archive."""
        files = await run_files.read(self._client, namespace, ref)
        if (key := ref.key or (next(iter(files)) if len(files) == 1 else INLINE.playbook)) not in files:
            raise Stalled(Reason.PLAYBOOK_NOT_FOUND, f"ConfigMap {ref.name} has no key {key}; set configMapRef.key")
        if len(files[key]) > MAX_CONTENT:
            raise Stalled(Reason.PLAYBOOK_NOT_FOUND, f"The archive is over {MAX_CONTENT >> 20} MiB; leave files out")
        playbook, content = (ref.path.removeprefix("./"), files[key]) if ref.path else (key, _archive(files))
        return playbook, content, run_files.digest(files)


def _labels(run_id: str) -> dict[str, str]:
    return keys.labels("run-content") | {keys.RUN: run_id}


def _archive(files: Mapping[str, bytes]) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()
