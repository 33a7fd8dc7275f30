"""What the console knows: a watched copy of whatever its user may list."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Coroutine
from time import monotonic
from typing import Any

from legation.api import times
from legation.api.base import Json, Object, Reconciled
from legation.api.kinds import KINDS
from legation.api.route import AgentRoute
from legation.client.actions import Kind
from legation.client.overview import overview
from legation.console.outputs import Outputs
from legation.errors import Failure
from legation.hub.resources import resource_of
from legation.kube.client import ApiError, Client
from legation.kube.informer import Informer
from legation.protocol.spire_admin import AdminAction, AdminRequest

_SILENCE_SECONDS = 180
_SPIRE_SECONDS = 15


class View:
    def __init__(
        self,
        client: Client,
        home: str,
        ask: Callable[[AdminAction, AdminRequest], AsyncIterator[Json]],
        *,
        everywhere: bool,
    ) -> None:
        self.client, self.home, self.everywhere = client, home, everywhere
        self.forbidden: list[str] = []
        self.outputs = Outputs(client)
        self._ask = ask
        self._stores: dict[type[Object], Informer[Any]] = {}
        self._derived: dict[object, Any] = {}
        self._spire: defaultdict[AdminAction, tuple[float, list[Json] | Failure]] = defaultdict(lambda: (0, []))

    async def open(self, start: Callable[[Coroutine[Any, Any, None]], object]) -> None:
        for kind in (kind for kind in KINDS if issubclass(kind, Reconciled | AgentRoute)):
            resource, namespace = resource_of(kind), self.home if kind.namespaced and not self.everywhere else ""
            try:
                await self.client.request("GET", resource.path(namespace), query={"limit": "1"})
            except ApiError as error:
                if error.status != 403:
                    raise
                self.forbidden.append(kind.plural)
                continue
            store = self._stores[kind] = Informer(self.client, resource, kind.model_validate, namespace)
            store.listen(lambda *_: self._derived.clear())
            start(store.run())
        await asyncio.gather(*(store.synced.wait() for store in self._stores.values()))

    @property
    def is_stale(self) -> bool:
        return any(monotonic() - store.confirmed_at > _SILENCE_SECONDS for store in self._stores.values())

    def all(self, kind: type[Kind]) -> list[Kind]:
        if kind not in self._derived:
            self._derived[kind] = sorted(self._stores.get(kind, ()), key=lambda one: one.key)
        found: list[Kind] = self._derived[kind]
        return found

    def overview(self) -> dict[str, list[Json]]:
        if overview not in self._derived:
            objects = [one for kind in self._stores if issubclass(kind, Reconciled) for one in self.all(kind)]
            self._derived[overview] = overview(objects, times.now())
        found: dict[str, list[Json]] = self._derived[overview]
        return found

    async def spire_list(self, topic: AdminAction) -> list[Json]:
        """SPIRE cannot be watched, so an answer is kept for a while, and so is a refusal."""
        if monotonic() > self._spire[topic][0]:
            try:
                items = [item async for page in self._ask(topic, AdminRequest()) for item in page["items"]]
                self._spire[topic] = monotonic() + _SPIRE_SECONDS, items
            except Failure as error:
                self._spire[topic] = monotonic() + _SPIRE_SECONDS, error
        if isinstance(found := self._spire[topic][1], Failure):
            raise found.with_traceback(None)
        return found

    async def spire_do(self, topic: AdminAction, **question: Any) -> None:
        async for _ in self._ask(topic, AdminRequest.model_construct(**question)):
            self._spire.clear()
