"""What the console knows: a watched copy of whatever its user may list, and what it does not know."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from time import monotonic
from typing import Any

from legation.api import times
from legation.api.base import Json, Object, Reconciled
from legation.api.host import AgentRelease
from legation.api.kinds import KINDS
from legation.api.route import AgentRoute
from legation.api.trust import AgentTrust
from legation.client import standing
from legation.client.actions import Kind
from legation.client.overview import overview
from legation.console.outputs import Outputs
from legation.console.rights import Rights
from legation.console.standing import Standing
from legation.errors import Failure
from legation.hub.resources import resource_of
from legation.kube.client import WATCH_GRACE, Client
from legation.kube.informer import WATCH_SECONDS, Informer
from legation.protocol.spire_admin import AdminAction, AdminRequest

Ask = Callable[[Client, AdminAction, AdminRequest], AsyncIterator[Json]]
"""Calls the gateway's SPIRE routes as the client's user."""

_SILENCE_SECONDS = WATCH_SECONDS + WATCH_GRACE
_OVERVIEW_SECONDS = 10  # some trouble comes with time alone
_SPIRE_SECONDS = 15


class View:
    def __init__(self, client: Client, home: str, ask: Ask, *, everywhere: bool) -> None:
        self.client, self.home, self.everywhere = client, home, everywhere
        self.namespace = "" if everywhere else home
        self.standing = Standing(client, self.namespace)
        self.rights = Rights(client, self.standing)
        self.outputs = Outputs(client)
        self._ask = ask
        self._stores: dict[type[Object], Informer[Any]] = {
            kind: Informer(client, resource_of(kind), kind.model_validate, self.namespace if kind.namespaced else "")
            for kind in KINDS
            if issubclass(kind, Reconciled | AgentRoute | AgentRelease)
        }
        self._watching: list[asyncio.Task[None]] = []
        self._derived: dict[object, Any] = {}
        self._spire: defaultdict[AdminAction, tuple[float, list[Json] | Failure]] = defaultdict(lambda: (0, []))

    async def open(self, seconds: float) -> None:
        """Start the watches, and wait for that long at most until each kind is listed or refused."""
        if not self._watching:
            for store in self._stores.values():
                store.listen(lambda *_: self._derived.clear())
                self._watching.append(asyncio.create_task(store.run()))
        deadline = monotonic() + seconds
        while monotonic() < deadline and not all(s.synced.is_set() or s.list_failure for s in self._stores.values()):  # noqa: ASYNC110
            await asyncio.sleep(0.05)

    async def close(self) -> None:
        for task in self._watching:
            task.cancel()
        await asyncio.gather(*self._watching, return_exceptions=True)

    async def check(self) -> None:
        await self.standing.check(standing.lease_of(self.trust))

    @property
    def trust(self) -> AgentTrust | None:
        return next(iter(self.all(AgentTrust)), None)

    @property
    def forbidden(self) -> list[str]:
        return [kind.plural for kind in self._stores if self._is_forbidden(kind)]

    @property
    def doubts(self) -> list[str]:
        """Why nothing on a page can be taken as it stands."""
        behind = [kind.plural for kind in self._stores if not self._is_forbidden(kind) and not self._is_current(kind)]
        late = [f"This may be out of date: the hub has not kept up the list of {', '.join(behind)}."] * bool(behind)
        return self.standing.doubts or late

    @property
    def is_complete(self) -> bool:
        """Whether an absence of trouble means that there is none, among what is in a namespace."""
        return not self.doubts and not any(kind.namespaced and self._is_forbidden(kind) for kind in self._stores)

    def why_unknown(self, kind: type[Object], namespace: str = "") -> str:
        """Why a list of this kind says nothing by being empty, or nothing of that namespace."""
        if namespace and self.namespace not in ("", namespace):
            return f"The console shows only the namespace {self.namespace}."
        if self._is_forbidden(kind):
            return f"You may not list {kind.plural}."
        if kind.namespaced and self.standing.is_namespace_missing:
            return "The namespace does not exist."
        return "" if self._is_current(kind) and not self.standing.hub_trouble else "The hub does not answer."

    def all(self, kind: type[Kind]) -> list[Kind]:
        if self._is_forbidden(kind):  # a right that has been taken away takes with it what was read before
            return []
        if kind not in self._derived:
            self._derived[kind] = sorted(self._stores[kind], key=lambda one: one.key)
        found: list[Kind] = self._derived[kind]
        return found

    def overview(self) -> dict[str, list[Json]]:
        basis = monotonic() // _OVERVIEW_SECONDS, self.forbidden
        if self._derived.get(overview, (None,))[0] != basis:
            objects = [one for kind in self._stores if issubclass(kind, Reconciled) for one in self.all(kind)]
            self._derived[overview] = basis, overview(objects, times.now())
        found: dict[str, list[Json]] = self._derived[overview][1]
        return found

    async def spire_list(self, topic: AdminAction) -> list[Json]:
        """SPIRE cannot be watched, so an answer is kept for a while, and so is a refusal."""
        if monotonic() > self._spire[topic][0]:
            try:
                items = [item async for page in self._ask(self.client, topic, AdminRequest()) for item in page["items"]]
                self._spire[topic] = monotonic() + _SPIRE_SECONDS, items
            except Failure as error:
                self._spire[topic] = monotonic() + _SPIRE_SECONDS, error
        if isinstance(found := self._spire[topic][1], Failure):
            raise found.with_traceback(None)
        return found

    async def spire_do(self, topic: AdminAction, **question: Any) -> None:
        async for _ in self._ask(self.client, topic, AdminRequest.model_construct(**question)):
            self._spire.clear()

    def _is_forbidden(self, kind: type[Object]) -> bool:
        failure = self._stores[kind].list_failure
        return failure is not None and failure.status == 403

    def _is_current(self, kind: type[Object]) -> bool:
        store = self._stores[kind]
        return store.synced.is_set() and not store.list_failure and monotonic() - store.confirmed_at < _SILENCE_SECONDS
