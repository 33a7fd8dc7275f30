"""The runner as a one-shot container, through Docker's API."""

import asyncio
import contextlib
import json
import logging
import os
import secrets
import struct
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Self

from legation.agent.docker import SOCKET, Docker
from legation.agent.execution.engine import READ_SIZE, Launch, Sink, uninterrupted
from legation.api.base import Json
from legation.errors import Failure
from legation.reasons import Reason
from legation.runner.plan import Network, Plan

log = logging.getLogger(__name__)
LABEL = "solar.opendefense.cloud/run"
MEMORY = 1 << 30
CPUS = 2
PIDS = 512
WORK_SIZE = 512 << 20
_STDERR = 2
_PULL_WAIT_SECONDS, _CHECK_SECONDS = 10, 45  # an agent sends no heartbeat meanwhile


class ContainerEngine:
    def __init__(self, runner_image: str, socket: str = SOCKET, *, home: Path | None = None) -> None:
        """With the agent's `home`, it pulls with the logins in force."""
        self._image, self._docker = runner_image, Docker(socket, home)
        self._pulling: asyncio.Task[None] | None = None  # for `check`, which a pull may outlast

    async def __aenter__(self) -> Self:
        try:
            filters = json.dumps({"label": [LABEL]})
            listed = await self._docker.call("GET", "/containers/json", timeout=10, all="true", filters=filters)
            for container in json.loads(listed or b"[]"):
                await self._remove(container["Id"])
        except (Failure, ValueError) as error:
            log.warning("Cannot look for the containers of earlier runs: %s", error)
        return self

    async def __aexit__(self, *details: object) -> None:
        if self._pulling:
            self._pulling.cancel()

    async def check(self) -> None:
        """Runs a plan with no steps, under a firewall that has every kind of rule."""
        network = Network(denied=["192.0.2.1/32"], ranges=["192.0.2.0/24"], ports=[22], dns=True, loopback=False)
        plan, said = json.dumps(Plan(files={}, commands=[], playbook=None)).encode() + b"\n", bytearray()
        self._pulling = pulling = self._pulling or asyncio.create_task(self._docker.fetch(self._image))
        if not (await asyncio.wait([pulling], timeout=_PULL_WAIT_SECONDS))[0]:
            raise Failure(f"{self._image} is still being pulled.")
        self._pulling = None
        pulling.result()
        try:
            async with asyncio.timeout(_CHECK_SECONDS):
                await self.run(Launch("check", plan, network, None), lambda _: None, said.extend)
            report = json.loads(said.strip().rpartition(b"\n")[2])
        except TimeoutError:
            raise Failure(f"A runner with nothing to do did not end within {_CHECK_SECONDS} s.") from None
        except (OSError, EOFError, ValueError) as error:
            last = said.decode(errors="replace").strip()[-400:] or type(error).__name__
            raise Failure(f"The runner ended without a result: {last}") from None
        if report["reason"] != Reason.SUCCEEDED:
            raise Failure(report["message"])

    async def run(self, launch: Launch, stdout: Sink, stderr: Sink) -> None:
        if not (image := launch.image or self._image):
            raise Failure("This agent has no runner image; set images.runner in its AgentRelease.")
        name, config = f"legation-run-{launch.run_id}-{secrets.token_hex(2)}", _config(image, launch.run_id)
        await self._docker.fetch(image)
        try:
            # If this were abandoned, the container could appear after its removal.
            await uninterrupted(self._docker.must("POST", "/containers/create", config, name=name))
            async with self._attached(name) as (reader, writer):
                await uninterrupted(self._docker.must("POST", f"/containers/{name}/start"))
                # It stays open: the runner stops when it closes, as when we die.
                writer.write(json.dumps(launch.network).encode() + b"\n" + launch.plan)
                await _split(reader, stdout, stderr)
        finally:
            await uninterrupted(self._remove(name))

    async def _remove(self, name: str) -> None:
        for wait in (0.05, 0.1, 0.2, 0.5, 1, 0):
            try:
                await self._docker.call("DELETE", f"/containers/{name}", timeout=10, force="true", v="true")
                return
            except Failure as error:  # as while it is removing itself
                if not wait:
                    log.warning("Cannot remove the container %s: %s", name, error)
                await asyncio.sleep(wait)

    @contextlib.asynccontextmanager
    async def _attached(self, name: str) -> AsyncIterator[tuple[asyncio.StreamReader, asyncio.StreamWriter]]:
        reader, writer = await asyncio.open_unix_connection(self._docker.socket)
        try:
            writer.write(
                f"POST /containers/{name}/attach?stream=1&stdin=1&stdout=1&stderr=1 HTTP/1.1\r\n"
                "Host: docker\r\nConnection: Upgrade\r\nUpgrade: tcp\r\nContent-Length: 0\r\n\r\n".encode()
            )
            status = (await reader.readuntil(b"\r\n\r\n")).decode(errors="replace").splitlines()[0]
            if status.split()[1] not in ("101", "200"):
                raise Failure(f"Docker refused to attach to the runner: {status}")
            yield reader, writer
        finally:
            writer.transport.abort()


def _config(image: str, run_id: str) -> Json:
    return {
        "Image": image,
        "Entrypoint": ["python3", "-P", "-m", "legation.runner"],
        "Cmd": ["--confined"],
        "Labels": {LABEL: run_id},
        "User": "0:0",  # until the firewall is loaded
        "WorkingDir": "/",
        **dict.fromkeys(("OpenStdin", "StdinOnce", "AttachStdin", "AttachStdout", "AttachStderr"), True),
        "HostConfig": {
            "AutoRemove": True,
            "NetworkMode": "bridge",
            "Init": False,
            "CapDrop": ["ALL"],
            "CapAdd": ["NET_ADMIN", "SETUID", "SETGID", "SETPCAP"],
            "SecurityOpt": ["no-new-privileges"],
            "ReadonlyRootfs": True,
            "Tmpfs": {"/tmp": f"rw,exec,nosuid,nodev,mode=1777,size={WORK_SIZE}"},
            "Memory": MEMORY,
            "MemorySwap": MEMORY,  # none, so that no secret reaches the disk
            "NanoCpus": min(CPUS, os.cpu_count() or 1) * 10**9,
            "PidsLimit": PIDS,
            "LogConfig": {"Type": "none"},
        },
    }


async def _split(reader: asyncio.StreamReader, stdout: Sink, stderr: Sink) -> None:
    """Docker sends both streams in frames, each with its stream's number and its size."""
    with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
        while True:
            stream, size = struct.unpack(">BxxxI", await reader.readexactly(8))
            while size:
                data = await reader.readexactly(min(size, READ_SIZE))
                (stderr if stream == _STDERR else stdout)(data)
                size -= len(data)
