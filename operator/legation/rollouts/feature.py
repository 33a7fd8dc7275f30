"""Rollouts: a Release's revisions, the stages in which they reach its Targets, and its health."""

from collections.abc import Iterable

from prometheus_client import REGISTRY

from legation.api.base import Key
from legation.api.release import ComponentVersion, Release
from legation.api.target import Target
from legation.api.window import ChangeWindow
from legation.hub.context import Hub
from legation.hub.feature import Feature, Mutation, Rule
from legation.hub.placement import Placement
from legation.hub.reports import ReportSummary
from legation.hub.watches import on_change, on_edit
from legation.kube.controller import Controller, Watch
from legation.rollouts.admission import RolloutRules
from legation.rollouts.metrics import ReleaseMetrics
from legation.rollouts.reconciler import ReleaseReconciler

_GATHER_SECONDS = 0.1  # a reconcile looks at all of a Release's Targets, so their news is taken together


def setup(hub: Hub, placement: Placement) -> Feature[None]:
    cache, reconciler, rules = hub.cache, ReleaseReconciler(hub, placement), RolloutRules(hub)
    REGISTRY.register(ReleaseMetrics(cache.releases))

    def releases_of(target: Target) -> Iterable[Key]:
        return reconciler.unless_postponed(placement.releases_of(target))

    def on_target(key: Key, *_: object) -> Iterable[Key]:
        return releases_of(target) if (target := cache.targets.get(key)) else ()

    def on_report(key: Key, old: ReportSummary | None, new: ReportSummary | None) -> Iterable[Key]:
        """That an agent has come or gone is news that the Target's status brings."""
        return on_target(key) if (old and old.releases) != (new and new.releases) else ()

    def beside(window: ChangeWindow) -> list[Key]:
        return [release.key for release in cache.releases if release.spec.rollout and release.key[0] == window.key[0]]

    controller = Controller(
        name="releases",
        watches=[
            *placement.watches(),
            on_edit(cache.windows, beside),
            on_change(cache.targets, releases_of, delay=_GATHER_SECONDS),
            Watch(cache.reports, on_report, _GATHER_SECONDS),
            Watch(hub.results.deliveries, on_target, _GATHER_SECONDS),
            Watch(cache.releases, lambda key, _, new: [key] if new and not new.status.conditions else []),
            Watch(
                hub.rollouts.records.informer,
                lambda _, old, new: [one.value.release for one in (old, new) if one and not (old and new)],
            ),
        ],
        all_keys=reconciler.keys,
        reconcile=reconciler.reconcile,
        on_failure=hub.status.show_refusals(cache.releases),
        workers=4,
    )
    return Feature(
        provides=None,
        controllers=[controller],
        rules=[
            Mutation(Release, rules.stamps),
            Mutation(ComponentVersion, rules.component_stamps),
            Rule(Release, rules.release),
        ],
    )
