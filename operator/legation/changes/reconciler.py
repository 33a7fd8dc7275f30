"""The ClusterChange reconciler.

Watches: ClusterChanges, their records, their Targets, and the abilities that those Targets' agents report.

Writes: the change's record, annotations and status, and, where the hub holds the login, the approved steps on the
cluster. A change for an agent goes through `dispatcher.py`.

Always holds: nothing is applied but what an approver saw in the preview, and a change that has begun is never repeated.
"""

import asyncio
import contextlib
import logging
import secrets
from datetime import datetime, timedelta
from functools import partial
from typing import NoReturn

from legation.api import conditions, keys, names, times
from legation.api.base import Condition, Key
from legation.api.change import ENDINGS, ClusterChange, Phase
from legation.changes.logins import Logins, runner_of
from legation.changes.records import ChangeRecord, ChangeRecords
from legation.changes.settings import ChangeSettings
from legation.changeset import apply
from legation.errors import Blocked, Failure, NotAssignedError, Stalled, Waiting
from legation.hub import approvals, at_most_once
from legation.hub.context import Hub
from legation.kube.client import ApiError
from legation.protocol.changes import Journal
from legation.reasons import Reason

log = logging.getLogger(__name__)

_SILENCE = timedelta(seconds=120)
_LONGEST_SECONDS = 600  # a slow cluster must not make the whole operator look stuck
_SHUTDOWN_GRACE = timedelta(seconds=10)  # for a replica that no longer leads to finish the change that it has begun
_RECHECK = timedelta(seconds=30)
_INTERRUPTED = "Carrying it out was interrupted, and it is not repeated. status.steps has what ran"
_REVOKED = "The Target was revoked or deleted while its agent carried it out. status.steps has what ran"
_RESTORED = "It comes from a backup or is a copy, and is kept only as a record"


