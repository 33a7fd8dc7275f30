"""Which Targets' agents do not use the hub's present address and CA yet."""

from collections.abc import Callable, Iterator

from legation.api.base import Key
from legation.api.target import Target
from legation.credentials.children import ReportSummary
from legation.credentials.settings import HubAccess
from legation.kube.informer import Informer


class Lag:
    """The `ClusterLag` of `fleet.lag`."""

    def __init__(self, targets: Informer[Target], reports: Informer[ReportSummary], access: HubAccess | None) -> None:
        self._targets = targets
        self._reports = reports
        self._access = access
        self._listeners: list[Callable[[], None]] = []
        targets.listen(self._target_changed)
        reports.listen(self._report_changed)

    def standing(self) -> Iterator[tuple[Key, bool]]:
        if self._access is None:
            return
        present = self._access.digest
        for key in sorted(self._reports.keys()):
            if _counts(self._targets.get(key)) and (used := _in_use(self._reports[key])) is not None:
                yield key, used == present

    def listen(self, changed: Callable[[], None]) -> None:
        self._listeners.append(changed)

    def announce(self) -> None:
        for listener in self._listeners:
            listener()

    def _target_changed(self, key: Key, old: Target | None, new: Target | None) -> None:
        if _counts(old) != _counts(new) and _in_use(self._reports.get(key)) is not None:
            self.announce()

    def _report_changed(self, _: Key, old: ReportSummary | None, new: ReportSummary | None) -> None:
        if _in_use(old) != _in_use(new):
            self.announce()


def _counts(target: Target | None) -> bool:
    return target is not None and not target.revoked and not target.metadata.deletion_timestamp


def _in_use(report: ReportSummary | None) -> str | None:
    """None if no agent has reported, and empty if the agent is too old to say."""
    return report.hub_digest if report and report.heard_at else None
