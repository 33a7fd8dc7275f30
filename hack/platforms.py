"""The platforms that the images are built for, and the index that joins one image for each under a single tag."""

import platform
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import orjson

from legation.errors import Failure
from legation.oci.chart import digest_of
from legation.oci.client import DOCKER_INDEX_TYPE, DOCKER_MANIFEST_TYPE, INDEX_TYPE, RegistryClient

ALL = {"linux/amd64": "x86_64", "linux/arm64": "aarch64"}
"""Each with its name in the kernel and in QEMU."""


def parse(text: str) -> list[str]:
    asked = list(dict.fromkeys(re.findall(r"[^,\s]+", text)))
    if not asked or set(asked) - set(ALL):
        raise Failure(f"PLATFORMS is {text!r}; give {' or '.join(ALL)}, or both with a comma between them")
    return asked


def can_emulate(handlers: Path = Path("/proc/sys/fs/binfmt_misc")) -> bool:
    """Whether a container of every platform runs here. Outside Linux the engine has a VM with emulators."""

    def runs(machine: str) -> bool:
        file = handlers / f"qemu-{machine}"
        # Without the flag F, the kernel looks for the emulator inside the container.
        return file.exists() and bool(re.search(r"(?ms)\Aenabled$.*^flags: \w*F", file.read_text()))

    return sys.platform != "linux" or all(name == platform.machine() or runs(name) for name in ALL.values())


def hint(wanted: str | None) -> str:
    """For a build that failed."""
    if wanted is None or ALL[wanted] == platform.machine() or can_emulate():
        return ""
    return f"This machine has no emulator for {wanted}. Install qemu-user-static, or leave that out of PLATFORMS."


async def push_index(client: RegistryClient, repository: str, tag: str, digests: Mapping[str, str]) -> str:
    """`digests` has each platform's image, which is in the repository already. Returns the index's digest."""
    entries = [entry for name, digest in digests.items() for entry in await _entries(client, repository, name, digest)]
    kind = DOCKER_INDEX_TYPE if all(entry["mediaType"] == DOCKER_MANIFEST_TYPE for entry in entries) else INDEX_TYPE
    index = orjson.dumps({"schemaVersion": 2, "mediaType": kind, "manifests": entries})
    await client.put_manifest(repository, tag, kind, index)
    return digest_of(index)


async def _entries(client: RegistryClient, repository: str, wanted: str, digest: str) -> list[dict[str, Any]]:
    if (answer := await client.manifest(repository, digest)) is None:
        raise Failure(f"{repository}@{digest} was pushed, but the registry does not have it")
    manifest = answer.json()
    entries: list[dict[str, Any]]
    if "manifests" in manifest:  # BuildKit wraps an image in an index, together with its provenance
        entries = manifest["manifests"]
    else:
        config = orjson.loads(await client.blob(repository, manifest["config"]["digest"]))
        built_for = {key: config[key] for key in ("os", "architecture", "variant") if config.get(key)}
        kind = manifest.get("mediaType") or answer.headers["Content-Type"]
        entries = [{"mediaType": kind, "digest": digest, "size": len(answer.body), "platform": built_for}]
    found = {"{os}/{architecture}".format_map(entry["platform"]) for entry in entries} - {"unknown/unknown"}
    if found != {wanted}:
        raise Failure(f"{repository} for {wanted} came out as {', '.join(found)}; BASE_IMAGE must have every platform")
    return entries
