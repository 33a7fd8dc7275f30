"""A TargetReport, as it is cached."""

import re
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Self

from legation.api import names
from legation.api.base import LABEL, Json
from legation.api.report import PullSecretState, TargetReport
from legation.hub.child import Child
from legation.kube.resources import shared

_DEFAULT_HEARTBEAT = 60
_BOOTSTRAP = re.compile(rf"({LABEL})/{re.escape(names.BOOTSTRAP)}")


@dataclass(frozen=True)
class JoinState:
    """What a Target's agent last reported of how its cluster is joined."""

    key_fingerprints: tuple[str, ...] | None = None
    """None for an agent that does not look for delivery keys."""
    flux_namespace: str | None = None
    """Where the bootstrap is, if the cluster has exactly one."""


@dataclass(frozen=True, slots=True)
class ReportSummary(Child):
    credential_id: str | None = None
    hub_digest: str = ""
    heard_at: datetime | None = None
    heartbeat: timedelta = timedelta(seconds=_DEFAULT_HEARTBEAT)
    releases: tuple[tuple[str, str, str | None], ...] = ()
    """For each Release of ours: its uniqueName, its revision, and None if it is ready or else what is wrong."""
    pull_secret: PullSecretState | None = None
    joined: JoinState = field(default_factory=JoinState)
    workloads: str | None = None
    """As one text with spaces, since a fleet has very many. None if the agent has named none."""
    workloads_omitted: int = 0

    @classmethod
    def read(cls, body: Json, now: datetime, *, workloads: bool = False) -> Self:
        spec = TargetReport.model_validate(body).spec
        homes = [match[1] for state in spec.releases or () if (match := _BOOTSTRAP.fullmatch(state.name))]
        return cls.parse(
            body,
            credential_id=spec.credential_id,
            workloads=" ".join(spec.workloads) if workloads and spec.workloads is not None else None,
            workloads_omitted=spec.workloads_omitted or 0,
            pull_secret=shared(spec.pull_secret),
            joined=JoinState(spec.delivery_key_fingerprints, shared(homes[0]) if len(homes) == 1 else None),
            hub_digest=shared(spec.hub_digest or ""),
            # A report dated in the future must not keep a dead agent connected.
            heard_at=min(spec.last_report_time, now) if spec.last_report_time else None,
            heartbeat=shared(timedelta(seconds=spec.heartbeat_seconds or _DEFAULT_HEARTBEAT)),
            releases=tuple(
                shared((state.name, state.revision, None if state.ready else state.reason or "not ready"))
                for state in spec.releases or ()
                if "/" not in state.name
            ),
        )


def join_state(report: ReportSummary | None) -> JoinState:
    return report.joined if report else JoinState()
