"""Agents flood the API server with requests for their reports, and the chart's FlowSchema keeps others served."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator

import aiohttp
import uvloop

from hack.bench import bare
from hack.bench.deadlines import revocation_delay
from hack.bench.rig import Figure, Hub, at_rest, each, fresh_sandbox, p99
from legation.api.report import TargetReport
from legation.api.target import Target
from legation.hub.resources import resource_of
from legation.kube.client import Client
from legation.sandbox.hub import RELEASE, Sandbox

AGENTS, AT_ONCE, ROUNDS = 2, 500, 10
# A small API server, so that one process on loopback can fill its seats.
_SEATS = "--max-requests-inflight=20", "--max-mutating-requests-inflight=10"


def _rejections(sandbox: Sandbox) -> dict[str, float]:
    """By priority level."""
    found = Counter[str]()
    for line in sandbox.hub.kubectl("get", "--raw=/metrics").splitlines():
        if line.startswith("apiserver_flowcontrol_rejected_requests_total{"):
            found[line.partition('priority_level="')[2].partition('"')[0]] += int(float(line.rpartition(" ")[2]))
    return dict(found)


async def _measure(sandbox: Sandbox) -> Figure:
    async with await Client.from_file(sandbox.hub.kubeconfig) as client, bare.connected(sandbox) as api:
        hub, flooders, others = Hub(client), [f"f{n}" for n in range(AGENTS)], [f"t{n}" for n in range(ROUNDS)]
        await each([*flooders, *others], lambda name: hub.create(Target, name, {}))
        tokens = {name: await hub.token_of(name) for name in (*flooders, *others)}
        sandbox.hub.kubectl("create", "rolebinding", "ann", f"--clusterrole={RELEASE}-viewer", "--user=ann")
        await at_rest(sandbox)
        answers, reads, delays = Counter[int](), [], []
        connector = aiohttp.TCPConnector(ssl=bare.trust_of(sandbox), limit=0)
        async with aiohttp.ClientSession(sandbox.hub.url, connector=connector) as session, asyncio.TaskGroup() as group:

            async def flood(name: str) -> None:
                path, headers = (
                    resource_of(TargetReport).path("default", name),
                    {"Authorization": f"Bearer {tokens[name]}"},
                )
                while True:
                    async with session.put(path, headers=headers, json=reports[name]) as answer:
                        await answer.read()
                    answers[answer.status] += 1

            reports = {name: await client.get(resource_of(TargetReport), ("default", name)) for name in flooders}
            tasks = [group.create_task(flood(name)) for name in flooders for _ in range(AT_ONCE)]
            await asyncio.sleep(15)  # for their TLS handshakes, which no FlowSchema sees
            for name in others:
                began = time.monotonic()
                await asyncio.to_thread(
                    sandbox.hub.kubectl, "get", "--raw", resource_of(Target).path("default"), "--as=ann"
                )
                reads.append(time.monotonic() - began)
                delays.append(await revocation_delay(hub, api, name, tokens[name]))
            for task in tasks:
                task.cancel()
    rejected = _rejections(sandbox)
    result = (
        f"{answers[429]} of {answers.total()} turned away, at the levels {sorted(rejected)}; a person's kubectl took "
        f"at most {p99(reads):.2f} s, and a revocation {p99(delays):.2f} s"
    )
    met = set(rejected) == {f"{RELEASE}-reports"} and max(*reads, *delays) < 5
    return Figure(f"a flood of {AGENTS * AT_ONCE} reports at once", result, "only reports are turned away; 5 s", met)


def measure() -> Iterator[Figure]:
    with fresh_sandbox(apiserver_flags=_SEATS) as sandbox:
        yield uvloop.run(_measure(sandbox))
