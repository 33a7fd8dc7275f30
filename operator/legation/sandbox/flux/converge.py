"""Takes the steps that `plan` chooses until a release is in sync, must wait, or is out of retries."""

from datetime import datetime

from legation.errors import Failure
from legation.kube.resources import Json
from legation.sandbox.flux import plan, values
from legation.sandbox.flux.actions import Actions, summarize
from legation.sandbox.flux.chart import Chart
from legation.sandbox.flux.helm import timeout_of
from legation.sandbox.flux.objects import REQUESTED_AT, FluxObject, after, annotation_of, holds
from legation.sandbox.flux.plan import FailurePolicy, Step


def takes_request(release: FluxObject, kind: str) -> bool:
    """Whether a `force` or a `reset` is asked for. Each value counts once, and only beside an equal `requestedAt`."""
    value, handled = annotation_of(release.body, f"reconcile.fluxcd.io/{kind}At"), f"lastHandled{kind.title()}At"
    if value is None or value == release.status.get(handled):
        return False
    release.status[handled] = value
    return value == annotation_of(release.body, REQUESTED_AT)


class Convergence:
    """One reconcile, which installs or upgrades at most once and ends with any remediation.

    `run` returns when to reconcile next, and raises for a retry with back-off.
    """

    def __init__(self, release: FluxObject, actions: Actions, chart: Chart, config: Json) -> None:
        self._release = release
        self._actions = actions
        self._chart = chart
        self._config = config
        self._has_released = False

    @property
    def _policy(self) -> FailurePolicy:
        return FailurePolicy.active(self._release.spec, self._release.status)

    async def run(self) -> datetime | None:
        try:
            await self._actions.read_storage()
        except Failure as error:
            self._release.mark("Ready", "False", "StateError", f"Could not determine release state: {error}")
            raise
        while True:
            step = self._next_step()
            if step is Step.IN_SYNC:
                return await self._settle()
            if step in (Step.OUT_OF_RETRIES, Step.NO_ROLLBACK_TARGET):
                return self._stall(step)
            if step in (Step.INSTALL, Step.UPGRADE) and self._has_released:
                return self._retry()
            await self._announce(step)
            try:
                await self._take(step)
            except Failure:
                if self._policy.retry_interval:
                    return self._retry()
                raise
            if step in (Step.ROLLBACK, Step.UNINSTALL):
                reinstalls = step is Step.UNINSTALL and self._policy.action == "upgrade"
                return (
                    self._stall(Step.OUT_OF_RETRIES) if self._policy.is_exhausted and not reinstalls else self._retry()
                )

    def _next_step(self) -> Step:
        status, chart = self._release.status, self._chart
        desired = {"chartName": chart.name, "chartVersion": chart.version, "configDigest": values.digest(self._config)}
        stored = [record.snapshot() for record in self._actions.records]
        step = plan.next_step(self._release.spec, status, stored, desired, forced=takes_request(self._release, "force"))
        if step is Step.ADOPT:
            status.pop("history", None)
            return Step.UPGRADE
        if "history" in status:
            status["history"] = plan.trimmed(status["history"], self._policy)
        return step

    async def _announce(self, step: Step) -> None:
        message = f"Running '{step}' action with timeout of {timeout_of(self._release.spec, step)}"
        self._release.mark("Reconciling", "True", "Progressing", message)
        if step in (Step.INSTALL, Step.UPGRADE):
            self._release.mark("Ready", "Unknown", "Progressing", message)
        await self._release.save()

    async def _take(self, step: Step) -> None:
        if step is Step.UNLOCK:
            await self._actions.unlock()
        elif step is Step.UNINSTALL:
            await self._actions.uninstall_to_remediate()
        elif step is Step.ROLLBACK and (target := plan.rollback_target(self._release.status["history"])):
            await self._actions.roll_back(target)
        else:
            self._has_released = True
            await self._actions.release(step.value, self._chart, self._config)

    async def _settle(self) -> datetime:
        """The release may be in sync because the spec went back to what a failure or a rollback left in place."""
        release = self._release
        if holds(release.body, "Remediated"):
            release.unmark("Remediated")
            self._actions.mark_released("upgrade")
        elif (reason := release.condition("Released").get("reason")) in ("InstallFailed", "UpgradeFailed"):
            self._actions.mark_released(reason.removesuffix("Failed").lower())
        if release.spec.get("driftDetection", {}).get("mode") == "enabled" and not self._has_released:
            await self._actions.correct_drift()
        release.unmark("Reconciling")
        summarize(release)
        release.mark_observed()
        return after(release.spec["interval"])

    def _stall(self, step: Step) -> datetime | None:
        """Only a change starts the next reconcile."""
        attempts = f"Failed to {self._policy.action} after {self._policy.failures} attempt(s)"
        no_target = "Failed to perform remediation: missing target release for rollback"
        self._release.mark("Stalled", "True", step.value, attempts if step is Step.OUT_OF_RETRIES else no_target)
        self._release.mark_observed()
        return None

    def _retry(self) -> datetime:
        if interval := self._policy.retry_interval:
            self._release.mark("Reconciling", "True", "ProgressingWithRetry", f"retrying after {interval}")
            self._release.mark_observed()
            return after(interval)
        message = self._release.condition("Ready")["message"]
        self._release.mark("Reconciling", "True", "ProgressingWithRetry", message)
        raise Failure(message)
