"""Reconciles OCIRepositories as source-controller does. After a failure the last artifact stays in the status."""

import asyncio
import shutil
import tempfile
from datetime import datetime
from pathlib import Path

from legation.api import times
from legation.errors import Blocked
from legation.kube import resources
from legation.kube.client import Client
from legation.kube.resources import Json, Key, Resource
from legation.oci.chart import digest_of
from legation.sandbox.flux.objects import FluxObject, after, unsupported
from legation.sandbox.flux.registry import Repository


class Sources:
    resource: Resource = resources.OCI_REPOSITORIES
    unsupported: tuple[str, ...] = ("verify", "proxySecretRef", "serviceAccountName", "ignore", "ref.semverFilter")

    def __init__(self, client: Client, storage: Path) -> None:
        self._client = client
        self._storage = storage

    def content(self, artifact: Json) -> bytes | None:
        """None if the file that a status names is gone."""
        path = self._storage / artifact["path"]
        return path.read_bytes() if path.exists() else None

    async def reconcile(self, key: Key) -> datetime | None:
        if (body := await self._client.get(self.resource, key)) is None:
            return None
        source = FluxObject(self._client, self.resource, body)
        await source.set_finalizer(present=not source.is_deleted)
        if source.is_deleted:
            shutil.rmtree(self._storage.joinpath(*key), ignore_errors=True)
            return None
        try:
            if source.spec.get("suspend"):
                source.mark_observed()
                return None
            return await self._refresh(source)
        except Blocked as error:
            source.mark("Reconciling", "True", "ProgressingWithRetry", "reconciliation in progress")
            source.mark("FetchFailed", "True", error.reason, str(error))
            source.mark("Ready", "False", error.reason, str(error))
            raise
        finally:
            await source.finish()

    async def _refresh(self, source: FluxObject) -> datetime | None:
        if refusal := unsupported(source.spec, self.unsupported):
            source.refuse(refusal)
            return None
        if "artifact" not in source.status or self.content(source.status["artifact"]) is None:
            source.status.pop("artifact", None)
            source.unmark("ArtifactInStorage")
            source.mark("Reconciling", "True", "Progressing", "building artifact")
            source.mark("Ready", "Unknown", "Progressing", "building artifact")
            await source.save()
        timeout = source.spec.get("timeout", "60s")
        try:
            async with asyncio.timeout(times.parse_duration(timeout).total_seconds()):
                revision = await self._fetch(source)
        except TimeoutError:
            raise Blocked("OCIArtifactPullFailed", f"the registry did not answer in {timeout}") from None
        source.unmark("Reconciling", "Stalled", "FetchFailed")
        for kind in ("ArtifactInStorage", "Ready"):
            source.mark(kind, "True", "Succeeded", f"stored artifact for digest '{revision}'")
        source.mark_observed()
        return after(source.spec["interval"])

    async def _fetch(self, source: FluxObject) -> str:
        selector = source.spec.get("layerSelector", {})
        with tempfile.TemporaryDirectory() as scratch:
            repository = Repository(source.spec, Path(scratch))
            await repository.log_in(self._client, source.key[0])
            revision = await repository.revision()
            stored = source.status.get("artifact", {}).get("revision"), source.status.get("observedLayerSelector", {})
            if stored != (revision, selector):
                source.status["artifact"] = self._store(
                    source.key, revision, await repository.layer(revision.rpartition("@")[2])
                )
                source.status["observedLayerSelector"] = selector
        return revision

    def _store(self, key: Key, revision: str, content: bytes) -> Json:
        folder = self._storage.joinpath(*key)
        folder.mkdir(parents=True, exist_ok=True)
        for old in sorted(folder.iterdir(), key=lambda file: file.stat().st_mtime)[:-1]:
            old.unlink()  # the last one stays, since a release may have just read its name
        path = folder / f"{revision.rpartition(':')[2]}.tar.gz"
        path.write_bytes(content)
        return {
            "revision": revision,
            "digest": digest_of(content),
            "size": len(content),
            "path": str(path.relative_to(self._storage)),
            "url": path.as_uri(),
            "lastUpdateTime": times.stamp(times.now()),
        }
