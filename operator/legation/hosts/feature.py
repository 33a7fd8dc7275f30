"""AgentHosts: their VMs, classes and windows, the sweep for leaks, and the guard on uninstalling."""

from functools import partial
from typing import NamedTuple

from legation.api.host import AgentHost
from legation.api.hostclass import AgentHostClass
from legation.api.window import ChangeWindow
from legation.hosts import metrics, watches
from legation.hosts.admission import HostRules
from legation.hosts.availability import Availability
from legation.hosts.classes import ClassReconciler, WindowReconciler
from legation.hosts.clouds.pool import THREADS, CloudPool
from legation.hosts.clouds.registries import RegistryLogins
from legation.hosts.egress import Egress
from legation.hosts.launch_templates import LaunchTemplates
from legation.hosts.machines import Machines
from legation.hosts.reconciler import HostReconciler
from legation.hosts.settings import HostSettings
from legation.hosts.signatures import Signatures
from legation.hosts.sweep import Sweeper
from legation.hosts.uninstall_guard import UninstallGuard
from legation.hosts.upgrades import Upgrades
from legation.hub.attestation import Attestation
from legation.hub.cloud_logins import CloudLogins
from legation.hub.context import Hub
from legation.hub.dispatch import HostAvailability
from legation.hub.feature import Feature, Rule
from legation.hub.installation import Installation
from legation.hub.watches import on_edit
from legation.kube.controller import Controller, Service, Watch


class Provided(NamedTuple):
    availability: HostAvailability
    cloud_logins: CloudLogins


def setup(hub: Hub, settings: HostSettings, installation: Installation, attestation: Attestation) -> Feature[Provided]:
    cache, records, show_refusals = hub.cache, hub.host_records, hub.status.show_refusals
    pool = CloudPool(hub, installation)
    egress = Egress(hub, records, pool)
    cloud_logins = RegistryLogins(hub.client, hub.namespace, settings.registry_identities, hub.now)
    signatures = Signatures(installation, cloud_logins, settings.find_cosign)
    templates = LaunchTemplates(hub, installation, attestation, signatures, settings)
    availability = Availability(hub, templates, pool)
    machines = Machines(hub, records, pool, egress, settings.start_timeout)
    upgrades = Upgrades(hub, records, signatures, settings.images, settings.upgrades)
    hosts = HostReconciler(hub, availability, templates, machines, upgrades, installation, spire=attestation.enabled)
    sweeper, guard = Sweeper(hub, records, pool, egress, settings), UninstallGuard(hub)
    classes = ClassReconciler(hub, pool)
    rules = HostRules(hub, installation, spire=attestation.enabled)
    metrics.track_sdks()
    controllers = [
        Controller(
            name="hosts",
            watches=watches.of_hosts(hub),
            all_keys=lambda: {*cache.hosts.keys(), *(record.host for record in records.all())},
            reconcile=hosts.reconcile,
            on_failure=show_refusals(cache.hosts),
            workers=16 * THREADS,
            group_of=hosts.group_of,
            group_workers=THREADS,
            is_urgent=hosts.is_urgent,
            max_backoff=15,
            runs_on_hold=True,
        ),
        Controller(
            name="classes",
            watches=[on_edit(cache.host_classes), Watch(cache.hosts, classes.for_host)],
            all_keys=cache.host_classes.keys,
            reconcile=classes.reconcile,
            on_failure=show_refusals(cache.host_classes),
            workers=8,
            max_backoff=120,
        ),
        Controller(
            name="windows",
            watches=[on_edit(cache.windows)],
            all_keys=cache.windows.keys,
            reconcile=WindowReconciler(hub).reconcile,
            on_failure=show_refusals(cache.windows),
            workers=4,
            runs_on_hold=True,
        ),
        Controller(
            name="sweeps",
            watches=sweeper.watches(),
            all_keys=sweeper.all_keys,
            reconcile=sweeper.reconcile,
            workers=4,
            max_backoff=min(settings.sweep_interval.total_seconds(), 300),
        ),
        Controller(
            name="census",
            watches=guard.watches(),
            all_keys=guard.all_keys,
            reconcile=guard.reconcile,
            max_backoff=5,
            runs_on_hold=True,
        ),
    ]
    return Feature(
        provides=Provided(availability, cloud_logins),
        controllers=controllers,
        rules=[Rule(AgentHost, rules.host), Rule(AgentHostClass, rules.host_class), Rule(ChangeWindow, rules.window)],
        services=[Service(partial(metrics.keep_counting, hub), runs_on_hold=True)],
    )
