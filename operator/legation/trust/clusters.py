"""Which Targets' agents do not use the hub's present address and CA yet."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from legation.api.base import Key
from legation.api.target import Target
from legation.hub.context import Hub
from legation.hub.reports import ReportSummary
from legation.kube.controller import Watch

_AT_A_TIME = 500


class Clusters:
    def __init__(self, hub: Hub) -> None:
        self._targets = hub.cache.targets
        self._reports = hub.cache.reports
        self._hub_digest = hub.results.hub_digest

    async def up_to_date(self) -> AsyncIterator[tuple[Key, bool]]:
        """Each Target whose agent has reported, and whether it uses the present address and CA."""
        if (present := self._hub_digest.value) is None:
            return
        for number, key in enumerate(self._reports.keys(), 1):
            if (used := _in_use(self._reports.get(key))) is not None and _counts(self._targets.get(key)):
                yield key, used == present
            if number % _AT_A_TIME == 0:
                await asyncio.sleep(0)  # so that a large fleet holds up no revocation

    def watches(self, key: Key, delay: float) -> list[Watch[Any]]:
        """For a controller that reconciles `key` when the answer may differ, and not at a plain heartbeat."""

        def target_changed(target: Key, old: Target | None, new: Target | None) -> list[Key]:
            return [key] if _counts(old) != _counts(new) and _in_use(self._reports.get(target)) is not None else []

        return [
            Watch(self._targets, target_changed, delay),
            Watch(self._reports, lambda _, old, new: [key] if _in_use(old) != _in_use(new) else [], delay),
            Watch(self._hub_digest, lambda *_: [key], delay),
        ]


def _counts(target: Target | None) -> bool:
    return target is not None and not target.revoked and not target.metadata.deletion_timestamp


def _in_use(report: ReportSummary | None) -> str | None:
    """None if no agent has reported, and empty if the agent is too old to say."""
    return report.hub_digest if report and report.heard_at else None
