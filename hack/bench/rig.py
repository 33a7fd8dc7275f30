"""What the benchmarks share."""

import asyncio
import math
import tempfile
import time
import urllib.request
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import psutil
from prometheus_client.parser import text_string_to_metric_families

from legation.agent.gateway import GatewayClient
from legation.api import keys, times
from legation.api.base import Json, Object
from legation.api.host import AgentHost
from legation.api.target import Target
from legation.hub.resources import resource_of
from legation.kube import resources, secrets
from legation.kube.client import Client
from legation.protocol import codes
from legation.protocol.messages import Enrol
from legation.protocol.settings import Settings
from legation.protocol.signing import PrivateKeys
from legation.sandbox.hub import Sandbox

T = TypeVar("T")

WORKERS = 16
ROUNDS = 3
"""Shared cores change their speed by a third from one minute to the next, so a ratio near its goal is of medians."""
_PATIENCE = 1800


@dataclass(frozen=True)
class Figure:
    what: str
    result: str
    goal: str
    met: bool


@contextmanager
def fresh_sandbox(
    *, spire: bool = False, target: bool = False, apiserver_flags: Sequence[str] = ()
) -> Iterator[Sandbox]:
    with tempfile.TemporaryDirectory(prefix="legation-bench-") as folder:
        sandbox = Sandbox(Path(folder))
        sandbox.up(apiserver_flags=apiserver_flags, spire=spire)
        try:
            for idle in () if target else ("target-controllers", "target-apiserver"):
                sandbox.processes.stop(idle, gently=False)
            yield sandbox
        finally:
            sandbox.down()


def scrape(sandbox: Sandbox, name: str = "") -> str:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://127.0.0.1:{sandbox.ports['http']}/metrics?{name and 'name[]=' + name}") as page:
        return str(page.read().decode())


def metric(sandbox: Sandbox, name: str, **labels: str) -> float:
    """The sum of the operator's samples of this name that have these labels."""
    samples = (sample for family in text_string_to_metric_families(scrape(sandbox, name)) for sample in family.samples)
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def writes(sandbox: Sandbox) -> float:
    """PUT is left out: with no certificate to renew, only the leader's Lease uses it."""
    return sum(metric(sandbox, "legation_api_requests_total", method=method) for method in ("POST", "PATCH", "DELETE"))


def process(sandbox: Sandbox, name: str = "operator") -> psutil.Process:
    if (found := sandbox.processes.find(name)) is None:
        raise SystemExit(f"the sandbox's {name} has stopped")
    return found


def cpu_seconds(sandbox: Sandbox, *names: str) -> float:
    return sum(sum(process(sandbox, name).cpu_times()[:2]) for name in names or ["operator"])


def peak_megabytes(sandbox: Sandbox) -> float:
    """The operator's highest resident size since it started."""
    status = Path(f"/proc/{process(sandbox).pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def wait_until(done: Callable[[], bool]) -> None:
    deadline = time.monotonic() + _PATIENCE
    while not done():
        if time.monotonic() > deadline:
            raise SystemExit("the operator did not finish")
        time.sleep(0.25)


async def each(items: Iterable[T], work: Callable[[T], Awaitable[object]]) -> None:
    pending = iter(items)

    async def worker() -> None:
        for item in pending:
            await work(item)

    await asyncio.gather(*(worker() for _ in range(WORKERS)))


def seconds(rounds: Iterable[float]) -> str:
    return f"{', '.join(f'{one:.1f}' for one in rounds)} s"


def p99(samples: list[float]) -> float:
    return sorted(samples)[math.ceil(len(samples) * 0.99) - 1]


async def until(found: Callable[[], Awaitable[T | None]], pause: float = 0.01) -> T:
    async with asyncio.timeout(_PATIENCE):
        while not (result := await found()):  # noqa: ASYNC110
            await asyncio.sleep(pause)
    return result


async def at_rest(sandbox: Sandbox) -> None:
    """Until the operator has written nothing for two seconds, events included."""

    async def idle() -> bool:
        before = await asyncio.to_thread(writes, sandbox)
        await asyncio.sleep(2)
        return await asyncio.to_thread(writes, sandbox) == before

    await until(idle)


class Hub:
    """One namespace."""

    def __init__(self, client: Client, namespace: str = "default") -> None:
        self.client = client
        self.namespace = namespace

    async def annotate(self, kind: type[Object], name: str, annotation: str, value: str) -> None:
        patch = {"metadata": {"annotations": {annotation: value}}}
        await self.client.patch(resource_of(kind), (self.namespace, name), patch)

    async def token_of(self, target: str) -> str:
        held = await self.status(Target, target, "agentCredential")
        secret = await self.client.get(resources.SECRETS, (self.namespace, held["secretName"]))
        return secrets.decode(secret or {})["token"].decode()

    async def create(self, kind: type[Object], name: str, spec: Json, **metadata: object) -> str:
        body = {"metadata": {"namespace": self.namespace, "name": name, **metadata}, "spec": spec}
        return str((await self.client.create(resource_of(kind), body))["metadata"]["uid"])

    async def status(self, kind: type[Object], name: str, field: str, wanted: object = None) -> Any:
        async def value() -> Any:
            body = await self.client.get(resource_of(kind), (self.namespace, name))
            found = (body or {}).get("status", {}).get(field)
            return wanted in (None, found) and found

        return await until(value)

    @asynccontextmanager
    async def enrolled(self, name: str) -> AsyncIterator[tuple[GatewayClient, PrivateKeys]]:
        """The real client of a new self-hosted agent."""
        code, key, uid = codes.new_code(), PrivateKeys.generate(), await self.create(AgentHost, name, {})
        offer = codes.offer(codes.digest_of(code), times.now() + timedelta(minutes=5), uid)
        await self.annotate(AgentHost, name, keys.ENROL, offer)
        enrolment = await self.status(AgentHost, name, "enrolment")
        async with GatewayClient(Settings.model_validate(enrolment["settings"])) as gateway:
            await gateway.call("enrol", Enrol(code=code, keys=key.public), key)
            yield gateway, key
