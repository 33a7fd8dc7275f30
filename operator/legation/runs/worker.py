"""The hub's worker: a Job for each run, which claims it at the gateway with a key that is good for that run alone."""

import contextlib
import json
from collections.abc import AsyncIterator, Iterator
from datetime import datetime

from legation.api import keys, times
from legation.api.run import AgentRun
from legation.errors import Stalled
from legation.hub.context import Hub
from legation.hub.installation import Installation
from legation.hub.run_records import Slot, Worker, object_name
from legation.kube import resources, secrets
from legation.kube.client import ApiError
from legation.protocol.settings import SETTINGS_FILE, WORKER_KEYS_FILE, Settings, Trust
from legation.protocol.signing import PrivateKeys
from legation.reasons import Reason

_SLACK = 120  # seconds


class Jobs:
    def __init__(self, hub: Hub, installation: Installation, namespace: str) -> None:
        self._client = hub.client
        self._installation = installation
        self._template = hub.namespace, f"{hub.release}-worker"
        self.namespace = namespace

    @contextlib.asynccontextmanager
    async def new_worker(self, notice: str) -> AsyncIterator[Worker]:
        """Record it within this, so that a rotation of the gateway's CA waits for it."""
        async with self._installation.rotation_lock:
            yield Worker(keys=PrivateKeys.generate(), ca_bundle=self._installation.ca_bundle, notice=notice)

    async def start(self, run: AgentRun, slot: Slot, worker: Worker, now: datetime) -> None:
        if (template := await self._client.get(resources.CONFIG_MAPS, self._template)) is None:
            raise Stalled(
                Reason.NO_EXECUTOR, f"ConfigMap {'/'.join(self._template)} is missing; install the chart again"
            )
        name, pod = object_name(run.id), json.loads(template["data"]["pod.json"])
        pod["spec"]["volumes"].append({"name": "config", "secret": {"secretName": name}})
        metadata = {
            "namespace": self.namespace,
            "name": name,
            "labels": keys.labels("worker") | {keys.RUN: run.id},
            "annotations": {keys.RUN: "/".join(run.key)},
        }
        trust = Trust(ca_bundle=worker.ca_bundle)
        settings = Settings(gateway_url=self._installation.url, agent_id=run.id, trust=trust)
        files = {SETTINGS_FILE: settings.wire(), WORKER_KEYS_FILE: worker.keys.wire()}
        data = secrets.encode({file: json.dumps(content).encode() for file, content in files.items()})
        longest = (slot.closes - now + times.parse_duration(run.spec.timeout)).total_seconds()
        spec = {
            "backoffLimit": 0,
            "activeDeadlineSeconds": int(longest) + _SLACK,
            "ttlSecondsAfterFinished": 3600,
            "template": pod,
        }
        with _unless_there():
            await self._client.create(resources.SECRETS, {"metadata": metadata, "data": data})
        with _unless_there():
            await self._client.create(resources.JOBS, {"metadata": metadata, "spec": spec})

    async def has_ended(self, run_id: str) -> bool:
        job = await self._client.get(resources.JOBS, (self.namespace, object_name(run_id)))
        return job is None or any(job.get("status", {}).get(count) for count in ("failed", "succeeded"))

    async def remove(self, run_id: str) -> None:
        key = self.namespace, object_name(run_id)
        for resource in (resources.JOBS, resources.SECRETS):
            try:
                found = await self._client.get(resource, key)
            except ApiError as error:
                if error.status != 403:  # the worker has been switched off since, and our rights went with it
                    raise
                continue
            if found is not None and keys.is_ours(found["metadata"].get("labels")):
                await self._client.delete(resource, key, found["metadata"]["uid"])


@contextlib.contextmanager
def _unless_there() -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.status != 409:
            raise
