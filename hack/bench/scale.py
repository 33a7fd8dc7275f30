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
from hack.bench.rig import Figure, Hub, cpu_seconds, each, fresh_sandbox, metric, p99, peak_megabytes, scrape, writes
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
_REVOCATIONS, _BINDINGS = 100, 40
_DELIVERED = {"renderRegistryRef": {"name": "deploy"}}
_CHECKED = {"metadata": {"name": "probe", "annotations": ANNOTATED}, "spec": {"componentVersionRef": {"name": "agent"}}}


@dataclass(frozen=True)
class _Cost:
    """In milliseconds for each Target."""

    wall: float
    operator: float
    control_plane: float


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
    while time.monotonic() < after[0] + 5:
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
    hub, revoked = hubs[0], [f"t{MANY - number * 10}" for number in range(1, _REVOCATIONS + 1)]
    tokens = {name: await hub.token_of(name) for name in revoked}
    ours, floor, delays = list[float](), list[float](), list[float]()

    async def admit() -> None:
        """Both at once, so that a stall of the API server's own meets both."""
        while len(delays) < _REVOCATIONS:
            took = await asyncio.gather(_admission(hub, resource_of(Release)), _admission(hub, webhook.RELEASES))
            ours.append(took[0])
            floor.append(took[1])

    async def revoke() -> None:
        async with bare.connected(sandbox) as api:
            for name, token in tokens.items():
                delays.append(await revocation_delay(hub, api, name, token))
                await asyncio.sleep(0.5)

    async with webhook.serving(sandbox, hub.client):
        others = (number for number in range(MANY) if f"t{number}" not in tokens)
        await each(others, lambda number: hubs[number % len(hubs)].annotate(Target, f"t{number}", keys.ROTATE, "1"))
        await asyncio.gather(admit(), revoke())
    if (left := MANY - metric(sandbox, "legation_credential_rotations_total", cause="Requested")) <= 2 * _REVOCATIONS:
        raise SystemExit("the rotation ended before its probes")
    refused = f"refused in {p99(delays) * 1000:.0f} ms at p99, and {statistics.median(delays) * 1000:.0f} at the median"
    admitted = f"{p99(ours) * 1000:.0f} ms at p99 (of {len(ours)}), and a bare webhook {p99(floor) * 1000:.0f} ms"
    return [
        Figure(f"a revocation {where}, with {left:.0f} still to rotate", refused, "250 ms", p99(delays) < 0.25),
        Figure(f"admission {where}, meanwhile", admitted, "50 ms more", p99(ours) < p99(floor) + 0.05),
    ]


async def _measure(sandbox: Sandbox, count: int, namespaces: int, few: _Cost | None) -> tuple[_Cost, list[Figure]]:
    where, figures = f"in {namespaces} namespace{'s' * (namespaces > 1)}", []
    async with await Client.from_file(sandbox.hub.kubeconfig) as client:
        hubs = [Hub(client, f"fleet-{number}") for number in range(namespaces)]
        cost = await _deliver(sandbox, hubs, count)
        result = (
            f"{cost.wall:.0f} ms each, with {cost.operator:.0f} ms of the operator's CPU and {cost.control_plane:.0f} "
            f"of the API server's and etcd's, in {peak_megabytes(sandbox):.0f} MB"
        )
        ratio, goal, walk = cost.wall / (few or cost).wall, "1.2", 0.0
        if few and namespaces == 1:
            walk = await _binding_ms(sandbox, hubs[0]) / 2  # on average, half of the RoleBindings were there
            goal += f", and the {walk:.0f} ms that RBAC takes of a bare client"
        is_met = cost.wall <= 1.2 * (few or cost).wall + walk
        figures.append(Figure(f"{count} Targets with charts {where}", f"{ratio:.2f} times: {result}", goal, is_met))
        if few:
            pause = await longest_pause(sandbox, asyncio.to_thread(scrape, sandbox))
            figures.append(
                Figure("a scrape", f"holds the operator for {pause:.0f} ms", f"{GOAL_MS} ms", pause <= GOAL_MS)
            )
            memory = peak_megabytes(sandbox)
            figures += await _rotate(sandbox, hubs, where)
            result = f"{memory:.0f} MB, and {peak_megabytes(sandbox):.0f} MB in its rotation"
            figures.append(Figure(f"memory with that fleet {where}", result, "400 MB before it", memory <= 400))
    return cost, figures


def measure() -> Iterator[Figure]:
    few = None
    for count, namespaces in ((FEW, 1), (MANY, 10), (MANY, 1)):
        with fresh_sandbox() as sandbox:
            cost, figures = uvloop.run(_measure(sandbox, count, namespaces, few))
        few = few or cost
        yield from figures
