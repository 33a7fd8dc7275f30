"""The sweep, which reads the SPIRE server's entries anew.

Watches: whether the server answers. It also runs on a timer.

Writes: the removal of entries whose Target is gone. It publishes the owners that it found, which has every Target and
node reconciled against the fresh list.

Always holds: a sweep that cannot list the entries removes none, and none of a host's is removed here.
"""

from datetime import datetime, timedelta

from legation.api.base import Key
from legation.hub.context import Hub
from legation.hub.published import PublishedValue
from legation.spire import nodes
from legation.spire.entries import Entries
from legation.spire.registrar import Registrar, owner_of

KEY: Key = ("", "entries")
_INTERVAL = timedelta(minutes=5)


class Sweeper:
    def __init__(self, hub: Hub, entries: Entries, registrar: Registrar) -> None:
        self._hub = hub
        self._entries = entries
        self._registrar = registrar
        self.swept = PublishedValue[tuple[datetime, list[str]]]()
        """When the last sweep was, and the owners of our entries. There are none if the server did not answer."""

    async def reconcile(self, _: Key) -> datetime:
        self._entries.invalidate()
        owners: list[str] = []
        try:
            owners = await self._entries.owners()
        finally:  # also after a failure, so that each Target says whether the server is there
            self.swept.set((self._hub.now(), owners))
        known = set(map(owner_of, self._registrar.all_keys()))
        for owner in owners:
            if not owner.startswith(nodes.OWNER) and owner not in known:
                await self._registrar.remove(owner)
        return self._hub.now() + _INTERVAL
