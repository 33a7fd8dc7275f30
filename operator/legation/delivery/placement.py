"""Answers what rollouts asks of delivery, from the cache."""

from collections.abc import Sequence
from typing import Any

from legation.api.base import Key, Object
from legation.api.binding import ReleaseBinding
from legation.api.release import Artifact, Release
from legation.api.target import Target
from legation.delivery.graph import Graph
from legation.delivery.records import DeliveryRecords
from legation.delivery.selection import rank
from legation.delivery.watches import Watches
from legation.errors import Blocked
from legation.hub.context import Hub
from legation.hub.watches import edited
from legation.kube.controller import Watch


class GraphPlacement:
    def __init__(self, hub: Hub, graph: Graph, records: DeliveryRecords, watches: Watches) -> None:
        self._hub = hub
        self._graph = graph
        self._records = records
        self._watches = watches
        self.epoch = 0
        self._placed: dict[Key, list[Key]] = {}  # by Release
        cache = hub.cache
        cache.targets.listen(self._note_target)
        for informer in (cache.profiles, cache.releases, cache.components, cache.grants, cache.bindings):
            informer.listen(self._note_edit)
        for store in (hub.rollouts.records, hub.rollouts.revisions):
            store.informer.listen(self._note_change)

    def chart_of(self, release: Release) -> tuple[str, Artifact]:
        candidate = self._graph.candidate(release)
        if isinstance(candidate.chart, Blocked):
            raise candidate.chart
        return candidate.unique_name or "", candidate.chart

    def targets_of(self, release: Release) -> Sequence[Key]:
        if release.key not in self._placed:
            self._placed[release.key] = self._find_targets(release)
        return self._placed[release.key]

    def _find_targets(self, release: Release) -> list[Key]:
        graph, cache = self._graph, self._hub.cache
        found = {key for profile in graph.profiles_by_release[release.key] for key in graph.targets_of_profile(profile)}
        for binding in graph.own_bindings_by_release[release.key]:
            is_granted = self._hub.grants.may_refer(binding, Target, binding.target_key)
            if is_granted and cache.targets.get(binding.target_key):
                found.add(binding.target_key)
        return [key for key in sorted(found) if cache.targets[key].spec.render_registry_ref]

    def releases_of(self, target: Target) -> list[Key]:
        return self._graph.releases_of(target)

    def is_superseded(self, release: Release, target: Target) -> bool:
        own = self._graph.candidate(release).unique_name
        rivals = (other.release for other in self._graph.candidates(target) if own and other.unique_name == own)
        return any(rank(rival) < rank(release) for rival in rivals)

    def obstacle(self, release: Release, target: Target) -> Blocked | None:
        record = self._records.of(target.key)
        chosen = self._graph.select(target, record.releases if record else {}).chosen.values()
        return next((candidate.obstacle for candidate in chosen if candidate.release.key == release.key), None)

    def watches(self) -> Sequence[Watch[Any]]:
        return self._watches.of_releases()

    def _note_edit(self, _: Key, old: Object | None, new: Object | None) -> None:
        is_a_profiles = all(isinstance(one, ReleaseBinding) and one.profile_key for one in (old, new) if one)
        if edited(old, new) and not is_a_profiles:
            self.epoch += 1
            self._placed.clear()

    def _note_target(self, _: Key, old: Target | None, new: Target | None) -> None:
        before, after = (one and (one.metadata.labels, one.registry_key) for one in (old, new))
        if before != after:
            self._placed.clear()

    def _note_change(self, *_: object) -> None:
        self.epoch += 1
