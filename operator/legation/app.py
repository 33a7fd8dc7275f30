"""The operator's wiring: the one place that knows every part."""

import asyncio
import gc
import logging
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from pathlib import Path
from time import monotonic

from prometheus_client import REGISTRY

from legation import __version__
from legation.admission.certificate import Certificate
from legation.changes.admission import ChangeRules
from legation.delivery.admission import DeliveryRules
from legation.hosts.admission import HostRules
from legation.runs.admission import RunRules
from legation.admission.webhook import Webhook
from legation.api import times
from legation.changes.records import ChangeSettings, ChangeRecords
from legation.changes.dispatcher import ChangeDispatcher
from legation.changes.logins import Logins
from legation.changes.readiness import Readiness
from legation.changes.reconciler import ChangeReconciler
from legation.credentials.metrics import TokenMetrics
from legation.credentials.reconciler import CredentialReconciler
from legation.credentials.settings import HubAccess
from legation.delivery import watches
from legation.delivery.bindings import BindingReconcilers
from legation.delivery.graph import Graph
from legation.delivery.reconciler import DeliveryReconciler
from legation.hub.heartbeats import Heartbeats
from legation.hub.host_records import HostRecords
from legation.hub.context import Hub
from legation.spire.admin_routes import AdminRoutes
from legation.gateway.routes import AgentRoutes
from legation.gateway.server import Gateway
from legation.hosts.launch_templates import HostSettings
from legation.hosts.clouds.provider import Provider
from legation.hosts.clouds.registries import RegistryLogins
from legation.hosts.clouds.registry_provider import RegistryIdentity
from legation.hosts.feature import Hosts
from legation.kube import health
from legation.kube.client import Client
from legation.kube.lease import Election, Handover
from legation.runs.feature import Runs
from legation.runs.placement import RunSettings
from legation.spire.admin import SpireAdmin
from legation.spire.domain import TrustDomain
from legation.spire.feature import Spire
from legation.spire.settings import SpireSettings
from legation.trust.installation_secret import GatewaySettings, InstallationSecret
from legation.trust.agent_settings import AgentSettings
from legation.trust.reconciler import TrustReconciler

log = logging.getLogger(__name__)

_SILENT_WATCH_SECONDS = 120
_STUCK_PASS_SECONDS = 900


@dataclass(frozen=True)
class Settings:
    name: str
    """The Helm release's name, which the Lease, the webhook's configuration and its Secret are named for."""
    namespace: str
    pod: str
    service_account_dir: Path
    hub: HubAccess | None
    hold: bool
    listen: str
    health_port: int
    webhook_port: int
    webhook_hosts: list[str]
    own_certificate: bool
    gateway: GatewaySettings
    gateway_port: int
    hosts: HostSettings
    spire: SpireSettings | None
    runs: RunSettings
    changes: ChangeSettings
    registry_identities: list[RegistryIdentity]
    local_cloud: Provider | None
    kubelet: Callable[[Client], Coroutine[None, None, None]] | None
    """The sandbox's stand-in, for the worker's Jobs."""


