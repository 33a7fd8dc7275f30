"""1,000 cluster agents that wait for work, and one real agent that is inspected meanwhile."""

import asyncio
import base64
import random
import time
from collections.abc import Iterator
from statistics import median

import uvloop

from hack.bench import bare
from hack.bench.inputs import cost_of, idle_cpu, judge
from hack.bench.rig import Figure, Hub, at_rest, cpu_seconds, each, fresh_sandbox, p99, process, until
from legation import bundled
from legation.agent.gateway import GatewayClient, GoneError
from legation.api import keys, kubeconfig, names, times
from legation.api.report import TargetReport
from legation.api.target import Target
from legation.client.actions import fetch
from legation.client.inspection import Inspector
from legation.hub.resources import resource_of
from legation.kube import resources, secrets
from legation.kube.client import Client
from legation.protocol.clusters import Poll
from legation.protocol.messages import LONGEST_WAIT
from legation.protocol.settings import Settings, Trust
from legation.protocol.signing import PrivateKeys
from legation.sandbox.hub import Sandbox

AGENTS, READS, REVOKED = 1000, 100, 20
_HEARTBEAT = 60
_FREE_PARAMETERS = "labelSelector", "fieldSelector", "continue", "container", "sinceTime", "stream"
_LARGEST_ANSWER = 500 * 1024  # random bytes, which just fit the object once they are sealed


class _Waiting:
    """The real client's polls, and a report each minute."""

    def __init__(self, hub: Hub, api: bare.Api, name: str, token: str) -> None:
        self.name, self._hub, self._api, self._token, self._keys = name, hub, api, token, PrivateKeys.generate()
        self.is_served = False
        self.cut_off_at: float | None = None

    async def report(self) -> None:
        claims, path = kubeconfig.read_claims(self._token), resource_of(TargetReport).path("default", self.name)
        abilities = {"inspect": ["shop"], "changes": ["shop"], "signingKey": self._keys.public.signing}
        spec = {
            "lastReportTime": times.stamp(times.now()),
            "credentialID": claims and claims.id,
            "abilities": abilities,
        }
        await self._api.send(
            "PUT", path, {**await self._api.send("GET", path, token=self._token), "spec": spec}, self._token
        )

    async def keep_reporting(self) -> None:
        await asyncio.sleep(random.uniform(2, _HEARTBEAT))
        while True:
            await self.report()
            await asyncio.sleep(_HEARTBEAT)

    async def keep_polling(self) -> None:
        await asyncio.sleep(random.uniform(0, LONGEST_WAIT))
        gateway = (await self._hub.status(Target, self.name, "abilities"))["gateway"]
        agent_id, trust = names.cluster_agent_id("default", self.name), Trust(ca_bundle=gateway["caBundle"])
        async with GatewayClient(Settings(gateway_url=gateway["url"], agent_id=agent_id, trust=trust)) as client:
            try:
                while True:
                    await client.call_as_cluster("poll", Poll(wait=LONGEST_WAIT * self.is_served), self._keys)
                    self.is_served = True
            except GoneError:
                self.cut_off_at = time.monotonic()


async def _start_real_agent(sandbox: Sandbox, hub: Hub) -> Target:
    await hub.create(Target, "real", {})
    held = await hub.status(Target, "real", "agentCredential")
    secret = await hub.client.get(resources.SECRETS, ("default", held["secretName"]))
    (file := sandbox.directory / "agent.kubeconfig").write_bytes(secrets.decode(secret or {})["kubeconfig"])
    values = "--set=inspect.namespaces={default}", f"--set-file=apiserverKubeconfig.content={file}"
    sandbox.target.helm("install", "agent", str(bundled.CHARTS / "legation-agent"), *values)
    for number in range(10):
        sandbox.target.kubectl("run", f"web-{number}", "--image=web")
    sandbox.start_flux()  # for the kubelet's stand-in, which runs the agent's Deployment
    await hub.status(Target, "real", "abilities")
    return await fetch(hub.client, Target, ("default", "real"))


