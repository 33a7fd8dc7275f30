"""Stands in for the kubelet on the hub, for the StatefulSet of the chart legation-spire."""

import asyncio
import contextlib
import json
import logging
import re
import socket
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from legation.errors import Failure
from legation.kube import resources
from legation.kube.client import Client
from legation.kube.resources import Json, Key, Resource
from legation.sandbox import programs
from legation.sandbox.pod import ACCOUNT, OWN_ROOT, Pod
from legation.sandbox.processes import Processes

log = logging.getLogger(__name__)

RELEASE = "legation-spire"
TRUST_DOMAIN = "sandbox.test"
PREFIX = "spire-"
SERVER = f"{PREFIX}server"
KUBELET = f"{PREFIX}kubelet"
PORTS = {"grpc": "spire", "health": "spire-health", "oidc": "spire-oidc", "screen": "spire-screen"}
"""The sandbox's name for each of the pod's ports."""
SOCKET = "run/spire/sockets/api.sock"
"""The admin socket, from the pod's root."""

_PROXY_PORT = "8083"
_KUBECONFIG = "in-cluster.kubeconfig"
_LOOK_SECONDS = 5


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@dataclass(frozen=True)
class _Container(Pod):
    """Runs in the pod's root. SPIRE has its paths and ports in files, so those are rewritten too."""

    moved: Mapping[str, int] = field(default_factory=dict)
    """The port that stands for each of the pod's."""

    def _outside(self, value: str) -> str:
        mounts = [ACCOUNT, *(mount["mountPath"].rstrip("/") for mount in self.container.get("volumeMounts", ()))]
        paths = "|".join(map(re.escape, mounts))
        return re.sub(rf"(?:(?<=unix://)|(?<![\w./-]))({paths})(?![\w.-])", rf"{OWN_ROOT}\1", value)

    async def _files_of(self, volume: Json) -> dict[str, bytes] | None:
        files = await super()._files_of(volume)
        if files and volume["name"] == "clusters":
            old, new = (f'"http://127.0.0.1:{port}/'.encode() for port in (_PROXY_PORT, self.moved[_PROXY_PORT]))
            return {name: content.replace(old, new) for name, content in files.items()}
        if files is None or volume["name"] != "config":
            return files
        return {name: self._adapted(content.decode()).encode() for name, content in files.items()}

    def _adapted(self, config: str) -> str:
        config = re.sub(
            r'(bind_port = "?|"0\.0\.0\.0:)(\d+)', lambda match: f"{match[1]}{self.moved[match[2]]}", config
        )
        return (
            self._outside(config)
            .replace('"0.0.0.0', '"127.0.0.1')
            .replace("server {\n", 'server {\n  experimental {\n    cache_reload_interval = "500ms"\n  }\n', 1)
            # Go's in-cluster client has the token's path built in.
            .replace('"hub" = {\n', f'"hub" = {{\n          kube_config_file = "{OWN_ROOT}/{_KUBECONFIG}"\n', 1)
        )


class Kubelet:
    def __init__(
        self, client: Client, key: Key, ca: Path, root: Path, processes: Processes, ports: Mapping[str, int]
    ) -> None:
        self._client = client
        self._key = key
        self._ca = ca
        self._root = root
        self._processes = processes
        self._ports = {name: ports[own] for name, own in PORTS.items()}

    async def run(self) -> None:
        """Follow the StatefulSet and the list of clusters at once, and all else every few seconds."""
        changed = asyncio.Event()

        async def watch(resource: Resource, name: str) -> None:
            namespace, selector = self._key[0], {"fieldSelector": f"metadata.name={name}"}
            while True:
                try:
                    listed = await self._client.request("GET", resource.path(namespace), query=selector)
                    changed.set()
                    since = listed["metadata"]["resourceVersion"]
                    async for _ in self._client.watch(resource, namespace, since, 30, **selector):
                        changed.set()
                except Failure as error:
                    log.warning("Watching %s: %s", resource.plural, error)
                    await asyncio.sleep(1)

        async def follow() -> None:
            while True:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(changed.wait(), _LOOK_SECONDS)
                changed.clear()
                try:
                    await self.sync()
                except Failure as error:
                    log.warning("%s", error)

        name = self._key[1]
        await asyncio.gather(
            follow(), watch(resources.STATEFUL_SETS, name), watch(resources.SECRETS, f"{name}-clusters")
        )

    async def sync(self) -> None:
        found = await self._client.get(resources.STATEFUL_SETS, self._key)
        wanted = self._containers(found) if found and found["spec"]["replicas"] else {}
        for name in self._processes.running():
            if name.startswith(PREFIX) and name not in (KUBELET, *wanted):
                await asyncio.to_thread(self._processes.stop, name)
        if found is None:
            raise Failure(f"there is no StatefulSet {'/'.join(self._key)}; install the chart again")
        for name, pod in wanted.items():
            await self._keep_running(name, pod)

    def _containers(self, stateful_set: Json) -> dict[str, _Container]:
        containers = stateful_set["spec"]["template"]["spec"]["containers"]
        ports = (port for container in containers for port in container.get("ports", ()))
        moved = {str(port["containerPort"]): self._ports[port["name"]] for port in ports}
        pod = f"{self._key[1]}-0"
        return {
            PREFIX + container["name"]: _Container(self._client, stateful_set, pod, self._root, index, moved)
            for index, container in enumerate(containers)
        }

    async def _keep_running(self, name: str, pod: _Container) -> None:
        # A real kubelet replaces the whole pod. The sidecar is spared that, since Python is slow to start.
        wanted = json.dumps(pod.container if pod.runs_legation else pod.deployment["spec"]["template"])
        started_from = self._root / f"{name}.json"
        if self._processes.find(name) and started_from.read_text() == wanted:
            await pod.sync_volumes()
            return
        await asyncio.to_thread(self._processes.stop, name)
        (program, *arguments), env = await pod.prepare(self._ca, self._ports)
        if not pod.runs_legation:
            program = str(programs.spire() / Path(program).name)
            if not Path(program).exists():
                raise Failure(f"the container {pod.container['name']} needs {program}, which does not exist")
        self._write_kubeconfig()
        started_from.write_text(wanted)
        self._processes.start(name, [program, *arguments], env, cwd=self._root)
        log.info("Started %s", name)

    def _write_kubeconfig(self) -> None:
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "hub",
            "clusters": [
                {"name": "hub", "cluster": {"server": self._client.server, "certificate-authority": str(self._ca)}}
            ],
            "users": [{"name": "hub", "user": {"tokenFile": f"{OWN_ROOT}{ACCOUNT}/token"}}],
            "contexts": [{"name": "hub", "context": {"cluster": "hub", "user": "hub"}}],
        }
        (self._root / _KUBECONFIG).write_text(json.dumps(config))
