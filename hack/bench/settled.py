"""What a fleet costs once it has its credentials: its heartbeats, and a restart of the operator."""

import asyncio
import itertools
import time
from urllib.parse import urlencode

import uvloop

from hack.bench import bare
from hack.bench.rig import Figure, at_rest, cpu_seconds, each, metric, process, scrape, wait_until, writes
from legation.api import keys, kubeconfig, times
from legation.api.base import Json
from legation.api.report import TargetReport
from legation.api.target import Target
from legation.hub.resources import resource_of
from legation.kube import resources, secrets
from legation.kube.client import Client
from legation.kube.resources import key_of
from legation.sandbox.hub import Sandbox

PERIOD = 60
_ROUNDS = 3  # the operator looks at each Target's last heartbeat once in three heartbeats
_SCRAPE_SECONDS = 30
_CONTROL_PLANE = ("hub-apiserver", "etcd")
_REPORT = {
    "agentVersion": "0.1.0",
    "heartbeatSeconds": PERIOD,
    "releases": [{"name": f"app-{n}", "revision": "0.0.3", "ready": True, "reason": "Installed"} for n in range(5)],
    "capacity": {"nodeCount": 3, "allocatable": {"cpu": "12", "memory": "48Gi", "pods": "330"}},
    "workloads": [f"namespace-{n}/default" for n in range(20)],
}


async def heartbeats(sandbox: Sandbox, targets: list[Target]) -> Figure:
    async with await Client.from_file(sandbox.hub.kubeconfig) as client:
        held = {key_of(body): body for body in await client.list(resources.SECRETS, labelSelector=keys.OURS)}
        reports = {key_of(body): body for body in await client.list(resource_of(TargetReport))}
    digest = kubeconfig.hub_digest(sandbox.hub.url, sandbox.hub.ca.read_bytes())
    agents: list[tuple[Target, str, Json]] = []
    for target in targets:
        credential = target.status.agent_credential
        token = secrets.decode(held[target.key[0], credential.secret_name if credential else ""])["token"].decode()
        claims = kubeconfig.read_claims(token)
        agents.append((target, token, {**_REPORT, "credentialID": claims and claims.id, "hubDigest": digest}))

    async with bare.connected(sandbox) as api:
        beats, due = 0, time.monotonic()

        async def beat(agent: tuple[Target, str, Json]) -> None:
            nonlocal beats, due
            target, token, spec = agent
            due = max(due + PERIOD / len(agents), time.monotonic() - 1)  # no rush to make up for a slow spell
            await asyncio.sleep(due - time.monotonic())
            spec = {**spec, "lastReportTime": times.stamp(times.now())}
            body = resource_of(TargetReport).typed({**reports[target.key], "spec": spec})
            reports[target.key] = await api.send("PUT", resource_of(TargetReport).path(*target.key), body, token)
            beats += 1

        async def beaten(count: int) -> None:
            while beats < count:  # noqa: ASYNC110
                await asyncio.sleep(0.1)

        async def as_prometheus() -> None:
            while True:
                await asyncio.to_thread(scrape, sandbox)
                await asyncio.sleep(_SCRAPE_SECONDS)

        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(work) for work in (each(itertools.cycle(agents), beat), as_prometheus())]
            await beaten(len(agents))  # each Target becomes connected, which is a status and an event
            await at_rest(sandbox)
            written, began, first = writes(sandbox), time.monotonic(), beats
            before = cpu_seconds(sandbox), cpu_seconds(sandbox, *_CONTROL_PLANE)
            await beaten(first + _ROUNDS * len(agents))
            for task in tasks:
                task.cancel()
    took, beats, written = time.monotonic() - began, beats - first, writes(sandbox) - written
    # Against the time that they should have taken, so that an API server that falls behind flatters nothing.
    share = (cpu_seconds(sandbox) - before[0]) / (_ROUNDS * PERIOD)
    result = (
        f"{written:.0f} writes and {share:.0%} of a core, for {beats} in {took:.0f} s; the API server and etcd took "
        f"{(cpu_seconds(sandbox, *_CONTROL_PLANE) - before[1]) * 1000 / beats:.1f} ms of CPU for each, and hold "
        f"{sum(process(sandbox, name).memory_info().rss for name in _CONTROL_PLANE) / 1e9:.1f} GB"
    )
    return Figure(f"heartbeats from {len(agents)} Targets", result, "none, and under 20%", not written and share < 0.2)


async def _bare_list(sandbox: Sandbox) -> float:
    async with bare.connected(sandbox) as api:

        async def read(resource: resources.Resource, **query: str) -> None:
            while True:
                page = await api.send("GET", f"{resource.path()}?{urlencode({**query, 'limit': 500})}")
                if not (more := page["metadata"].get("continue")):
                    return
                query["continue"] = more

        children = resources.SERVICE_ACCOUNTS, resources.ROLES, resources.ROLE_BINDINGS, resources.SECRETS
        began = time.monotonic()
        await asyncio.gather(
            *(read(resource_of(kind)) for kind in (Target, TargetReport)),
            *(read(resource, labelSelector=keys.OURS) for resource in children),
        )
        return time.monotonic() - began


def restart(sandbox: Sandbox, count: int) -> Figure:
    """Straight after `heartbeats`, so that no agent is overdue."""
    sandbox.stop("operator")
    floor, began = uvloop.run(_bare_list(sandbox)), time.monotonic()
    sandbox.start_operator()
    wait_until(lambda: metric(sandbox, "legation_reconciles_total", queue="credentials") >= count)
    took = time.monotonic() - began
    time.sleep(5)
    written = writes(sandbox)
    result = f"{written:.0f} writes, and each reconciled in {took / floor:.1f} times a bare list"
    result += f" ({took:.1f} s and {floor:.1f} s)"
    return Figure(f"a restart with {count} Targets", result, "none, and 5 times", not written and took <= 5 * floor)
