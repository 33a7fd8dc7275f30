"""When a host is meant to be up. This is the `HostAvailability` that runs use."""

from datetime import datetime

from legation.api.host import AgentHost
from legation.api.hostclass import AgentHostClass, ManagedCluster, Network
from legation.api.login import Login
from legation.api.schedule import Schedule
from legation.errors import Blocked, Stalled, Waiting
from legation.hosts import lifecycle
from legation.hosts.clouds.pool import CloudPool
from legation.hosts.clouds.provider import CloudBusyError
from legation.hosts.launch_templates import LaunchTemplates
from legation.hub.context import Hub
from legation.hub.host_records import HostRecord
from legation.reasons import Reason


class Availability:
    def __init__(self, hub: Hub, templates: LaunchTemplates, pool: CloudPool) -> None:
        self._hub = hub
        self._templates = templates
        self._pool = pool

    def desired_state(self, host: AgentHost, record: HostRecord, now: datetime) -> lifecycle.DesiredState:
        if (key := host.window_key) is None:
            return lifecycle.without_window(host.spec.lifecycle, record.order, now)
        if (window := self._hub.cache.windows.get(key)) is None:
            raise Waiting(
                Reason.WINDOW_NOT_FOUND, f"ChangeWindow {key[1]} does not exist; create it or correct windowRef."
            )
        try:
            return lifecycle.with_window(host.spec.lifecycle, Schedule.of(window.spec), record.order, now)
        except Blocked as error:
            raise error.reworded(f"ChangeWindow {key[1]}: {error}.") from None

    def is_up_within(self, host: AgentHost, start: datetime, end: datetime) -> bool:
        record = self._hub.host_records.get(host.agent_id) or HostRecord(host=host.key, host_uid=host.metadata.uid)
        if host.revoked or host.metadata.deletion_timestamp or record.fault is not None:
            return False
        if host.class_key is None:
            return record.agent is not None
        if record.machine is None and start <= self._hub.now():
            self._templates.of(host, record)  # raises if no VM can be launched
        desired = self.desired_state(host, record, start)
        return desired.open or (desired.next_up is not None and desired.next_up < end)

    async def cluster_login(self, host_class: AgentHostClass, cluster: ManagedCluster, origin: Network | None) -> Login:
        try:
            return await self._pool.call(host_class.spec.account, lambda cloud: cloud.cluster_login(cluster, origin))
        except CloudBusyError:
            raise
        except Blocked as error:  # such as the class's missing Secret, which the run's status would otherwise not name
            raise Stalled(error.reason, str(error)) from None
