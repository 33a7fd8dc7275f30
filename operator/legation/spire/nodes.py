"""The reconciler of each host's SPIRE node.

Watches: hosts' records.

Writes: the node's entries on the SPIRE server, bans and evictions there, and the record once a node is gone.

Always holds: a node stays banned until its VM is gone, so a live VM cannot undo its removal.
"""

from datetime import datetime

from legation.api import spiffe
from legation.api.base import Key
from legation.hub.context import Hub
from legation.hub.host_records import HostRecord, Node
from legation.spire.domain import TrustDomain
from legation.spire.entries import Entries
from legation.spire.server import Entry

OWNER = "host-"


class NodeReconciler:
    def __init__(self, domain: TrustDomain, entries: Entries, hub: Hub) -> None:
        self._hub = hub
        self._domain = domain
        self._entries = entries
        self._records = hub.host_records

    def all_keys(self) -> list[Key]:
        return [key for record in self._records.all() for key in keys_of(record)]

    def is_urgent(self, key: Key) -> bool:
        record = self._records.get(key[1].removeprefix(OWNER))
        return record is not None and record.node is None and self._records.is_cut_off(record)

    async def reconcile(self, key: Key) -> datetime | None:
        if self.is_urgent(key):
            await self._entries.delete_at_once(key[1])
        record = self._records.get(key[1].removeprefix(OWNER))
        await self._entries.replace(key[1], self._wanted(record) if record else ())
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
        if node.machine is None and not any(evicted) and node.expires_at and self._hub.now() < node.expires_at:
            return node.expires_at  # a person holds its token, which nothing can revoke, and may yet spend it
        await self._records.update(
            record.agent_id, lambda r: r.but(nodes=tuple(other for other in r.nodes if other.name != node.name))
        )
        return None


def keys_of(record: HostRecord) -> list[Key]:
    return [("", OWNER + record.agent_id)] if record.nodes else []
