"""Whether a Target can take changes. The outcome is a remark that the Target reconciler writes."""

from datetime import datetime, timedelta

from legation.api import conditions, names, times
from legation.api.base import Key
from legation.api.target import Target
from legation.changes.records import ChangeRecords
from legation.changes.logins import Logins
from legation.errors import Blocked
from legation.hub.context import Hub
from legation.hub.watches import edited
from legation.kube.client import ApiError
from legation.kube.queue import WorkQueue
from legation.kube.remote import Remote

_TYPE = conditions.CHANGES_READY
_RECHECK = timedelta(minutes=5)


class Readiness:
    def __init__(self, hub: Hub, records: ChangeRecords, logins: Logins) -> None:
        self._hub = hub
        self._records = records
        self._logins = logins
        self.queue = WorkQueue(
            "changes-logins",
            self._reconcile,
            lambda: [t.key for t in hub.cache.targets if t.spec.changes],
            group_workers=4,
            max_backoff=60,
        )
        hub.cache.targets.listen(self._target_changed)
        records.informer.listen(
            lambda _, old, new: self.queue.add(new.value.target) if new and new.value.ending else None
        )

    async def _reconcile(self, key: Key) -> datetime | None:
        if (target := self._hub.cache.targets.get(key)) is None or target.spec.changes is None:
            self._hub.remarks.drop(key, _TYPE)
            return None
        try:
            await self._check(key)
        except Blocked as error:
            self._hub.remarks.make(target, conditions.false(_TYPE, error.reason, f"{str(error).rstrip('.')}."))
            if error.reason == "ChangesOff":
                return None
            raise
        self._hub.remarks.make(target, conditions.true(_TYPE, "Enabled", "Changes may be proposed."))
        return times.now() + _RECHECK

    async def _check(self, key: Key) -> None:
        """The changes login is for approved changes alone, so only one of those can show that it is dead."""
        changes = self._logins.setup(key)
        reader = await self._logins.reader(key, changes)
        marks = {"changes": await self._logins.mark(key, changes), "read-only": names.digest(reader.token)}
        for which, mark in marks.items():
            uses = (stored.value for stored in self._records.by_target[key] if stored.value.login == mark)
            last = max(uses, key=lambda record: str(record.heard_at), default=None)
            if last is not None and last.journal.reason == "LoginRejected":
                message = f"The cluster refused the {which} login for {last.change[1]}; replace it"
                raise Blocked("LoginRejected", message)
        if changes.runner is None:
            try:
                async with Remote(reader.server, reader.ca, reader.token) as cluster:
                    await cluster.request("GET", "/version")
            except ApiError as error:
                if error.status == 401:
                    raise Blocked(
                        "LoginRejected", "The cluster no longer accepts the read-only login; replace it"
                    ) from None
                raise Blocked("ClusterUnreachable", str(error)) from None

    def _target_changed(self, key: Key, old: Target | None, new: Target | None) -> None:
        if edited(old, new) and any(form and form.spec.changes for form in (old, new)):
            self.queue.add(key)
