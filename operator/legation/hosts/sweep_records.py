"""The record of where each class has built hosts, which outlasts the class until that place has been swept."""

from typing import NamedTuple

from legation.api import keys, names
from legation.api.base import Json, Key, Model
from legation.api.hostclass import Account
from legation.hosts import clouds
from legation.hub import record_format
from legation.hub.context import Hub
from legation.kube.resources import CONFIG_MAPS

_COMPONENT, _DATA_KEY = "sweep-record", "place.v1.json"


class SweepRecord(Model):
    class_name: str
    account: Account

    @property
    def name(self) -> str:
        return f"legation-sweep-{names.digest(self.class_name, scope_of(self.account), length=24)}"


def scope_of(account: Account) -> str:
    """The same for two accounts whose sweeps find the same resources."""
    parts = clouds.named(account.cloud).sweep_scope(account)
    return names.digest(account.cloud, *(part or "" for part in parts), length=24)


class _Entry(NamedTuple):
    uid: str
    place: SweepRecord


def _parse(body: Json) -> _Entry:
    return _Entry(body["metadata"]["uid"], record_format.loads(SweepRecord, body["data"][_DATA_KEY]))


def _is_offered(place: SweepRecord) -> bool:
    return any(cloud.name == place.account.cloud for cloud in clouds.registered())


class SweepRecords:
    """A finalizer on the class would hold up its deletion while the operator is away, and would miss an edit."""

    def __init__(self, hub: Hub) -> None:
        self._namespace = hub.namespace
        self.informer = hub.cache.watch_own(CONFIG_MAPS, _parse, _COMPONENT)

    def all(self) -> list[SweepRecord]:
        """Without those of a cloud that this operator does not offer, which are left for one that does."""
        return [entry.place for entry in self.informer if _is_offered(entry.place)]

    def get(self, key: Key) -> SweepRecord | None:
        return entry.place if (entry := self.informer.get(key)) and _is_offered(entry.place) else None

    def key_of(self, place: SweepRecord) -> Key:
        return self._namespace, place.name

    async def note(self, place: SweepRecord) -> None:
        if (known := self.get(self.key_of(place))) is None or known.wire() != place.wire():
            metadata = {"namespace": self._namespace, "name": place.name, "labels": keys.labels(_COMPONENT)}
            body = {"metadata": metadata, "data": {_DATA_KEY: record_format.dumps(place).decode()}}
            self.informer.update(await self.informer.client.apply(CONFIG_MAPS, body))

    async def delete(self, place: SweepRecord) -> None:
        if entry := self.informer.get(key := self.key_of(place)):
            await self.informer.delete(key, entry.uid)
