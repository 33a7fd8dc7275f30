"""The reconciler of heartbeats, so that a Target is not reconciled just to find that its agent is still connected.

Watches: TargetReports, apart from heartbeats that come in time.

Writes: nothing to the API server. It publishes which agents are overdue, for the Target reconciler.

Always holds: a report is looked at again at the moment when its last heartbeat would be overdue.
"""

from datetime import datetime

from legation.api.base import Key
from legation.hub.context import Hub
from legation.hub.published import Published


class OverdueHeartbeats:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self.since = Published[datetime]()
        """For each Target whose agent has fallen silent."""

    async def reconcile(self, key: Key) -> datetime | None:
        report = self._hub.cache.reports.get(key)
        due = report.overdue_at if report else None
        is_overdue = due is not None and due <= self._hub.now()
        self.since.publish(key, due if is_overdue else None)
        return None if is_overdue else due
