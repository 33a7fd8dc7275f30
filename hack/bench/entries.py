"""5,000 workload entries through the registrar, against a bare script that makes the same batch calls."""

import asyncio
import json
import os
import time
from collections.abc import Iterator

import uvloop

from hack.bench.rig import Figure, fresh_sandbox, metric
from legation.api import keys
from legation.api.login import Login
from legation.api.report import TargetReport
from legation.api.target import Target
from legation.hub.resources import resource_of
from legation.kube.client import Client
from legation.sandbox import spire
from legation.sandbox.hub import Sandbox
from legation.spire.wire import Wire

_TARGETS, _EACH, _BATCH = 10, 500, 200
_WORKLOADS = [f"ns-{number // 10}/sa-{number}" for number in range(_EACH)]
_IDLE_SECONDS = 70  # every Target is looked at once a minute


async def _bare(sandbox: Sandbox) -> float:
    def named(path: str) -> dict[str, str]:
        return {"trust_domain": spire.TRUST_DOMAIN, "path": path}

    entries = [
        {
            "spiffe_id": named(f"/tenant/default/t{target}/{workload}"),
            "parent_id": named(f"/cluster/default.t{target}"),
            "selectors": [
                {"type": "k8s", "value": f"{kind}:{name}"}
                for kind, name in zip(("ns", "sa"), workload.split("/"), strict=True)
            ],
        }
        for target in range(_TARGETS)
        for workload in _WORKLOADS
    ]
    folder = os.open((sandbox.spire_root / spire.SOCKET).parent, os.O_RDONLY)
    wire, began = Wire(f"/proc/self/fd/{folder}/api.sock"), time.monotonic()
    for start in range(0, len(entries), _BATCH):
        answer = await wire.call("BatchCreateEntry", 60, entries=entries[start : start + _BATCH])
        if any(result.status.code for result in answer.results):
            raise SystemExit("the server refused the baseline's entries")
    took = time.monotonic() - began
    await wire.close()
    os.close(folder)
    return took


async def _ours(sandbox: Sandbox) -> float:
    async def until(words: str) -> None:
        while True:
            if json.dumps(await client.list(resource_of(Target))).count(words) >= _TARGETS:
                return
            await asyncio.sleep(0.1)

    async with await Client.from_file(sandbox.hub.kubeconfig) as client:
        await until("WorkloadsNotReported")
        await asyncio.sleep(5)  # the server's restart for the new clusters
        began = time.monotonic()
        for number in range(_TARGETS):
            await client.patch(
                resource_of(TargetReport), ("default", f"t{number}"), {"spec": {"workloads": _WORKLOADS}}
            )
        await until(f"has {_EACH} of up to")
        return time.monotonic() - began


def measure() -> Iterator[Figure]:
    with fresh_sandbox(spire=True) as sandbox:
        bare = uvloop.run(_bare(sandbox))
    with fresh_sandbox(spire=True) as sandbox:
        login = Login(sandbox.target.url, sandbox.target.ca.read_text(), "unused").kubeconfig().decode()
        specs: dict[str, tuple[str, object]] = {
            f"t{number}": ("Target", {"spire": {"kubeconfigSecretRef": {"name": "review"}}})
            for number in range(_TARGETS)
        }
        specs["all"] = "WorkloadIdentity", {"path": "{target.name}/{namespace}/{serviceAccount}"}
        items = [
            {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "review"}, "stringData": {"kubeconfig": login}},
            *(
                {"apiVersion": keys.API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec}
                for name, (kind, spec) in specs.items()
            ),
        ]
        sandbox.hub.kubectl("create", "--filename=-", stdin="".join(map(json.dumps, items)))
        ours = uvloop.run(_ours(sandbox))
        sandbox.stop("operator")
        sandbox.start_operator()
        time.sleep(_IDLE_SECONDS)
        writes = metric(sandbox, "legation_spire_writes_total")
        reconciles = metric(sandbox, "legation_reconciles_total", queue="spire-targets", result="success")
    result = f"{ours / bare:.2f} times the bare script ({ours:.1f} s, {bare:.1f} s)"
    yield Figure(f"{_TARGETS * _EACH} SPIRE entries", result, "2 times", ours <= 2 * bare)
    result = f"{writes:.0f} in a restart and {_IDLE_SECONDS} s, over {reconciles:.0f} reconciles"
    yield Figure("writes to SPIRE once settled", result, "none", writes == 0 and reconciles >= 2 * _TARGETS)
