"""A bad change of an application, which gets no further than the canary."""

import asyncio
import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from legation.api import keys
from legation.oci.access import Access
from legation.oci.chart import pack
from legation.oci.client import RegistryClient
from legation.sandbox.demo.stage import Stage

_OTHER = "cluster-2"
_TEMPLATE = b"""
apiVersion: v1
kind: ConfigMap
metadata: {name: shop}
data: {currency: {{ required "the shop needs a currency" .Values.currency | quote }}}
"""


class Rollouts(Stage):
    @contextmanager
    def halted(self, canary: str) -> Iterator[None]:
        self._step("Roll out an application, and then a change that breaks it")
        asyncio.run(self._push_chart())
        self._run("kubectl", "label", "target", canary, "ring=canary")
        self._apply("rollout.yaml")
        self._run("kubectl", "wait", "--for=condition=Healthy", "release/shop", "--timeout=60s")
        other = {"apiVersion": keys.API_VERSION, "kind": "Target", "metadata": {"name": _OTHER}}
        text = json.dumps(other | {"spec": {"renderRegistryRef": {"name": "deploy"}}})
        self._run("kubectl", "apply", "-f", "-", stdin=text, shown=f"kubectl apply -f <a second Target, {_OTHER}>")
        self._wait("a second Target has the same revision in its charts", lambda: self._release(_OTHER))
        before = self._release(_OTHER)
        self._run("kubectl", "patch", "release", "shop", "--type=merge", "-p", '{"spec": {"values": {"currency": ""}}}')
        self._wait(
            "it halts at the canary, in Helm's own words", lambda: "needs a currency" in self._rollout()["message"]
        )
        self._run("legation", "release", "status", "shop")
        yield
        self._step("Roll the application back")
        self._check("it is still halted, after that rotation", self._rollout()["phase"] == "Halted")
        self._run("legation", "release", "rollback", "shop")
        self._wait("the canary is healthy again", lambda: self._release(canary)["health"] == "Healthy")
        self._check("the other Target's chart never changed", self._release(_OTHER) == before)
        self._run("kubectl", "get", "releases")

    async def _push_chart(self) -> None:
        chart = pack({"apiVersion": "v2", "name": "shop", "version": "1.0.0"}, {"templates/shop.yaml": _TEMPLATE})
        async with RegistryClient(Access(self._sandbox.registry, plain_http=True)) as registry:
            await registry.push("charts/shop", chart)

    def _rollout(self) -> Any:
        return self._get("release", "shop")["status"]["rollout"]

    def _release(self, target: str) -> Any:
        delivered = self._get("target", target)["status"].get("delivery", {}).get("releases", ())
        return next((entry for entry in delivered if entry["name"] == "shop"), None)
