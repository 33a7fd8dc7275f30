"""A TargetReport, as it is cached."""

import re
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import NamedTuple, Self

import orjson

from legation.api import names
from legation.api.base import LABEL, Json
from legation.api.report import Abilities, PullSecretState, ReleaseState, TargetReport
from legation.hub.child import Child
from legation.kube.resources import shared

_DEFAULT_HEARTBEAT = 60
_MISSED_HEARTBEATS = 3
_SHORTEST_SILENCE = timedelta(seconds=10)
_VOLATILE = dict.fromkeys(("resourceVersion", "generation", "managedFields"))
_BOOTSTRAP = re.compile(rf"({LABEL})/{re.escape(names.BOOTSTRAP)}")


@dataclass(frozen=True)
class JoinState:
    """What a Target's agent last reported of how its cluster is joined."""

    key_fingerprints: tuple[str, ...] | None = None
    """None for an agent that does not look for delivery keys."""
    flux_namespace: str | None = None
    """Where the bootstrap is, if the cluster has exactly one."""


class ReportedRelease(NamedTuple):
    name: str
    """Its uniqueName."""
    revision: str
    """The version of its wrapper chart."""
    problem: str | None
    """None if it is ready, or else the reason."""
    message: str = ""
    chart_version: str | None = None
    last_failure: datetime | None = None
    """When this revision last stopped being ready."""


@dataclass(frozen=True, slots=True)
class ReportSummary(Child):
    credential_id: str | None = None
    hub_digest: str = ""
    heard_at: datetime | None = None
    heartbeat: timedelta = timedelta(seconds=_DEFAULT_HEARTBEAT)
    releases: tuple[ReportedRelease, ...] = ()
    """Only ours."""
    pull_secret: PullSecretState | None = None
    joined: JoinState = field(default_factory=JoinState)
    workloads: str | None = None
    """As one text with spaces, since a fleet has very many. None if the agent has named none."""
    workloads_omitted: int = 0
    abilities: Abilities | None = None
    content_hash: int = 0
    """A hash of all that a heartbeat leaves as it is."""

    @classmethod
    def read(cls, body: Json, now: datetime, last: Self | None = None, *, workloads: bool = False) -> Self:
        sent = body.get("spec") or {}
        content_hash = hash(orjson.dumps([{**body["metadata"], **_VOLATILE}, {**sent, "lastReportTime": None}]))
        if last and last.content_hash == content_hash and (moment := sent.get("lastReportTime")):
            return replace(last, heard_at=min(datetime.fromisoformat(moment.upper()), now))
        spec = TargetReport.model_validate(body).spec
        before = {state.name: state for state in last.releases} if last else {}
        homes = [match[1] for state in spec.releases or () if (match := _BOOTSTRAP.fullmatch(state.name))]
        return cls.parse(
            body,
            content_hash=content_hash,
            credential_id=spec.credential_id,
            workloads=" ".join(spec.workloads) if workloads and spec.workloads is not None else None,
            workloads_omitted=spec.workloads_omitted or 0,
            pull_secret=shared(spec.pull_secret),
            abilities=shared(spec.abilities),
            joined=JoinState(spec.delivery_key_fingerprints, shared(homes[0]) if len(homes) == 1 else None),
            hub_digest=shared(spec.hub_digest or ""),
            # A report dated in the future must not keep a dead agent connected.
            heard_at=min(spec.last_report_time, now) if spec.last_report_time else None,
            heartbeat=shared(timedelta(seconds=spec.heartbeat_seconds or _DEFAULT_HEARTBEAT)),
            releases=tuple(
                _reported(state, before.get(state.name), now) for state in spec.releases or () if "/" not in state.name
            ),
        )

    @property
    def overdue_at(self) -> datetime | None:
        """When the agent stops counting as connected, unless it reports again."""
        return self.heard_at and self.heard_at + max(self.heartbeat * _MISSED_HEARTBEATS, _SHORTEST_SILENCE)

    @property
    def signing_key(self) -> str | None:
        return self.abilities.signing_key if self.abilities else None

    def release(self, name: str) -> ReportedRelease | None:
        return next((state for state in self.releases if state.name == name), None)


def _reported(state: ReleaseState, before: ReportedRelease | None, now: datetime) -> ReportedRelease:
    """A failure is noted as its report is read, so that none is lost between two reconciles, whatever the agent."""
    failures = [min(state.last_failure_time, now)] if state.last_failure_time else []
    if before and before.revision == state.revision:
        failures += filter(None, [now if before.problem is None and not state.ready else before.last_failure])
    problem = None if state.ready else state.reason or "not ready"
    last_failure = max(failures, default=None)
    return shared(
        ReportedRelease(state.name, state.revision, problem, state.message, state.chart_version, last_failure)
    )


def is_connected(report: ReportSummary | None, now: datetime) -> bool:
    return report is not None and (overdue_at := report.overdue_at) is not None and now < overdue_at


def join_state(report: ReportSummary | None) -> JoinState:
    return report.joined if report else JoinState()
