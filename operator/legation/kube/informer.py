"""Keeps a Store current, by a list and then a watch."""

import asyncio
import contextlib
import logging
import random
from collections.abc import AsyncIterator, Callable
from time import monotonic

from legation.backoff import Backoff
from legation.kube.client import METADATA_ONLY, ApiError, Client
from legation.kube.resources import Json, Key, Resource, key_of
from legation.kube.store import Entry, Fallback, Store, T

log = logging.getLogger(__name__)

WATCH_SECONDS = 30
MANY_OBJECTS = 500  # listing more than this is felt by the API server's other clients
_VERIFY_SECONDS = 900, 1800  # spread out, since all kinds at once would be a burst for the API server
_BETWEEN_PAGES = 0.5
_JUST_LISTED_SECONDS = 1


class Informer(Store[T]):
    def __init__(
        self,
        client: Client,
        resource: Resource,
        parse: Callable[[Json], T],
        namespace: str = "",
        *,
        fallback: Fallback[T] | None = None,
        **selectors: str,
    ) -> None:
        super().__init__(client, resource, parse, fallback)
        self.synced = asyncio.Event()
        self.confirmed_at = monotonic()
        """When the store last proved to be current."""
        self.list_failure: ApiError | None = None
        """Why the last list failed, if it did."""
        self._event_listeners: list[Callable[[Json, bool], None]] = []
        self._namespace = namespace
        self._selectors = selectors
        self._listed_at = float("-inf")
        self._must_list = True
        self._catching_up: list[asyncio.Event] = []  # one for each caller of `catch_up`
        self._interruptible: asyncio.Timeout | None = None

    def listen_to_events(self, listener: Callable[[Json, bool], None]) -> None:
        """Call `listener` with each object that a list or the watch brings, and whether it is deleted.

        Unlike `listen`, this also sees the versions that one of our own writes has overtaken.
        """
        self._event_listeners.append(listener)

    async def catch_up(self) -> None:
        """Return once what was written before is here. The open watch proves nothing, since it may have stalled."""
        if monotonic() - self._listed_at < _JUST_LISTED_SECONDS:
            return
        self._catching_up.append(caught_up := asyncio.Event())
        self._interrupt()
        await caught_up.wait()

    async def run(self, *, empty_on: int | None = None) -> None:
        """Run for ever. While the API server answers with the status `empty_on`, there are no objects."""
        self._must_list = True
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._verify())
            await self._list_and_follow(empty_on)

    async def _list_and_follow(self, empty_on: int | None) -> None:
        backoff = Backoff(0.2, 5)
        while True:
            try:
                if self._must_list:
                    await self._list()
                    self._must_list, self.list_failure = False, None
                await self._follow(after_failure=backoff.is_active)
                backoff.reset()
            except ApiError as error:
                if self._must_list:
                    self.list_failure = error
                if error.status != 0:
                    self._must_list = True
                if error.status == empty_on:
                    self._finish_list(dict(self._entries), set())
                if error.status != 410 and not error.status == empty_on == 404:
                    log.warning("Watching %s: %s", self.resource.plural, error)
                await asyncio.sleep(backoff.next())

    async def _verify(self) -> None:
        """A watch can miss a change. Few objects are listed again, and many are first compared, at a slow pace."""
        while True:
            await asyncio.sleep(random.uniform(*_VERIFY_SECONDS))
            # Only a list reads an unreadable object again, and empties `_deleted`.
            if len(self._entries) > MANY_OBJECTS >= len(self._deleted) and not self.unreadable:
                with contextlib.suppress(ApiError):
                    if await self._compare(_BETWEEN_PAGES) is not None:
                        continue
            self._must_list = True

    async def _compare(self, pause: float = 0) -> int | None:
        """The resourceVersion of a list of metadata, or None if the store lacks something of what that shows."""
        unlisted, deleted_before, version = dict(self._entries), set(self._deleted), 0
        differing: list[tuple[Key, Entry[T] | None, str, int]] = []
        async for page in self.client.pages(self.resource, self._namespace, METADATA_ONLY, **self._selectors):
            version = int(page["metadata"]["resourceVersion"])
            for item in page["items"] or ():
                key, uid, found = key_of(item), item["metadata"]["uid"], int(item["metadata"]["resourceVersion"])
                if (before := unlisted.pop(key, None)) is None or (before.uid, before.version) != (uid, found):
                    differing.append((key, before, uid, found))
            await asyncio.sleep(pause)

        def has_caught_up(key: Key, before: Entry[T] | None, uid: str, found: int) -> bool:
            """Versions run backwards when etcd is restored, so a higher one counts only if it has come meanwhile."""
            if uid in self._deleted:
                return uid not in deleted_before
            entry = self._entries.get(key)
            return entry is not before and entry.version >= found if entry else key in self.unreadable

        keeps_a_deleted_one = any(self._entries.get(key) is entry for key, entry in unlisted.items())
        return version if all(has_caught_up(*one) for one in differing) and not keeps_a_deleted_one else None

    async def _list(self) -> None:
        before, listed, deleted_before = dict(self._entries), set(), set(self._deleted)
        self._seen = version = 0
        async for page in self.client.pages(self.resource, self._namespace, **self._selectors):
            version = int(page["metadata"]["resourceVersion"])
            for body in page["items"]:
                key, meta = key_of(body), body["metadata"]
                listed.add(key)
                self._announce(body, is_deleted=False)
                found, entry = int(meta["resourceVersion"]), self._entries.get(key)
                # Versions run backwards when etcd is restored, so the list overrules whatever is older than itself.
                overruled = entry is not None and entry is before.get(key) and entry.version != found
                self._deleted -= {meta["uid"]} & deleted_before
                if overruled or self._is_newer(body):
                    self._put(body)
        self._deleted -= deleted_before
        self._seen, self._listed_at = version, monotonic()
        self._finish_list(before, listed)

    def _finish_list(self, before: dict[Key, Entry[T]], listed: set[Key]) -> None:
        for key, entry in before.items():
            if key not in listed and self._entries.get(key) is entry:
                self._set(key, None)
        self.confirmed_at = monotonic()
        self.synced.set()

    async def _follow(self, *, after_failure: bool) -> None:
        """Keep the store current for a while, and serve whoever waits in `catch_up`."""
        if waiting := len(self._catching_up):
            await self._watch(1)  # a watch that the server ends has brought all that there was
            self._caught_up(waiting)
            return
        async with self._until_interrupted():
            await self._watch(1 if after_failure else WATCH_SECONDS)  # a short one soon shows a recovery

    async def _watch(self, seconds: int) -> None:
        since = str(self._seen)
        async for event in self.client.watch(self.resource, self._namespace, since, seconds, **self._selectors):
            body = event["object"]
            self._seen, self.confirmed_at = int(body["metadata"]["resourceVersion"]), monotonic()
            if event["type"] != "BOOKMARK":
                self._announce(body, is_deleted=event["type"] == "DELETED")
            if event["type"] == "DELETED":
                self._deleted.discard(body["metadata"]["uid"])
                if (entry := self._entries.get(key := key_of(body))) and entry.version <= self._seen:
                    self._set(key, None)
            elif event["type"] != "BOOKMARK" and self._is_newer(body):
                self._put(body)
        self.confirmed_at = monotonic()

    def _announce(self, body: Json, *, is_deleted: bool) -> None:
        for listener in self._event_listeners:
            try:
                listener(body, is_deleted)
            except Exception:  # one object must not stop the watch
                log.exception("Handling an event of %s %s/%s", self.resource.kind, *key_of(body))

    def _caught_up(self, count: int) -> None:
        for caught_up in self._catching_up[:count]:
            caught_up.set()
        del self._catching_up[:count]

    @contextlib.asynccontextmanager
    async def _until_interrupted(self) -> AsyncIterator[None]:
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(None) as self._interruptible:
                    yield
        finally:
            self._interruptible = None

    def _interrupt(self) -> None:
        if self._interruptible and not self._interruptible.expired():
            self._interruptible.reschedule(0)
