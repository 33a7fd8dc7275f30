"""10,000 Targets with three Releases each, in ten namespaces and in one, and then their rotation."""

import asyncio
import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass

import uvloop

from hack.bench import bare, webhook
from hack.bench.deadlines import revocation_delay
from hack.bench.fleet import ANNOTATED, bind_agent
from hack.bench.inputs import GOAL_MS, longest_pause
from hack.bench.rig import (
    ROUNDS,
    Figure,
    Hub,
    cpu_seconds,
    each,
    fresh_sandbox,
    metric,
    p99,
    peak_megabytes,
    scrape,
    writes,
)
from legation.api import keys, names
from legation.api.binding import Profile
from legation.api.registry import Registry
from legation.api.release import Release
from legation.api.target import Target
from legation.hub.resources import resource_of
from legation.kube import resources
from legation.kube.client import Client
from legation.sandbox.hub import Sandbox

FEW, MANY = 1000, 10_000
_REVOCATIONS, _BINDINGS = 200, 40
_LONE, _APART = 9, 6  # seconds, in which the rotation returns to its full speed
_QUIET = 12  # seconds, by when each Release's status has followed its Targets
_DELIVERED = {"renderRegistryRef": {"name": "deploy"}}
_CHECKED = {"metadata": {"name": "probe", "annotations": ANNOTATED}, "spec": {"componentVersionRef": {"name": "agent"}}}


@dataclass(frozen=True)
class _Cost:
    """In milliseconds for each Target."""

    wall: float
    operator: float
    control_plane: float

    def __str__(self) -> str:
        return f"{self.wall:.0f} ms each (CPU: operator {self.operator:.0f}, control plane {self.control_plane:.0f})"


async def _deliver(sandbox: Sandbox, hubs: list[Hub], count: int) -> _Cost:
    """From the operator's start until the operator has nothing left to write. The Targets exist beforehand."""
    for hub in hubs:
        await hub.client.create(resources.NAMESPACES, {"metadata": {"name": hub.namespace}})
        await hub.create(Registry, "deploy", {"hostname": sandbox.registry, "plainHTTP": True})
        await bind_agent(hub, sandbox.registry)
        for name in ("shop", "logs"):
            spec = {"componentVersionRef": {"name": "agent"}, "uniqueName": name, "values": {"replicas": 2}}
            await hub.create(Release, name, spec)
            await hub.create(Profile, name, {"releaseRef": {"name": name}, "targetSelector": {}})
    await asyncio.to_thread(sandbox.stop, "operator")
    await each(range(count), lambda number: hubs[number % len(hubs)].create(Target, f"t{number}", _DELIVERED))
    await asyncio.to_thread(sandbox.start_operator)

    def spent() -> tuple[float, float, float]:
        return time.monotonic(), cpu_seconds(sandbox), cpu_seconds(sandbox, "hub-apiserver", "etcd")

    before = spent()
    written, after = -1.0, before
    while time.monotonic() < after[0] + _QUIET:
        if written != (written := await asyncio.to_thread(writes, sandbox)):
            after = spent()
        await asyncio.sleep(0.5)
    cost = _Cost(*((end - start) * 1000 / count for start, end in zip(before, after, strict=True)))
    async for page in hubs[0].client.pages(resource_of(Target), ""):
        if any(len(body["status"].get("delivery", {}).get("releases", ())) != 3 for body in page["items"]):
            raise SystemExit("some Targets lack their charts")
    return cost


async def _binding_ms(sandbox: Sandbox, hub: Hub) -> float:
    """What a dry run of a RoleBinding's write takes there, for a bare client with the operator's rights."""
    path, took = resources.ROLE_BINDINGS.path(hub.namespace, names.identity("t0")), []
    async with bare.connected(sandbox) as api:
        for _ in range(_BINDINGS):
            began = time.monotonic()
            await api.send("PATCH", f"{path}?dryRun=All", {"metadata": {"labels": {"probe": "true"}}})
            took.append(time.monotonic() - began)
    return statistics.median(took) * 1000


async def _admission(hub: Hub, resource: resources.Resource) -> float:
    await asyncio.sleep(0.05)
    began = time.monotonic()
    await hub.client.request("POST", resource.path(hub.namespace), resource.typed(_CHECKED), query={"dryRun": "All"})
    return time.monotonic() - began


