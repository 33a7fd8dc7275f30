"""A Helm chart as an OCI artifact. The same files always give the same bytes, so a digest tells what has changed."""

import gzip
import hashlib
import tarfile
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import orjson
import yaml

MANIFEST_TYPE = "application/vnd.oci.image.manifest.v1+json"
CONTENT_TYPE = "application/vnd.cncf.helm.chart.content.v1.tar+gzip"
_CONFIG_TYPE = "application/vnd.cncf.helm.config.v1+json"
_END = bytes(2 * tarfile.BLOCKSIZE)


def digest_of(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


@dataclass(frozen=True)
class Chart:
    version: str
    manifest: bytes
    blobs: tuple[bytes, ...] = field(repr=False)

    @property
    def digest(self) -> str:
        return digest_of(self.manifest)

    def annotated(self, annotations: Mapping[str, str]) -> Self:
        manifest = orjson.loads(self.manifest) | {"annotations": annotations}
        return replace(self, manifest=orjson.dumps(manifest)) if annotations else self


def annotation_of(manifest: bytes, name: str) -> str | None:
    """Whoever may push to a registry can put anything in a manifest's place."""
    try:
        value = orjson.loads(manifest)["annotations"][name]
    except (ValueError, LookupError, TypeError):
        return None
    return value if isinstance(value, str) else None


def pack(metadata: Mapping[str, Any], files: Mapping[str, bytes]) -> Chart:
    """`metadata` is the content of Chart.yaml, and `files` is everything else."""
    config = orjson.dumps(metadata, option=orjson.OPT_SORT_KEYS)
    archive = b"".join(
        _header(f"{metadata['name']}/{path}", len(content)) + _padded(content, tarfile.BLOCKSIZE)
        for path, content in {"Chart.yaml": config, **files}.items()
    )
    layer = gzip.compress(_padded(archive + _END, tarfile.RECORDSIZE), compresslevel=6, mtime=0)
    manifest = {
        "schemaVersion": 2,
        "mediaType": MANIFEST_TYPE,
        "config": _descriptor(_CONFIG_TYPE, config),
        "layers": [_descriptor(CONTENT_TYPE, layer)],
    }
    return Chart(metadata["version"], orjson.dumps(manifest), (config, layer))


def read_directory(directory: Path) -> tuple[dict[str, Any], dict[str, bytes]]:
    """A chart's source, as the arguments of `pack`."""
    paths = sorted(path for path in directory.rglob("*") if path.is_file())
    files = {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}
    return yaml.safe_load(files.pop("Chart.yaml")), files


@lru_cache(1024)
def _header(path: str, size: int) -> bytes:
    """A fleet's charts have much the same files, and making their headers is half the work of packing."""
    member = tarfile.TarInfo(path)
    member.size = size
    return member.tobuf()


def _padded(content: bytes, unit: int) -> bytes:
    return content + bytes(-len(content) % unit)


def _descriptor(media_type: str, content: bytes) -> dict[str, object]:
    return {"mediaType": media_type, "digest": digest_of(content), "size": len(content)}
