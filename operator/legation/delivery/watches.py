"""Which passes a changed object calls for."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from legation.api import keys
from legation.api.base import Key, Object
from legation.api.binding import Profile, ReleaseBinding
from legation.api.grant import ReferenceGrant
from legation.api.target import Target
from legation.delivery.bindings import BindingReconcilers
from legation.delivery.graph import Graph
from legation.delivery.records import DeliveryRecord
from legation.delivery.reconciler import DeliveryReconciler
from legation.hub.context import Hub
from legation.hub.watches import edited
from legation.kube.informer import Informer

Kind = TypeVar("Kind", bound=Object)


def _on_edit(store: Informer[Kind], act: Callable[[Kind], None]) -> None:
    """Act on the old and on the new form, since a reference that was removed matters as much as one that was added."""

    def changed(_: Key, old: Kind | None, new: Kind | None) -> None:
        if edited(old, new):
            for form in filter(None, (old, new)):
                act(form)

    store.listen(changed)


def _for_delivery(target: Target | None) -> object:
    """A rotation or a revocation is left out: it comes by way of the credential, and concerns no Profile."""
    if target is None:
        return None
    meta = target.metadata
    notes = {name: text for name, text in meta.annotations.items() if name not in (keys.ROTATE, keys.CREDENTIAL)}
    return meta.uid, meta.generation, meta.deletion_timestamp, meta.labels, notes


def connect(hub: Hub, graph: Graph, delivery: DeliveryReconciler, queues: BindingReconcilers) -> None:
    def targets(affected: Iterable[Key]) -> None:
        for key in affected:
            delivery.queue.add(key)
            for bound in graph.bindings_by_target[key]:
                queues.bindings.add(bound.key)

    def target(key: Key, old: Target | None, new: Target | None) -> None:
        if _for_delivery(old) != _for_delivery(new):
            targets([key])
            for near in graph.profiles_near(key[0]):
                queues.profiles.add(near.key)

    def release(key: Key) -> None:
        queues.releases.add(key)
        targets(graph.targets_of_release(key))
        for user in graph.profiles_by_release[key]:
            queues.profiles.add(user.key)

    def component(changed: Object) -> None:
        for user in graph.releases_by_component[changed.key]:
            release(user.key)

    def profile(changed: Profile) -> None:
        queues.profiles.add(changed.key)
        targets(selected.key for selected in graph.targets_of_profile(changed))

    def binding(changed: ReleaseBinding) -> None:
        queues.bindings.add(changed.key)
        if changed.profile_key:
            queues.profiles.add(changed.profile_key)
        else:
            targets([changed.target_key])

    def grant(changed: ReferenceGrant) -> None:
        namespace = changed.metadata.namespace
        targets(exposed.key for exposed in hub.cache.targets_in[namespace])
        for origin in changed.spec.from_:
            for user in graph.profiles_in[origin.namespace]:
                queues.profiles.add(user.key)
        for bound in hub.cache.bindings:
            if bound.target_key[0] == namespace:
                queues.bindings.add(bound.key)
        for registry in hub.cache.registries:
            if registry.metadata.namespace == namespace:
                delivery.registry_changed(registry.key)
        for referrer in hub.cache.releases:
            if referrer.component_key[0] == namespace:
                release(referrer.key)

    hub.cache.targets.listen(target)
    _on_edit(hub.cache.releases, lambda changed: release(changed.key))
    _on_edit(hub.cache.components, component)
    _on_edit(hub.cache.profiles, profile)
    _on_edit(hub.cache.bindings, binding)
    _on_edit(hub.cache.grants, grant)
    _on_edit(hub.cache.registries, lambda changed: delivery.registry_changed(changed.key))

    def record_changed(_: Key, old: tuple[str, DeliveryRecord] | None, new: tuple[str, DeliveryRecord] | None) -> None:
        if old is not None and new is None:
            delivery.queue.add(old[1].target)

    delivery.records.informer.listen(record_changed)
