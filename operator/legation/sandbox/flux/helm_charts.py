"""Reconciles HelmCharts from classic HelmRepositories, as source-controller does. Real Helm pulls them."""

import tempfile
from pathlib import Path

from legation.errors import Blocked, Failure
from legation.kube import resources, secrets
from legation.kube.client import Client
from legation.kube.resources import Json, Resource
from legation.sandbox.flux import tools
from legation.sandbox.flux.objects import FluxObject, unsupported
from legation.sandbox.flux.source import Sources


class HelmCharts(Sources):
    resource: Resource = resources.HELM_CHARTS
    unsupported: tuple[str, ...] = ("verify", "valuesFiles")

    async def _fetch(self, source: FluxObject) -> str:
        """The version must be one, and not a range."""
        spec, namespace = source.spec, source.key[0]
        repository = await self._client.get(resources.HELM_REPOSITORIES, (namespace, spec["sourceRef"]["name"]))
        if repository is None:
            raise Blocked("SourceUnavailable", f"failed to get source: {spec['sourceRef']['name']} not found")
        if refusal := unsupported(repository["spec"], ("certSecretRef", "passCredentials")):
            raise Blocked("NotImplemented", refusal)
        with tempfile.TemporaryDirectory() as home:
            flags = [f"--repo={repository['spec']['url']}", f"--version={spec['version']}", f"--destination={home}"]
            flags += await _login(self._client, namespace, repository)
            try:
                await tools.run("helm", "pull", *flags, "--", spec["chart"], env={"HOME": home})
            except Failure as error:
                raise Blocked("InvalidChartReference", f"invalid chart reference: {error}") from None
            (archive,) = Path(home).glob("*.tgz")
            source.status["artifact"] = self._store(source.key, spec["version"], archive.read_bytes())
        return str(spec["version"])


async def _login(client: Client, namespace: str, repository: Json) -> list[str]:
    if (name := repository["spec"].get("secretRef", {}).get("name")) is None:
        return []
    if (secret := await client.get(resources.SECRETS, (namespace, name))) is None:
        raise Blocked("AuthenticationFailed", f"failed to get secret '{namespace}/{name}'")
    return [f"--{key}={secrets.decode(secret).get(key, b'').decode()}" for key in ("username", "password")]
