"""Rotating 1,000 Targets with chart delivery, against a bare script, and what else gets done in the midst of it."""

import asyncio
import secrets
import statistics
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager

import aiohttp
import uvloop

from hack.bench import bare
from hack.bench.deadlines import revocation_delay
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
from legation.api import keys, kubeconfig, names, times
from legation.api.base import Json, Key
from legation.api.binding import Profile
from legation.api.grant import ReferenceGrant
from legation.api.registry import Registry
from legation.api.release import ComponentVersion, Release
from legation.api.report import TargetReport
from legation.api.target import Target
from legation.hub.resources import resource_of
from legation.kube import resources
from legation.kube.client import Client
from legation.kube.informer import Informer
from legation.kube.secrets import decode
from legation.oci.chart import MANIFEST_TYPE, Chart, digest_of, pack
from legation.sandbox.hub import Sandbox

TARGETS, REVOCATIONS = 1000, 100
_ANNOTATED = {keys.TARGET_CREDENTIAL: "true"}
_DELIVERED = {"renderRegistryRef": {"name": "deploy", "namespace": "default"}}


async def _prove(api: bare.Api, target: Target, token: str) -> None:
    """What an agent reports once its chart has arrived."""
    claims, path = kubeconfig.read_claims(token), resource_of(TargetReport).path(*target.key)
    rendered = target.status.delivery.releases if target.status.delivery else ()
    spec = {
        "lastReportTime": times.stamp(times.now()),
        "heartbeatSeconds": 3600,
        "credentialID": claims and claims.id,
        "releases": [{"name": release.name, "revision": release.revision, "ready": True} for release in rendered],
    }
    await api.send("PUT", path, {**await api.send("GET", path, token=token), "spec": spec}, token)


class _Fleet:
    """The Targets `t<n>`, whose Flux and agents answer each new chart at once."""

    def __init__(self, sandbox: Sandbox, hub: Hub, api: bare.Api) -> None:
        self.sandbox, self.hub, self.api = sandbox, hub, api
        self.names = [f"t{number}" for number in range(TARGETS)]
        self.store = Informer(hub.client, resource_of(Target), Target.model_validate, hub.namespace)
        self._arrived: asyncio.Queue[Target] = asyncio.Queue()
        self.minted: defaultdict[int, set[Key]] = defaultdict(set)
        """By a Secret's number: who has had it."""
        self.settled: defaultdict[int, set[Key]] = defaultdict(set)
        """And who has had it delivered, with no older one left."""
        self.store.listen(self._changed)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(work) for work in (self.store.run(), *(self._answer() for _ in range(16)))]
            yield
            for task in tasks:
                task.cancel()

    async def settle(self, serial: int) -> None:
        async def done() -> bool:
            return len(self.settled[serial]) == TARGETS

        await until(done, 0.1)

    async def ask_to_rotate(self, serial: int) -> None:
        """One after another, as `kubectl annotate --all` does."""
        for name in self.names:
            await self.hub.annotate(Target, name, keys.ROTATE, str(serial))

    def _changed(self, key: Key, old: Target | None, new: Target | None) -> None:
        if new is None or key[1][0] != "t" or (held := new.status.agent_credential) is None:
            return
        self.minted[serial := int(held.secret_name.rpartition("-")[2])].add(key)
        if (delivery := new.status.delivery) and delivery.releases:
            if old is None or old.status.delivery != delivery:
                self._arrived.put_nowait(new)
            if not held.previous:
                self.settled[serial].add(key)

    async def _answer(self) -> None:
        while True:
            target = await self._arrived.get()
            held = target.status.agent_credential
            secret = await self.api.send("GET", resources.SECRETS.path(target.key[0], held.secret_name if held else ""))
            await _prove(self.api, target, decode(secret)["token"].decode())


async def _bind_agent(hub: Hub, registry: str) -> None:
    chart = {"repository": f"{registry}/charts/agent", "tag": "0.1.0", "insecure": True}
    component = {"componentRef": {"name": "agent"}, "tag": "0.1.0", "resources": {"chart": chart}}
    await hub.create(ComponentVersion, "agent", {**component, "entrypoint": {"resourceName": "chart"}})
    await hub.create(Release, "agent", {"componentVersionRef": {"name": "agent"}}, annotations=_ANNOTATED)
    await hub.create(Profile, "agent", {"releaseRef": {"name": "agent"}, "targetSelector": {}})


async def _admission(hub: Hub) -> float:
    """A dry run of a write that needs the webhook, and the webhook an access review."""
    body: Json = {"metadata": {"name": "probe", "annotations": _ANNOTATED}}
    body = resource_of(Release).typed({**body, "spec": {"componentVersionRef": {"name": "agent"}}})
    await asyncio.sleep(0.05)
    began = time.monotonic()
    await hub.client.request("POST", resource_of(Release).path(hub.namespace), body, query={"dryRun": "All"})
    return time.monotonic() - began


