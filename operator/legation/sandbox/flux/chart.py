"""A chart from an artifact. Flux puts the artifact's digest in its version, so a tag pushed again is an upgrade."""

import io
import re
import tarfile
from dataclasses import dataclass, field
from typing import Any

import yaml

from legation.errors import Blocked

_VERSION = re.compile(r"v?([0-9]+)(?:\.([0-9]+))?(?:\.([0-9]+))?(-[0-9A-Za-z.-]+)?(?:\+[0-9A-Za-z.-]+)?")


@dataclass(frozen=True)
class Chart:
    name: str
    version: str
    may_have_crds: bool
    archive: bytes = field(repr=False)


def load(content: bytes, revision: str) -> Chart:
    try:
        with tarfile.open(fileobj=io.BytesIO(content)) as archive:
            files = {member.name: file.read() for member in archive if (file := archive.extractfile(member))}
        (path,) = (name for name in files if name.partition("/")[2] == "Chart.yaml")
        document: Any = yaml.compose(files[path])  # as nodes, so that an appVersion of 1.10 stays as it is written
        fields = {key.value: value for key, value in document.value}
        name, version = fields["name"].value, fields["version"]
    except (tarfile.TarError, yaml.YAMLError, EOFError, ValueError, KeyError, AttributeError, TypeError):
        raise Blocked("ArtifactFailed", "Could not load chart: it is no archive with a valid Chart.yaml") from None
    version.value, version.tag = _with_digest(version.value, revision), "tag:yaml.org,2002:str"
    files[path] = yaml.serialize(document).encode()
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=1) as archive:
        for path, data in files.items():
            member = tarfile.TarInfo(path)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    may_have_crds = any("/crds/" in path or path.endswith(".tgz") for path in files)
    return Chart(name, version.value, may_have_crds, packed.getvalue())


def _with_digest(version: str, revision: str) -> str:
    if "sha256:" not in revision:  # it is from a HelmChart
        return version
    tag = revision.rpartition("@")[0]
    if (own := _without_build(version)) is None:
        raise Blocked("ChartMutateError", f"invalid chart version {version}")
    if _without_build(tag.replace("_", "+")) not in (None, own):
        raise Blocked("ChartMutateError", f"artifact revision {tag} does not match chart version {version}")
    return f"{own}+{revision.rpartition(':')[2][:12]}"


def _without_build(version: str) -> str | None:
    match = _VERSION.fullmatch(version)
    return match and f"{match[1]}.{match[2] or 0}.{match[3] or 0}{match[4] or ''}"
