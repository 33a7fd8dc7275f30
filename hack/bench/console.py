"""How soon the CLI starts, and how quick the console is with a large fleet."""

import asyncio
import os
import statistics
import subprocess
import time
import urllib.request
from collections.abc import Callable, Iterator

import uvloop

from hack.bench.rig import Figure, fresh_sandbox
from legation.api.target import Target
from legation.hub.resources import resource_of
from legation.kube.client import Client
from legation.sandbox.hub import Sandbox
from legation.sandbox.pod import LEGATION

_TARGETS, _WORKERS, _TIMES = 10_000, 16, 9
_LATER = "2099-01-01T00:00:00Z"
_STATUS = {
    "conditions": [{"type": kind, "status": "True", "reason": "Settled"} for kind in ("Ready", "AgentConnected")],
    "agentCredential": {"secretName": "a", "expiresAt": _LATER, "renewAt": _LATER},
}


async def _populate(sandbox: Sandbox) -> None:
    async def make(first: int) -> None:
        for number in range(first, _TARGETS, _WORKERS):
            key = "default", f"t{number}"
            await client.create(resource_of(Target), {"metadata": {"namespace": key[0], "name": key[1]}})
            await client.patch(resource_of(Target), key, {"status": _STATUS}, "status")

    async with await Client.from_file(sandbox.hub.kubeconfig) as client:
        await asyncio.gather(*map(make, range(_WORKERS)))


def _median(work: Callable[[], object], before: Callable[[], object] = lambda: None) -> float:
    took = []
    for _ in range(_TIMES):
        before()
        began = time.monotonic()
        work()
        took.append(time.monotonic() - began)
    return statistics.median(took)


def measure() -> Iterator[Figure]:
    start = _median(lambda: subprocess.run([*LEGATION, "--version"], check=True, capture_output=True))
    yield Figure("the CLI's start", f"{start * 1000:.0f} ms (the median of {_TIMES})", "300 ms", start < 0.3)
    with fresh_sandbox() as sandbox:
        env = os.environ | sandbox.env()
        whole = _median(lambda: subprocess.run([*LEGATION, "status"], env=env, check=True, capture_output=True))
        yield Figure("`legation status` on an empty hub", f"{whole * 1000:.0f} ms", "none", met=True)
        sandbox.stop("operator")
        uvloop.run(_populate(sandbox))
        began = time.monotonic()
        with subprocess.Popen([*LEGATION, "console"], env=env, stdout=subprocess.PIPE, text=True) as console:
            try:
                url = next(iter(console.stdout or ())).strip()
                opened = time.monotonic() - began

                def load() -> None:
                    with urllib.request.urlopen(f"{url}?targets=100") as page:
                        if b"Page 100 of 200" not in page.read():
                            raise SystemExit("the console does not show every Target")

                def change() -> None:
                    sandbox.hub.kubectl("annotate", "--overwrite", "target", "t0", f"a={time.time()}")
                    time.sleep(0.1)

                settled, changed = _median(load), _median(load, change)
            finally:
                console.terminate()
    text = f"{settled * 1000:.0f} ms, and {changed * 1000:.0f} ms after a change; it opens in {opened:.1f} s"
    yield Figure(f"the page Fleet with {_TARGETS} Targets", text, "500 ms", changed < 0.5)
