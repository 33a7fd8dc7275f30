"""How a delivered Release fares on its cluster, from the agent's report. No I/O.

Only a connected agent's report of the very wrapper chart that was last pushed makes a Release healthy or failed.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from legation.api import conditions, times
from legation.api.base import Condition
from legation.api.release import Release
from legation.api.rollout import PROGRESS_DEADLINE, Health
from legation.api.target import RenderedRelease, Target
from legation.hub.reports import ReportSummary, is_connected
from legation.reasons import Reason

_PASSING = frozenset(
    {
        "not ready",
        "Progressing",
        "ProgressingWithRetry",
        "DependencyNotReady",
        "HealthCheckCanceled",
        "WorkloadNotReady",
    }
)
"""The reported reasons that every install goes through. Any other is Flux's word for a failure."""


@dataclass(frozen=True, slots=True)
class Assessment:
    health: Health
    message: str | None = None
    chart_version: str | None = None
    since: datetime | None = None
    """When it began to be not ready, if that is all that is wrong."""
    fails_at: datetime | None = None
    last_failure: datetime | None = None

    def shown_in(self, rendered: RenderedRelease) -> RenderedRelease:
        found = {"health": self.health, "message": self.message, "chart_version": self.chart_version}
        return rendered.model_copy(update={**found, "progressing_since": self.since})


def assess(
    rendered: RenderedRelease, release: Release | None, target: Target, report: ReportSummary | None, now: datetime
) -> Assessment:
    """The Target's status is what remembers when the deadline began. If that is erased, the deadline starts again."""
    shown = target.status.delivery.releases if target.status.delivery else ()
    stored = next((entry for entry in shown if entry.name == rendered.name), None)
    state = report.release(rendered.name) if report else None
    version = (state.chart_version or (stored.chart_version if stored else None)) if state else None
    if target.revoked or not is_connected(report, now):
        return Assessment("Unknown", "The agent is not connected.", version)
    if state is None or state.revision != rendered.revision:
        state, lack = None, f"The cluster has not taken up version {rendered.revision} of the wrapper chart."
    elif state.problem is None:
        return Assessment("Healthy", None, version, last_failure=state.last_failure)
    else:
        lack = f"{state.problem}: {state.message}" if state.message else state.problem
        if state.problem not in _PASSING:
            return Assessment("Failed", lack, version, last_failure=state.last_failure)
    is_same = stored is not None and stored.revision == rendered.revision
    since = (stored.progressing_since if stored and is_same else None) or now.replace(microsecond=0)
    deadline = release.spec.rollout.progress_deadline if release and release.spec.rollout else PROGRESS_DEADLINE
    fails_at, last_failure = since + times.parse_duration(deadline), state.last_failure if state else None
    if now >= fails_at:
        return Assessment("Failed", overdue(deadline, lack), version, since, None, last_failure)
    return Assessment("Progressing", lack, version, since, fails_at, last_failure)


def overdue(deadline: str, lack: str) -> str:
    return f"It was not healthy within {deadline}. {lack}"


def summary(releases: Sequence[RenderedRelease]) -> Condition:
    """A Target's ReleasesHealthy."""
    kind = conditions.RELEASES_HEALTHY
    if failed := [f"Release {one.release}: {one.message}" for one in releases if one.health == "Failed"]:
        return conditions.false(kind, Reason.RELEASE_FAILED, " ".join(failed))
    if any(one.health == "Unknown" for one in releases):
        return conditions.unknown(kind, Reason.NOT_CONNECTED, "The agent is not connected.")
    if coming := [one.name for one in releases if one.health == "Progressing"]:
        return conditions.unknown(kind, Reason.INSTALLING, f"Not ready yet: {', '.join(coming[:20])}.")
    return conditions.true(kind, Reason.HEALTHY, "Every Release is healthy.")
