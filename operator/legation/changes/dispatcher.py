"""Hands a change to the agent that keeps its login, and takes its reports. Every replica does this, for the gateway."""

from collections.abc import Callable
from functools import partial

from legation.api import names
from legation.api.base import Json
from legation.api.change import ClusterChange
from legation.changes.logins import Logins, runner_of
from legation.changes.records import ChangeRecord, ChangeRecords
from legation.errors import NotAssignedError, Stalled
from legation.gateway.callers import Callers
from legation.hub import at_most_once
from legation.hub.attestation import Attestation
from legation.hub.context import Hub
from legation.hub.dispatch import Executor
from legation.hub.feature import Call
from legation.hub.host_records import HostRecord
from legation.protocol import changes, sealing
from legation.protocol.changes import ChangeMessage, Journal, Task
from legation.protocol.messages import Report
from legation.reasons import Reason


class ChangeDispatcher:
    """The `Dispatcher` of changes."""

    def __init__(
        self, hub: Hub, records: ChangeRecords, logins: Logins, attestation: Attestation, callers: Callers
    ) -> None:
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

    async def answer(self, call: Call) -> Json:
        signer = await self._callers.admit(call)
        agent = Executor(call.id, signer, self._callers.enrolled(call.id, signer)[0])
        message = ChangeMessage.model_validate_json(call.body)
        record = await self._records.refresh(message.id)
        change = self._hub.cache.changes.get(record.change)
        if record.runner != agent.id or record.ending or change is None or change.id != message.id:
            raise NotAssignedError("the change has ended, or is not this agent's")
        if message.journal is not None:
            if not record.previews and message.journal.reason == Reason.LOGIN_REJECTED:  # for the Target's condition
                reader = await self._logins.reader(record.target, self._logins.settings_of(record.target))
                await self._records.update(
                    message.id, lambda d: d if d.claim else d.but(login=names.digest(reader.token))
                )
            await self._take_journal(message, message.journal)
            return {}
        try:
            return await self._task_for(change, record, agent, message)
        except Stalled as error:
            await self._records.update(message.id, partial(ChangeRecord.stopped, phase="Failed", error=error))
            raise NotAssignedError("the change has ended") from None

    async def _task_for(
        self, change: ClusterChange, record: ChangeRecord, agent: Executor, message: ChangeMessage
    ) -> Json:
        settings, mark = self._logins.validated(change), names.digest(message.claim, length=32)
        if settings.runner is None or runner_of(change.target_key, settings) != agent.id:
            raise NotAssignedError("the change is another's now")
        shared = {"target": change.target_key, "namespaces": settings.namespaces, "steps": change.spec.steps}
        if not record.previews and self._is_due(record):
            reader = await self._logins.read(change.target_key, settings.read_login_secret_ref)
            if message.previews is not None and len(message.previews) == len(change.spec.steps):
                await self._records.update(
                    message.id, lambda d: d if d.previews else d.but(previews=message.previews, server=reader.server)
                )
                return {}
            if self._attestation.required and not (agent.host and agent.host.agent and agent.host.agent.attested):
                raise Stalled(
                    Reason.NOT_ATTESTED, "The read-only login goes only to an agent that attests through SPIRE"
                )
            sealed = sealing.seal(
                reader.kubeconfig(), agent.keys.sealing, changes.reading_purpose(agent.id, message.id)
            )
            return Task.model_validate({"stage": "Preview", "sealed_login": sealed, **shared}).wire()
        login = await self._logins.digest(change.target_key, settings)

        def claimed(found: ChangeRecord) -> ChangeRecord:
            if found.claim != mark and not (message.previews is None and found.previews and self._is_due(found)):
                raise NotAssignedError("the change is not to be had now")
            return found.but(claim=mark, login=login, heard_at=self._hub.now())

        await self._records.update(message.id, claimed)
        sealed_login_fields = {"sealed_login": settings.runner.sealed_login, "login_name": settings.runner.login_name}
        return Task.model_validate(
            {"stage": "Apply", "server": record.server, "previews": record.previews, **sealed_login_fields, **shared}
        ).wire()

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