class ChangeReconciler:
    def __init__(self, hub: Hub, records: ChangeRecords, logins: Logins, settings: ChangeSettings) -> None:
        self._hub = hub
        self._records = records
        self._logins = logins
        self._settings = settings
        self._in_progress: set[asyncio.Task[None]] = set()

    async def finish(self) -> None:
        """Before the process ends, and after the Lease has passed on: no other replica may go on with a change."""
        if self._in_progress:
            await asyncio.wait(self._in_progress, timeout=_SHUTDOWN_GRACE.total_seconds())

    async def reconcile(self, key: Key) -> datetime | None:
        changes = self._hub.cache.changes
        change, now = changes.get(key), self._hub.now()
        for stored in self._records.by_change[key]:
            if await at_most_once.is_orphan(changes, key, stored.value.id):
                await self._records.delete(stored.value.id)
        if change is None or change.metadata.deletion_timestamp:
            return None
        record = self._records.get(change.id) or await self._records.create(change.id, _new_record(change))
        change = await at_most_once.mark(changes, change, keep_id=True, outcome=record.ending)
        waiting = None
        try:
            if record.ending is None:
                await self._advance(change, record, now)
        except Waiting as error:
            waiting = error
        except Blocked as error:
            await self._records.update(change.id, partial(ChangeRecord.stopped, phase="Failed", error=error))
        record = self._records.get(change.id) or record
        await self._write_status(change, record, waiting)
        if record.ending is not None:
            return None
        if record.claim is not None:
            return _interrupted_at(record, now)
        pause = min(max((now - (change.metadata.creation_timestamp or now)) / 2, timedelta(seconds=1)), _RECHECK)
        return min(self._expiry(change, record), self._hub.now() + pause) if waiting else self._expiry(change, record)

    async def _advance(self, change: ClusterChange, record: ChangeRecord, now: datetime) -> None:
        if record.claim is not None:
            if self._is_cut_off(record):
                await self._records.update(change.id, lambda d: d.ended("Failed", Reason.REVOKED, _REVOKED))
            elif now >= _interrupted_at(record, now):
                await self._records.update(
                    change.id, lambda d: d.ended("Failed", Reason.INTERRUPTED, _INTERRUPTED) if d == record else d
                )
            return
        if (record := await self._apply_decision(change, record, now)).ending:
            return
        changes = self._logins.validated(change)
        if record.previews and record.approved_until is None:
            return
        if (runner := runner_of(change.target_key, changes)) != record.runner:
            record = await self._records.update(change.id, lambda d: d if d.claim else d.but(runner=runner))
        if changes.cluster_agent is not None:
            self._await_cluster_agent(change, record)
        if record.runner is not None and changes.runner is not None:
            await self._logins.read(change.target_key, changes.read_login_secret_ref)
            message = f"It waits for AgentHost {changes.runner.agent_host_ref.name}"
            raise Waiting(Reason.AWAITING_AGENT, message)
        if not record.previews:
            reader = await self._logins.reader(change.target_key, changes)
            previews = await apply.preview(reader, change.spec.steps, change.id)
            await self._records.update(
                change.id, lambda d: d if d.previews else d.but(previews=previews, server=reader.server)
            )
            return
        if until := self._hub.awaits_witnesses_until():
            message = f"After a long outage of the operator, it waits until {times.stamp(until)}"
            raise Waiting(Reason.PROGRESSING, message)
        login = await self._logins.read(change.target_key, changes.login_secret_ref)
        if login.server != record.server:
            raise Stalled(
                Reason.CLUSTER_CHANGED, f"The preview is of {record.server}, and the login is for {login.server}"
            )
        claim, mark = secrets.token_hex(16), await self._logins.digest(change.target_key, changes)

        async def save(journal: Journal) -> None:
            def with_journal(found: ChangeRecord) -> ChangeRecord:
                if found.ending is not None or found.claim not in (None, claim):
                    raise NotAssignedError("another leader has the change")
                return found.but(claim=claim, login=mark).with_journal(journal, self._hub.now())

            saved = await self._records.update(change.id, with_journal)
            with contextlib.suppress(ApiError):  # status can catch up later; stopping halfway cannot be undone
                await self._write_status(change, saved, None)

        async def carry_out() -> None:
            await save(Journal())
            async with asyncio.timeout(_LONGEST_SECONDS):  # the next reconcile then ends it as Interrupted
                await apply.execute(login, change.spec.steps, record.previews, change.id, save, self._hub.now())

        self._in_progress.add(work := asyncio.create_task(carry_out()))
        work.add_done_callback(self._in_progress.discard)
        try:
            await asyncio.shield(work)
        except asyncio.CancelledError:  # it has lost the lead, so no reconcile is left to report a failure
            work.add_done_callback(partial(_log_failure, change.key))
            raise

    def _await_cluster_agent(self, change: ClusterChange, record: ChangeRecord) -> NoReturn:
        until = f"The change waits until {times.stamp(self._expiry(change, record))}"
        try:
            self._logins.check_cluster_agent(change.target_key)
        except Waiting as error:
            raise error.reworded(f"{str(error).rstrip('.')}. {until}") from None
        raise Waiting(Reason.AWAITING_AGENT, f"It waits for the agent of Target {change.target_key[1]}")

    def _is_cut_off(self, record: ChangeRecord) -> bool:
        target = self._hub.cache.targets.get(record.target)
        return record.runner == names.cluster_agent_id(*record.target) and (target is None or target.revoked)

    async def _apply_decision(self, change: ClusterChange, record: ChangeRecord, now: datetime) -> ChangeRecord:
        def decided_record(found: ChangeRecord) -> ChangeRecord:
            if rejection := approvals.rejection(change.metadata):
                return found.stopped("Rejected", rejection)
            if found.approved_until is None and (at := approvals.approved_at(change.metadata, found.preview_digest)):
                found = found.but(approved_until=at + self._settings.approval_life)
            if now >= self._expiry(change, found):
                lapsed = "The approval" if found.approved_until else "The proposal"
                ready = change.status.condition(conditions.READY)
                cause = " while the Target was offline" if ready and ready.reason == Reason.TARGET_OFFLINE else ""
                message = f"{lapsed} has expired{cause}; propose it again"
                return found.stopped("Expired", Stalled(Reason.EXPIRED, message))
            return found

        return await self._records.update(change.id, decided_record)

    def _expiry(self, change: ClusterChange, record: ChangeRecord) -> datetime:
        return (
            record.approved_until
            or (change.metadata.creation_timestamp or self._hub.now()) + self._settings.proposal_life
        )

    async def _write_status(self, change: ClusterChange, record: ChangeRecord, waiting: Blocked | None) -> None:
        if (latest := self._hub.cache.changes.get(change.key)) is None or latest.id != change.id:
            return
        notes, decided, before = latest.metadata.annotations, latest.decided, latest.status
        phase: Phase = record.ending or ("Running" if record.approved_until else "Proposed")
        await self._hub.status.write(
            self._hub.cache.changes,
            latest,
            _conditions(phase, record, waiting),
            now=self._hub.now(),
            phase=phase,
            proposed_at=latest.metadata.creation_timestamp,
            expires_at=None if record.ending or record.claim else self._expiry(latest, record),
            preview=record.previews,
            preview_digest=record.preview_digest,
            steps=record.journal.steps,
            **approvals.status_fields(latest.metadata),
        )
        if record.journal.reason == Reason.RESTORED:
            return
        if before.phase is None and (created := latest.metadata.creation_timestamp):
            self._hub.status.event(latest, "Proposed", f"By {notes.get(keys.PROPOSED_BY)} at {times.stamp(created)}.")
        if before.approved_by is None and keys.APPROVED_BY in notes and decided:
            self._hub.status.event(latest, "Approved", f"By {notes[keys.APPROVED_BY]} at {times.stamp(decided[0])}.")
        if phase == "Applied" != before.phase:
            self._hub.status.event(latest, "Applied", record.journal.message)


def _interrupted_at(record: ChangeRecord, now: datetime) -> datetime:
    """The hub carries a change out within one reconcile, so one that is found under way is an earlier leader's."""
    return (record.heard_at or now) + (_SILENCE if record.runner else _SHUTDOWN_GRACE)


def _new_record(change: ClusterChange) -> ChangeRecord:
    record = ChangeRecord(id=change.id, change=change.key, target=change.target_key)
    if at_most_once.is_restored(change):
        return record.ended(at_most_once.restored_phase(change, ENDINGS, "Failed"), Reason.RESTORED, _RESTORED)
    return record


def _conditions(phase: Phase, record: ChangeRecord, waiting: Blocked | None) -> list[Condition]:
    reason, message = record.journal.reason, record.journal.message
    if record.ending is None and waiting is not None and record.claim is None:
        reason, message = waiting.reason, str(waiting)
    elif phase == "Running":
        reason, message = Reason.RUNNING, "It is approved, and being carried out"
    elif phase == "Proposed":
        reason, message = Reason.AWAITING_APPROVAL, "It has its preview, and waits for a person to approve or reject it"
    message = f"{message.rstrip('.')}."
    if phase == "Applied":
        return [conditions.true(conditions.READY, reason, message)]
    summary = conditions.STALLED if record.ending else conditions.RECONCILING
    return [conditions.false(conditions.READY, reason, message), conditions.true(summary, reason, message)]


def _log_failure(key: Key, work: asyncio.Task[None]) -> None:
    if not work.cancelled() and (error := work.exception()):
        log.warning("changes %s/%s: %s", *key, error, exc_info=None if isinstance(error, Failure) else error)
