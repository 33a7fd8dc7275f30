"""What the leader has dealt with, kept for the next one: short texts by name, spread over a few ConfigMaps."""

import zlib
from collections.abc import Iterator

import orjson

from legation.api import keys
from legation.kube.client import Client
from legation.kube.resources import CONFIG_MAPS

_SHARDS = 8
_KEY = "entries.v1.json"
_NOT_RESTORED = {"velero.io/exclude-from-backup": "true"}  # its entries go by UIDs, which a restore changes


class Ledger:
    """Only the leader writes it, so it is read once in each term, and not watched."""

    def __init__(self, client: Client, namespace: str, noun: str) -> None:
        self._client = client
        self._namespace = namespace
        self._component = f"{noun}-ledger"
        self._shards: dict[int, dict[str, str]] = {}
        self._unsaved: set[int] = set()

    async def load(self) -> None:
        selector, self._unsaved = f"{keys.OURS},{keys.COMPONENT}={self._component}", set()
        self._shards = {
            int(body["metadata"]["name"].rpartition("-")[2]): orjson.loads(body["data"][_KEY])
            for body in await self._client.list(CONFIG_MAPS, self._namespace, labelSelector=selector)
        }

    def start_missing(self, entries: Iterator[tuple[str, str]]) -> None:
        """Make each ConfigMap that does not exist, as on the first start, with those of `entries` that belong in it."""
        if missing := set(range(_SHARDS)) - self._shards.keys():
            self._shards |= {number: {} for number in missing}
            self._unsaved |= missing
            for name, text in entries:
                if _shard_of(name) in missing:
                    self.set(name, text)

    def names(self) -> list[str]:
        return [name for shard in self._shards.values() for name in shard]

    def get(self, name: str) -> str | None:
        return self._shards.get(_shard_of(name), {}).get(name)

    def set(self, name: str, text: str | None) -> None:
        if text != self.get(name):
            shard = self._shards.setdefault(number := _shard_of(name), {})
            self._unsaved.add(number)
            if text is None:
                del shard[name]
            else:
                shard[name] = text

    async def save(self) -> None:
        for number in sorted(self._unsaved):
            self._unsaved.discard(number)
            metadata = {"namespace": self._namespace, "name": f"legation-{self._component}-{number}"}
            data = {_KEY: orjson.dumps(self._shards[number]).decode()}
            labels = keys.labels(self._component) | _NOT_RESTORED
            try:
                await self._client.apply(CONFIG_MAPS, {"metadata": metadata | {"labels": labels}, "data": data})
            except BaseException:
                self._unsaved.add(number)
                raise


def _shard_of(name: str) -> int:
    return zlib.crc32(name.encode()) % _SHARDS
