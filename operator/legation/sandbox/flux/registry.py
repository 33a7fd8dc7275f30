"""Reads an OCIRepository's registry with crane, which is built on the same library as source-controller."""

import json
import operator
import re
from pathlib import Path

from legation.errors import Blocked, Failure
from legation.kube import resources, secrets
from legation.kube.client import Client
from legation.kube.resources import Json
from legation.oci import versions
from legation.sandbox.flux import tools

_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt, "=": operator.eq}


def newest_matching(tags: list[str], constraint: str) -> str:
    """`constraint` is comparisons with plain versions, such as `>=1.0.0 <2.0.0`, all of which must hold."""
    candidates = versions.among(tags)
    for term in constraint.replace(",", " ").split():
        match = re.fullmatch(r"([<>]=?|=)?(.*)", term)
        if match is None or not (bounds := versions.among([match[2]])):
            raise Failure(f"the stand-in for Flux knows only ranges such as '>=1.0.0 <2.0.0', and not '{constraint}'")
        candidates = [version for version in candidates if _COMPARISONS[match[1] or "="](version, bounds[0])]
    if not candidates:
        raise Failure(f"no match found for semver: {constraint}")
    return str(candidates[-1])


class Repository:
    """Each step fails with the reason that source-controller gives for it."""

    def __init__(self, spec: Json, scratch: Path) -> None:
        self._spec = spec
        self._name = spec["url"].removeprefix("oci://")
        self._scratch = scratch
        self._env = {"HOME": str(scratch), "DOCKER_CONFIG": str(scratch)}

    async def log_in(self, client: Client, namespace: str) -> None:
        async def secret(field: str, failed: str) -> Json:
            name = self._spec[field]["name"]
            if (found := await client.get(resources.SECRETS, (namespace, name))) is None:
                raise Blocked("AuthenticationFailed", f"{failed}: secret '{namespace}/{name}' not found")
            return found

        if "secretRef" in self._spec:
            auths = _logins_in(await secret("secretRef", "failed to get credential"))
            (self._scratch / "config.json").write_text(json.dumps({"auths": auths}))
        elif (provider := self._spec.get("provider", "generic")) != "generic":
            message = f"failed to get credential from {provider}: the stand-in for Flux has no cloud identity"
            raise Blocked("AuthenticationFailed", message)
        if "certSecretRef" in self._spec:
            failed = f"failed to generate transport for '{self._spec['url']}'"
            if not (ca := secrets.decode(await secret("certSecretRef", failed)).get("ca.crt")):
                raise Blocked("AuthenticationFailed", f"{failed}: the Secret has no ca.crt")
            (self._scratch / "ca.crt").write_bytes(ca)
            self._env["SSL_CERT_FILE"] = str(self._scratch / "ca.crt")

    async def revision(self) -> str:
        """`TAG@DIGEST`, or only the digest if the spec names one. A digest overrules a range, and a range a tag."""
        ref = self._spec.get("ref", {})
        if "digest" in ref:
            return str(ref["digest"])
        tag = ref.get("tag", "latest")
        try:
            if "semver" in ref:
                tag = newest_matching((await self._crane("ls", self._name)).decode().split(), ref["semver"])
        except Failure as error:
            message = f"failed to determine the artifact tag for '{self._spec['url']}': {error}"
            raise Blocked("ReadOperationFailed", message) from None
        try:
            return f"{tag}@{(await self._crane('digest', f'{self._name}:{tag}')).decode().strip()}"
        except Failure as error:
            raise Blocked("OCIArtifactPullFailed", f"failed to determine artifact digest: {error}") from None

    async def layer(self, digest: str) -> bytes:
        wanted = self._spec.get("layerSelector", {}).get("mediaType")
        try:
            layers = json.loads(await self._crane("manifest", f"{self._name}@{digest}")).get("layers", ())
            for layer in layers:
                if wanted in (None, layer["mediaType"]):
                    return await self._crane("blob", f"{self._name}@{layer['digest']}")
        except Failure as error:
            message = f"failed to pull artifact from '{self._spec['url']}': {error}"
            raise Blocked("OCIArtifactPullFailed", message) from None
        raise Blocked("OCIArtifactLayerOperationFailed", f"failed to find layer with media type '{wanted}' in artifact")

    async def _crane(self, *arguments: str) -> bytes:
        return await tools.run("crane", *arguments, *["--insecure"] * self._spec.get("insecure", False), env=self._env)


def _logins_in(secret: Json) -> Json:
    """Flux goes by the Secret's type. It takes any other type as holding no login, whatever its keys are."""
    data = secrets.decode(secret)
    try:
        if secret["type"] == "kubernetes.io/dockerconfigjson":
            return dict(json.loads(data[".dockerconfigjson"]).get("auths", {}))
        return dict(json.loads(data[".dockercfg"])) if secret["type"] == "kubernetes.io/dockercfg" else {}
    except (ValueError, TypeError, AttributeError):
        raise Blocked("AuthenticationFailed", "failed to get credential: it is not a Docker configuration") from None
