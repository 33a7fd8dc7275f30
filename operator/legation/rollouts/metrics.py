"""How each Release fares, for Prometheus."""

from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily

from legation.api.release import Release
from legation.kube.informer import Informer


class ReleaseMetrics:
    def __init__(self, releases: Informer[Release]) -> None:
        self._releases = releases

    def collect(self) -> Iterator[GaugeMetricFamily]:
        targets = GaugeMetricFamily(
            "legation_release_targets",
            "A Release's Targets, as in its status.targets.",
            labels=["namespace", "release", "state"],
        )
        phases = GaugeMetricFamily(
            "legation_rollout_phase",
            "1 for the phase of a Release's rollout.",
            labels=["namespace", "release", "phase"],
        )
        for release in self._releases:
            for state, count in release.status.targets or ():
                targets.add_metric([*release.key, state], count)
            if rollout := release.status.rollout:
                phases.add_metric([*release.key, rollout.phase], 1)
        yield from (targets, phases)
