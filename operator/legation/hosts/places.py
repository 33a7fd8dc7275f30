"""The record of where each class has built hosts, which outlasts the class until that place has been swept."""

from typing import NamedTuple

from legation.api import keys, names
from legation.api.base import Json, Key, Model
from legation.api.hostclass import Account
from legation.fleet import stored
from legation.fleet.view import Fleet
from legation.kube.resources import CONFIG_MAPS
from legation.kube.store import Store

_COMPONENT, _DATA_KEY = "sweep-record", "place.v1.json"


class Place(Model):
    class_name: str
    account: Account

    @property
    def name(self) -> str:
        return f"legation-sweep-{names.digest(self.class_name, scope_of(self.account), length=24)}"


def scope_of(account: Account) -> str:
    """The same for two accounts whose sweeps find the same resources."""
    in_google = (account.gcp.zone, account.gcp.subnetwork) if account.gcp else ()
    return names.digest(account.cloud, *(part or "" for part in account.place), *in_google, length=24)


class _Kept(NamedTuple):
    uid: str
    place: Place


def _parse(body: Json) -> _Kept:
    return _Kept(body["metadata"]["uid"], stored.loads(Place, body["data"][_DATA_KEY]))


class Places:
    """A finalizer on the class would hold up its deletion while the operator is away, and would miss an edit."""

    def __init__(self, fleet: Fleet) -> None:
        self._namespace = fleet.namespace
        selector = f"{keys.OURS},{keys.COMPONENT}={_COMPONENT}"
        self._store = Store(fleet.client, CONFIG_MAPS, _parse, fleet.namespace, labelSelector=selector)
        fleet.stores.append(self._store)

    def all(self) -> list[Place]:
        return [kept.place for kept in self._store]

    def get(self, key: Key) -> Place | None:
        return kept.place if (kept := self._store.get(key)) else None

    def key_of(self, place: Place) -> Key:
        return self._namespace, place.name

    async def note(self, place: Place) -> None:
        if (known := self.get(self.key_of(place))) is None or known.wire() != place.wire():
            metadata = {"namespace": self._namespace, "name": place.name, "labels": keys.labels(_COMPONENT)}
            body = {"metadata": metadata, "data": {_DATA_KEY: stored.dumps(place).decode()}}
            self._store.absorb(await self._store.client.apply(CONFIG_MAPS, body))

    async def forget(self, place: Place) -> None:
        if kept := self._store.get(key := self.key_of(place)):
            await self._store.delete(key, kept.uid)
