"""The parts of the spire feature that the leader runs, and the sweep that repairs whatever they missed."""

import asyncio
from datetime import datetime, timedelta

from legation.api import times
from legation.api.base import Key
from legation.hub.installation import Installation
from legation.hub.host_records import HostRecords
from legation.hub.context import Hub
from legation.kube.queue import WorkQueue
from legation.spire import nodes
from legation.spire.domain import TrustDomain
from legation.spire.entries import Entries
from legation.spire.registrar import Registrar, owner_of

_SWEEP: Key = ("", "entries")
_SWEEP_INTERVAL = timedelta(minutes=5)


class Spire:
    def __init__(self, hub: Hub, records: HostRecords, domain: TrustDomain, installation: Installation) -> None:
        self._entries = Entries(domain, installation)
        self._nodes = nodes.NodeReconciler(domain, self._entries, records)
        self._registrar = registrar = Registrar(hub, domain, self._entries)
        sweeps = WorkQueue("spire-sweep", self._sweep, lambda: [_SWEEP])
        self.queues = [registrar.queue, registrar.identities]
        if domain.enabled:
            self.queues += [self._nodes.queue, registrar.clusters.queue, sweeps]
        domain.listen(lambda: sweeps.add(_SWEEP))

    async def run(self) -> None:
        self._entries.doubt()  # another replica may have led meanwhile
        async with asyncio.TaskGroup() as tasks:
            for queue in self.queues:
                tasks.create_task(queue.run())

    async def _sweep(self, _: Key) -> datetime:
        self._entries.doubt()
        try:
            owners = await self._entries.owners()
        finally:  # each Target says whether the server is there
            for key in self._registrar.all_keys():
                self._registrar.queue.add(key)
        for key in {*self._nodes.all_keys(), *(("", owner) for owner in owners if owner.startswith(nodes.OWNER))}:
            self._nodes.queue.add(key)
        known = set(map(owner_of, self._registrar.all_keys()))
        for owner in owners:
            if not owner.startswith(nodes.OWNER) and owner not in known:
                await self._registrar.remove(owner)
        return times.now() + _SWEEP_INTERVAL