async def _rotate(sandbox: Sandbox, hubs: list[Hub], where: str) -> list[Figure]:
    """Every Target is asked to rotate. The probes begin with a backlog, and the benchmark ends before the rotation."""
    hub, revoked = hubs[0], [f"t{MANY - number * 10}" for number in range(1, _LONE + _REVOCATIONS + 1)]
    tokens = {name: await hub.token_of(name) for name in revoked}
    ours, floor, lone, delays = list[float](), list[float](), list[float](), list[float]()

    async def admit() -> None:
        """Both at once, so that a stall of the API server's own meets both."""
        while len(delays) < _REVOCATIONS:
            took = await asyncio.gather(_admission(hub, resource_of(Release)), _admission(hub, webhook.RELEASES))
            ours.append(took[0])
            floor.append(took[1])

    async def revoke(targets: list[str], apart: float, took: list[float]) -> None:
        for name in targets:
            await asyncio.sleep(apart)
            took.append(await revocation_delay(hub, api, name, tokens[name]))

    async with webhook.serving(sandbox, hub.client), bare.connected(sandbox) as api:
        others = (number for number in range(MANY) if f"t{number}" not in tokens)
        await each(others, lambda number: hubs[number % len(hubs)].annotate(Target, f"t{number}", keys.ROTATE, "1"))
        await revoke(revoked[:_LONE], _APART, lone)
        await asyncio.gather(admit(), revoke(revoked[_LONE:], 0.5, delays))
    if (left := MANY - metric(sandbox, "legation_credential_rotations_total", cause="Requested")) <= 2 * len(revoked):
        raise SystemExit("the rotation ended before its probes")
    alone = f"refused in {statistics.median(lone) * 1000:.0f} ms at the median, and {max(lone) * 1000:.0f} at worst"
    refused = f"refused in {p99(delays) * 1000:.0f} ms at p99, and {statistics.median(delays) * 1000:.0f} at the median"
    admitted = f"{p99(ours) * 1000:.0f} ms at p99 (of {len(ours)}), and a bare webhook {p99(floor) * 1000:.0f} ms"
    return [
        Figure(
            f"a lone revocation {where}", alone, "250 ms, and 1 s", statistics.median(lone) < 0.25 and max(lone) < 1
        ),
        Figure(f"a revocation {where}, with {left:.0f} still to rotate", refused, "250 ms", p99(delays) < 0.25),
        Figure(f"admission {where}, meanwhile", admitted, "50 ms more", p99(ours) < p99(floor) + 0.05),
    ]


async def _few(sandbox: Sandbox) -> _Cost:
    async with await Client.from_file(sandbox.hub.kubeconfig) as client:
        return await _deliver(sandbox, [Hub(client, "fleet-0")], FEW)


async def _many(sandbox: Sandbox, namespaces: int, where: str) -> tuple[_Cost, float, list[Figure]]:
    """With how much of the cost RBAC's walk through one namespace's bindings accounts for."""
    async with await Client.from_file(sandbox.hub.kubeconfig) as client:
        hubs = [Hub(client, f"fleet-{number}") for number in range(namespaces)]
        cost = await _deliver(sandbox, hubs, MANY)
        # On average, half of the RoleBindings were there.
        walk = await _binding_ms(sandbox, hubs[0]) / 2 if namespaces == 1 else 0
        pauses = [await longest_pause(sandbox, asyncio.to_thread(scrape, sandbox)) for _ in range(ROUNDS)]
        held, memory = f"holds the operator for {', '.join(f'{one:.0f}' for one in pauses)} ms", peak_megabytes(sandbox)
        figures = [Figure(f"a scrape {where}", held, f"{GOAL_MS} ms", statistics.median(pauses) <= GOAL_MS)]
        figures += await _rotate(sandbox, hubs, where)
    result = f"{memory:.0f} MB, and {peak_megabytes(sandbox):.0f} MB in its rotation"
    return cost, walk, [*figures, Figure(f"memory with that fleet {where}", result, "400 MB before it", memory <= 400)]


def _baseline() -> _Cost:
    with fresh_sandbox() as sandbox:
        return uvloop.run(_few(sandbox))


def measure() -> Iterator[Figure]:
    """The machine's speed drifts, so each large fleet is compared with a small one before it and another after it."""
    before = _baseline()
    for namespaces, where in ((10, "in 10 namespaces"), (1, "in 1 namespace")):
        with fresh_sandbox() as sandbox:
            cost, walk, figures = uvloop.run(_many(sandbox, namespaces, where))
        yield from figures
        few = statistics.mean([before.wall, (after := _baseline()).wall])
        result = f"{cost.wall / few:.2f} times: {cost}; {FEW} before took {before}, and after it {after}"
        goal = f"1.2, and the {walk:.0f} ms that RBAC takes of a bare client" if walk else "1.2"
        yield Figure(f"{MANY} Targets with charts {where}", result, goal, cost.wall <= 1.2 * few + walk)
        before = after
