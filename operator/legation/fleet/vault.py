"""Records that no tenant can forge: Secrets in the operator's namespace, changed by compare-and-swap."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from legation.api import keys
from legation.api.base import Json, Key, Model
from legation.errors import NotYours
from legation.fleet.stored import Format
from legation.fleet.view import Fleet
from legation.kube import resources, secrets
from legation.kube.client import ApiError
from legation.kube.store import Store

M = TypeVar("M", bound=Model)
_ATTEMPTS = 5


@dataclass(frozen=True)
class Kept(Generic[M]):
    uid: str
    version: str
    value: M


class Vault(Generic[M]):
    def __init__(self, fleet: Fleet, noun: str, format: Format[M]) -> None:
        """Each is named `legation-<noun>-<id>`."""
        self._namespace, self._noun, self._format = fleet.namespace, noun, format

        def parse(body: Json) -> Kept[M]:
            value = format.read(secrets.decode(body))
            return Kept(body["metadata"]["uid"], body["metadata"]["resourceVersion"], value)

        self._selector = selector = f"{keys.OURS},{keys.COMPONENT}={noun}-record"
        self.store = Store(fleet.client, resources.SECRETS, parse, fleet.namespace, labelSelector=selector)
        fleet.stores.append(self.store)

    def kept(self, id: str) -> Kept[M] | None:
        return self.store.get(self._key(id))

    def get(self, id: str) -> M | None:
        return kept.value if (kept := self.kept(id)) else None

    async def all_from_server(self) -> list[M]:
        bodies = await self.store.client.list(resources.SECRETS, self._namespace, labelSelector=self._selector)
        return [self.store.parse(body).value for body in bodies]

    async def create(self, id: str, value: M) -> M:
        metadata = {
            "namespace": self._namespace,
            "name": self._key(id)[1],
            "labels": keys.labels(f"{self._noun}-record"),
        }
        return (await self.store.create({"metadata": metadata, "data": self._data(value)})).value

    async def change(self, id: str, edit: Callable[[M], M]) -> M:
        """Apply `edit`, and again to a newer one if somebody was quicker or no answer came. It may raise to refuse."""
        kept = self.kept(id)
        for attempt in range(1, _ATTEMPTS + 1):
            if kept is None:
                raise NotYours(f"the {self._noun} has been deleted")
            if (edited := edit(kept.value)) == kept.value:
                return edited
            data = self._data(self._stamped(edited, kept.uid))
            try:
                patch = {"metadata": {"resourceVersion": kept.version}, "data": data}
                return (await self.store.patch(self._key(id), kept.uid, patch)).value
            except ApiError as error:
                if error.status not in (0, 404, 409) or (error.status == 0 and attempt == _ATTEMPTS):
                    raise
                kept = await self.store.refresh(self._key(id))
        raise ApiError(409, f"the {self._noun}'s record keeps changing")

    async def refresh(self, id: str) -> M:
        """Read past the cache, since another replica may just have written it."""
        if (kept := await self.store.refresh(self._key(id))) is None:
            raise NotYours(f"the {self._noun} has been deleted")
        return kept.value

    async def forget(self, id: str) -> None:
        if kept := self.kept(id):
            await self.store.delete(self._key(id), kept.uid)

    def _stamped(self, value: M, uid: str) -> M:
        """What is written for `value`, into the Secret with this UID."""
        return value

    def _key(self, id: str) -> Key:
        return self._namespace, f"legation-{self._noun}-{id}"

    def _data(self, value: M) -> dict[str, str]:
        return secrets.encode(self._format.write(value))
