"""Puts one of our own charts in a registry, for `legation publish` and `make push` alike."""

import gzip
import io
import tarfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import yaml

from legation.oci import chart
from legation.oci.client import RegistryClient

PATIENCE = 120.0
"""How many seconds a command waits for a registry that throttles."""
Outcome = Literal["Published", "Kept", "Replaced"]


async def publish(client: RegistryClient, repository: str, source: Path) -> tuple[Outcome, str]:
    """What was done, and the chart's version.

    A chart with the same content is kept, whoever packed it: pushing it again would change the digest that is pinned
    or signed, and a registry with immutable tags would refuse.
    """
    metadata, files = chart.read_directory(source)
    packed = chart.pack(metadata, files)
    if (digest := await client.digest(repository, packed.version)) == packed.digest:
        return "Kept", packed.version
    if digest and (manifest := await client.manifest(repository, digest)):
        for layer in manifest.json().get("layers") or ():
            is_chart = isinstance(layer, dict) and layer.get("mediaType") == chart.CONTENT_TYPE
            if is_chart and holds(await client.blob(repository, str(layer.get("digest"))), metadata, files):
                return "Kept", packed.version
    await client.push(repository, packed)
    return "Replaced" if digest else "Published", packed.version


def holds(archive: bytes, metadata: Mapping[str, Any], files: Mapping[str, bytes]) -> bool:
    """Whether a chart's archive has just these files. Helm rewrites Chart.yaml, so that is compared as data."""
    missing, largest = {"Chart.yaml", *files}, max([1 << 16, *map(len, files.values())])
    try:
        # In Python 3.11, tarfile's own reader of streams trips over the extra field in Helm's gzip header.
        with gzip.open(io.BytesIO(archive)) as unpacked, tarfile.open(fileobj=unpacked, mode="r|") as members:
            for member in members:
                if member.isdir():
                    continue
                path = member.name.partition("/")[2]
                if path not in missing or not member.isfile() or member.size > largest:
                    return False
                content = file.read() if (file := members.extractfile(member)) else b""
                if (yaml.safe_load(content) != metadata) if path == "Chart.yaml" else (content != files[path]):
                    return False
                missing.remove(path)
    except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError, yaml.YAMLError):
        return False
    return not missing
