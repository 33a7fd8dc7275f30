"""The largest inputs that a tenant may send, and for how long each keeps the operator from everything else."""

import asyncio
import json
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable, Iterator
from statistics import median

import aiohttp
import uvloop

from hack.bench import largest
from hack.bench.fleet import DELIVERED, bind_agent
from hack.bench.rig import ROUNDS, Figure, Hub, at_rest, cpu_seconds, each, fresh_sandbox
from legation.api.base import Reconciled
from legation.api.binding import Profile
from legation.api.kinds import KINDS
from legation.api.registry import Registry
from legation.api.report import TargetReport
from legation.api.route import AgentRoute
from legation.api.target import Target
from legation.hub.resources import resource_of
from legation.kube.client import Client
from legation.sandbox import programs
from legation.sandbox.hub import Sandbox

TARGETS = 2000
GOAL_MS = 50
_CPU_TICK_MS = 10
_BOUND = "bound"


async def longest_pause(sandbox: Sandbox, work: Awaitable[object]) -> float:
    """The slowest answer of /healthz, in ms, until the operator has dealt with the work."""
    longest = 0.0

    async def probe(session: aiohttp.ClientSession) -> None:
        nonlocal longest
        while True:
            began = time.monotonic()
            await (await session.get("/healthz")).read()
            longest = max(longest, time.monotonic() - began)
            await asyncio.sleep(0.003)

    async with aiohttp.ClientSession(f"http://127.0.0.1:{sandbox.ports['http']}") as session:
        probing = asyncio.create_task(probe(session))
        await work
        await asyncio.sleep(1)
        probing.cancel()
    return longest * 1000


async def cost_of(sandbox: Sandbox, work: Awaitable[object]) -> tuple[float, float]:
    """The longest pause, and the operator's CPU, both in ms."""
    used = cpu_seconds(sandbox)
    return await longest_pause(sandbox, work), (cpu_seconds(sandbox) - used) * 1000


async def idle_cpu(sandbox: Sandbox) -> float:
    """What `cost_of` counts for no work. The operator must be at rest."""
    return median([(await cost_of(sandbox, asyncio.sleep(0)))[1] for _ in range(ROUNDS)])


async def judge(what: str, sent: Callable[[float], Awaitable[tuple[float, float]]], idle: float) -> Figure:
    """`sent` sends that part of the largest input, and returns its `cost_of`."""
    small = median([(await sent(0.1))[1] for _ in range(ROUNDS)]) - idle
    pauses, costs = zip(*[await sent(1) for _ in range(ROUNDS)], strict=True)
    pause, cost = median(pauses), median(costs) - idle
    growth = cost / max(small, _CPU_TICK_MS)
    result = f"holds the operator for {pause:.0f} ms, and takes {cost:.0f} ms of CPU, {growth:.1f} times a tenth of it"
    return Figure(what, result, f"{GOAL_MS} ms, and 15 times", pause <= GOAL_MS and growth <= 15)


async def _largest(sandbox: Sandbox, hub: Hub, what: str, idle: float) -> Figure:
    kind, spec_of = largest.INPUTS[what]

    async def sent(part: float) -> tuple[float, float]:
        spec, resource = spec_of(part), resource_of(kind)
        if kind is TargetReport:  # which only the operator makes
            found = await cost_of(sandbox, hub.client.patch(resource, (hub.namespace, _BOUND), {"spec": spec}))
            await hub.client.patch(resource, (hub.namespace, _BOUND), {"spec": dict.fromkeys(spec)})
        else:
            found = await cost_of(sandbox, hub.create(kind, "input", spec))
            await hub.client.request("DELETE", resource.path(hub.namespace, "input"))
        await asyncio.sleep(0.3)
        return found

    return await judge(what, sent, idle)


async def bind_input(sandbox: Sandbox, hub: Hub) -> None:
    """One Target gets the largest Release as a chart, and sends the largest report."""
    await bind_agent(hub, sandbox.registry, everywhere=False)
    await hub.create(Registry, "deploy", {"hostname": sandbox.registry, "plainHTTP": True})
    await hub.create(Target, _BOUND, DELIVERED, labels={"ring": _BOUND})
    selected = {"matchLabels": {"ring": _BOUND}}
    await hub.create(Profile, _BOUND, {"releaseRef": {"name": "input"}, "targetSelector": selected})


async def _pauses(sandbox: Sandbox) -> list[Figure]:
    async with await Client.from_file(sandbox.hub.kubeconfig) as client:
        hub = Hub(client)
        await bind_input(sandbox, hub)
        await each(range(1, TARGETS), lambda number: hub.create(Target, f"t{number}", {}, labels={"ring": "main"}))
        await each(enumerate(largest.routes()), lambda route: hub.create(AgentRoute, f"r{route[0]}", route[1]))
        await at_rest(sandbox)
        figures = [await asyncio.to_thread(_status, sandbox)]
        idle = await idle_cpu(sandbox)
        return figures + [await _largest(sandbox, hub, what, idle) for what in largest.INPUTS]


def _status(sandbox: Sandbox) -> Figure:
    def timed(*command: str) -> tuple[float, str]:
        began, flag = time.monotonic(), f"--kubeconfig={sandbox.hub.kubeconfig}"
        printed = subprocess.run([*command, flag], capture_output=True, check=True, text=True).stdout
        return time.monotonic() - began, printed

    kinds = ",".join(kind.plural for kind in KINDS if issubclass(kind, Reconciled))
    ours = [timed(sys.executable, "-m", "legation", "status", "--output=json") for _ in range(ROUNDS)]
    theirs = [timed(str(programs.ensure() / "kubectl"), "get", kinds, "--output=json") for _ in range(ROUNDS)]
    if len(json.loads(ours[0][1])["targets"]) != TARGETS:
        raise SystemExit("`legation status` has left Targets out")
    took, floor = (median(seconds for seconds, _ in runs) for runs in (ours, theirs))
    result = f"{took / floor:.2f} times kubectl ({took:.1f} s and {floor:.1f} s)"
    return Figure(f"`legation status` with {TARGETS} Targets", result, "1.5 times", took <= 1.5 * floor)


def measure() -> Iterator[Figure]:
    with fresh_sandbox() as sandbox:
        yield from uvloop.run(_pauses(sandbox))
