"""Which AgentHosts a changed object affects."""

from typing import Any

from legation.api.base import Key
from legation.api.host import AgentHost
from legation.api.route import AgentRoute
from legation.hub.context import Hub
from legation.hub.heartbeats import Heartbeat
from legation.hub.host_records import StoredHost
from legation.hub.run_records import RunRecord
from legation.hub.secret_store import Stored
from legation.hub.watches import on_change, on_edit, on_missing_phase
from legation.kube.controller import Watch


def of_hosts(hub: Hub) -> list[Watch[Any]]:
    cache, records = hub.cache, hub.host_records
    by_window = cache.hosts.index(lambda host: host.window_key)
    by_namespace = cache.hosts.index(lambda host: host.metadata.namespace)

    def for_room_in_class(_: Key, old: AgentHost | None, new: AgentHost | None) -> list[Key]:
        if old is None or (new is not None and new.class_key == old.class_key):
            return []
        return [other.key for other in cache.hosts_by_class[old.class_key] if other.status.phase == "Parked"]

    def for_freed_range(key: Key, old: AgentRoute | None, _: AgentRoute | None) -> list[Key]:
        """A route that goes or narrows may free its range for a host that skipped it."""
        return [host.key for host in by_namespace[key[0]] if old.spec.range in host.status.ranges] if old else []

    def for_upgrade_batch(_: Key, old: StoredHost | None, new: StoredHost | None) -> list[Key]:
        """An upgrade that ends makes room for the next, and one that fails halts the others."""
        if not old or not old.value.upgrade or old.value.upgrade == (new and new.value.upgrade):
            return []
        return [host.key for host in by_namespace[old.value.host[0]] if host.spec.agent_release_ref]

    def for_draining(stored: Stored[RunRecord]) -> list[Key]:
        record = records.get(stored.value.agent_id) if stored.value.agent_id else None
        return [record.host] if record and (record.upgrade or (record.machine and record.machine.ends_by)) else []

    def for_heartbeat(_: Key, old: Heartbeat | None, new: Heartbeat | None) -> list[Key]:
        """A plain heartbeat needs no reconcile: the one that is due when the last would be overdue will see it."""
        now = hub.now()
        in_time = old and new and old.is_fresh(now) and new.is_fresh(now)
        if old and new and in_time and (old.enrolment, old.report) == (new.enrolment, new.report):
            return []
        record = records.get(heartbeat.agent_id) if (heartbeat := new or old) else None
        return [record.host] if record else []

    return [
        on_edit(cache.hosts),
        on_missing_phase(cache.hosts),
        Watch(cache.hosts, for_room_in_class),
        Watch(cache.host_classes, lambda key, *_: cache.hosts_by_class.keys(key)),
        on_edit(cache.windows, lambda window: by_window.keys(window.key)),
        Watch(cache.routes, for_freed_range),
        Watch(cache.agent_releases, lambda *_: cache.hosts.keys()),
        Watch(cache.trusts, lambda *_: cache.hosts.keys()),
        on_change(records.informer, lambda stored: [stored.value.host]),
        Watch(records.informer, for_upgrade_batch),
        Watch(hub.heartbeats.informer, for_heartbeat),
        on_change(hub.run_records.informer, for_draining),
    ]
