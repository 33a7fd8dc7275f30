"""The reconciler of a Target's logins for changes.

Watches: Targets with `spec.changes`, what their agents report, and changes as they end. It also runs on a timer, since
Secrets are not watched.

Writes: the condition ChangesReady, as a result that the Target reconciler puts into the status.

Always holds: the login that may write is never used for this check.
"""

from datetime import datetime, timedelta

from legation.api import conditions, names
from legation.api.base import Key
from legation.changes.logins import Logins
from legation.changes.records import ChangeRecords
from legation.errors import Blocked, Stalled, Waiting
from legation.hub.context import Hub
from legation.kube.client import ApiError
from legation.kube.remote import Remote
from legation.reasons import Reason

_TYPE = conditions.CHANGES_READY
_RECHECK = timedelta(minutes=5)


class ReadinessReconciler:
    def __init__(self, hub: Hub, records: ChangeRecords, logins: Logins) -> None:
        self._hub = hub
        self._records = records
        self._logins = logins

    async def reconcile(self, key: Key) -> datetime | None:
        if (target := self._hub.cache.targets.get(key)) is None or target.spec.changes is None:
            self._hub.results.changes_ready.remove(key)
            return None
        try:
            await self._check(key)
        except Blocked as error:
            self._hub.results.changes_ready.set(
                target, conditions.false(_TYPE, error.reason, f"{str(error).rstrip('.')}.")
            )
            if error.reason == Reason.CHANGES_OFF or target.spec.changes.cluster_agent is not None:  # all is watched
                return None
            raise
        self._hub.results.changes_ready.set(target, conditions.true(_TYPE, Reason.ENABLED, "Changes may be proposed."))
        return self._hub.now() + _RECHECK

    async def _check(self, key: Key) -> None:
        """The changes login is for approved changes alone, so only one of those can show that it is dead."""
        changes = self._logins.settings_of(key)
        if changes.cluster_agent is not None:
            self._logins.check_cluster_agent(key)
            return
        reader = await self._logins.reader(key, changes)
        marks = {"changes": await self._logins.digest(key, changes), "read-only": names.digest(reader.token)}
        for which, mark in marks.items():
            uses = (stored.value for stored in self._records.by_target[key] if stored.value.login == mark)
            last = max(uses, key=lambda record: str(record.heard_at), default=None)
            if last is not None and last.journal.reason == Reason.LOGIN_REJECTED:
                message = f"The cluster refused the {which} login for {last.change[1]}; replace it"
                raise Stalled(Reason.LOGIN_REJECTED, message)
        if changes.runner is None:
            try:
                async with Remote(reader.server, reader.ca, reader.token) as cluster:
                    await cluster.request("GET", "/version")
            except ApiError as error:
                if error.status == 401:
                    raise Stalled(
                        Reason.LOGIN_REJECTED, "The cluster no longer accepts the read-only login; replace it"
                    ) from None
                raise Waiting(Reason.CLUSTER_UNREACHABLE, str(error)) from None
