"""Stands in for Flux on the second cluster: follows OCIRepositories, and installs HelmReleases with real Helm.

Like Flux, it acts on a changed spec or chart and not on a changed `valuesFrom` Secret alone. Unlike Flux, it polls
at once, waits for no workload, rolls nothing back, and knows only the fields that Legation renders.
"""

import asyncio
import json
import logging
import tempfile
from dataclasses import dataclass
from pathlib import Path
from time import monotonic

from legation.api import times
from legation.errors import Failure
from legation.kube import resources, secrets
from legation.kube.client import Client
from legation.kube.resources import Json, Key
from legation.oci import versions
from legation.oci.access import Access, login_from_secret
from legation.oci.client import RegistryClient
from legation.sandbox import programs

log = logging.getLogger(__name__)

_RETRY_SECONDS = 2


@dataclass(frozen=True)
class _Source:
    url: str
    version: str
    digest: str
    insecure: bool
    files: dict[str, bytes]
    """The Secrets that it names, by the Helm flag that takes each as a file."""


class Flux:
    def __init__(self, client: Client, kubeconfig: Path) -> None:
        self._client = client
        self._kubeconfig = kubeconfig
        self._registries: dict[Access, RegistryClient] = {}
        self._installed: dict[Key, tuple[str, str]] = {}
        self._retry_at: dict[Key, float] = {}

    def _helm(self, *arguments: str) -> str:
        return programs.run([programs.ensure() / "helm", f"--kubeconfig={self._kubeconfig}", *arguments])

    async def sync(self) -> None:
        releases = {resources.key_of(body): body for body in await self._client.list(resources.HELM_RELEASES)}
        sources = {resources.key_of(body): body for body in await self._client.list(resources.OCI_REPOSITORIES)}
        for key in self._installed.keys() - releases.keys():
            namespace, name = self._installed.pop(key)
            await asyncio.to_thread(self._helm, "uninstall", name, f"--namespace={namespace}", "--ignore-not-found")
        for key, release in releases.items():
            source = sources.get((key[0], release["spec"].get("chartRef", {}).get("name")))
            if source is not None and not release["spec"].get("suspend") and monotonic() >= self._retry_at.get(key, 0):
                try:
                    await self._reconcile(key, release, await self._resolve(key[0], source["spec"]))
                except (Failure, ValueError) as error:
                    log.warning("%s/%s: %s", *key, error)
                    self._retry_at[key] = monotonic() + _RETRY_SECONDS

    async def _reconcile(self, key: Key, release: Json, source: _Source) -> None:
        spec, status, generation = release["spec"], release.get("status", {}), release["metadata"]["generation"]
        revision = f"{source.version}+{source.digest.removeprefix('sha256:')[:12]}"
        self._installed[key] = namespace, name = spec.get("targetNamespace", key[0]), spec["releaseName"]
        attempted = status.get("observedGeneration"), status.get("lastAttemptedRevision")
        if attempted == (generation, revision) and status["conditions"][0]["status"] == "True":
            return
        action = "Upgrade" if status.get("lastAttemptedRevision") else "Install"
        ready = {"status": "True", "reason": f"{action}Succeeded", "message": f"Helm installed {source.version}"}
        try:
            await self._install(key[0], namespace, name, spec, source)
        except Failure as error:
            ready = {"status": "False", "reason": f"{action}Failed", "message": str(error)[:1000]}
            self._retry_at[key] = monotonic() + _RETRY_SECONDS
        log.info("%s/%s %s: %s", *key, ready["reason"], ready["message"])
        condition = {
            "type": "Ready",
            "observedGeneration": generation,
            "lastTransitionTime": times.stamp(times.now()),
            **ready,
        }
        status = {"observedGeneration": generation, "lastAttemptedRevision": revision, "conditions": [condition]}
        await self._client.replace_status(resources.HELM_RELEASES, key, release["metadata"]["uid"], status)

    async def _install(self, home: str, namespace: str, name: str, spec: Json, source: _Source) -> None:
        files = list(source.files.items())
        for entry in spec.get("valuesFrom", ()):
            files.append(("values", await self._secret(home, entry["name"], entry.get("valuesKey", "values.yaml"))))
        files.append(("values", json.dumps(spec.get("values", {}), ensure_ascii=False).encode()))
        arguments = [
            "upgrade",
            "--install",
            name,
            source.url,
            f"--version={source.version}",
            f"--namespace={namespace}",
        ]
        arguments += ["--plain-http"] * source.insecure
        arguments += ["--create-namespace"] * spec.get("install", {}).get("createNamespace", False)
        with tempfile.TemporaryDirectory() as folder:
            for number, (flag, content) in enumerate(files):
                (path := Path(folder, str(number))).write_bytes(content)
                arguments.append(f"--{flag}={path}")
            await asyncio.to_thread(self._helm, *arguments)

    async def _resolve(self, namespace: str, spec: Json) -> _Source:
        host, _, repository = spec["url"].removeprefix("oci://").partition("/")
        files, login, ca = {}, None, None
        if ref := spec.get("secretRef"):
            files["registry-config"] = await self._secret(namespace, ref["name"], ".dockerconfigjson")
            login = login_from_secret({".dockerconfigjson": files["registry-config"]}, host)
        if ref := spec.get("certSecretRef"):
            files["ca-file"] = await self._secret(namespace, ref["name"], "ca.crt")
            ca = files["ca-file"].decode()
        access = Access(host, spec.get("insecure", False), login, ca)
        if access not in self._registries:
            self._registries[access] = RegistryClient(access)
        registry = self._registries[access]
        tag = spec["ref"].get("tag") or str(max(versions.among(await registry.tags(repository)), default=""))
        digest = await registry.digest(repository, tag) if tag else None
        if digest is None or spec["ref"].get("digest", digest) != digest:
            raise Failure(f"{spec['url']} has no chart for {spec['ref']}")
        return _Source(spec["url"], tag.replace("_", "+"), digest, access.plain_http, files)

    async def _secret(self, namespace: str, name: str, key: str) -> bytes:
        data = secrets.decode(await self._client.get(resources.SECRETS, (namespace, name)) or {})
        if key not in data:
            raise Failure(f"Secret {namespace}/{name} with the key {key} does not exist")
        return data[key]


async def run(kubeconfig: Path) -> None:
    async with await Client.from_file(kubeconfig) as client:
        flux = Flux(client, kubeconfig)
        while True:
            try:
                await flux.sync()
            except Failure as error:
                log.warning("%s", error)
            await asyncio.sleep(0.5)
