"""Stands in for the Job controller and the kubelet on the hub, for the worker's Jobs. It runs in the operator.

It may write no Job's status, so it deletes a Job whose process has ended. The operator takes both for the same.
"""

import asyncio
import logging
import shutil
from pathlib import Path

from legation.errors import Failure
from legation.kube import resources
from legation.kube.client import Client
from legation.kube.informer import Informer
from legation.kube.resources import Json, Key
from legation.sandbox.pod import Pod
from legation.sandbox.processes import Processes

log = logging.getLogger(__name__)

PREFIX = "job."
_LOOK_SECONDS = 2


async def run(sandbox: Path, namespace: str, client: Client) -> None:
    processes, pods = Processes(sandbox), sandbox / "data" / "pods"
    jobs: Informer[Json] = Informer(client, resources.JOBS, dict, namespace)
    changes: asyncio.Queue[Key] = asyncio.Queue()
    jobs.listen(lambda key, old, new: changes.put_nowait(key))

    async def reconcile(key: Key) -> None:
        name, job = PREFIX + key[1], jobs.get(key)
        root, started = pods / name, sandbox / "run" / f"{name}.uid"  # a Job's pod runs once, whichever replica leads
        uid = job["metadata"]["uid"] if job else ""
        if job is None or (started.exists() and started.read_text() != uid):
            await asyncio.to_thread(processes.stop, name)
            shutil.rmtree(root, ignore_errors=True)
            started.unlink(missing_ok=True)
        if job and started.exists() and not processes.find(name):
            await client.delete(resources.JOBS, key, uid)
        elif job and not root.exists():
            started.write_text(uid)
            processes.start(name, *await Pod(client, job, key[1], root).prepare(None, {}))

    async def follow() -> None:
        while True:
            try:
                await reconcile(key := await changes.get())
            except Failure as error:
                log.warning("Job %s: %s", key[1], error)

    async def look_for_ends() -> None:
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            for key in jobs.keys():  # noqa: SIM118
                changes.put_nowait(key)

    await asyncio.gather(jobs.run(), follow(), look_for_ends())
