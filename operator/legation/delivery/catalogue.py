"""Reads one version in a registry, a Helm chart or an OCM component, as a ComponentVersion's spec."""

import asyncio
import io
import re
import tarfile
from typing import Any

import orjson
import yaml
from pydantic import ValidationError

from legation.api import names
from legation.api.base import Json
from legation.api.registry import RegistrySpec
from legation.api.release import ComponentVersionSpec
from legation.errors import Failure
from legation.oci.chart import CONTENT_TYPE, digest_of
from legation.oci.client import RegistryClient

_OCM_PATH = "component-descriptors/"
_OCM_LAYER = re.compile(r"application/vnd\.(ocm\.software|gardener\.cloud\.cnudie)\.component-descriptor\.v2\+(.+)")
_REFERENCE = re.compile(r"(?:(?P<scheme>\w+)://)?(?P<repository>[^@]+?)(?::(?P<tag>[\w.-]+))?(?:@(?P<digest>.+))?")
_LARGEST_DESCRIPTOR = 512 * 1024


def component_name(repository: str) -> str:
    _, is_ocm, component = repository.partition(_OCM_PATH)
    return names.shorten(_plain(component if is_ocm else repository.rpartition("/")[2]), 100)


def version_name(repository: str, tag: str) -> str:
    """SolAr names a discovered ComponentVersion likewise."""
    return f"{component_name(repository)}-v{_plain(tag.removeprefix('v'))}"


async def read(client: RegistryClient, registry: RegistrySpec, repository: str, tag: str) -> ComponentVersionSpec:
    """Raises Failure for what is neither, and Blocked if the registry does not answer."""
    if (answer := await client.manifest(repository, tag)) is None:
        raise Failure("it has gone")
    try:
        layers = {layer["mediaType"]: layer["digest"] for layer in answer.json().get("layers") or ()}
        if CONTENT_TYPE in layers:
            version = tag.replace("_", "+")
            chart = {
                "repository": f"{registry.hostname}/{repository}",
                "tag": version,
                "digest": digest_of(answer.body),
            }
            charts = {"chart": chart | {"insecure": registry.plain_http}}
        elif found := next(filter(None, map(_OCM_LAYER.fullmatch, layers)), None):
            descriptor = await asyncio.to_thread(_descriptor, await client.blob(repository, layers[found[0]]), found[2])
            version, charts = tag.replace(".build-", "+"), await _charts_of(descriptor, client, registry)
        else:
            raise Failure("it is neither a Helm chart nor an OCM component")
        return ComponentVersionSpec.model_validate(
            {
                "componentRef": {"name": component_name(repository)},
                "tag": version,
                "resources": charts,
                "entrypoint": {"resourceName": next(iter(charts))},
            }
        )
    except ValidationError as error:
        raise Failure(f"its {'.'.join(map(str, error.errors()[0]['loc']))} cannot be used") from None
    except (KeyError, TypeError, AttributeError, ValueError, RecursionError, tarfile.TarError, yaml.YAMLError):
        raise Failure("its manifest or its component descriptor cannot be read") from None


def _descriptor(content: bytes, form: str) -> Any:
    if form.endswith("tar"):
        with tarfile.open(fileobj=io.BytesIO(content), mode="r:") as archive:
            file = archive.extractfile("component-descriptor.yaml")
            content = file.read(_LARGEST_DESCRIPTOR + 1) if file else b""
    if len(content) > _LARGEST_DESCRIPTOR:
        raise Failure(f"its component descriptor is over {_LARGEST_DESCRIPTOR} bytes")
    # libyaml's faster loader recurses without a limit, and would end the process.
    return orjson.loads(content) if form == "json" else yaml.safe_load(content)


async def _charts_of(descriptor: Any, client: RegistryClient, registry: RegistrySpec) -> dict[str, Json]:
    """Schema v2 has the resources under `component`, and v3alpha1 under `spec`."""
    resources = (descriptor.get("component") or descriptor["spec"]).get("resources") or ()
    charts = [resource for resource in resources if resource["type"] == "helmChart"][:64]
    if not charts:
        raise Failure("the component has no resource of the type helmChart")
    return {resource["name"]: await _chart(resource, client, registry) for resource in charts}


async def _chart(resource: Json, client: RegistryClient, registry: RegistrySpec) -> Json:
    access, own = resource["access"].get("globalAccess") or resource["access"], f"{registry.hostname}/"
    kind = access["type"].partition("/")[0].lower()
    if kind == "helm":  # a classic repository has no digest that Flux could check
        name, _, version = access["helmChart"].partition(":")
        address = access["helmRepository"].rstrip("/")
        if not address.startswith("oci://"):
            return {"repository": address, "chart": name, "tag": access.get("version") or version}
        reference = f"{address}/{name}:{access.get('version') or version}"
    elif kind == "relativeocireference":
        reference = own + access["reference"].lstrip("/")
    elif "imageReference" in access:
        reference = access["imageReference"]
    else:
        raise Failure(
            f"its chart {resource['name']!r:.80} is not an OCI artifact of its own, so Flux cannot pull it; "
            "`ocm transfer` into a registry makes it one"
        )
    if (parts := _REFERENCE.fullmatch(reference)) is None:
        raise ValueError(reference)
    repository, tag, digest = parts["repository"], parts["tag"] or resource["version"], parts["digest"]
    recorded = resource.get("digest") or {}
    if not digest and recorded.get("normalisationAlgorithm") == "ociArtifactDigest/v1":
        digest = f"sha256:{recorded['value']}"
    if not digest and repository.startswith(own):
        digest = await client.image_digest(repository.removeprefix(own), tag)
    if not digest:
        raise Failure(f"the component gives no digest for its chart {resource['name']!r:.80}")
    insecure = registry.plain_http if repository.startswith(own) else parts["scheme"] == "http"
    return {"repository": repository, "tag": tag.replace("_", "+"), "digest": digest, "insecure": insecure}


def _plain(text: str) -> str:
    return re.sub("[^a-z0-9]+", "-", text.lower()).strip("-")
