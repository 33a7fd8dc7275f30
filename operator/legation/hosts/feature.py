"""The parts of the hosts feature, and which passes a changed object calls for."""

import asyncio
from datetime import datetime

from legation.api import times
from legation.api.base import Key, Object
from legation.api.host import AgentHost
from legation.api.hostclass import AgentHostClass, ManagedCluster
from legation.api.login import Login
from legation.api.route import AgentRoute
from legation.errors import Blocked
from legation.hub.attestation import Attestation
from legation.hub.dispatch import RunDispatch
from legation.hub.heartbeats import Heartbeat, Heartbeats
from legation.hub.installation import Installation
from legation.hub.host_records import HostRecords, StoredHost
from legation.hub.context import Hub
from legation.hub.watches import edited
from legation.hosts import metrics
from legation.hosts.launch_templates import LaunchTemplates, HostSettings
from legation.hosts.uninstall_guard import UninstallGuard
from legation.hosts.classes import ClassReconciler, WindowReconciler
from legation.hosts.clouds.pool import Clouds
from legation.hosts.clouds.provider import Provider, CloudRefusedError
from legation.hosts.clouds.registries import RegistryLogins
from legation.hosts.egress import Egress
from legation.hosts.machines import Machines
from legation.hosts.reconciler import HostReconciler
from legation.hosts.signatures import Signatures
from legation.hosts.sweep import Sweeper
from legation.hosts.upgrades import Upgrades


class Hosts:
    """Also the `Presence` that runs use."""

    def __init__(
        self,
        hub: Hub,
        records: HostRecords,
        heartbeats: Heartbeats,
        installation: Installation,
        attestation: Attestation,
        dispatch: RunDispatch,
        settings: HostSettings,
        *,
        release: str,
        local: Provider | None,
        hold: bool,
    ) -> None:
        self._hub = hub
        self._records = records
        self._clouds = clouds = Clouds(hub, installation, local)
        egress = Egress(hub, records, clouds)
        machines = Machines(hub, records, clouds, egress, settings.start_timeout)
        identities = RegistryLogins(hub.client, hub.namespace, settings.registry_identities)
        signatures = Signatures(installation, identities, settings.find_cosign)
        templates = LaunchTemplates(hub, installation, attestation, signatures, settings)
        upgrades = Upgrades(hub, records, signatures, settings.images, settings.upgrades)
        self._reconciler = HostReconciler(
            hub,
            records,
            heartbeats,
            templates,
            machines,
            upgrades,
            installation,
            dispatch,
            spire=attestation.enabled,
            hold=hold,
        )
        self._hosts = self._reconciler.queue
        self._classes = ClassReconciler(hub, clouds).queue
        self._windows = WindowReconciler(hub).queue
        self._sweeps = Sweeper(hub, records, clouds, egress, settings).queue
        census = UninstallGuard(hub, records, release).queue
        self.queues = [self._hosts, self._windows, census, *([] if hold else [self._classes, self._sweeps])]
        self._by_window = hub.cache.hosts.index(lambda host: host.window_key)
        self._by_namespace = hub.cache.hosts.index(lambda host: host.metadata.namespace)
        hub.cache.hosts.listen(self._host_changed)
        hub.cache.host_classes.listen(self._class_changed)
        hub.cache.windows.listen(self._window_changed)
        hub.cache.routes.listen(self._route_changed)
        hub.cache.agent_releases.listen(lambda *_: self._wake_all())
        hub.cache.trusts.listen(lambda *_: self._wake_all())
        records.informer.listen(self._record_changed)
        heartbeats.informer.listen(self._heartbeat_changed)
        dispatch.listen(self._runs_changed)

    def is_up_within(self, host: AgentHost, start: datetime, end: datetime) -> bool:
        return self._reconciler.is_up_within(host, start, end)

    async def cluster_login(self, host_class: AgentHostClass, cluster: ManagedCluster) -> Login:
        try:
            return await self._clouds.call(host_class.spec.account, lambda cloud: cloud.cluster_login(cluster))
        except CloudRefusedError as refusal:
            raise Blocked("CloudRefused", str(refusal)) from None

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for queue in self.queues:
                tasks.create_task(queue.run())
            tasks.create_task(metrics.keep_counting(self._hub, self._records))

    def _wake_all(self) -> None:
        for host in self._hub.cache.hosts:
            self._hosts.add(host.key)

    def _host_changed(self, key: Key, old: AgentHost | None, new: AgentHost | None) -> None:
        if edited(old, new) or (new is not None and new.status.phase is None):
            self._hosts.add(key)
        if old is not None and (new is None or new.class_key != old.class_key):  # it has made room in its class
            for other in self._hub.cache.hosts_by_class[old.class_key]:
                if other.status.phase == "Parked":
                    self._hosts.add(other.key)

    def _class_changed(self, key: Key, old: AgentHostClass | None, new: AgentHostClass | None) -> None:
        if edited(old, new):
            self._classes.add(key)
        for host in self._hub.cache.hosts_by_class[key]:
            self._hosts.add(host.key)

    def _window_changed(self, key: Key, old: Object | None, new: Object | None) -> None:
        if edited(old, new):
            self._windows.add(key)
            for host in self._by_window[key]:
                self._hosts.add(host.key)

    def _route_changed(self, key: Key, old: AgentRoute | None, new: AgentRoute | None) -> None:
        """A route that goes or narrows may free its range for a host that skipped it."""
        if old is not None:
            for host in self._by_namespace[key[0]]:
                if old.spec.range in host.status.ranges:
                    self._hosts.add(host.key)

    def _record_changed(self, _: Key, old: StoredHost | None, new: StoredHost | None) -> None:
        if stored := new or old:
            self._hosts.add(stored.value.host)
            if old and old.value.upgrade and old.value.upgrade != (new and new.value.upgrade):  # room, or a halt
                for other in self._by_namespace[stored.value.host[0]]:
                    if other.spec.agent_release_ref:
                        self._hosts.add(other.key)

    def _runs_changed(self, agent_id: str) -> None:
        if (record := self._records.get(agent_id)) and (record.upgrade or (record.machine and record.machine.ends_by)):
            self._hosts.add(record.host)

    def _heartbeat_changed(self, _: Key, old: Heartbeat | None, new: Heartbeat | None) -> None:
        """A plain heartbeat needs no pass: the one that is due when the last would have lapsed will see it."""
        now = times.now()
        if (
            old
            and new
            and old.is_fresh(now)
            and new.is_fresh(now)
            and (old.enrolment, old.report) == (new.enrolment, new.report)
        ):
            return
        if (heartbeat := new or old) and (record := self._records.get(heartbeat.agent_id)):
            self._hosts.add(record.host)
