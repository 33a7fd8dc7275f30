"""The list of features. Nothing else knows them all."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

from legation import __version__, handlers
from legation.admission.certificate import Certificate
from legation.admission.webhook import Webhook
from legation.api import times
from legation.audit import feature as audit
from legation.changes import feature as changes
from legation.credentials import feature as credentials
from legation.delivery import feature as delivery
from legation.gateway import feature as gateway
from legation.gateway.callers import Callers
from legation.gateway.cluster_agents import ClusterAgents
from legation.gateway.connections import Connections, raise_file_limit
from legation.gateway.server import Gateway
from legation.hosts import feature as hosts
from legation.hub.checkpoints import Checkpoints
from legation.hub.context import Hub
from legation.hub.feature import Feature
from legation.hub.installation import Installation
from legation.inspections import feature as inspections
from legation.kube import health
from legation.kube.client import Client
from legation.kube.controller import Service
from legation.kube.lease import Election
from legation.kube.manager import Manager
from legation.kube.timeline import Timeline
from legation.rollouts import feature as rollouts
from legation.runs import feature as runs
from legation.settings import ProcessSettings, Settings
from legation.spire import feature as spire
from legation.trust import feature as trust

log = logging.getLogger(__name__)


def set_up_features(hub: Hub, settings: Settings, timeline: Timeline) -> tuple[list[Feature[Any]], Installation]:
    """Admission rules are checked in this order. Delivery's come first, since they bound the size of a Target."""
    attested_only = settings.spire is not None and settings.spire.require_attestation
    trust_feature = trust.setup(hub, settings.gateway, attested_only=attested_only)
    audit_feature = audit.setup(hub, settings.audit)
    spire_feature = spire.setup(hub, settings.spire, installation := trust_feature.provides, audit_feature.provides)
    hosts_feature = hosts.setup(hub, settings.hosts, installation, attestation := spire_feature.provides)
    callers, (availability, cloud_logins) = Callers(hub, installation, attestation), hosts_feature.provides
    runs_feature = runs.setup(
        hub, settings.runs, settings.changes.proposal_life, installation, attestation, availability, callers
    )
    credentials_feature = credentials.setup(hub, settings.access)
    cluster_agents = ClusterAgents(hub, installation, credentials_feature.provides)
    changes_feature = changes.setup(hub, settings.changes, attestation, callers, cluster_agents)
    inspections_feature = inspections.setup(hub, cluster_agents, audit_feature.provides)
    delivery_feature = delivery.setup(hub, attestation, cloud_logins, Checkpoints(timeline, installation))
    return [
        delivery_feature,
        rollouts.setup(hub, delivery_feature.provides),
        credentials_feature,
        trust_feature,
        spire_feature,
        hosts_feature,
        runs_feature,
        changes_feature,
        inspections_feature,
        audit_feature,
        audit.setup_notifications(hub, settings.audit),
        gateway.setup(hub, installation, attestation, callers, runs_feature.provides, changes_feature.provides),
        gateway.setup_clusters(hub, cluster_agents, inspections_feature.provides, changes_feature.provides),
    ], installation


async def run(settings: Settings, plug_ins: Callable[[Hub], Sequence[Feature[Any]]] = lambda _: ()) -> None:
    """Run the operator until it is cancelled, or gets SIGTERM or SIGINT."""
    process, stop = settings.process, cast(asyncio.Task[None], asyncio.current_task()).cancel
    state = "on hold" if process.hold else f"agent credentials {'on' if settings.access else 'off'}"
    log.info("Legation %s is starting, %s", __version__, state)
    async with Client.in_cluster(process.service_account_dir) as client:
        timeline = Timeline(client, (process.namespace, process.name), stop, acknowledges=process.hold)
        await timeline.start()
        hub = Hub(
            client,
            process.name,
            process.namespace,
            times.now,
            hold=process.hold,
            timeline=timeline,
            workloads=bool(settings.spire),
        )
        features, installation = set_up_features(hub, settings, timeline)
        features += plug_ins(hub)
        features.append(servers := _servers(hub, process, features, installation, timeline))
        manager = Manager(
            Election(client, timeline, process.pod_name),
            hub.cache.informers,
            [controller for feature in features for controller in feature.controllers],
            [service for feature in features for service in feature.services],
            [feature.hooks for feature in features],
            hold=hub.hold,
            clock=hub.now,
            is_webhook_busy=servers.provides.is_busy,
        )
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(manager.run())
            await health.serve(
                process.listen, process.health_port, live=manager.why_not_alive, ready=manager.why_unready
            )


def _servers(
    hub: Hub, process: ProcessSettings, features: Sequence[Feature[Any]], installation: Installation, timeline: Timeline
) -> Feature[Webhook]:
    """What every replica runs: Kopf's watches, the webhook with all rules, and the gateway with all routes."""
    stop = cast(asyncio.Task[None], asyncio.current_task()).cancel
    certificate = Certificate(hub, process.webhook_host, managed=process.own_certificate)
    rules = [rule for feature in features for rule in feature.rules]
    webhook = Webhook(hub.client, rules, certificate.tls, (process.listen, process.webhook_port))
    routes = [route for feature in features for route in feature.routes]
    server = Gateway(
        routes,
        (process.listen, process.gateway_port),
        Connections(raise_file_limit()),
        Checkpoints(timeline, installation),
    )

    async def serve_webhook() -> None:
        await certificate.loaded.wait()
        await handlers.serve_admission(hub.cache, webhook, stop)

    async def serve_gateway() -> None:
        await server.run(await installation.serving_tls())

    always = partial(Service, leader_only=False, runs_on_hold=True)
    services = [
        always(hub.events.run),
        always(partial(handlers.watch, hub.cache, stop)),
        always(serve_webhook, why_unready=webhook.why_unready),
        always(serve_gateway),
    ]
    return Feature(provides=webhook, controllers=[certificate.controller()], services=services)
