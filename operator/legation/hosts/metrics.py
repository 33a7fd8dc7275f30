"""Metrics of hosts. Only the leader counts, so that replicas do not add up."""

import asyncio
import collections
import sys
from functools import partial
from time import monotonic
from typing import get_args

from prometheus_client import Counter, Gauge, Histogram

from legation.api.host import Phase
from legation.hosts import clouds
from legation.hub.context import Hub

TIME_TO_ONLINE = Histogram(
    "legation_host_time_to_online_seconds",
    "From the start of a launch to the agent's first heartbeat.",
    ["cloud"],
    buckets=(15, 30, 60, 90, 120, 180, 300, 450, 600, 900),
)
_LEAKS = Counter("legation_leaks_found_total", "Cloud resources that a sweep found with no owner.", ["cloud", "kind"])
# For the alert: the counter's series begins at 1, so `increase` would miss the first leak.
_LAST_LEAK = Gauge("legation_last_leak_timestamp_seconds", "When a sweep last found a leak.", ["cloud"])
_PHASES = Gauge("legation_hosts", "AgentHosts, by phase.", ["phase"])
_VM_TIME = Counter("legation_host_vm_seconds_total", "Time for which VMs have existed.", ["cloud", "class"])
_SDKS = Gauge("legation_cloud_sdk_loaded", "1 once a cloud's SDK takes up memory in this replica.", ["cloud"])
_TICK = 2


def track_sdks() -> None:
    for cloud in clouds.registered():
        if cloud.sdk_module:
            _SDKS.labels(cloud.name).set_function(partial(sys.modules.__contains__, cloud.sdk_module))


def count_leak(cloud: str, kind: str) -> None:
    _LEAKS.labels(cloud, kind).inc()
    _LAST_LEAK.labels(cloud).set_to_current_time()


async def keep_counting(hub: Hub) -> None:
    counted_at = monotonic()
    try:
        while True:
            phases = collections.Counter(host.status.phase for host in hub.cache.hosts)
            for phase in get_args(Phase):
                _PHASES.labels(phase).set(phases[phase])
            elapsed, counted_at = monotonic() - counted_at, monotonic()
            for machine in (record.machine for record in hub.host_records.all()):
                if machine and machine.accepted_at and not machine.gone:
                    _VM_TIME.labels(machine.template.account.cloud, machine.template.class_name).inc(elapsed)
            await asyncio.sleep(_TICK)
    finally:
        _PHASES.clear()
