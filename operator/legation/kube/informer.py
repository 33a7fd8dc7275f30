"""The cached objects of one kind, kept current by a watch and by our own writes."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Hashable, Iterable, Iterator
from time import monotonic
from typing import Generic, NamedTuple, TypeVar

from legation.kube.client import ApiError, Client
from legation.kube.resources import Json, Key, Resource, key_of

T = TypeVar("T")
log = logging.getLogger(__name__)

_WATCH_SECONDS = 30
_RELIST_SECONDS = 900
_JUST_LISTED_SECONDS = 1
_MAX_BACKOFF = 5.0


class _Entry(NamedTuple, Generic[T]):
    version: int
    uid: str
    value: T


class Index(Generic[T]):
    """A store's objects, grouped by something that they say."""

    def __init__(self, store: "Informer[T]", group_of: Callable[[T], Hashable | None]) -> None:
        self._store = store
        self._group_of = group_of
        self._groups: dict[Hashable, set[Key]] = {}

    def __getitem__(self, group: Hashable) -> list[T]:
        return [self._store[key] for key in sorted(self._groups.get(group, ()))]

    def update(self, key: Key, old: T | None, new: T | None) -> None:
        if old is not None and (group := self._group_of(old)) is not None:
            self._groups[group].discard(key)
            if not self._groups[group]:
                del self._groups[group]
        if new is not None and (group := self._group_of(new)) is not None:
            self._groups.setdefault(group, set()).add(key)


