"""Makes an OCM component with one Helm chart: by the real `ocm` if that is on PATH, and otherwise as it would."""

import asyncio
import io
import json
import shutil
import tarfile

import yaml

from legation.oci.access import Access
from legation.oci.chart import MANIFEST_TYPE, Chart, digest_of, pack
from legation.oci.client import RegistryClient
from tests.rig.world import run


def push(registry, repository, chart):
    async def pushing():
        async with RegistryClient(Access(registry, plain_http=True)) as client:
            await client.push(repository, chart)

    asyncio.run(pushing())
    return chart.digest


def push_chart(registry, repository, version, **files):
    chart = pack({"apiVersion": "v2", "name": repository.rpartition("/")[2], "version": version}, files)
    return push(registry, repository, Chart(version.replace("+", "_"), chart.manifest, chart.blobs))


def push_descriptor(registry, repository, tag, descriptor):
    text, packed = descriptor if isinstance(descriptor, bytes) else yaml.safe_dump(descriptor).encode(), io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        member = tarfile.TarInfo("component-descriptor.yaml")
        member.size = len(text)
        archive.addfile(member, io.BytesIO(text))

    def described(kind, content):
        return {"mediaType": f"application/vnd.ocm.software.{kind}", "digest": digest_of(content), "size": len(content)}

    layer = described("component-descriptor.v2+yaml+tar", packed.getvalue())
    config = json.dumps({"componentDescriptorLayer": layer}).encode()
    manifest = {"schemaVersion": 2, "mediaType": MANIFEST_TYPE, "layers": [layer]}
    manifest["config"] = described("component.config.v1+json", config)
    push(registry, repository, Chart(tag, json.dumps(manifest).encode(), (config, packed.getvalue())))


def push_component(registry, prefix, name, version, folder):
    """Its chart is `agent`, version 1.0.0. Returns the chart's repository."""
    repository = f"{prefix}/{name}/agent"
    if shutil.which("ocm"):
        (folder / "chart").mkdir()
        (folder / "chart/Chart.yaml").write_text("{apiVersion: v2, name: agent, version: 1.0.0}")
        resource = {"name": "chart", "type": "helmChart", "input": {"type": "helm", "path": "chart"}}
        component = {"name": name, "version": version, "provider": {"name": "tests"}, "resources": [resource]}
        (folder / "constructor.yaml").write_text(yaml.safe_dump({"components": [component]}))
        options = {"cwd": folder, "env": {"HOME": str(folder)}}
        run(shutil.which("ocm"), "add", "componentversions", "--create", "--file=ctf", "constructor.yaml", **options)
        run(shutil.which("ocm"), "transfer", "ctf", "ctf", f"http://{registry}/{prefix}", **options)
    else:
        reference = f"http://{registry}/{repository}:1.0.0@{push_chart(registry, repository, '1.0.0')}"
        access = {"type": "ociArtifact", "imageReference": reference}
        resource = {"name": "chart", "type": "helmChart", "version": version, "access": access}
        descriptor = {"component": {"name": name, "version": version, "resources": [resource]}}
        push_descriptor(registry, f"{prefix}/component-descriptors/{name}", version.replace("+", ".build-"), descriptor)
    return f"{registry}/{repository}"
