"""Keeps the entries of each host's node, and removes the node in an order that a live VM cannot undo."""

from datetime import datetime

from legation.api import spiffe, times
from legation.api.base import Key
from legation.hub.host_records import Node, HostRecord, HostRecords, StoredHost
from legation.kube.queue import WorkQueue
from legation.spire.domain import TrustDomain
from legation.spire.entries import Entries
from legation.spire.server import Entry

OWNER = "host-"


class NodeReconciler:
    def __init__(self, domain: TrustDomain, entries: Entries, records: HostRecords) -> None:
        self._domain = domain
        self._entries = entries
        self._records = records
        self.queue = WorkQueue("spire-nodes", self._reconcile, self.all_keys, max_backoff=10)
        records.informer.listen(self._record_changed)

    def all_keys(self) -> list[Key]:
        return [("", OWNER + record.agent_id) for record in self._records.all() if record.nodes]

    async def _reconcile(self, key: Key) -> datetime | None:
        record = self._records.get(key[1].removeprefix(OWNER))
        await self._entries.keep(key[1], self._wanted(record) if record else ())
        waits = [await self._remove(record, node) for node in record.nodes if node.ended] if record else []
        return min(filter(None, waits), default=None)

    def _wanted(self, record: HostRecord) -> list[Entry]:
        if (node := record.node) is None or not (node.token or node.selectors):
            return []
        settings, alias = self._domain.settings, spiffe.node(record.agent_id)
        parent, selectors = spiffe.SERVER, tuple(sorted(node.selectors))
        if node.token:
            parent = spiffe.joined(node.token)
            selectors = (f"spiffe_id:{spiffe.uri(settings.trust_domain, parent)}",)
        ours, lifetime = spiffe.host(record.agent_id, node.name), int(settings.host_token_ttl.total_seconds())
        agents = [Entry(ours, alias, (f"unix:uid:{uid}",), jwt_ttl=lifetime) for uid in settings.agent_uids]
        return [Entry(alias, parent, selectors), *agents]

    async def _remove(self, record: HostRecord, node: Node) -> datetime | None:
        """An evicted VM could attest afresh, so it stays banned until the cloud has confirmed that it is gone."""
        server, machine = self._domain.server, record.machine
        paths = [spiffe.joined(node.token)] if node.token else []
        if node.selectors:  # by selector, since the server's agent_path_template decides a cloud node's ID
            paths += [agent.path for agent in await server.agents(node.selectors)]
        if machine is not None and machine.name == node.machine and not machine.gone:
            for path in paths:
                await server.ban(path)
            return None
        evicted = [await server.evict(path) for path in paths]
        if node.machine is None and not any(evicted) and node.expires_at and times.now() < node.expires_at:
            return node.expires_at  # a person holds its token, which nothing can revoke, and may yet spend it
        await self._records.update(
            record.agent_id, lambda r: r.but(nodes=tuple(other for other in r.nodes if other.name != node.name))
        )
        return None

    def _record_changed(self, _: Key, old: StoredHost | None, new: StoredHost | None) -> None:
        for stored in filter(None, (old, new)):
            if stored.value.nodes:
                self.queue.add(("", OWNER + stored.value.agent_id))
