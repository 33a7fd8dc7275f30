"""An Informer whose watch is Kopf's: the events come from a handler, and the lists are its own.

Kopf's lists are slow and lose deletions, so each is cut short after one object. This informer's own list is the
start-up barrier, and follows each of Kopf's. Kopf also hides bookmarks, and keeps events in order only within one
object. So a list of metadata is compared with the cache when no event has come for a while, and for a new leader.
"""

import asyncio
from collections.abc import Callable
from contextlib import aclosing
from time import monotonic

from legation.kube import informer
from legation.kube.client import ApiError, Client
from legation.kube.informer import Informer
from legation.kube.resources import Json, Resource, key_of
from legation.kube.store import Fallback, T

_GRACE_SECONDS = 2  # for an event that was on its way while the list was read


class HandlerInformer(Informer[T]):
    def __init__(
        self, client: Client, resource: Resource, parse: Callable[[Json], T], fallback: Fallback[T] | None = None
    ) -> None:
        super().__init__(client, resource, parse, fallback=fallback)
        self.stalled = asyncio.Event()
        """Set when the watch has missed a change and delivers nothing. Whoever replaces the watch clears it."""
        self._events = 0
        self._compared: int | None = None  # the resourceVersion of the last list that the cache agreed with
        self._kopf_lists = self._followed_lists = 0  # how many Kopf has made, and after how many we have made ours

    def handle(self, type: str | None, body: Json) -> None:
        """Take one event. An object from one of Kopf's lists has no type."""
        self._events, self.confirmed_at = self._events + 1, monotonic()
        meta = body["metadata"]
        self._announce(body, is_deleted=type == "DELETED")
        if type is None:
            self._kopf_lists += 1
            self._interrupt()
        if type == "DELETED":
            self._deleted.add(meta["uid"])
            if (entry := self._entries.get(key := key_of(body))) and entry.uid == meta["uid"]:
                self._set(key, None)
        elif int(meta["resourceVersion"]) > self._seen and self._is_newer(body):
            self._put(body)

    async def _follow(self, *, after_failure: bool) -> None:
        if not (after_failure or self._catching_up or self._kopf_lists > self._followed_lists):
            if (due := self.confirmed_at + informer.WATCH_SECONDS) > monotonic():
                async with self._until_interrupted():
                    await asyncio.sleep(due - monotonic())
                return
            if len(self._entries) > informer.MANY_OBJECTS and await self._is_unchanged():
                self.confirmed_at = monotonic()
                return
        waiting, events, lists = len(self._catching_up), self._events, self._kopf_lists
        self._compared, follows_kopf = None, lists > self._followed_lists
        if not follows_kopf:
            self._compared = await self._compare()
        if self._compared is None:
            await self._list()
            if not (follows_kopf or after_failure):
                asyncio.get_running_loop().call_later(_GRACE_SECONDS, self._check_for_stall, events)
        self._followed_lists, self.confirmed_at = lists, monotonic()
        self._caught_up(waiting)

    async def _is_unchanged(self) -> bool:
        """Since the last comparison. A short watch can tell, and spares the API server a long list."""
        if self._compared is None:
            return False
        try:
            async with aclosing(self.client.watch(self.resource, self._namespace, str(self._compared), 1)) as events:
                async for event in events:
                    if event["type"] != "BOOKMARK":
                        return False
        except ApiError as error:
            if error.status != 410:
                raise
            return False
        return True

    def _check_for_stall(self, events: int) -> None:
        if self._events == events:
            self.stalled.set()
