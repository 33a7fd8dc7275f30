"""Rotating 1,000 Targets with chart delivery, against a bare script, and what else gets done in the midst of it."""

import asyncio
import statistics
import time
from collections.abc import Iterator

import uvloop

from hack.bench import bare
from hack.bench.deadlines import revocation_delay
from hack.bench.fleet import ANNOTATED, DELIVERED, TARGETS, Fleet, bare_pushes, bind_agent, prove
from hack.bench.rig import (
    Figure,
    Hub,
    at_rest,
    cpu_seconds,
    each,
    fresh_sandbox,
    p99,
    peak_megabytes,
    until,
    writes,
)
from legation.api import keys, names
from legation.api.base import Json
from legation.api.grant import ReferenceGrant
from legation.api.registry import Registry
from legation.api.release import Release
from legation.api.target import Target
from legation.hub.resources import resource_of
from legation.kube import resources
from legation.kube.client import Client
from legation.sandbox.hub import Sandbox

REVOCATIONS = 100


async def _admission(hub: Hub) -> float:
    """A dry run of a write that needs the webhook, and the webhook an access review."""
    body: Json = {"metadata": {"name": "probe", "annotations": ANNOTATED}}
    body = resource_of(Release).typed({**body, "spec": {"componentVersionRef": {"name": "agent"}}})
    await asyncio.sleep(0.05)
    began = time.monotonic()
    await hub.client.request("POST", resource_of(Release).path(hub.namespace), body, query={"dryRun": "All"})
    return time.monotonic() - began


async def _in_the_midst(fleet: Fleet, quiet: Hub) -> list[Figure]:
    hub = fleet.hub
    tokens = [await hub.token_of(f"r{number}") for number in range(REVOCATIONS)]
    idle, busy, delays = [await _admission(hub) for _ in range(200)], list[float](), list[float]()

    async def admit() -> None:
        while len(delays) < REVOCATIONS:
            busy.append(await _admission(hub))

    async def revoke(number: int) -> None:
        """One for every other token that is minted. After the last, the rotation goes on at full speed."""
        while len(fleet.minted[3]) <= number * 2:  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        delays.append(await revocation_delay(hub, fleet.api, f"r{number}", tokens[number]))

    async def newcomer(place: Hub) -> tuple[float, int]:
        began = time.monotonic()
        await place.create(Target, "newcomer", DELIVERED)

        async def delivered() -> bool:
            return bool((await place.status(Target, "newcomer", "delivery")).get("releases"))

        await until(delivered)
        return time.monotonic() - began, TARGETS - len(fleet.settled[3])

    async def newcomers() -> dict[str, tuple[float, int]]:
        await fleet.ask_to_rotate(3)
        return {"another namespace": await newcomer(quiet), "the same namespace": await newcomer(hub)}

    _, _, waits = await asyncio.gather(admit(), asyncio.gather(*map(revoke, range(REVOCATIONS))), newcomers())
    await fleet.settle(3)
    lag = max(at - fleet.reported_at[key] for key, at in fleet.settled[3].items())
    allowed = max(3 * p99(idle), 0.1)
    return [
        Figure(
            "a revocation in the midst of it",
            f"refused in {p99(delays) * 1000:.0f} ms at p99 (of {len(delays)})",
            "250 ms",
            p99(delays) < 0.25,
        ),
        Figure(
            "admission in the midst of it",
            f"{p99(busy) * 1000:.0f} ms at p99 (of {len(busy)}), and {p99(idle) * 1000:.0f} ms when idle; "
            f"the median is {statistics.median(busy) * 1000:.0f} ms",
            f"{allowed * 1000:.0f} ms",
            p99(busy) <= allowed,
        ),
        *(
            Figure(
                f"a new Target in {place}, on the same Registry",
                f"had its charts in {waited:.1f} s, with {ahead} rotations unfinished",
                "5 s",
                waited < 5 and ahead > TARGETS / 10,
            )
            for place, (waited, ahead) in waits.items()
        ),
        Figure("a status in the midst of it", f"at most {lag:.1f} s behind its agent's report", "5 s", lag <= 5),
    ]


async def _bare(fleet: Fleet, serial: int) -> float:
    api = fleet.api
    async with bare_pushes(fleet) as push:

        async def rotate(target: Target) -> None:
            statuses = [{**target.status.wire(), "observedGeneration": number} for number in range(2, 5)]
            await fleet.hub.annotate(Target, target.key[1], keys.ROTATE, str(serial))
            token = await api.mint(target, serial)
            await api.audit(target, "rotate")
            await api.announce(target, statuses[0])
            await push(target)
            await api.announce(target, statuses[1])
            await api.send("GET", resources.SECRETS.path("default", names.credential_secret(target.key[1], serial)))
            await prove(api, target, token)
            await api.send(
                "DELETE", resources.SECRETS.path("default", names.credential_secret(target.key[1], serial - 1))
            )
            await api.announce(target, statuses[2])

        began = time.monotonic()
        await each(fleet.targets, rotate)
        return time.monotonic() - began


async def _measure(sandbox: Sandbox) -> list[Figure]:
    async with await Client.from_file(sandbox.hub.kubeconfig) as client, bare.connected(sandbox) as api:
        hub, quiet = Hub(client), Hub(client, "quiet")
        await client.create(resources.NAMESPACES, {"metadata": {"name": "quiet"}})
        await hub.create(Registry, "deploy", {"hostname": sandbox.registry, "plainHTTP": True})
        grant = {"from": [{"group": keys.GROUP, "kind": "Target", "namespace": "quiet"}]}
        await hub.create(ReferenceGrant, "quiet", {**grant, "to": [{"group": keys.GROUP, "kind": "Registry"}]})
        for each_hub in (hub, quiet):
            await bind_agent(each_hub, sandbox.registry)
        fleet = Fleet(sandbox, hub, api)
        async with fleet.running():
            everyone = [*fleet.names, *(f"r{number}" for number in range(REVOCATIONS))]
            await each(everyone, lambda name: hub.create(Target, name, DELIVERED))
            await fleet.settle(1)
            await at_rest(sandbox)
            written, used, began = writes(sandbox), cpu_seconds(sandbox), time.monotonic()
            await fleet.ask_to_rotate(2)
            await fleet.settle(2)
            took = time.monotonic() - began
            await at_rest(sandbox)
            written, used = writes(sandbox) - written, cpu_seconds(sandbox) - used
            figures = await _in_the_midst(fleet, quiet)
            await at_rest(sandbox)
        memory = peak_megabytes(sandbox)
        sandbox.stop("operator")
        floor = await _bare(fleet, 4)
    result = (
        f"{took / floor:.2f} times the bare script ({took:.1f} s and {floor:.1f} s), "
        f"with {written / TARGETS:.1f} writes each to its 11; "
        f"the operator took {used * 1000 / TARGETS:.0f} ms of CPU for each, and {memory:.0f} MB"
    )
    return [Figure(f"rotating {TARGETS} Targets with their charts", result, "2 times", took <= 2 * floor), *figures]


def measure() -> Iterator[Figure]:
    with fresh_sandbox() as sandbox:
        yield from uvloop.run(_measure(sandbox))
