"""The cached objects of one kind. A write that is made through the store is visible to the next read."""

import logging
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Generic, NamedTuple, TypeVar

from legation.kube.client import Client
from legation.kube.resources import Json, Key, Resource, key_of

T = TypeVar("T")
log = logging.getLogger(__name__)

_SMALL_GROUP = 8

Fallback = Callable[[Json, T | None], T | None]
"""Given an object that cannot be parsed and its last readable form, returns what to cache in its place."""


class Entry(NamedTuple, Generic[T]):
    version: int
    uid: str
    value: T


class Index(Generic[T]):
    """A store's objects, grouped by a function of each."""

    def __init__(self, store: "Store[T]", group_of: Callable[[T], Hashable | None]) -> None:
        self._store = store
        self._group_of = group_of
        self._groups: dict[Hashable, set[Key] | tuple[Key, ...]] = {}  # most are small, and a set takes 216 bytes

    def __getitem__(self, group: Hashable) -> list[T]:
        return [self._store[key] for key in self.keys(group)]

    def keys(self, group: Hashable) -> list[Key]:
        return sorted(self._groups.get(group, ()))

    def count(self, group: Hashable) -> int:
        return len(self._groups.get(group, ()))

    def update(self, key: Key, old: T | None, new: T | None) -> None:
        if old is not None and (group := self._group_of(old)) is not None:
            self._remove(group, key)
        if new is not None and (group := self._group_of(new)) is not None:
            self._add(group, key)

    def _add(self, group: Hashable, key: Key) -> None:
        if isinstance(keys := self._groups.get(group, ()), set):
            keys.add(key)
        elif key not in keys:
            self._groups[group] = (*keys, key) if len(keys) < _SMALL_GROUP else {*keys, key}

    def _remove(self, group: Hashable, key: Key) -> None:
        if isinstance(keys := self._groups[group], set):
            keys.discard(key)
        else:
            self._groups[group] = keys = tuple(one for one in keys if one != key)
        if not keys:
            del self._groups[group]


class Store(Generic[T]):
    """`parse` keeps what is needed of each object. An Informer fills the store from the API server."""

    def __init__(
        self, client: Client, resource: Resource, parse: Callable[[Json], T], fallback: Fallback[T] | None = None
    ) -> None:
        self.client = client
        self.resource = resource
        self.parse = parse
        self.unreadable: set[Key] = set()
        """The objects whose latest form could not be parsed."""
        self._fallback = fallback
        self._entries: dict[Key, Entry[T]] = {}
        self._listeners: list[Callable[[Key, T | None, T | None], None]] = []
        self._seen = 0  # the store reflects every change up to this resourceVersion
        self._deleted: set[str] = set()  # the UIDs of deleted objects whose older events may still arrive

    def __getitem__(self, key: Key) -> T:
        return self._entries[key].value

    def __iter__(self) -> Iterator[T]:
        return iter([entry.value for entry in list(self._entries.values())])  # the metrics' thread reads this too

    def get(self, key: Key | None) -> T | None:
        entry = self._entries.get(key) if key else None
        return entry.value if entry else None

    @property
    def count(self) -> int:
        return len(self._entries)

    def keys(self) -> list[Key]:
        return list(self._entries)

    def version_of(self, key: Key) -> int:
        """It can be compared with that of another kind's object, since one etcd numbers the writes of all."""
        return self._entries[key].version

    def uids(self) -> Iterable[str]:
        return (entry.uid for entry in self._entries.values())

    def index(self, group_of: Callable[[T], Hashable | None]) -> Index[T]:
        """Add an index, before the store is filled. Indexes are updated ahead of every listener."""
        index = Index(self, group_of)
        self._listeners.insert(0, index.update)
        return index

    def listen(self, listener: Callable[[Key, T | None, T | None], None]) -> None:
        """Call `listener` with the old and the new object at every change."""
        self._listeners.append(listener)

    async def create(self, body: Json) -> T:
        return self.update(await self.client.create(self.resource, body))

    async def patch(self, key: Key, uid: str, patch: Json) -> T:
        """Merge `patch` into the object with this UID, and never into one that was recreated with the same name."""
        guarded = {**patch, "metadata": {**patch.get("metadata", {}), "uid": uid}}
        return self.update(await self.client.patch(self.resource, key, guarded))

    async def refresh(self, key: Key) -> T | None:
        """Read from the API server, since the cache may be behind."""
        body = await self.client.get(self.resource, key)
        return None if body is None else self.update(body)

    async def delete(self, key: Key, uid: str) -> None:
        """Delete an object of ours. Nobody's finalizer may keep it, since a held Secret keeps its token alive."""
        if await self.client.delete(self.resource, key, uid) is not None:
            await self.client.patch(self.resource, key, {"metadata": {"uid": uid, "finalizers": None}})
        if (entry := self._entries.get(key)) and entry.uid == uid:
            self._deleted.add(uid)
            self._set(key, None)

    def update(self, body: Json) -> T:
        """Take in an object that came from the API server by another way than the watch."""
        key, meta = key_of(body), body["metadata"]
        if (version := int(meta["resourceVersion"])) > self._seen and self._is_newer(body):
            self._put(body)
        entry = self._entries.get(key)
        if entry and ((entry.version, entry.uid) == (version, meta["uid"]) or key in self.unreadable):
            return entry.value
        return self.parse(body)

    def _is_newer(self, body: Json) -> bool:
        meta, entry = body["metadata"], self._entries.get(key_of(body))
        return meta["uid"] not in self._deleted and (entry is None or entry.version < int(meta["resourceVersion"]))

    def _put(self, body: Json) -> None:
        key, meta = key_of(body), body["metadata"]
        value: T | None
        try:
            value = self.parse(body)
            self.unreadable.discard(key)
        except Exception as error:  # its message could quote a Secret's data
            log.error("%s %s/%s cannot be read (%s)", self.resource.kind, *key, type(error).__name__)
            entry = self._entries.get(key)
            last = entry.value if entry and entry.uid == meta["uid"] else None
            value = self._fallback(body, last) if self._fallback else last
            self.unreadable.add(key)
        if value is not None:
            self._set(key, Entry(int(meta["resourceVersion"]), meta["uid"], value))
        elif key in self._entries:
            self._set(key, None)

    def _set(self, key: Key, entry: Entry[T] | None) -> None:
        old, new = self.get(key), entry.value if entry else None
        if entry:
            self._entries[key] = entry
        else:
            del self._entries[key]
            self.unreadable.discard(key)
        for listener in self._listeners:
            try:
                listener(key, old, new)
            except Exception:  # one object must not stop the watch, nor keep the event from other listeners
                log.exception("Handling a change of %s %s/%s", self.resource.kind, *key)
