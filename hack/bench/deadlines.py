"""How soon a revocation bites, for a Target and for a host, and how punctually a window's launch begins."""

import asyncio
import time
from collections.abc import Iterator
from datetime import timedelta

import uvloop

from hack.bench import bare
from hack.bench.rig import Figure, Hub, fresh_sandbox, until
from legation.agent.gateway import RejectedError
from legation.api import keys, names, times
from legation.api.base import Object
from legation.api.host import AgentHost
from legation.api.target import Target
from legation.api.window import ChangeWindow
from legation.hub.resources import resource_of
from legation.kube import resources
from legation.kube.client import Client
from legation.protocol.messages import Poll, Report
from legation.sandbox.hub import Sandbox

_ROUNDS = 10


async def revocation_delay(hub: Hub, api: bare.Api, target: str, token: str) -> float:
    """From sending the annotation until the token has been refused.

    The token is tried once its Role is empty. RBAC goes through a namespace's bindings for each try, so one that
    comes too early would only keep the next waiting.
    """

    async def is_emptied() -> bool:
        role = await hub.client.get(resources.ROLES, (hub.namespace, names.identity(target)))
        return not (role and role.get("rules"))

    async def refused() -> bool:
        return not await api.admits(token, resource_of(Target).path(hub.namespace, target))

    if await refused():
        raise SystemExit("a token that is not revoked does not work")
    began = time.monotonic()
    await hub.annotate(Target, target, keys.CREDENTIAL, keys.REVOKED)
    await until(is_emptied)
    await until(refused)
    return time.monotonic() - began


class _Hub(Hub):
    def __init__(self, sandbox: Sandbox, client: Client) -> None:
        self._sandbox = sandbox
        super().__init__(client)

    async def target_revocation(self, name: str) -> float:
        await self.create(Target, name, {})
        async with bare.connected(self._sandbox) as api:
            return await revocation_delay(self, api, name, await self.token_of(name))

    async def host_revocation(self, name: str) -> float:
        async with self.enrolled(name) as (gateway, key):
            held = asyncio.create_task(gateway.call("poll", Poll(report=Report(version="1"), wait=25), key))
            await self.status(AgentHost, name, "agentVersion")
            began = await self._revoke(AgentHost, name)
            try:
                await held
            except RejectedError:
                return time.monotonic() - began
        raise SystemExit("a revoked agent was answered")

    async def launch_delay(self, name: str) -> float:
        opens = (times.now() + timedelta(minutes=10)).replace(second=0, microsecond=0)
        lead = int((opens - times.now()).total_seconds()) - 1
        await self.create(ChangeWindow, name, {"schedule": f"{opens.minute} {opens.hour} * * *", "duration": "1h"})
        lifecycle = {"type": "Window", "windowRef": {"name": name}, "startBefore": f"{lead}s"}
        await self.create(AgentHost, name, {"className": "local", "lifecycle": lifecycle})
        instance = await self.status(AgentHost, name, "instanceID")
        started = (self._sandbox.directory / "run" / f"host.{instance}.pid").stat().st_mtime
        await self._revoke(AgentHost, name)
        return started - (opens.timestamp() - lead)

    async def _revoke(self, kind: type[Object], name: str) -> float:
        began = time.monotonic()
        await self.annotate(kind, name, keys.CREDENTIAL, keys.REVOKED)
        return began


async def _worst(sandbox: Sandbox) -> list[Figure]:
    async with await Client.from_file(sandbox.hub.kubeconfig) as client:
        hub, figures = _Hub(sandbox, client), list[Figure]()
        for what, once, goal in (
            ("a revoked Target's token is refused", hub.target_revocation, 1),
            ("a revoked host's poll is ended", hub.host_revocation, 1),
            ("a window's launch begins", hub.launch_delay, 2),
        ):
            worst = max([await once(f"n{len(figures)}-{number}") for number in range(_ROUNDS)])
            figures.append(
                Figure(what, f"within {worst * 1000:.0f} ms (the worst of {_ROUNDS})", f"{goal} s", worst < goal)
            )
    return figures


def measure() -> Iterator[Figure]:
    with fresh_sandbox() as sandbox:
        yield from uvloop.run(_worst(sandbox))
