"""Helm's records of a release, which are Secrets, and the entries of `status.history` that Flux makes of them."""

import base64
import gzip
import json
from dataclasses import dataclass, field
from datetime import datetime
from urllib.parse import urlencode

from legation.api import times
from legation.kube import secrets
from legation.kube.resources import SECRETS, Json, key_of
from legation.oci.chart import digest_of
from legation.sandbox.flux import values
from legation.sandbox.flux.relay import Location, Relay


@dataclass(frozen=True)
class Record:
    secret: Json = field(repr=False)
    release: Json = field(repr=False)

    @property
    def version(self) -> int:
        return int(self.release["version"])

    @property
    def status(self) -> str:
        return str(self.release["info"]["status"])

    @property
    def is_server_side(self) -> bool:
        return self.release.get("apply_method") == "ssa"

    def snapshot(self) -> Json:
        info, chart = self.release["info"], self.release["chart"]["metadata"]
        snapshot = {
            "apiVersion": "v2",
            "digest": digest_of(self.secret["data"]["release"].encode()),
            "name": self.release["name"],
            "namespace": self.release["namespace"],
            "version": self.version,
            "status": self.status,
            "chartName": chart["name"],
            "chartVersion": chart["version"],
            "configDigest": values.digest(self.release.get("config") or {}),
            "firstDeployed": times.stamp(datetime.fromisoformat(info["first_deployed"])),
            "lastDeployed": times.stamp(datetime.fromisoformat(info["last_deployed"])),
        }
        return snapshot | ({"appVersion": chart["appVersion"]} if "appVersion" in chart else {})


async def read(relay: Relay, location: Location) -> list[Record]:
    """The newest first."""
    query = urlencode({"labelSelector": f"name={location.name},owner=helm"})
    found = await relay.request(location, "GET", f"{SECRETS.path(location.storage_namespace)}?{query}")
    records = (
        Record(secret, json.loads(gzip.decompress(base64.b64decode(secrets.decode(secret)["release"]))))
        for secret in found["items"]
    )
    return sorted(records, key=lambda record: -record.version)


async def mark_failed(relay: Relay, location: Location, record: Record) -> None:
    """Helm refuses to act on a release that a dead process left pending."""
    info = {"status": "failed", "description": f"Release unlocked from stale '{record.status}' state"}
    release = record.release | {"info": record.release["info"] | info}
    metadata = record.secret["metadata"]
    changes = {
        "metadata": metadata | {"labels": metadata["labels"] | {"status": "failed"}},
        "data": secrets.encode({"release": base64.b64encode(gzip.compress(json.dumps(release).encode()))}),
    }
    await relay.request(location, "PUT", SECRETS.path(*key_of(record.secret)), SECRETS.typed(record.secret | changes))
