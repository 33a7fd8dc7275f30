"""Stands in for the Job controller and the kubelet on the hub, for the worker's Jobs. It runs in the operator."""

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


async def run(sandbox: Path, namespace: str, client: Client) -> None:
    processes, pods = Processes(sandbox), sandbox / "data" / "pods"
    jobs: Informer[Json] = Informer(client, resources.JOBS, dict, namespace)
    changes: asyncio.Queue[Key] = asyncio.Queue()
    jobs.listen(lambda key, old, new: changes.put_nowait(key))

    async def follow() -> None:
        while True:
            key = await changes.get()
            name, root = PREFIX + key[1], pods / (PREFIX + key[1])
            if (job := jobs.get(key)) is None:
                await asyncio.to_thread(processes.stop, name)
                shutil.rmtree(root, ignore_errors=True)
            elif not processes.log(name).exists():  # a Job's pod runs once
                try:
                    processes.start(name, *await Pod(client, job, key[1], root).prepare(None, {}))
                except Failure as error:
                    log.warning("%s: %s", name, error)
                    asyncio.get_running_loop().call_later(1, changes.put_nowait, key)

    await asyncio.gather(jobs.run(), follow())
