"""Hands a change to the agent that keeps its login, and takes its word. Every replica does this, for the gateway."""

from collections.abc import Callable

from legation.api import keys, names, times
from legation.api.base import Json
from legation.api.change import ClusterChange
from legation.changes.records import ChangeRecord, ChangeRecords
from legation.changes.logins import PASSING, Logins, runner_of
from legation.errors import Blocked, NotAssignedError
from legation.hub.attestation import Attestation
from legation.hub.dispatch import Executor
from legation.hub.context import Hub
from legation.protocol import changes, sealing
from legation.protocol.changes import Journal, Task, ChangeMessage
from legation.protocol.messages import Report


class ChangeDispatcher:
    def __init__(
        self, hub: Hub, records: ChangeRecords, logins: Logins, attestation: Attestation, *, hold: bool
    ) -> None:
        self._hub = hub
        self._records = records
        self._logins = logins
        self._attestation = attestation
        self._hold = hold

    def listen(self, changed: Callable[[str], None]) -> None:
        self._records.informer.listen(lambda _, old, new: changed(new.value.runner) if new and new.value.runner else None)

    def offers(self, agent_id: str, report: Report) -> tuple[str, ...]:
        if changes.JOB_TYPE not in report.job_types or report.changes:  # one at a time
            return ()
        return tuple(stored.value.id for stored in self._records.open_by_runner[agent_id] if self._is_due(stored.value))[:1]

    async def answer(self, agent: Executor, body: bytes) -> Json:
        message = ChangeMessage.model_validate_json(body)
        record = await self._records.refresh(message.id)
        change = self._hub.cache.changes.get(record.change)
        if record.runner != agent.id or record.ending or change is None or change.id != message.id:
            raise NotAssignedError("the change has ended, or is not this agent's")
        if message.journal is not None:
            if not record.previews and message.journal.reason == "LoginRejected":  # for the Target's condition
                reader = await self._logins.reader(record.target, self._logins.setup(record.target))
                await self._records.update(
                    message.id, lambda d: d if d.claim else d.but(login=names.digest(reader.token))
                )
            await self._take_journal(message, message.journal)
            return {}
        try:
            return await self._hand_over(change, record, agent, message)
        except Blocked as error:
            if (refusal := error).reason in PASSING:
                raise
            await self._records.update(message.id, lambda found: found.stopped("Failed", refusal))
            raise NotAssignedError("the change has ended") from None

    async def _hand_over(self, change: ClusterChange, record: ChangeRecord, agent: Executor, message: ChangeMessage) -> Json:
        setup, mark = self._logins.cleared(change), names.digest(message.claim, length=32)
        if setup.runner is None or runner_of(change.target_key, setup) != agent.id:
            raise NotAssignedError("the change is another's now")
        shared = {"target": change.target_key, "namespaces": setup.namespaces, "steps": change.spec.steps}
        if not record.previews and self._is_due(record):
            reader = await self._logins.read(change.target_key, setup.read_login_secret_ref)
            if message.previews is not None and len(message.previews) == len(change.spec.steps):
                await self._records.update(
                    message.id, lambda d: d if d.previews else d.but(previews=message.previews, server=reader.server)
                )
                return {}
            if self._attestation.required and not (agent.host and agent.host.agent and agent.host.agent.attested):
                raise Blocked("NotAttested", "The read-only login goes only to an agent that attests through SPIRE")
            sealed = sealing.seal(reader.kubeconfig(), agent.keys.sealing, changes.reading_purpose(agent.id, message.id))
            return Task.model_validate({"stage": "Preview", "sealed_login": sealed, **shared}).wire()
        login = await self._logins.mark(change.target_key, setup)

        def claimed(found: ChangeRecord) -> ChangeRecord:
            if found.claim != mark and not (message.previews is None and found.previews and self._is_due(found)):
                raise NotAssignedError("the change is not to be had now")
            return found.but(claim=mark, login=login, heard_at=times.now())

        await self._records.update(message.id, claimed)
        stored = {"sealed_login": setup.runner.sealed_login, "login_name": setup.runner.login_name}
        return Task.model_validate(
            {"stage": "Apply", "server": record.server, "previews": record.previews, **stored, **shared}
        ).wire()

    async def _take_journal(self, message: ChangeMessage, journal: Journal) -> None:
        def noted(found: ChangeRecord) -> ChangeRecord:
            if not found.previews and journal.reason:
                return found.stopped("Failed", Blocked(journal.reason, journal.message))
            if found.ending is not None or found.claim != names.digest(message.claim, length=32):
                raise NotAssignedError("the change is not held under this claim")
            return found.with_journal(journal, times.now())

        await self._records.update(message.id, noted)

    def _is_due(self, record: ChangeRecord) -> bool:
        change = self._hub.cache.changes.get(record.change)
        if (
            self._hold
            or record.claim
            or record.ending
            or change is None
            or change.metadata.annotations.get(keys.BOOKED) != record.id
        ):
            return False
        return not record.previews or (record.approved_until is not None and times.now() < record.approved_until)
