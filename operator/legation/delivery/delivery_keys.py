"""Keeps each Target's delivery key in a Secret beside it."""

from dataclasses import dataclass

from legation.api import keys
from legation.api.base import Json, Key
from legation.delivery import encryption
from legation.delivery.encryption import DeliveryKey
from legation.errors import Blocked
from legation.hub.context import Hub
from legation.kube.client import ApiError
from legation.kube.resources import SECRETS, key_of


@dataclass(frozen=True, slots=True)
class _Entry:
    uid: str
    target: Key
    key: DeliveryKey | Blocked


def _parse(body: Json) -> _Entry:
    meta = body["metadata"]
    target = meta["namespace"], (meta.get("annotations") or {}).get(keys.TARGET, "")
    return _Entry(meta["uid"], target, DeliveryKey.read(body))


class DeliveryKeys:
    def __init__(self, hub: Hub) -> None:
        self.informer = hub.cache.watch(SECRETS, _parse, f"{keys.OURS},{keys.COMPONENT}={keys.DELIVERY_RECORD}")

    def targets(self) -> list[Key]:
        return [entry.target for entry in self.informer if self.exists_for(entry.target)]

    def exists_for(self, target: Key) -> bool:
        return self.informer.get(encryption.secret_of(target)) is not None

    async def ensure(self, target: Key) -> DeliveryKey | Blocked:
        """The key goes by the Target's name, so a restored or recreated Target finds the one that its cluster has."""
        if entry := self.informer.get(encryption.secret_of(target)):
            return entry.key
        wanted = DeliveryKey().on_hub(target)
        try:
            return (await self.informer.create(wanted)).key
        except ApiError as error:
            if error.status != 409 or (found := await self.informer.client.get(SECRETS, key_of(wanted))) is None:
                raise
            return DeliveryKey.read(found)

    async def remove(self, target: Key) -> None:
        if entry := self.informer.get(key := encryption.secret_of(target)):
            await self.informer.delete(key, entry.uid)