class Informer(Generic[T]):
    """`parse` keeps what is needed of each object. A write made here is visible to the next read."""

    def __init__(
        self, client: Client, resource: Resource, parse: Callable[[Json], T], namespace: str = "", **selectors: str
    ) -> None:
        self.client = client
        self.resource = resource
        self.synced = asyncio.Event()
        self.heard_at = monotonic()
        """When the watch last proved to be alive."""
        self.parse = parse
        self._namespace = namespace
        self._selectors = selectors
        self._entries: dict[Key, _Entry[T]] = {}
        self._indexes: list[Index[T]] = []
        self._listeners: list[Callable[[Key, T | None, T | None], None]] = []
        self._seen = 0  # everything up to this resourceVersion has come through the watch
        self._listed_at = float("-inf")
        self._behind: list[asyncio.Event] = []  # one for each caller of `catch_up`
        self._watching: asyncio.Timeout | None = None
        self._deleted: set[str] = set()  # UIDs that we deleted and whose older events may still arrive

    def __getitem__(self, key: Key) -> T:
        return self._entries[key].value

    def __iter__(self) -> Iterator[T]:
        return iter([entry.value for entry in self._entries.values()])

    def get(self, key: Key | None) -> T | None:
        entry = self._entries.get(key) if key else None
        return entry.value if entry else None

    def keys(self) -> list[Key]:
        return list(self._entries)

    def uids(self) -> Iterable[str]:
        return (entry.uid for entry in self._entries.values())

    def index(self, group_of: Callable[[T], Hashable | None]) -> Index[T]:
        """Add an index. Like `listen`, this belongs before `run`."""
        self._indexes.append(Index(self, group_of))
        return self._indexes[-1]

    def listen(self, listener: Callable[[Key, T | None, T | None], None]) -> None:
        """Call `listener` with the old and the new object at every change."""
        self._listeners.append(listener)

    async def create(self, body: Json) -> T:
        return self.update(await self.client.create(self.resource, body))

    async def patch(self, key: Key, uid: str, patch: Json) -> T:
        """Merge `patch` into the object with this UID, and never into a namesake."""
        guarded = {**patch, "metadata": {**patch.get("metadata", {}), "uid": uid}}
        return self.update(await self.client.patch(self.resource, key, guarded))

    async def refresh(self, key: Key) -> T | None:
        """Read past the cache, after a write has shown it to be behind."""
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
        value = self.parse(body)
        key, version = key_of(body), int(body["metadata"]["resourceVersion"])
        if version > self._seen and self._is_news(key, version, body["metadata"]["uid"]):
            self._set(key, _Entry(version, body["metadata"]["uid"], value))
        return value

    async def catch_up(self) -> None:
        """Return once what was written before is here. The open watch proves nothing, since it may have stalled."""
        if monotonic() - self._listed_at < _JUST_LISTED_SECONDS:
            return
        self._behind.append(caught_up := asyncio.Event())
        if self._watching and not self._watching.expired():
            self._watching.reschedule(0)
        await caught_up.wait()

    async def run(self, *, empty_on: int | None = None) -> None:
        """List, then watch, for ever. While the API server answers with the status `empty_on`, there are no objects."""
        backoff, relist_at = 0.0, 0.0
        while True:
            try:
                if monotonic() >= relist_at:
                    await self._list()
                    relist_at = monotonic() + _RELIST_SECONDS
                await self._watch_a_while(1 if backoff else _WATCH_SECONDS)  # a short one soon shows a recovery
                backoff = 0.0
            except ApiError as error:
                if error.status != 0:
                    relist_at = 0.0
                if error.status == empty_on:
                    self._finish_list(dict(self._entries), set())
                if error.status != 410 and not error.status == empty_on == 404:
                    log.warning("Watching %s: %s", self.resource.plural, error)
                await asyncio.sleep(backoff)
                backoff = min(max(0.2, backoff * 2), _MAX_BACKOFF)

    async def _list(self) -> None:
        before, listed, deleted_before = dict(self._entries), set(), set(self._deleted)
        self._seen = version = 0
        async for page in self.client.pages(self.resource, self._namespace, **self._selectors):
            version = int(page["metadata"]["resourceVersion"])
            for body in page["items"]:
                key, meta = key_of(body), body["metadata"]
                listed.add(key)
                found, entry = int(meta["resourceVersion"]), self._entries.get(key)
                # Versions run backwards when etcd is restored, so the list overrules whatever is older than itself.
                overruled = entry is not None and entry is before.get(key) and entry.version != found
                self._deleted -= {meta["uid"]} & deleted_before
                if overruled or self._is_news(key, found, meta["uid"]):
                    self._take(body)
        self._deleted -= deleted_before
        self._seen, self._listed_at = version, monotonic()
        self._finish_list(before, listed)

    def _finish_list(self, before: dict[Key, _Entry[T]], listed: set[Key]) -> None:
        for key, entry in before.items():
            if key not in listed and self._entries.get(key) is entry:
                self._set(key, None)
        self.heard_at = monotonic()
        self.synced.set()

    async def _watch_a_while(self, seconds: int) -> None:
        if behind := len(self._behind):
            await self._watch(1)  # one that the server ends has brought all that there was
            for caught_up in self._behind[:behind]:
                caught_up.set()
            del self._behind[:behind]
            return
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(None) as self._watching:
                    await self._watch(seconds)
        finally:
            self._watching = None

    async def _watch(self, seconds: int) -> None:
        since = str(self._seen)
        async for event in self.client.watch(self.resource, self._namespace, since, seconds, **self._selectors):
            body = event["object"]
            self._seen, self.heard_at = int(body["metadata"]["resourceVersion"]), monotonic()
            if event["type"] == "BOOKMARK":
                continue
            key, uid = key_of(body), body["metadata"]["uid"]
            if event["type"] == "DELETED":
                self._deleted.discard(uid)
                if (entry := self._entries.get(key)) and entry.version <= self._seen:
                    self._set(key, None)
            elif self._is_news(key, self._seen, uid):
                self._take(body)
        self.heard_at = monotonic()

    def _is_news(self, key: Key, version: int, uid: str) -> bool:
        entry = self._entries.get(key)
        return uid not in self._deleted and (entry is None or entry.version < version)

    def _take(self, body: Json) -> None:
        key, meta = key_of(body), body["metadata"]
        try:
            value = self.parse(body)
        except (ValueError, KeyError, TypeError) as error:  # the message could quote a Secret's data
            log.error("Ignoring %s %s/%s, which cannot be read (%s)", self.resource.kind, *key, type(error).__name__)
            return
        self._set(key, _Entry(int(meta["resourceVersion"]), meta["uid"], value))

    def _set(self, key: Key, entry: _Entry[T] | None) -> None:
        old, new = self.get(key), entry.value if entry else None
        if entry:
            self._entries[key] = entry
        else:
            del self._entries[key]
        for index in self._indexes:
            index.update(key, old, new)
        for listener in self._listeners:
            listener(key, old, new)
