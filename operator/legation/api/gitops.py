"""The marks that deployment tools leave on what they apply, and what follows for an AgentRun."""

from datetime import datetime, timedelta

from legation.api import keys, times
from legation.api.base import Metadata
from legation.api.run import AgentRun
from legation.errors import Stalled
from legation.reasons import Reason

_INSTANCE = "app.kubernetes.io/instance"
_HELM_RELEASE = "meta.helm.sh/release-name"
_SYNCED_BY = {
    "kustomize.toolkit.fluxcd.io/name": "Flux",
    "helm.toolkit.fluxcd.io/name": "Flux",
    "argocd.argoproj.io/tracking-id": "Argo CD",
    "argocd.argoproj.io/instance": "Argo CD",
    "config.k8s.io/owning-inventory": "Config Sync",
    "objectset.rio.cattle.io/id": "Fleet",
    _INSTANCE: "Argo CD",  # its default before version 3
}
_MANAGED = frozenset({*_SYNCED_BY, keys.MANAGED_BY, "kapp.k14s.io/app"})
_SKEW = timedelta(seconds=30)


def is_managed(meta: Metadata) -> bool:
    """Whether something would make the object again if it were deleted."""
    return bool(meta.owner_references or _MANAGED & {*meta.labels, *meta.annotations})


def is_synced(meta: Metadata) -> bool:
    """Whether a tool applies it from Git, and so would apply it to a rebuilt hub too."""
    return _sync_mark(meta) is not None


def check_time(run: AgentRun, now: datetime) -> None:
    """Raises Blocked for a run from Git that may be an old one, since a rebuilt hub has no record of it."""
    if (mark := _sync_mark(run.metadata)) is None:
        return
    if (run_at := run.spec.run_at) is None:
        raise Stalled(
            Reason.RUN_AT_REQUIRED,
            f"This run has {mark}, so {_SYNCED_BY[mark]} applies it, and would run it again on a rebuilt hub. Set "
            f"spec.runAt{' in place of spec.windowRef' if run.window_key else ''} to a time after it will be applied, "
            "or take the run out of Git and create it with kubectl, without that mark",
        )
    if run_at + _SKEW < (run.metadata.creation_timestamp or now):
        raise Stalled(
            Reason.WINDOW_PASSED,
            f"{_SYNCED_BY[mark]} applied it after its spec.runAt, {times.stamp(run_at)}, so it may have run before and "
            "is never started. To run it, commit it under another name with a later runAt",
        )


def _sync_mark(meta: Metadata) -> str | None:
    if meta.owner_references:  # Git cannot know an owner's UID, so a controller made it and passed its own labels on
        return None
    marks = {*meta.labels, *meta.annotations}
    if _HELM_RELEASE in marks:  # Helm itself installed it, and charts set that label by convention
        marks.discard(_INSTANCE)
    return next((mark for mark in _SYNCED_BY if mark in marks), None)