async def _inspect(hub: Hub, target: Target) -> Figure:
    inspector, took = Inspector(hub.client, target, 30, print), []
    for _ in range(READS + 1):
        began = time.monotonic()
        answer = await inspector.read("/api/v1/namespaces/default/pods")
        took.append((time.monotonic() - began) * 1000)
        if answer.status != 200 or b"web-9" not in answer.body:
            raise SystemExit(f"the inspection failed: {answer.body[:300]!r}")
        await asyncio.sleep(0.1)
    result = f"{median(took[1:]):.0f} ms at the median and {p99(took[1:]):.0f} ms at p99"
    return Figure("an inspection of ten pods", result, "100 ms at the median", median(took[1:]) <= 100)


async def _largest(sandbox: Sandbox, hub: Hub, target: Target) -> Figure:
    inspector = Inspector(hub.client, target, 30, print)

    async def read(name: str, part: float) -> None:
        query = dict.fromkeys(_FREE_PARAMETERS, "a" * int(4096 * part))
        answer = await inspector.read(f"/api/v1/namespaces/default/configmaps/{name}", query)
        if answer.status != 200 or len(answer.body) < _LARGEST_ANSWER * part:
            raise SystemExit(f"the inspection failed: {answer.body[:300]!r}")

    async def sent(part: float) -> tuple[float, float]:
        content = base64.b64encode(random.randbytes(int(_LARGEST_ANSWER * part))).decode()
        metadata = {"namespace": "default", "generateName": "large-"}
        made = await cluster.create(resources.CONFIG_MAPS, {"metadata": metadata, "binaryData": {"content": content}})
        return await cost_of(sandbox, read(made["metadata"]["name"], part))

    async with await Client.from_file(sandbox.target.kubeconfig) as cluster:
        return await judge("an inspection with an answer of 500 KiB", sent, await idle_cpu(sandbox))


async def _revoke(hub: Hub, agents: list[_Waiting]) -> Figure:
    took = []
    for agent in agents:

        async def cut_off(agent: _Waiting = agent) -> float | None:
            return agent.cut_off_at

        began = time.monotonic()
        await hub.annotate(Target, agent.name, keys.CREDENTIAL, keys.REVOKED)
        took.append((await until(cut_off) - began) * 1000)
    result = f"{median(took):.0f} ms at the median and {max(took):.0f} ms at most"
    return Figure("from a revocation to its agent's being told", result, "1 s", max(took) <= 1000)


async def _measure(sandbox: Sandbox) -> list[Figure]:
    async with await Client.from_file(sandbox.hub.kubeconfig) as client, bare.connected(sandbox) as api:
        hub, agents, fleet = Hub(client), list[_Waiting](), [f"t{number}" for number in range(AGENTS)]
        real = await _start_real_agent(sandbox, hub)

        async def add(name: str) -> None:
            agents.append(_Waiting(hub, api, name, await hub.token_of(name)))

        async def all_served() -> bool:
            return all(agent.is_served for agent in agents)

        await each(fleet, lambda name: hub.create(Target, name, {}))
        await at_rest(sandbox)
        largest = await _largest(sandbox, hub, real)
        await each(fleet, add)
        before = process(sandbox).memory_info().rss
        await each(agents, _Waiting.report)
        async with asyncio.TaskGroup() as group:
            polling = [group.create_task(agent.keep_polling()) for agent in agents]
            reporting = [group.create_task(agent.keep_reporting()) for agent in agents]
            await until(all_served, 0.5)
            await at_rest(sandbox)
            used = cpu_seconds(sandbox)
            await asyncio.sleep(_HEARTBEAT)
            share, grown = (
                (cpu_seconds(sandbox) - used) / _HEARTBEAT,
                (process(sandbox).memory_info().rss - before) / 1e6,
            )
            cost, met = f"{share:.1%} of a core and {grown:.0f} MB more", share < 0.1 and grown < 100
            figures = [
                Figure(f"{AGENTS} agents that wait for work", cost, "10% and 100 MB", met),
                await _inspect(hub, real),
            ]
            for task in reporting[:REVOKED]:
                task.cancel()
            figures.append(await _revoke(hub, agents[:REVOKED]))
            for task in (*polling, *reporting):
                task.cancel()
    return [*figures, largest]


def measure() -> Iterator[Figure]:
    with fresh_sandbox(target=True) as sandbox:
        yield from uvloop.run(_measure(sandbox))
