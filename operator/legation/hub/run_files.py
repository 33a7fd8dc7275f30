"""A run's files in ConfigMaps, and the digests by which an approver knows that they see what the hub has pinned."""

import base64
import hashlib
from collections.abc import Mapping

from legation.api import names
from legation.api.run import PlaybookRef
from legation.errors import Waiting
from legation.kube import resources
from legation.kube.client import Client
from legation.reasons import Reason


async def read(client: Client, namespace: str, ref: PlaybookRef) -> dict[str, bytes]:
    """By key. The parts of an archive are joined."""
    files: dict[str, bytes] = {}
    for name in ref.names:
        if (body := await client.get(resources.CONFIG_MAPS, (namespace, name))) is None:
            raise Waiting(Reason.CONFIG_MAP_NOT_FOUND, f"ConfigMap {name} does not exist yet")
        found = {key: text.encode() for key, text in body.get("data", {}).items()}
        found |= {key: base64.b64decode(text) for key, text in body.get("binaryData", {}).items()}
        files |= {key: files.get(key, b"") + content for key, content in found.items()}
    return files


def digest(files: Mapping[str, bytes]) -> str:
    return names.digest(*(f"{key} {hashlib.sha256(files[key]).hexdigest()}" for key in sorted(files)), length=32)


def output_digest(before: str, chunk: str) -> str:
    """Of the output with one more chunk. That of none is empty."""
    return names.digest(before, chunk, length=32)
