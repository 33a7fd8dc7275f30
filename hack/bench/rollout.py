"""A rollout over 1,000 Targets in two stages, against a bare script that makes the same calls."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from itertools import pairwise

import uvloop

from hack.bench import bare
from hack.bench.fleet import DELIVERED, TARGETS, Fleet, bare_pushes, bind_agent, prove
from hack.bench.rig import (
    Figure,
    Hub,
    at_rest,
    cpu_seconds,
    each,
    fresh_sandbox,
    metric,
    peak_megabytes,
    seconds,
    until,
    writes,
)
from legation.api import names
from legation.api.base import Json, Key
from legation.api.registry import Registry
from legation.api.release import Release
from legation.api.target import Target
from legation.hub.resources import resource_of
from legation.kube import resources
from legation.kube.client import Client
from legation.kube.informer import Informer
from legation.kube.secrets import decode
from legation.sandbox.hub import NAMESPACE, Sandbox

_CANARIES, _TURNS = 100, 4
_AGENT = "default", "agent"
_CANARY = {"matchLabels": {"ring": "canary"}}
_STAGES = {"stages": [{"name": "canary", "targetSelector": _CANARY}]}


class _Observer:
    def __init__(self, fleet: Fleet) -> None:
        self.fleet = fleet
        self.releases = Informer(fleet.hub.client, resource_of(Release), Release.model_validate, "default")
        self.status_writes: list[float] = []
        self.second_stage_at: float | None = None
        """When the first Target after the canaries was seen to have revision 2 in its charts."""
        self.releases.listen(self._release_changed)
        fleet.store.listen(self._target_changed)

    async def roll_out(self, revision: int, spec: Json) -> None:
        await self.fleet.hub.client.patch(resource_of(Release), _AGENT, {"spec": spec})

        async def done() -> bool:
            status = self.releases[_AGENT].status
            return status.revision == revision and status.targets is not None and status.targets.healthy == TARGETS

        await until(done, 0.1)

    def _release_changed(self, _: Key, old: Release | None, new: Release | None) -> None:
        if old and new and old.status != new.status:
            self.status_writes.append(time.monotonic())

    def _target_changed(self, _: Key, old: Target | None, new: Target | None) -> None:
        if new and not new.metadata.labels and (entry := new.delivered(_AGENT)) and entry.release_revision == 2:
            self.second_stage_at = self.second_stage_at or time.monotonic()


async def _bare(fleet: Fleet, turn: int) -> float:
    api = fleet.api
    async with bare_pushes(fleet, f"{turn + 1}.0.0") as push:

        async def update(target: Target) -> None:
            record = resources.CONFIG_MAPS.path(NAMESPACE, f"legation-delivery-{names.digest(*target.key, length=32)}")
            statuses = [{**target.status.wire(), "observedGeneration": number} for number in (2, 3)]
            await api.send("PATCH", record, {"data": {"bare": str(turn)}})
            await push(target)
            await api.announce(target, statuses[0])
            secret = await api.send("GET", resources.SECRETS.path("default", names.credential_secret(target.key[1], 1)))
            await prove(api, target, decode(secret)["token"].decode())
            await api.send("PATCH", resource_of(Target).path(*target.key, "status"), {"status": statuses[1]})

        began = time.monotonic()
        await each(fleet.targets, update)
        return time.monotonic() - began


@asynccontextmanager
async def _delivered(sandbox: Sandbox) -> AsyncIterator[_Observer]:
    """A fleet that is healthy on revision 1."""
    async with await Client.from_file(sandbox.hub.kubeconfig) as client, bare.connected(sandbox) as api:
        await (hub := Hub(client)).create(Registry, "deploy", {"hostname": sandbox.registry, "plainHTTP": True})
        await bind_agent(hub, sandbox.registry)
        observer = _Observer(fleet := Fleet(sandbox, hub, api))
        async with fleet.running(observer.releases.run()):
            labels = dict.fromkeys(fleet.names[:_CANARIES], _CANARY["matchLabels"])
            await each(fleet.names, lambda name: hub.create(Target, name, DELIVERED, labels=labels.get(name)))
            await observer.roll_out(1, {"rollout": _STAGES})
            await at_rest(sandbox)
            observer.status_writes.clear()
            yield observer


async def _measure(sandbox: Sandbox, twin: Sandbox) -> list[Figure]:
    """The script has a hub of its own, under the same watches, so that the two can take turns."""
    async with _delivered(twin) as other, _delivered(sandbox) as observer:
        await asyncio.to_thread(twin.stop, "operator")
        fleet, rollouts, floors = observer.fleet, list[float](), list[float]()
        for turn in range(_TURNS):
            written, used, began = writes(sandbox), cpu_seconds(sandbox), time.monotonic()
            await observer.roll_out(turn + 2, {"values": {"version": turn + 2}})
            rollouts.append(time.monotonic() - began)
            await at_rest(sandbox)
            written, used = writes(sandbox) - written, cpu_seconds(sandbox) - used
            if turn == 0:
                freed = max(fleet.reported_at["default", name] for name in fleet.names[:_CANARIES])
                took, moments = rollouts[0], [*observer.status_writes]
            floors.append(await _bare(other.fleet, turn))
        pushed, last = metric(sandbox, "legation_chart_versions_total"), _TURNS + 2
        await observer.roll_out(last, {"overrides": [{"targetSelector": _CANARY, "values": {"version": last}}]})
        await at_rest(sandbox)
        pushed, memory = metric(sandbox, "legation_chart_versions_total") - pushed, peak_megabytes(sandbox)
    ratio = sum(rollouts) / sum(floors)
    delay, gap = (observer.second_stage_at or 0) - freed, min(after - before for before, after in pairwise(moments))
    cost = (
        f"{ratio:.2f} times the bare script ({seconds(rollouts)} and {seconds(floors)}), "
        f"with {written / TARGETS:.1f} writes each to its 4; "
        f"the operator took {used * 1000 / TARGETS:.0f} ms of CPU for each, and {memory:.0f} MB"
    )
    # Each write is seen a varying time after it was made, so it is their number that counts.
    rate = f"{len(moments)} in {took:.0f} s, seen at least {gap:.2f} s apart"
    return [
        Figure(f"a rollout over {TARGETS} Targets", cost, "1.5 times", ratio <= 1.5),
        Figure("the next stage's first charts", f"{delay:.2f} s after the report that freed it", "2 s", 0 < delay <= 2),
        Figure("writes of the Release's status", rate, "one a second", len(moments) <= took + 1),
        Figure(f"a change for {_CANARIES} of them", f"{pushed:.0f} pushed", "no others", pushed == _CANARIES),
    ]


def measure() -> Iterator[Figure]:
    with fresh_sandbox() as sandbox, fresh_sandbox() as twin:
        yield from uvloop.run(_measure(sandbox, twin))
