"""Where each Target's charts are, written down before they are pushed.

A Target has no finalizer, so this record is what lets its charts be removed once it, or its whole namespace, is gone.
It is a ConfigMap in the operator's namespace, and changes only when a chart is added, moved or removed, or when the
token's readers change.
"""

import zlib
from datetime import datetime
from typing import NamedTuple

from legation.api import keys, names
from legation.api.base import Changeable, Json, Key, Model
from legation.api.registry import RegistrySpec
from legation.api.target import Target
from legation.delivery.pull_trial import SealedLogin
from legation.delivery.readers import Form, Readers, address_of
from legation.delivery.selection import Installed
from legation.hub.context import Hub
from legation.hub.record_format import Format, dumps, loads
from legation.hub.results import Withdrawal
from legation.kube.client import ApiError
from legation.kube.resources import CONFIG_MAPS, shared


class ChartLocation(Model):
    registry: Key
    spec: RegistrySpec
    """The Registry as it was, in case it changes or goes."""
    repositories: tuple[str, ...]


class DeliveryRecord(Changeable):
    target: Key
    places: tuple[ChartLocation, ...] = ()
    releases: dict[str, Installed] = {}
    """By each Release's namespace/name."""
    floor: str = "0.0.0"
    """The highest version among the charts that were removed."""
    sealed_login: SealedLogin | None = None
    readers: Readers | None = None
    withdrawal: Withdrawal | None = None
    abandoned_at: datetime | None = None
    """When the Target went."""

    def readers_of(self, target: Target) -> Readers:
        """A record that names none is new, or is from the first release, which did not encrypt."""
        releases = tuple(sorted(label for label, release in self.releases.items() if release.annotated))
        if self.readers or not (releases and self.places):
            return self.readers or Readers()
        form: Form = "Sealed" if target.spec.credential_recipient else "Clear"
        return Readers(form=form, registry=address_of(self.places[0].spec), releases=releases)

    def leftovers(self, in_use: ChartLocation | None) -> list[ChartLocation]:
        """The recorded repositories that are not `in_use`."""
        used = set(map(in_use.spec.url, in_use.repositories)) if in_use else set()
        unused = (
            (place, tuple(path for path in place.repositories if place.spec.url(path) not in used))
            for place in self.places
        )
        return [place.model_copy(update={"repositories": paths}) for place, paths in unused if paths]


FORMAT = Format(DeliveryRecord, "record.v1.json", "target places releases floor abandonedAt")


class StoredRecord(NamedTuple):
    uid: str
    target: Key
    compressed: bytes
    """A fleet has very many, which are seldom read, and a model takes twenty times the memory."""

    @property
    def record(self) -> DeliveryRecord:
        return loads(DeliveryRecord, zlib.decompress(self.compressed))


def _parse(body: Json) -> StoredRecord:
    record = FORMAT.read(body["data"])
    return StoredRecord(body["metadata"]["uid"], shared(record.target), zlib.compress(dumps(record), level=1))


class DeliveryRecords:
    def __init__(self, hub: Hub) -> None:
        self.informer = hub.cache.watch_own(CONFIG_MAPS, _parse, keys.DELIVERY_RECORD)
        self._namespace = hub.namespace

    def targets(self) -> list[Key]:
        return [stored.target for stored in self.informer]

    def of(self, target: Key) -> DeliveryRecord | None:
        entry = self.informer.get(self._key(target))
        return entry.record if entry else None

    async def write(self, record: DeliveryRecord) -> None:
        stored = self.informer.get(key := self._key(record.target))
        if stored and record == stored.record:
            return
        namespace, name = key
        metadata = {"namespace": namespace, "name": name, "labels": keys.labels(keys.DELIVERY_RECORD)}
        body = {"metadata": metadata, "data": {key: text.decode() for key, text in FORMAT.write(record).items()}}
        # Not by server-side apply: an older replica's apply would then remove the keys that it does not write.
        if stored is None:
            try:
                await self.informer.create(body)
                return
            except ApiError as error:
                if error.status != 409:
                    raise
        self.informer.update(await self.informer.client.patch(CONFIG_MAPS, (namespace, name), body))

    async def delete(self, target: Key) -> None:
        if entry := self.informer.get(key := self._key(target)):
            await self.informer.delete(key, entry.uid)

    def _key(self, target: Key) -> Key:
        return self._namespace, f"legation-delivery-{names.digest(*target, length=32)}"
