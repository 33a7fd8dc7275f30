"""The stand-in's watches and queues, which start a reconcile on the same events as Flux's do."""

import asyncio
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from legation.api import times
from legation.kube import resources
from legation.kube.client import Client
from legation.kube.informer import Informer
from legation.kube.queue import WorkQueue
from legation.kube.resources import Json, Key
from legation.sandbox.flux.helm_charts import HelmCharts
from legation.sandbox.flux.objects import holds, needs_reconcile
from legation.sandbox.flux.relay import Relay
from legation.sandbox.flux.release import Releases, source_key
from legation.sandbox.flux.source import Sources

_SOURCE_WORKERS = 2
_WATCHED_VALUES = "reconcile.fluxcd.io/watch=Enabled"


@dataclass(frozen=True)
class Settings:
    kubeconfig: Path
    storage_path: Path | None
    concurrent: int
    default_service_account: str
    max_retry_delay: str
    requeue_dependency: str


async def run(settings: Settings) -> None:
    backoff = times.duration_setting("--max-retry-delay", settings.max_retry_delay, "1s", "24h").total_seconds()
    times.duration_setting("--requeue-dependency", settings.requeue_dependency, "1s", "24h")
    async with await Client.from_file(settings.kubeconfig) as client, Relay.serving(settings.kubeconfig) as relay:
        with tempfile.TemporaryDirectory() as scratch:
            sources = Sources(client, storage := (settings.storage_path or Path(scratch)).absolute())
            releases = Releases(
                client,
                relay,
                sources,
                default_account=settings.default_service_account,
                requeue_dependency=settings.requeue_dependency,
            )
            kinds = sources, HelmCharts(client, storage)
            await _Watches(client, kinds, releases, workers=settings.concurrent, backoff=backoff).run()


class _Watches:
    def __init__(
        self, client: Client, sources: Sequence[Sources], releases: Releases, *, workers: int, backoff: float
    ) -> None:
        self._sources: dict[Informer[Json], WorkQueue] = {}
        for kind in sources:
            store: Informer[Json] = Informer(client, kind.resource, dict)
            queue = WorkQueue(
                kind.resource.kind, kind.reconcile, store.keys, workers=_SOURCE_WORKERS, max_backoff=backoff
            )
            store.listen(partial(self._source_changed, queue))
            self._sources[store] = queue
        self._releases: Informer[Json] = Informer(client, resources.HELM_RELEASES, dict)
        self._values: list[Informer[Json]] = [
            Informer(client, resource, dict, labelSelector=_WATCHED_VALUES)
            for resource in (resources.SECRETS, resources.CONFIG_MAPS)
        ]
        self._release_queue = WorkQueue(
            "HelmRelease", releases.reconcile, self._releases.keys, workers=workers, max_backoff=backoff
        )
        self._releases.listen(self._release_changed)
        for store in self._values:
            store.listen(partial(self._values_changed, store.resource.kind))

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for queue in (*self._sources.values(), self._release_queue):
                tasks.create_task(queue.run())
            for store in (*self._sources, self._releases, *self._values):
                tasks.create_task(store.run())

    def _release_changed(self, key: Key, old: Json | None, new: Json | None) -> None:
        if needs_reconcile(old, new):
            self._release_queue.add(key)

    def _source_changed(self, queue: WorkQueue, key: Key, old: Json | None, new: Json | None) -> None:
        """A release hears of a new artifact or a recovery. It does not hear that its source has begun to fail."""
        if needs_reconcile(old, new):
            queue.add(key)
        if old is None or new is None or not (revision := _revision(new)):
            return
        if revision == _revision(old) and (holds(old, "Ready") or not holds(new, "Ready")):
            return
        for release in self._releases:
            has_tried = release.get("status", {}).get("lastAttemptedRevisionDigest") == revision.rpartition("@")[2]
            is_stalled = not (holds(release, "Ready") or holds(release, "Reconciling"))
            if source_key(release) == key and (is_stalled or not has_tried):
                self._release_queue.add(resources.key_of(release))

    def _values_changed(self, kind: str, key: Key, old: Json | None, new: Json | None) -> None:
        for release in self._releases:
            namespace, references = release["metadata"]["namespace"], release["spec"].get("valuesFrom", ())
            if any((entry["kind"], (namespace, entry["name"])) == (kind, key) for entry in references):
                self._release_queue.add(resources.key_of(release))


def _revision(source: Json) -> str:
    return str(source.get("status", {}).get("artifact", {}).get("revision", ""))
