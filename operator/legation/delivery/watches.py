"""Which Targets, Profiles, ReleaseBindings and Releases a changed object affects."""

from collections.abc import Callable, Iterable
from typing import Any

from legation.api import conditions, keys, names
from legation.api.base import Key
from legation.api.grant import ReferenceGrant
from legation.api.registry import Registry
from legation.api.release import Release
from legation.api.target import Target
from legation.delivery.graph import Graph
from legation.hub.cache import Cache
from legation.hub.reports import ReportSummary, join_state
from legation.hub.rollout_records import RolloutRecord
from legation.hub.secret_store import Stored
from legation.hub.watches import edited, on_edit
from legation.kube.controller import Watch

_IRRELEVANT = keys.ROTATE, keys.CREDENTIAL, keys.AUDIT_ID


class Watches:
    def __init__(self, cache: Cache, graph: Graph) -> None:
        self._cache = cache
        self._graph = graph

    def of_targets(self) -> list[Watch[Any]]:
        cache = self._cache
        return [
            *self._of_selection(lambda targets: targets),
            on_edit(cache.registries, lambda registry: cache.targets_by_registry.keys(registry.key)),
            Watch(cache.registries, lambda key, old, new: self._users_of(key) if _recovered(old, new) else ()),
            on_edit(cache.grants, self._users_of_granted_registries),
            Watch(cache.reports, lambda key, old, new: [key] if _for_charts(old) != _for_charts(new) else []),
        ]

    def of_bindings(self) -> list[Watch[Any]]:
        cache, by_target = self._cache, self._graph.bindings_by_target

        def into(grant: ReferenceGrant) -> list[Key]:
            return [binding.key for binding in cache.bindings if binding.target_key[0] == grant.key[0]]

        return [
            on_edit(cache.bindings),
            on_edit(cache.grants, into),
            # A binding's status depends on every Release of its Target, since another may supersede its own.
            *self._of_selection(lambda targets: (key for target in targets for key in by_target.keys(target))),
        ]

    def of_profiles(self) -> list[Watch[Any]]:
        cache, graph = self._cache, self._graph

        def from_granted_namespaces(grant: ReferenceGrant) -> list[Key]:
            return [key for origin in grant.spec.from_ for key in graph.profiles_in.keys(origin.namespace)]

        return [
            on_edit(cache.profiles),
            on_edit(cache.bindings, lambda binding: filter(None, [binding.profile_key])),
            on_edit(cache.grants, from_granted_namespaces),
            self._on_target(lambda key: [profile.key for profile in graph.profiles_near(key[0])]),
            *self._of_release(graph.profiles_by_release.keys),
        ]

    def of_releases(self) -> list[Watch[Any]]:
        return [
            *self._of_release(lambda key: [key]),
            on_edit(self._cache.profiles, lambda profile: [profile.release_key]),
            on_edit(self._cache.bindings, lambda binding: [] if binding.profile_key else [binding.release_key]),
            on_edit(self._cache.grants, lambda _: self._cache.releases.keys()),
        ]

    def reassigned(self, _: Key, old: Stored[RolloutRecord] | None, new: Stored[RolloutRecord] | None) -> list[Key]:
        """The Targets that a rollout's record now gives another revision."""
        if (either := new or old) is None:
            return []
        keys = self._graph.targets_of_release(either.value.release)
        if old is None or new is None:
            return list(keys)
        before, after = old.value.revisions_for(), new.value.revisions_for()
        targets = ((one.key, one.metadata.labels) for one in filter(None, map(self._cache.targets.get, keys)))
        return [target[0] for target in targets if before(*target) != after(*target)]

    def _of_selection(self, to_keys: Callable[[Iterable[Key]], Iterable[Key]]) -> list[Watch[Any]]:
        """Watches on whatever decides which Releases a Target gets. `to_keys` is given the affected Targets."""
        cache, graph = self._cache, self._graph
        return [
            self._on_target(lambda key: to_keys([key])),
            on_edit(cache.profiles, lambda profile: to_keys(graph.targets_of_profile(profile))),
            on_edit(cache.bindings, lambda binding: to_keys([] if binding.profile_key else [binding.target_key])),
            on_edit(cache.grants, lambda grant: to_keys(cache.targets_in.keys(grant.key[0]))),
            *self._of_release(lambda key: to_keys(graph.targets_of_release(key)), self._applies_at_once),
        ]

    def _applies_at_once(self, old: Release | None, new: Release | None) -> bool:
        """Whether an edit concerns a Release's Targets now, and not only when its rollout reaches them."""
        if not (old and new and old.is_gated and new.is_gated):
            return edited(old, new)

        def immediate(release: Release) -> object:
            candidate, spec = self._graph.candidate(release), release.spec
            problem = candidate.obstacle and str(candidate.obstacle)
            return candidate.unique_name, problem, spec.priority, spec.helm.keep_on_delete, release.wants_credential

        return immediate(old) != immediate(new)

    def _of_release(
        self,
        to_keys: Callable[[Key], Iterable[Key]],
        matters: Callable[[Release | None, Release | None], bool] = edited,
    ) -> list[Watch[Any]]:
        """Watches on a Release and on what it refers to. `to_keys` is given each affected Release."""
        cache, by_component = self._cache, self._cache.releases_by_component

        def for_each(releases: Iterable[Key]) -> list[Key]:
            return [key for release in releases for key in to_keys(release)]

        def into(grant: ReferenceGrant) -> list[Key]:
            return for_each(release.key for release in cache.releases if release.component_key[0] == grant.key[0])

        return [
            Watch(cache.releases, lambda key, old, new: to_keys(key) if matters(old, new) else ()),
            on_edit(cache.components, lambda component: for_each(by_component.keys(component.key))),
            on_edit(cache.grants, into),
        ]

    def _on_target(self, to_keys: Callable[[Key], Iterable[Key]]) -> Watch[Target]:
        return Watch(
            self._cache.targets, lambda key, old, new: to_keys(key) if _relevant(old) != _relevant(new) else ()
        )

    def _users_of(self, registry: Key) -> list[Key]:
        return self._cache.targets_by_registry.keys(registry)

    def _users_of_granted_registries(self, grant: ReferenceGrant) -> list[Key]:
        granted = (registry.key for registry in self._cache.registries if registry.key[0] == grant.key[0])
        return [target for registry in granted for target in self._users_of(registry)]


def _relevant(target: Target | None) -> object:
    """A rotation or a revocation is left out: it comes by way of the credential, and concerns no Profile."""
    if target is None:
        return None
    meta = target.metadata
    notes = {name: text for name, text in meta.annotations.items() if name not in _IRRELEVANT}
    return meta.uid, meta.generation, meta.deletion_timestamp, meta.labels, notes


def _for_charts(report: ReportSummary | None) -> object:
    """The part of a report that a Target's charts depend on."""
    states = report.releases if report else ()
    return join_state(report), [state for state in states if state.name.endswith(names.HANDOVER_SUFFIX)]


def _recovered(old: Registry | None, new: Registry | None) -> bool:
    before, after = (registry.status.condition(conditions.READY) if registry else None for registry in (old, new))
    return before is not None and after is not None and after.holds and not before.holds