class Operator:
    def __init__(self, settings: Settings, client: Client) -> None:
        self._settings = settings
        self._fleet = fleet = Hub(client, settings.namespace)
        self._election = Election(client, (settings.namespace, settings.name), settings.pod)
        self._credentials = CredentialReconciler(fleet, settings.hub, hold=settings.hold)
        graph = Graph(fleet)
        self._domain = domain = TrustDomain(fleet, settings.spire)
        self._delivery = DeliveryReconciler(fleet, graph, domain)
        cloud_logins = RegistryLogins(client, settings.namespace, settings.registry_identities)
        self._delivery.registries.cloud_logins = cloud_logins
        domain.listen(self._delivery.spire_changed)
        self._credentials.deliveries, self._delivery.credentials = self._delivery, self._credentials
        bindings = BindingReconcilers(fleet, graph)
        watches.connect(fleet, graph, self._delivery, bindings)
        self._plain_queues = [self._delivery.registries.queue, bindings.profiles, bindings.bindings, bindings.releases]
        self._identity = InstallationSecret(fleet, settings.name, settings.gateway, hold=settings.hold)
        self._trusted = trust = AgentSettings(fleet, self._identity, attested_only=domain.required, hold=settings.hold)
        records, heartbeats = HostRecords(fleet), Heartbeats(fleet)
        self._runs = runs = Runs(
            fleet, records, heartbeats, trust, domain, settings.runs, release=settings.name, hold=settings.hold
        )
        rotating = TrustReconciler(
            fleet, self._identity, trust, records, heartbeats, self._credentials.lag, runs.bookings
        )
        self._plain_queues.append(rotating.queue)
        local, dispatch = settings.local_cloud, runs.dispatch
        self._hosts = Hosts(
            fleet,
            records,
            heartbeats,
            trust,
            domain,
            dispatch,
            settings.hosts,
            release=settings.name,
            local=local,
            hold=settings.hold,
        )
        runs.placement.presence = self._hosts
        dossiers, logins = ChangeRecords(fleet), Logins(fleet, settings.changes)
        errands = ChangeDispatcher(fleet, dossiers, logins, domain, hold=settings.hold)
        self._changes = ChangeReconciler(fleet, dossiers, logins, settings.changes)
        self._plain_queues.append(self._changes.queue)
        self._plain_queues.append(Readiness(fleet, dossiers, logins).queue)
        self._spire = Spire(fleet, records, domain, trust)
        routes, people = (
            AgentRoutes(fleet, records, heartbeats, trust, domain, dispatch, errands),
            AdminRoutes(fleet, settings.name, SpireAdmin(domain)),
        )
        self._gateway = Gateway(routes, people, self._identity.tls, (settings.listen, settings.gateway_port))
        host_rules = HostRules(fleet, trust, offers_local=local is not None, spire=domain.enabled)
        self._certificate = Certificate(
            fleet,
            (settings.namespace, f"{settings.name}-webhook-tls"),
            settings.name,
            settings.webhook_hosts,
            managed=settings.own_certificate,
        )
        ca_file = str(settings.service_account_dir / "ca.crt")
        self._webhook = Webhook(
            fleet,
            DeliveryRules(fleet, cloud_logins),
            host_rules,
            RunRules(dispatch),
            ChangeRules(fleet, enabled=settings.changes.enabled, hold=settings.hold),
            self._certificate.tls,
            (settings.listen, settings.webhook_port),
            ca_file,
        )
        REGISTRY.register(TokenMetrics(fleet.targets))

    async def run(self) -> None:
        try:
            await self._serve()
        finally:
            await self._changes.finish()
            await self._domain.close()

    async def _serve(self) -> None:
        settings, fleet = self._settings, self._fleet
        quarantine = self._credentials.identities.quarantine
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(
                health.serve(settings.listen, settings.health_port, live=self._stuck, ready=self._unready)
            )
            for store in fleet.stores:
                tasks.create_task(store.run())
            for store in fleet.stores:
                await store.synced.wait()
            quarantine.start_watching(times.now())
            gc.freeze()  # what exists now lives for good, so the collector need not walk it again and again
            tasks.create_task(fleet.events.run())
            tasks.create_task(self._certificate.queue.run())
            tasks.create_task(self._identity.queue.run())
            tasks.create_task(self._trusted.queue.run())
            tasks.create_task(self._domain.run())
            tasks.create_task(self._serve_gateway())
            tasks.create_task(self._election.run(self._lead, lambda: quarantine.note(times.now())))
            await self._certificate.loaded.wait()
            await self._webhook.run()
            raise asyncio.CancelledError  # the signal that Kopf caught is meant for every task

    async def _serve_gateway(self) -> None:
        await self._identity.loaded.wait()
        await self._gateway.run()

    async def _lead(self, handover: Handover) -> None:
        # From here on our own writes keep the cache right, but it may lack some of the last leader's.
        await asyncio.gather(*(store.catch_up() for store in self._fleet.stores))
        self._credentials.identities.quarantine.take_over(handover)
        async with asyncio.TaskGroup() as tasks:
            if not self._settings.hold:
                tasks.create_task(self._delivery.run())
                tasks.create_task(self._spire.run())
                tasks.create_task(self._runs.reconciler.run())
                if self._settings.kubelet:
                    tasks.create_task(self._settings.kubelet(self._fleet.client))
                for queue in self._plain_queues:
                    tasks.create_task(queue.run())
            tasks.create_task(self._credentials.run())
            tasks.create_task(self._hosts.run())

    def _silent(self) -> str | None:
        for store in self._fleet.stores:
            if monotonic() - store.heard_at > _SILENT_WATCH_SECONDS:
                return f"the watch on {store.resource.plural} has not worked for {_SILENT_WATCH_SECONDS} s"
        return None

    def _stuck(self) -> str | None:
        """A restart cannot mend the API server, and the kubelet's back-off would outlast its outage."""
        if self._election.answered_for > _SILENT_WATCH_SECONDS and (silent := self._silent()):
            return silent
        for queue in (
            self._credentials.queue,
            self._delivery.queue,
            *self._plain_queues,
            *self._hosts.queues,
            *self._spire.queues,
            self._runs.queue,
        ):
            if queue.longest_pass() > _STUCK_PASS_SECONDS:
                return f"a pass of the {queue.name} queue has run for {_STUCK_PASS_SECONDS} s"
        return None

    def _unready(self) -> str | None:
        starting = None if self._webhook.listening else "the webhook is not listening yet"
        return self._silent() or self._stuck() or starting


async def run(settings: Settings) -> None:
    state = "on hold" if settings.hold else f"agent credentials {'on' if settings.hub else 'off'}"
    log.info("Legation %s is starting, %s", __version__, state)
    async with Client.in_cluster(settings.service_account_dir) as client:
        await Operator(settings, client).run()
