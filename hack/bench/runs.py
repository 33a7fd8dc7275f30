"""How soon a run is held, what a playbook costs through an agent, and what idle agents cost a gateway."""

import asyncio
import contextlib
import os
import secrets as random
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import uvloop

from hack.bench.rig import Figure, Hub, cpu_seconds, fresh_sandbox, peak_megabytes, writes
from legation.agent.gateway import GatewayClient
from legation.api.host import AgentHost
from legation.api.route import AgentRoute
from legation.api.run import AgentRun
from legation.hub.resources import resource_of
from legation.kube import resources
from legation.kube.client import Client
from legation.protocol import work
from legation.protocol.messages import LONGEST_WAIT, Commands, Poll, Report
from legation.protocol.signing import PrivateKeys
from legation.sandbox import programs
from legation.sandbox.hub import Sandbox

_RUNS, _PLAYS, _AGENTS, _IDLE_SECONDS = 30, 7, 1000, 60
_NO_OP = "[{hosts: all, connection: local, gather_facts: false, tasks: [{ansible.builtin.ping: {}}]}]"
_POLL = Poll(report=Report(job_types=(work.ANSIBLE,)), wait=LONGEST_WAIT)


def _spec(host: str) -> dict[str, object]:
    return {"agentHostRef": {"name": host}, "ansible": {"hosts": ["127.0.0.1"], "playbook": _NO_OP}}


async def _leasing(hub: Hub) -> Figure:
    ours, bare = [], []
    async with hub.enrolled("idle") as (gateway, keys):
        await gateway.call("poll", Poll(report=_POLL.report), keys)
        await hub.status(AgentHost, "idle", "phase", "Online")
        for number in range(_RUNS):
            held = asyncio.create_task(gateway.call("poll", _POLL, keys))
            await asyncio.sleep(0.3)
            began, claim = time.monotonic(), random.token_hex(16)
            await hub.create(AgentRun, f"r{number}", _spec("idle"))
            (offer,) = Commands.model_validate_json(await held).offers
            await gateway.call_run(offer, "claim", work.Claim(claim=claim), keys)
            ours.append(time.monotonic() - began)
            result = work.Result(succeeded=True, reason="Succeeded")
            await gateway.call_run(offer, "finish", work.Finish(claim=claim, result=result), keys)
            await asyncio.sleep(0.3)

            # The same four writes, with a kind that has no webhook in the run's place.
            key, began, mark = ("default", f"b{number}"), time.monotonic(), {"metadata": {"annotations": {"a": "b"}}}
            await hub.create(AgentRoute, key[1], {"range": f"10.{number}.0.0/16", "agentHostRef": {"name": "none"}})
            await hub.client.create(resources.SECRETS, {"metadata": {"namespace": key[0], "name": key[1]}})
            await hub.client.patch(resource_of(AgentRoute), key, mark)
            await hub.client.patch(resources.SECRETS, key, mark)
            bare.append(time.monotonic() - began)
    took, floor = statistics.median(ours), statistics.median(bare)
    text = f"{took * 1000:.0f} ms, {took / floor:.1f} times the bare writes ({floor * 1000:.0f} ms; medians of {_RUNS})"
    return Figure("from creating a run to its agent holding it", text, "250 ms, 3 times", took < min(0.25, 3 * floor))


async def _playing(sandbox: Sandbox, hub: Hub) -> Figure:
    await hub.create(AgentHost, "local", {"className": "local"})
    await hub.status(AgentHost, "local", "phase", "Online")
    (file := sandbox.directory / "no-op.yml").write_text(_NO_OP)
    # As bare as an agent's, so that both discover the same Python.
    env = {"PATH": f"{Path(sys.executable).parent}:{os.defpath}", "HOME": str(sandbox.directory), "LANG": "C.UTF-8"}
    ours, plain = [], []
    for number in range(_PLAYS):
        began = time.monotonic()
        await hub.create(AgentRun, f"p{number}", _spec("local"))
        await hub.status(AgentRun, f"p{number}", "phase", "Succeeded")
        ours.append(time.monotonic() - began)
        await asyncio.sleep(1)
        began, command = time.monotonic(), ["ansible-playbook", "--inventory=127.0.0.1,", str(file)]
        await asyncio.to_thread(programs.run, command, env=env)
        plain.append(time.monotonic() - began)
    took, floor = statistics.median(ours), statistics.median(plain)
    text = f"{took / floor:.2f} times ansible-playbook ({took:.2f} s, {floor:.2f} s; medians of {_PLAYS})"
    return Figure("a no-op playbook, from creating its run to Succeeded", text, "1.5 times", took <= 1.5 * floor)


async def _idling(sandbox: Sandbox, hub: Hub) -> Figure:
    polls, few = 0, asyncio.Semaphore(8)

    def counts() -> tuple[float, float, float]:
        return writes(sandbox), polls, cpu_seconds(sandbox)

    async def stay(gateway: GatewayClient, keys: PrivateKeys) -> None:
        nonlocal polls
        while True:
            polls += 1
            await gateway.call("poll", _POLL, keys)

    async def join(number: int) -> None:
        async with few:
            staying.append(asyncio.create_task(stay(*await stack.enter_async_context(hub.enrolled(f"a{number}")))))
            await hub.status(AgentHost, f"a{number}", "phase", "Online")

    staying: list[asyncio.Task[None]] = []
    async with contextlib.AsyncExitStack() as stack:
        await asyncio.gather(*map(join, range(_AGENTS)))
        await asyncio.sleep(10)
        before = counts()
        await asyncio.sleep(_IDLE_SECONDS)
        written, beats, busy = (after - earlier for earlier, after in zip(before, counts(), strict=True))
        dropped = sum(task.done() for task in staying)
        for task in staying:
            task.cancel()
    text = (
        f"{written:.0f} writes for {beats:.0f} heartbeats in {_IDLE_SECONDS} s, {dropped} dropped, "
        f"{busy / _IDLE_SECONDS:.0%} of a core, {peak_megabytes(sandbox):.0f} MB"
    )
    # The two counts are not read at the same instant.
    return Figure(f"{_AGENTS} idle agents", text, "only heartbeats", not dropped and written <= beats + 10)


def measure() -> Iterator[Figure]:
    async def each(sandbox: Sandbox) -> list[Figure]:
        async with await Client.from_file(sandbox.hub.kubeconfig) as client:
            hub = Hub(client)
            figures = [await _leasing(hub), await _playing(sandbox, hub)]
            for name in ("idle", "local"):
                await hub.client.request("DELETE", resource_of(AgentHost).path("default", name))
            return [*figures, await _idling(sandbox, hub)]

    with fresh_sandbox() as sandbox:
        yield from uvloop.run(each(sandbox))
