"""helm-controller's choice of the next action for a release. No I/O."""

import hashlib
import json
from dataclasses import dataclass
from enum import StrEnum

from legation.kube.resources import Json
from legation.oci.chart import digest_of

_LONGEST_NAME = 53
_KEPT_SNAPSHOTS = 5


class Step(StrEnum):
    INSTALL = "install"
    UPGRADE = "upgrade"
    ROLLBACK = "rollback"
    UNINSTALL = "uninstall"
    UNLOCK = "unlock"
    ADOPT = "adopt"
    """An upgrade of a release that Flux did not make, or that somebody changed since."""
    IN_SYNC = "in sync"
    OUT_OF_RETRIES = "RetriesExceeded"
    NO_ROLLBACK_TARGET = "MissingRollbackTarget"


@dataclass(frozen=True)
class FailurePolicy:
    """What the spec says about failures of one action, and how many there have been."""

    action: str
    options: Json
    failures: int

    @classmethod
    def of(cls, action: str, spec: Json, status: Json) -> "FailurePolicy":
        return cls(action, spec.get(action, {}), status.get(f"{action}Failures", 0))

    @classmethod
    def active(cls, spec: Json, status: Json) -> "FailurePolicy":
        """That of the last action. A failed install that is retried in place is an upgrade from then on."""
        return cls.of(status.get("lastAttemptedReleaseAction", ""), spec, status)

    @property
    def retry_interval(self) -> str | None:
        """Set if failures are retried in place instead of being remediated."""
        strategy = self.options.get("strategy", {})
        return strategy.get("retryInterval", "5m0s") if strategy.get("name") == "RetryOnFailure" else None

    @property
    def is_exhausted(self) -> bool:
        return 0 <= self._retries < self.failures

    @property
    def remediates_last_failure(self) -> bool:
        return bool(self._remediation.get("remediateLastFailure", self.action == "upgrade" and self._retries > 0))

    @property
    def remedy(self) -> Step:
        return Step.UNINSTALL if self.action == "install" else Step(self._remediation.get("strategy", "rollback"))

    @property
    def _remediation(self) -> Json:
        return dict(self.options.get("remediation", {}))

    @property
    def _retries(self) -> int:
        return int(self._remediation.get("retries", 0))


def release_name(name: str, spec: Json) -> str:
    whole: str = spec.get("releaseName") or (f"{spec['targetNamespace']}-{name}" if "targetNamespace" in spec else name)
    if len(whole) <= _LONGEST_NAME:
        return whole
    return f"{whole[: _LONGEST_NAME - 13]}-{hashlib.sha256(whole.encode()).hexdigest()[:12]}"


def common_metadata_digest(spec: Json) -> str | None:
    return digest_of(json.dumps(spec["commonMetadata"], sort_keys=True).encode()) if "commonMetadata" in spec else None


def rollback_target(history: list[Json]) -> Json | None:
    return next((entry for entry in history[1:] if entry["status"] in ("deployed", "superseded")), None)


def trimmed(history: list[Json], policy: FailurePolicy) -> list[Json]:
    """Where a rollback is possible, the history goes back to its target. Otherwise only its length is limited."""
    target = None if policy.retry_interval else rollback_target(history)
    return history[: history.index(target) + 1 if target else _KEPT_SNAPSHOTS]


def next_step(spec: Json, status: Json, stored: list[Json], desired: Json, *, forced: bool) -> Step:
    """`stored` has a snapshot of each record, newest first. `desired` has the fields that the newest should have."""
    history, last = status.get("history", []), stored[0] if stored else None
    if last and last["status"].startswith("pending"):
        return Step.UNLOCK
    if last is None or last["status"] == "uninstalled":
        return _unless_exhausted(Step.INSTALL, spec, status, forced=forced)
    if not history or history[0]["digest"] != last["digest"]:
        return Step.ADOPT
    if last["status"] != "failed":
        if desired.items() <= last.items() and common_metadata_digest(spec) == status.get(
            "observedCommonMetadataDigest"
        ):
            return Step.UPGRADE if forced else Step.IN_SYNC
        return _unless_exhausted(Step.UPGRADE, spec, status, forced=forced)
    policy = FailurePolicy.active(spec, status)
    if forced or policy.retry_interval or not policy.failures:
        return Step.UPGRADE
    if policy.is_exhausted and not policy.remediates_last_failure:
        return Step.OUT_OF_RETRIES
    if policy.remedy is Step.UNINSTALL:
        return Step.UNINSTALL
    if (target := rollback_target(history)) is None:
        return Step.NO_ROLLBACK_TARGET
    return Step.ROLLBACK if any(entry["digest"] == target["digest"] for entry in stored) else Step.UPGRADE


def _unless_exhausted(step: Step, spec: Json, status: Json, *, forced: bool) -> Step:
    return Step.OUT_OF_RETRIES if FailurePolicy.of(step, spec, status).is_exhausted and not forced else step
