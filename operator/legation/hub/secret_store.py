"""Records that no tenant can forge: Secrets in the operator's namespace, changed by compare-and-swap."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar, get_args

from legation.api import keys
from legation.api.base import Json, Key, Model
from legation.errors import NotAssignedError
from legation.hub.cache import Cache
from legation.hub.record_format import Format
from legation.kube import resources, secrets
from legation.kube.conflicts import retry_on_conflict

M = TypeVar("M", bound=Model)

Noun = Literal["run", "host", "change", "rollout", "revision"]
RECORD_COMPONENTS = tuple(f"{noun}-record" for noun in get_args(Noun))


@dataclass(frozen=True)
class Stored(Generic[M]):
    uid: str
    version: str
    value: M


class SecretStore(Generic[M]):
    def __init__(self, cache: Cache, noun: Noun, format: Format[M]) -> None:
        """Each is named `legation-<noun>-<id>`."""
        self._namespace, self._noun, self._format = cache.namespace, noun, format

        def parse(body: Json) -> Stored[M]:
            value = format.read(secrets.decode(body))
            return Stored(body["metadata"]["uid"], body["metadata"]["resourceVersion"], value)

        self._selector = f"{keys.OURS},{keys.COMPONENT}={noun}-record"
        self.informer = cache.watch_own(resources.SECRETS, parse, f"{noun}-record")

    def stored(self, id: str) -> Stored[M] | None:
        return self.informer.get(self._key(id))

    def get(self, id: str) -> M | None:
        return stored.value if (stored := self.stored(id)) else None

    async def all_from_server(self) -> list[M]:
        bodies = await self.informer.client.list(resources.SECRETS, self._namespace, labelSelector=self._selector)
        return [self.informer.parse(body).value for body in bodies]

    async def create(self, id: str, value: M) -> M:
        metadata = {
            "namespace": self._namespace,
            "name": self._key(id)[1],
            "labels": keys.labels(f"{self._noun}-record"),
        }
        return (await self.informer.create({"metadata": metadata, "data": self._data(value)})).value

    async def update(self, id: str, edit: Callable[[M], M]) -> M:
        """Apply `edit`, and again to a newer one if somebody was quicker or no answer came. It may raise to refuse."""
        stored = self.stored(id)

        async def write() -> M:
            if stored is None:
                raise NotAssignedError(f"the {self._noun} has been deleted")
            if (edited := edit(stored.value)) == stored.value:
                return edited
            data = self._data(self._stamped(edited, stored.uid))
            patch = {"metadata": {"resourceVersion": stored.version}, "data": data}
            return (await self.informer.patch(self._key(id), stored.uid, patch)).value

        async def refresh() -> None:
            nonlocal stored
            stored = await self.informer.refresh(self._key(id))

        return await retry_on_conflict(write, refresh, (0, 404, 409))

    async def refresh(self, id: str) -> M:
        """Read past the cache, since another replica may just have written it."""
        if (stored := await self.informer.refresh(self._key(id))) is None:
            raise NotAssignedError(f"the {self._noun} has been deleted")
        return stored.value

    async def delete(self, id: str) -> None:
        if stored := self.stored(id):
            await self.informer.delete(self._key(id), stored.uid)

    def _stamped(self, value: M, uid: str) -> M:
        """What is written for `value`, into the Secret with this UID."""
        return value

    def _key(self, id: str) -> Key:
        return self._namespace, f"legation-{self._noun}-{id}"

    def _data(self, value: M) -> dict[str, str]:
        return secrets.encode(self._format.write(value))
