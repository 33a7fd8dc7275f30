"""The two reconcilers of notifications: one finds the notices that hold, and one tells each destination.

Watches: the kinds that give notices, and the destinations' Secret.

Writes: messages, and the ledger of what each destination has been told.

Always holds: a transition is in the ledger only once it has been sent, so it is repeated only if the leader is killed
between the two. Notices of one type that come together are gathered into one summary.
"""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import Any

from prometheus_client import Counter

from legation.api import names
from legation.api.base import Key
from legation.audit import messages
from legation.audit.ledger import Ledger
from legation.audit.messages import Item
from legation.audit.notices import NoticeType, notices
from legation.audit.settings import AuditSettings
from legation.audit.trail import key_of
from legation.errors import Failure
from legation.hub.context import Hub
from legation.hub.published import Published
from legation.kube import resources, secrets
from legation.kube.informer import Informer

_SENT = Counter("legation_notifications_total", "Tries at sending a notification.", ["destination", "result"])
_QUIET = timedelta(seconds=2)
_QUIET_FOR_SILENCE = timedelta(seconds=15)  # clusters that drop at once are missed one by one, over a heartbeat
_LONGEST_GATHERING = timedelta(minutes=3)
_TOLD_SINGLY = 3


class Notifier:
    def __init__(self, hub: Hub, informers: Mapping[str, Informer[Any]], settings: AuditSettings) -> None:
        self.holding = Published[tuple[Item, ...]]()
        self._hub = hub
        self._informers = informers
        self._settings = settings
        self._secret_key = hub.namespace, settings.destinations_secret
        self.secrets = hub.cache.watch_one(resources.SECRETS, self._secret_key)
        self._ledger = Ledger(hub.client, hub.namespace, "notification")
        self._is_loaded = False
        self._ledger_lock = asyncio.Lock()
        self._first_seen: dict[str, dict[str, datetime]] = {}  # by destination, for what it has yet to be told
        self._sending: set[asyncio.Task[None]] = set()

    def objects(self) -> list[Key]:
        return [key_of(kind, *key) for kind, informer in self._informers.items() for key in informer.keys()]  # noqa: SIM118

    def destinations(self) -> list[Key]:
        routed = {name for route in self._settings.routes for name in route.to}
        return [("", name) for name in sorted(routed or self._urls() or [""])]

    def start_term(self) -> None:
        """All notices are found before any is sent, or the ledger would forget those that are yet to be found."""
        self._is_loaded = False
        self._first_seen.clear()
        self.holding.clear()
        for key in self.objects():
            self._find(key)

    async def finish(self) -> None:
        """Before the Lease passes on, and for less time than it lasts without being renewed."""
        if self._sending:
            await asyncio.wait(self._sending, timeout=8)

    async def reconcile_object(self, key: Key) -> datetime | None:
        return self._find(key)

    async def reconcile_destination(self, key: Key) -> datetime | None:
        destination = key[1]
        if (url := self._urls().get(destination)) is None:
            lack = f"has no key {destination}" if destination else "does not exist, or is empty"
            raise Failure(f"Secret {'/'.join(self._secret_key)} {lack}")
        async with self._ledger_lock:
            if not self._is_loaded:
                await self._ledger.load()
                self._is_loaded = True
        routed = {_entry(destination, item): item for item in self._routed_to(destination)}
        for name in self._ledger.names():
            if name.startswith(f"{destination}/") and name not in routed:
                self._ledger.set(name, None)
        batches, due = self._gathered(destination, routed)
        for batch in batches:
            # A leader that is stopped must not leave a message sent and the ledger unwritten.
            self._sending.add(task := asyncio.create_task(self._send(destination, url, batch)))
            task.add_done_callback(self._sending.discard)
            await asyncio.shield(task)
        await self._save()
        return due

    async def count_failure(self, key: Key, error: Failure) -> None:
        _SENT.labels(key[1], "failed").inc()

    def _find(self, key: Key) -> datetime | None:
        kind, _, name = key[1].partition("/")
        one, now = self._informers[kind].get((key[0], name)), self._hub.now()
        found = list(notices(one)) if one else []
        holding = (notice for notice in found if (notice.begins or now) <= now <= (notice.ends or now))
        items = [Item(notice, kind, key[0], name, one.metadata.uid, one.metadata.labels) for notice in holding if one]
        self.holding.publish(key, tuple(items) or None)
        return min((at for notice in found for at in (notice.begins, notice.ends) if at and at > now), default=None)

    def _routed_to(self, destination: str) -> Iterable[Item]:
        routes = [route for route in self._settings.routes if destination in route.to]
        for key in self.holding.keys():  # noqa: SIM118
            for item in self.holding.get(key) or ():
                if not routes or any(route.matches(item.notice.type, item.namespace, item.labels) for route in routes):
                    yield item

    def _gathered(self, destination: str, routed: Mapping[str, Item]) -> tuple[list[list[Item]], datetime | None]:
        """The messages that are due, and when the next is. A type's are due once no more have come for a while."""
        now, earlier = self._hub.now(), self._first_seen.get(destination, {})
        untold = sorted(name for name, item in routed.items() if self._ledger.get(name) != _mark(item))
        seen = self._first_seen[destination] = {name: earlier.get(name, now) for name in untold}
        by_type = defaultdict(list)
        for name in untold:
            by_type[routed[name].notice.type].append(name)
        batches, later = list[list[Item]](), []
        for type, group in by_type.items():
            quiet = _QUIET_FOR_SILENCE if type == NoticeType.AGENT_SILENT else _QUIET
            moments, items = [seen[name] for name in group], [routed[name] for name in group]
            if (due := min(max(moments) + quiet, min(moments) + _LONGEST_GATHERING)) > now:
                later.append(due)
            else:
                batches += [items] if len(items) > _TOLD_SINGLY else [[item] for item in items]
        return batches, min(later, default=None)

    async def _send(self, destination: str, url: str, batch: list[Item]) -> None:
        await messages.deliver(url, messages.compose(batch, self._settings.console_url))
        _SENT.labels(destination, "sent").inc()
        for item in batch:
            self._ledger.set(_entry(destination, item), _mark(item))
        await self._save()

    async def _save(self) -> None:
        async with self._ledger_lock:
            await self._ledger.save()

    def _urls(self) -> dict[str, str]:
        data = secrets.decode(self.secrets.get(self._secret_key) or {})
        return {name: url.decode("utf-8-sig", "replace").strip() for name, url in data.items()}


def _entry(destination: str, item: Item) -> str:
    return f"{destination}/{item.notice.type}/{item.uid}"


def _mark(item: Item) -> str:
    return names.digest(item.notice.transition)
