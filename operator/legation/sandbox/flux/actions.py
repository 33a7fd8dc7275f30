"""Carries out one Helm action, and records its outcome in the HelmRelease's conditions, history and counters.

An action raises only if it failed before Helm stored anything. Such a failure, a chart that does not render for one,
is neither counted against the retries nor remediated.
"""

import logging
from collections.abc import Awaitable

from legation.errors import Failure
from legation.kube.resources import Json
from legation.sandbox.flux import plan, storage
from legation.sandbox.flux.chart import Chart
from legation.sandbox.flux.helm import Helm
from legation.sandbox.flux.objects import FluxObject
from legation.sandbox.flux.relay import Location, Relay

log = logging.getLogger(__name__)


def clear_failures(status: Json) -> None:
    for counter in ("failures", "installFailures", "upgradeFailures"):
        status.pop(counter, None)


def summarize(release: FluxObject) -> None:
    """Ready repeats Released, unless a remediation came after it."""
    released, remediated = release.condition("Released"), release.condition("Remediated")
    if remediated and remediated["observedGeneration"] >= released.get("observedGeneration", 0):
        release.mark("Ready", "False", remediated["reason"], remediated["message"])
    elif released:
        release.mark("Ready", released["status"], released["reason"], released["message"])
    release.status.pop("observedCommonMetadataDigest", None)
    if digest := plan.common_metadata_digest(release.spec):
        release.status["observedCommonMetadataDigest"] = digest


def _described(snapshot: Json) -> str:
    release = f"{snapshot['namespace']}/{snapshot['name']}.v{snapshot['version']}"
    return f"release {release} with chart {snapshot['chartName']}@{snapshot['chartVersion']}"


class Actions:
    def __init__(self, release: FluxObject, helm: Helm, relay: Relay, location: Location) -> None:
        self._release = release
        self._status = release.status
        self._helm = helm
        self._relay = relay
        self._location = location
        self.records: list[storage.Record] = []

    async def read_storage(self) -> None:
        self.records = await storage.read(self._relay, self._location)

    async def release(self, action: str, chart: Chart, config: Json) -> None:
        """`action` is install or upgrade."""
        self._status["lastAttemptedReleaseAction"] = action
        self._release.unmark("Remediated")
        if action == "install":
            self._status.pop("history", None)
            work = self._helm.install(chart, config)
        else:
            work = self._helm.upgrade(chart, config, self.records[0])
        error, stored = await self._attempt(work, action=action, ociDigest=self._status["lastAttemptedRevisionDigest"])
        if error is None:
            self.mark_released(action)
            if plan.FailurePolicy.of(action, self._release.spec, self._status).retry_interval:
                clear_failures(self._status)
        else:
            what = f"release {self._location.namespace}/{self._location.name} with chart {chart.name}@{chart.version}"
            self._fail("Released", f"{action.title()}Failed", f"Helm {action} failed for {what}: {error}")
            if stored:
                self._count(f"{action}Failures")
        summarize(self._release)
        if error and not stored:
            raise error

    def mark_released(self, action: str) -> None:
        message = f"Helm {action} succeeded for {_described(self._status['history'][0])}"
        self._mark("Released", "True", f"{action.title()}Succeeded", message)

    async def roll_back(self, target: Json) -> None:
        (record,) = (record for record in self.records if record.version == target["version"])
        error, stored = await self._attempt(self._helm.rollback(record), action="rollback")
        what = f"Helm rollback to previous {_described(target)}"
        if error is None:
            self._mark("Remediated", "True", "RollbackSucceeded", f"{what} succeeded")
        else:
            self._fail("Remediated", "RollbackFailed", f"{what} failed: {error}")
        summarize(self._release)
        if error and not stored:
            raise error

    async def uninstall_to_remediate(self) -> None:
        """Ready keeps the reason of the failure."""
        what = f"Helm uninstall remediation for {_described(self._status['history'][0])}"
        error, stored = await self._uninstall("uninstall-remediation")
        if error is None:
            self._mark("Remediated", "True", "UninstallSucceeded", f"{what} succeeded")
        else:
            self._fail("Remediated", "UninstallFailed", f"{what} failed: {error}")
            if not stored:
                raise error

    async def uninstall(self) -> None:
        what = _described(self._status["history"][0])
        try:
            await self.read_storage()
            if self.records and self.records[0].status != "uninstalled":
                error, _ = await self._uninstall("uninstall")
                if error:
                    raise error
            self._mark("Released", "False", "UninstallSucceeded", f"Helm uninstall succeeded for {what}")
        except Failure as failure:
            self._fail("Released", "UninstallFailed", f"Helm uninstall failed for {what}: {failure}")
            raise
        finally:
            summarize(self._release)

    async def unlock(self) -> None:
        record = self.records[0]
        await storage.mark_failed(self._relay, self._location, record)
        await self.read_storage()
        self._refresh_history()
        message = f"Unlocked Helm {_described(record.snapshot())} in {record.status} state"
        self._mark("Released", "False", "PendingRelease", message)
        summarize(self._release)

    async def correct_drift(self) -> None:
        """A correction that fails leaves the release Ready."""
        try:
            await self._helm.correct_drift(self.records[0])
            self._release.mark("Drifted", "False", "NoDriftDetected", "No drift detected against the cluster state")
        except Failure as error:
            self._mark("Drifted", "True", "DriftDetected", str(error))

    async def _uninstall(self, action: str) -> tuple[Failure | None, bool]:
        error, stored = await self._attempt(self._helm.uninstall())
        if stored:
            self._status["history"][0] |= {"action": action} | ({} if self.records else {"status": "uninstalled"})
        return error, stored

    async def _attempt(self, work: Awaitable[None], **own: str) -> tuple[Failure | None, bool]:
        """The error, if any, and whether the storage changed. A new record joins the history, with `own` added."""
        before, error = self.records, None
        try:
            await work
        except Failure as failure:
            error = failure
        await self.read_storage()
        self._refresh_history()
        if self.records and self.records[0].version not in [record.version for record in before]:
            self._status["history"] = [self.records[0].snapshot() | own, *self._status.get("history", ())]
        return error, self.records != before

    def _refresh_history(self) -> None:
        stored = {record.version: record for record in self.records}
        for entry in self._status.get("history", ()):
            if entry["version"] in stored:
                entry.update(stored[entry["version"]].snapshot())

    def _fail(self, kind: str, reason: str, message: str) -> None:
        self._count("failures")
        self._mark(kind, "False", reason, message)

    def _count(self, counter: str) -> None:
        self._status[counter] = self._status.get(counter, 0) + 1

    def _mark(self, kind: str, status: str, reason: str, message: str) -> None:
        log.info("%s/%s %s: %s", *self._release.key, reason, message)
        self._release.mark(kind, status, reason, message)
