"""The Registry reconciler.

Watches: Registries, and what discovery has found. It also runs on a timer, since neither the registry nor a user's
Secret can be watched.

Writes: the Registry's status, which says whether it answers, how discovery went, and which clusters lack its new pull
login.

Always holds: the registry is only read, and while it answers, only once a minute or after an edit.
"""

from datetime import datetime, timedelta

from legation.api import conditions
from legation.api.base import Condition, Key
from legation.api.registry import Registry
from legation.delivery.pull_secrets import PullSecrets
from legation.delivery.registries import Registries
from legation.errors import Blocked
from legation.hub.context import Hub
from legation.hub.published import Published
from legation.hub.watches import edited
from legation.reasons import Reason

_RECHECK = timedelta(minutes=1)
_RECHECK_PULL_SECRET = timedelta(seconds=10)
_REACHABLE = conditions.true(conditions.READY, Reason.REACHABLE, "The registry answers and accepts the login.")


class RegistryReconciler:
    def __init__(
        self, hub: Hub, registries: Registries, pull_secrets: PullSecrets, discovered: Published[Condition]
    ) -> None:
        self._hub = hub
        self._registries = registries
        self._pull_secrets = pull_secrets
        self._discovered = discovered
        self._pinged: dict[Key, tuple[Registry, datetime]] = {}

    async def reconcile(self, key: Key) -> datetime | None:
        if (registry := self._hub.cache.registries.get(key)) is None:
            self._pinged.pop(key, None)
            return None
        ready, failure = _REACHABLE, None
        try:
            due = await self._ping(registry)
        except Blocked as error:
            ready, failure = conditions.false(conditions.READY, error.reason, str(error)), error
        delivered, progress = await self._pull_secrets.progress(registry)
        fresh = filter(None, (ready, delivered, self._discovery(registry)))
        await self._hub.status.write(self._hub.cache.registries, registry, fresh, pull_secret=progress)
        if failure:
            raise failure
        return min(due, self._hub.now() + _RECHECK_PULL_SECRET) if delivered else due

    def _discovery(self, registry: Registry) -> Condition | None:
        """The last outcome for the present spec, which after a restart is the stored one."""
        outcomes = self._discovered.get(registry.key), registry.status.condition(conditions.DISCOVERED)
        current = (one for one in outcomes if one and one.observed_generation == registry.metadata.generation)
        return next(current, None)

    async def _ping(self, registry: Registry) -> datetime:
        """Returns when the next one is due. A pull Secret is followed more often than the registry should be asked."""
        last = self._pinged.get(registry.key)
        if last is None or edited(last[0], registry) or self._hub.now() >= last[1]:
            self._pinged.pop(registry.key, None)
            await (await self._registries.client_for(registry)).ping()
            self._pinged[registry.key] = last = registry, self._hub.now() + _RECHECK
        return last[1]
