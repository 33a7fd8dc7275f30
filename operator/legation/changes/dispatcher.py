"""Hands a change to a host's agent or the cluster's own, and takes its reports. Every replica does this."""

from collections.abc import Callable
from functools import partial

from legation.api import names
from legation.api.base import Json
from legation.api.change import ClusterChange
from legation.api.target import Changes
from legation.changes.access import HostAccess, OwnAccess
from legation.changes.logins import Logins, runner_of
from legation.changes.records import ChangeRecord, ChangeRecords
from legation.errors import NotAssignedError, Stalled
from legation.gateway.callers import Callers
from legation.gateway.cluster_agents import ClusterAgents
from legation.hub import at_most_once
from legation.hub.attestation import Attestation
from legation.hub.context import Hub
from legation.hub.dispatch import Executor
from legation.hub.feature import Call
from legation.hub.host_records import HostRecord
from legation.protocol import changes
from legation.protocol.changes import ChangeMessage, Journal, Task
from legation.protocol.clusters import Offer
from legation.protocol.messages import Report
from legation.reasons import Reason


class ChangeDispatcher:
    """The `Dispatcher` and the `ClusterDispatcher` of changes."""

    def __init__(
        self,
        hub: Hub,
        records: ChangeRecords,
        logins: Logins,
        attestation: Attestation,
        callers: Callers,
        clusters: ClusterAgents,
    ) -> None:
        self._clusters = clusters
        self._hub = hub
        self._records = records
        self._logins = logins
        self._attestation = attestation
        self._callers = callers

    def listen(self, changed: Callable[[str], None]) -> None:
        self._records.informer.listen(
            lambda _, old, new: changed(new.value.runner) if new and new.value.runner else None
        )

    def offers(self, host: HostRecord, report: Report) -> tuple[str, ...]:
        if changes.JOB_TYPE not in report.job_types or report.changes:  # one at a time
            return ()
        return tuple(
            stored.value.id for stored in self._records.open_by_runner[host.agent_id] if self._is_due(stored.value)
        )[:1]

    def offers_to_cluster(self, agent_id: str) -> list[Offer]:
        due = (stored.value for stored in self._records.open_by_runner[agent_id] if self._is_due(stored.value))
        return [Offer(id=record.id, stage="Apply" if record.previews else "Preview") for record in due]

    async def answer_host(self, call: Call) -> Json:
        signer = await self._callers.admit(call)
        host = Executor(call.id, signer, self._callers.enrolled(call.id, signer)[0])
        return await self._answer(call, HostAccess(host, self._logins, self._attestation))

    async def answer_cluster(self, call: Call) -> Json:
        """Each message may be repeated without harm, so none is noted against replays."""
        return await self._answer(call, OwnAccess(await self._clusters.admit(call)))

    async def _answer(self, call: Call, access: HostAccess | OwnAccess) -> Json:
        message = ChangeMessage.model_validate_json(call.body)
        record = await self._records.refresh(message.id)
        change = self._hub.cache.changes.get(record.change)
        if record.runner != call.id or record.ending or change is None or change.id != message.id:
            raise NotAssignedError("the change has ended, or is not this agent's")
        if message.journal is not None:
            if not record.previews and message.journal.reason == Reason.LOGIN_REJECTED:  # for the Target's condition
                login = await access.reader_digest(record.target)
                await self._records.update(message.id, lambda d: d if d.claim else d.but(login=login))
            await self._take_journal(message, message.journal)
            return {}
        try:
            settings = self._logins.validated(change)
            if runner_of(change.target_key, settings) != call.id:
                raise NotAssignedError("the change is another's now")
            if not record.previews and self._is_due(record):
                return await self._preview(change, settings, access, message)
            return await self._claim(change, record, settings, access, message)
        except Stalled as error:
            await self._records.update(message.id, partial(ChangeRecord.stopped, phase="Failed", error=error))
            raise NotAssignedError("the change has ended") from None

    async def _preview(
        self, change: ClusterChange, settings: Changes, access: HostAccess | OwnAccess, message: ChangeMessage
    ) -> Json:
        """Takes the preview, or else gives the task of making it."""
        if message.previews is None or len(message.previews) != len(change.spec.steps):
            return _task("Preview", change, settings, await access.for_preview(change, settings))
        server = await access.server(change, settings)
        await self._records.update(
            message.id, lambda d: d if d.previews else d.but(previews=message.previews, server=server)
        )
        return {}

    async def _claim(
        self,
        change: ClusterChange,
        record: ChangeRecord,
        settings: Changes,
        access: HostAccess | OwnAccess,
        message: ChangeMessage,
    ) -> Json:
        mark = names.digest(message.claim, length=32)
        login, fields = await access.for_applying(record, settings)

        def claimed(found: ChangeRecord) -> ChangeRecord:
            if found.claim != mark and not (message.previews is None and found.previews and self._is_due(found)):
                raise NotAssignedError("the change is not to be had now")
            return found.but(claim=mark, login=login, heard_at=self._hub.now())

        record = await self._records.update(message.id, claimed)
        return _task("Apply", change, settings, {"server": record.server, "previews": record.previews, **fields})

    async def _take_journal(self, message: ChangeMessage, journal: Journal) -> None:
        def noted(found: ChangeRecord) -> ChangeRecord:
            if not found.previews and journal.reason:
                return found.stopped("Failed", Stalled(journal.reason, journal.message))
            if found.ending is not None or found.claim != names.digest(message.claim, length=32):
                raise NotAssignedError("the change is not held under this claim")
            return found.with_journal(journal, self._hub.now())

        await self._records.update(message.id, noted)

    def _is_due(self, record: ChangeRecord) -> bool:
        change = self._hub.cache.changes.get(record.change)
        if self._hub.hold or record.claim or record.ending or change is None or change.id != record.id:
            return False
        is_approved = record.approved_until is not None and self._hub.now() < record.approved_until
        return at_most_once.is_booked(change) and (is_approved or not record.previews)


def _task(stage: str, change: ClusterChange, settings: Changes, fields: Json) -> Json:
    shared = {"target": change.target_key, "namespaces": settings.namespaces, "steps": change.spec.steps}
    return Task.model_validate({"stage": stage, **shared, **fields}).wire()
