"""Delivery: which Releases each Target gets, and its charts in the registry."""

from legation.api.base import Condition, Key
from legation.api.grant import ReferenceGrant
from legation.api.registry import Registry
from legation.api.release import ComponentVersion, Release
from legation.api.target import Target
from legation.delivery import discovery
from legation.delivery.admission import DeliveryRules
from legation.delivery.bindings import BindingReconcilers
from legation.delivery.delivery_keys import DeliveryKeys
from legation.delivery.graph import Graph
from legation.delivery.placement import GraphPlacement
from legation.delivery.pull_secrets import PullSecrets
from legation.delivery.reconciler import DeliveryReconciler
from legation.delivery.records import DeliveryRecords
from legation.delivery.registries import Registries
from legation.delivery.registry_status import RegistryReconciler
from legation.delivery.reinstalls import ReinstallWarnings
from legation.delivery.watches import Watches
from legation.hub.attestation import Attestation
from legation.hub.checkpoints import Checkpoints
from legation.hub.cloud_logins import CloudLogins
from legation.hub.context import Hub
from legation.hub.feature import Feature, Rule
from legation.hub.placement import Placement
from legation.hub.published import Published
from legation.hub.revisions import Revision
from legation.hub.secret_store import Stored
from legation.hub.watches import on_change, on_edit
from legation.kube.controller import Controller, Hooks, Service, Watch
from legation.kube.lease import Handover


def setup(
    hub: Hub, attestation: Attestation, cloud_logins: CloudLogins, checkpoints: Checkpoints
) -> Feature[Placement]:
    cache, results, show_refusals = hub.cache, hub.results, hub.status.show_refusals
    graph, records, delivery_keys = Graph(hub), DeliveryRecords(hub), DeliveryKeys(hub)
    registries, pull_secrets = Registries(hub, cloud_logins), PullSecrets(hub)
    charts = DeliveryReconciler(hub, graph, records, delivery_keys, registries, pull_secrets, attestation, checkpoints)
    bindings, watches, rules = BindingReconcilers(hub, graph), Watches(cache, graph), DeliveryRules(hub, cloud_logins)
    discovered, reinstalls = Published[Condition](), ReinstallWarnings(hub)

    def registry_of(key: Key) -> Key:
        target = cache.targets.get(key)
        return (target.registry_key if target else None) or (key[0], "")

    def with_spire(*_: object) -> list[Key]:
        return [target.key for target in cache.targets if target.spec.spire and target.registry_key]

    def awaiting(revision: Stored[Revision]) -> set[Key]:
        """A revision is stored before its record names it, unless both are being restored."""
        record = hub.rollouts.of(revision.value.release)
        is_named = record and any(hub.rollouts.revision(record, e.number) == revision.value for e in record.history)
        return graph.targets_of_release(revision.value.release) if is_named else set()

    def on_elected(_: Handover) -> None:
        results.deliveries.clear()
        results.withdrawals.clear()

    controllers = [
        Controller(
            name="withdrawals",
            watches=[on_change(records.informer, lambda entry: [entry.target])],
            all_keys=records.targets,
            reconcile=charts.publish_withdrawal,
        ),
        Controller(
            name="delivery",
            watches=[
                *watches.of_targets(),
                Watch(results.credentials),
                Watch(hub.rollouts.records.informer, watches.reassigned),
                on_change(hub.rollouts.revisions.informer, awaiting),
                Watch(attestation.published, with_spire),
                Watch(pull_secrets.login_ids, lambda key, *_: cache.targets_by_registry.keys(key)),
                Watch(delivery_keys.informer, lambda _, old, new: [old.target] if old and old != new else []),
                Watch(records.informer, lambda _, old, new: [old.target] if old and not new else []),
            ],
            all_keys=lambda: {*cache.targets.keys(), *records.targets(), *delivery_keys.targets()},
            reconcile=charts.reconcile,
            workers=64,
            group_of=registry_of,
            group_workers=16,
            max_backoff=60,
        ),
        Controller(
            name="registries",
            watches=[on_edit(cache.registries), Watch(discovered)],
            all_keys=cache.registries.keys,
            reconcile=RegistryReconciler(hub, registries, pull_secrets, discovered).reconcile,
            on_failure=show_refusals(cache.registries),
            group_workers=4,
            max_backoff=10,
        ),
        Controller(
            name="profiles",
            watches=watches.of_profiles(),
            all_keys=cache.profiles.keys,
            reconcile=bindings.reconcile_profile,
            on_failure=show_refusals(cache.profiles),
            workers=4,
        ),
        Controller(
            name="bindings",
            watches=watches.of_bindings(),
            all_keys=cache.bindings.keys,
            reconcile=bindings.reconcile_binding,
            on_failure=show_refusals(cache.bindings),
            workers=8,
        ),
        Controller(
            name="discovery",
            watches=[
                on_edit(cache.registries),
                Watch(cache.components, lambda _, old, new: discovery.registry_of(old) if old and not new else []),
            ],
            all_keys=cache.registries.keys,
            reconcile=discovery.Discoverer(hub, registries, discovered).reconcile,
            workers=4,
            group_workers=2,
            max_backoff=60,
        ),
    ]
    return Feature(
        provides=GraphPlacement(hub, graph, records, watches),
        controllers=controllers,
        rules=[
            Rule(Target, rules.target),
            Rule(Release, rules.release),
            Rule(ComponentVersion, rules.component),
            Rule(Release, reinstalls.release),
            Rule(ComponentVersion, reinstalls.component),
            Rule(Registry, rules.registry),
            Rule(ReferenceGrant, rules.grant),
        ],
        services=[Service(registries.close_when_cancelled)],
        hooks=Hooks(on_elected=on_elected),
    )
