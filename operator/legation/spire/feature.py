"""SPIRE: hosts' nodes, workloads' entries, the server's cluster list, and the routes behind `legation spire`."""

from legation.api.base import Key
from legation.api.target import Target
from legation.api.workload import WorkloadIdentity
from legation.hub.attestation import Attestation
from legation.hub.audit import AuditTrail
from legation.hub.context import Hub
from legation.hub.feature import Feature, Rule
from legation.hub.installation import Installation
from legation.hub.reports import ReportSummary
from legation.hub.watches import on_change, on_edit
from legation.kube.controller import Controller, Hooks, Service, Watch
from legation.kube.lease import Handover
from legation.spire import admission, nodes, sweep
from legation.spire.admin import SpireAdmin
from legation.spire.admin_routes import AdminRoutes
from legation.spire.clusters import Clusters
from legation.spire.domain import TrustDomain
from legation.spire.entries import Entries
from legation.spire.registrar import Registrar
from legation.spire.settings import SpireSettings


def setup(
    hub: Hub, settings: SpireSettings | None, installation: Installation, trail: AuditTrail
) -> Feature[Attestation]:
    """With no `settings` SPIRE is off, which the objects that need it then say in their status."""
    cache, domain = hub.cache, TrustDomain(hub, settings)
    entries, clusters = Entries(domain, installation), Clusters(hub, domain)
    registrar, node_reconciler = Registrar(hub, domain, entries, clusters), nodes.NodeReconciler(domain, entries, hub)
    sweeper = sweep.Sweeper(hub, entries, registrar)

    def for_workloads(key: Key, old: ReportSummary | None, new: ReportSummary | None) -> list[Key]:
        before, after = (report and (report.workloads, report.workloads_omitted) for report in (old, new))
        return [key] if before != after and (target := cache.targets.get(key)) and target.spec.spire else []

    def swept_nodes(*_: object) -> set[Key]:
        owners = sweeper.swept.value[1] if sweeper.swept.value else []
        return {*node_reconciler.all_keys(), *(("", owner) for owner in owners if owner.startswith(nodes.OWNER))}

    def on_elected(_: Handover) -> None:
        entries.invalidate()  # another replica may have led meanwhile
        hub.results.workloads_registered.clear()

    controllers = [
        Controller(
            name="spire-targets",
            watches=[
                on_edit(cache.targets, lambda target: [target.key] if target.spec.spire else []),
                on_edit(cache.identities, lambda identity: registrar.targets_in.keys(identity.key[0])),
                Watch(cache.reports, for_workloads),
                Watch(clusters.outcome, lambda *_: registrar.all_keys()),
                Watch(sweeper.swept, lambda *_: registrar.all_keys()),
            ],
            all_keys=registrar.all_keys,
            reconcile=registrar.reconcile_target,
            workers=4,  # the server writes one entry at a time, and a host that is starting waits in the same line
            group_workers=2,
            is_urgent=registrar.is_urgent,
        ),
        Controller(
            name="spire-identities",
            watches=[
                on_edit(cache.identities, lambda identity: registrar.identities_in.keys(identity.key[0])),
                on_edit(cache.targets, lambda one: registrar.identities_in.keys(one.key[0]) if one.spec.spire else []),
            ],
            all_keys=cache.identities.keys,
            reconcile=registrar.reconcile_identity,
            on_failure=hub.status.show_refusals(cache.identities),
            workers=4,
        ),
    ]
    if domain.enabled:
        controllers += [
            Controller(
                name="spire-nodes",
                watches=[
                    on_change(hub.host_records.informer, lambda stored: nodes.keys_of(stored.value)),
                    Watch(sweeper.swept, swept_nodes),
                ],
                all_keys=node_reconciler.all_keys,
                reconcile=node_reconciler.reconcile,
                is_urgent=node_reconciler.is_urgent,
                max_backoff=10,
            ),
            Controller(
                name="spire-sweep",
                watches=[Watch(domain.published, lambda *_: [sweep.KEY])],
                all_keys=lambda: [sweep.KEY],
                reconcile=sweeper.reconcile,
            ),
        ]
    return Feature(
        provides=domain,
        controllers=[*controllers, clusters.controller()] if clusters.is_ours else controllers,
        rules=[Rule(Target, admission.check_target), Rule(WorkloadIdentity, admission.check_identity)],
        routes=AdminRoutes(hub, SpireAdmin(domain), trail).routes(),
        services=[Service(domain.run, leader_only=False, runs_on_hold=True)],
        hooks=Hooks(on_elected=on_elected, on_exit=domain.close),
    )