async def _in_the_midst(fleet: _Fleet, quiet: Hub) -> list[Figure]:
    hub = fleet.hub
    tokens = [await hub.token_of(f"r{number}") for number in range(REVOCATIONS)]
    idle, busy, delays = [await _admission(hub) for _ in range(200)], list[float](), list[float]()

    async def admit() -> None:
        while len(fleet.settled[3]) < TARGETS:
            busy.append(await _admission(hub))

    async def revoke(number: int) -> None:
        """They are spread over the rotation, by how many new tokens it has minted."""
        while len(fleet.minted[3]) <= number * TARGETS // REVOCATIONS:  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        delays.append(await revocation_delay(hub, fleet.api, f"r{number}", tokens[number]))

    async def newcomer() -> tuple[float, int]:
        await fleet.ask_to_rotate(3)
        began = time.monotonic()
        await quiet.create(Target, "newcomer", _DELIVERED)

        async def delivered() -> bool:
            return bool((await quiet.status(Target, "newcomer", "delivery")).get("releases"))

        await until(delivered)
        return time.monotonic() - began, TARGETS - len(fleet.settled[3])

    _, _, (waited, ahead) = await asyncio.gather(admit(), asyncio.gather(*map(revoke, range(REVOCATIONS))), newcomer())
    allowed = max(3 * p99(idle), 0.1)
    return [
        Figure(
            "a revocation in the midst of it",
            f"refused in {p99(delays) * 1000:.0f} ms at p99 (of {len(delays)})",
            "1 s",
            p99(delays) < 1,
        ),
        Figure(
            "admission in the midst of it",
            f"{p99(busy) * 1000:.0f} ms at p99 (of {len(busy)}), and {p99(idle) * 1000:.0f} ms when idle; "
            f"the median is {statistics.median(busy) * 1000:.0f} ms",
            f"{allowed * 1000:.0f} ms",
            p99(busy) <= allowed,
        ),
        Figure(
            "another namespace's new Target on the same Registry",
            f"had its charts in {waited:.1f} s, with {ahead} rotations unfinished",
            "5 s",
            waited < 5 and ahead > TARGETS / 10,
        ),
    ]


async def _bare(fleet: _Fleet, serial: int) -> float:
    """The charts are packed beforehand, at their real size."""
    api, targets = fleet.api, [fleet.store["default", name] for name in fleet.names]
    charts = {
        (target.key, path): pack({"name": "bare", "version": "1.0.0"}, {"content": secrets.token_bytes(size)})
        for target in targets
        for path, size in (
            (names.wrapper_repository(*target.key, "agent"), 2500),
            (names.bootstrap_repository(*target.key), 600),
        )
    }
    async with aiohttp.ClientSession(f"http://{fleet.sandbox.registry}", raise_for_status=True) as registry:

        async def call(method: str, path: str, data: bytes | None = None, **headers: str) -> aiohttp.ClientResponse:
            response = await registry.request(method, path, data=data, headers=headers)
            await response.read()
            return response

        async def replace(path: str, chart: Chart) -> None:
            old = (await (await call("GET", f"/v2/{path}/tags/list")).json(content_type=None))["tags"][-1]
            await call("GET", f"/v2/{path}/manifests/{old}")
            for blob in chart.blobs:
                location = (await call("POST", f"/v2/{path}/blobs/uploads/")).headers["Location"]
                await call("PUT", f"{location}?digest={digest_of(blob)}", blob)
            await call(
                "PUT", f"/v2/{path}/manifests/{chart.version}", chart.manifest, **{"Content-Type": MANIFEST_TYPE}
            )
            manifest = await (await call("GET", f"/v2/{path}/manifests/{old}")).read()
            for reference in (old, digest_of(manifest)):
                await call("DELETE", f"/v2/{path}/manifests/{reference}")

        async def rotate(target: Target) -> None:
            statuses = [{**target.status.wire(), "observedGeneration": number} for number in range(2, 5)]
            await fleet.hub.annotate(Target, target.key[1], keys.ROTATE, str(serial))
            token = await api.mint(target, serial)
            await api.announce(target, statuses[0])
            for path in (names.wrapper_repository(*target.key, "agent"), names.bootstrap_repository(*target.key)):
                await replace(path, charts[target.key, path])
            await api.announce(target, statuses[1])
            await api.send("GET", resources.SECRETS.path("default", names.credential_secret(target.key[1], serial)))
            await _prove(api, target, token)
            await api.send(
                "DELETE", resources.SECRETS.path("default", names.credential_secret(target.key[1], serial - 1))
            )
            await api.announce(target, statuses[2])

        began = time.monotonic()
        await each(targets, rotate)
        return time.monotonic() - began


async def _measure(sandbox: Sandbox) -> list[Figure]:
    async with await Client.from_file(sandbox.hub.kubeconfig) as client, bare.connected(sandbox) as api:
        hub, quiet = Hub(client), Hub(client, "quiet")
        await client.create(resources.NAMESPACES, {"metadata": {"name": "quiet"}})
        await hub.create(Registry, "deploy", {"hostname": sandbox.registry, "plainHTTP": True})
        grant = {"from": [{"group": keys.GROUP, "kind": "Target", "namespace": "quiet"}]}
        await hub.create(ReferenceGrant, "quiet", {**grant, "to": [{"group": keys.GROUP, "kind": "Registry"}]})
        for each_hub in (hub, quiet):
            await _bind_agent(each_hub, sandbox.registry)
        fleet = _Fleet(sandbox, hub, api)
        async with fleet.running():
            everyone = [*fleet.names, *(f"r{number}" for number in range(REVOCATIONS))]
            await each(everyone, lambda name: hub.create(Target, name, _DELIVERED))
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
        f"with {written / TARGETS:.1f} writes each to its 10; "
        f"the operator took {used * 1000 / TARGETS:.0f} ms of CPU for each, and {memory:.0f} MB"
    )
    return [Figure(f"rotating {TARGETS} Targets with their charts", result, "2 times", took <= 2 * floor), *figures]


def measure() -> Iterator[Figure]:
    with fresh_sandbox() as sandbox:
        yield from uvloop.run(_measure(sandbox))
