"""The ClusterChange reconciler."""

import asyncio
import contextlib
import secrets
from datetime import datetime, timedelta

from legation.api import conditions, keys, times
from legation.api.base import Condition, Key
from legation.api.change import ENDINGS, ClusterChange, Phase
from legation.changes.records import ChangeSettings, ChangeRecord, ChangeRecords
from legation.changes.logins import PASSING, Logins, runner_of
from legation.errors import Blocked, NotAssignedError
from legation.hub.context import Hub
from legation.hub.watches import edited
from legation.kube.client import ApiError
from legation.kube.queue import WorkQueue
from legation.changeset import apply
from legation.protocol.changes import Journal

_SILENCE = timedelta(seconds=120)
_LONGEST_SECONDS = 600  # a slow cluster must not make the whole operator look stuck
_PARTING = timedelta(seconds=10)  # for a replica that no longer leads to finish the change that it has begun
_LOOK_AGAIN = timedelta(seconds=30)
_INTERRUPTED = "Carrying it out was interrupted, and it is not repeated. status.steps has what ran"
_RESTORED = "It comes from a backup or is a copy, and is kept only as a record"


class ChangeReconciler:
    def __init__(self, hub: Hub, records: ChangeRecords, logins: Logins, settings: ChangeSettings) -> None:
        self._hub = hub
        self._records = records
        self._logins = logins
        self._settings = settings
        self._under_way: set[asyncio.Task[None]] = set()
        self.queue = WorkQueue(
            "changes",
            self._reconcile,
            lambda: list({*hub.cache.changes.keys(), *(stored.value.change for stored in records.informer)}),
            workers=32,
            group_workers=4,
        )
        by_target = hub.cache.changes.index(lambda change: None if change.status.phase in ENDINGS else change.target_key)
        hub.cache.changes.listen(
            lambda key, old, new: self.queue.add(key) if edited(old, new) or (new and not new.status.phase) else None
        )
        records.informer.listen(lambda _, old, new: self.queue.add(stored.value.change) if (stored := new or old) else None)

        def target_changed(key: Key, *_: object) -> None:
            for change in by_target[key]:
                self.queue.add(change.key)

        hub.cache.targets.listen(target_changed)

    async def finish(self) -> None:
        """Before the process ends, and after the Lease has passed on: no other replica may go on with a change."""
        if self._under_way:
            await asyncio.wait(self._under_way, timeout=_PARTING.total_seconds())

    async def _reconcile(self, key: Key) -> datetime | None:
        change, now = self._hub.cache.changes.get(key), times.now()
        for stored in self._records.by_change[key]:
            if change is None or stored.value.id != change.id:
                live = await self._hub.cache.changes.refresh(key)  # our watch may be behind
                if live is None or live.id != stored.value.id:
                    await self._records.delete(stored.value.id)
        if change is None or change.metadata.deletion_timestamp:
            return None
        record = self._records.get(change.id) or await self._records.create(change.id, _opened(change))
        marks = {keys.BOOKED: change.metadata.annotations.get(keys.BOOKED, change.id)}
        marks |= {keys.OUTCOME: record.ending} if record.ending else {}
        if not marks.items() <= change.metadata.annotations.items():  # so that a restored one is never carried out
            change = await self._hub.cache.changes.patch(key, change.metadata.uid, {"metadata": {"annotations": marks}})
        waiting = None
        try:
            if record.ending is None:
                await self._advance(change, record, now)
        except Blocked as error:
            if (waiting := error).reason not in PASSING:
                await self._records.update(change.id, lambda found: found.stopped("Failed", waiting))
        record = self._records.get(change.id) or record
        await self._report(change, record, waiting)
        if record.ending is not None:
            return None
        if record.claim is not None:
            return _given_up_at(record, now)
        pause = min(max((now - (change.metadata.creation_timestamp or now)) / 2, timedelta(seconds=1)), _LOOK_AGAIN)
        return min(self._expiry(change, record), times.now() + pause) if waiting else self._expiry(change, record)

    async def _advance(self, change: ClusterChange, record: ChangeRecord, now: datetime) -> None:
        if record.claim is not None:
            if now >= _given_up_at(record, now):
                await self._records.update(
                    change.id, lambda d: d.ended("Failed", "Interrupted", _INTERRUPTED) if d == record else d
                )
            return
        if (record := await self._heed_decision(change, record, now)).ending:
            return
        changes = self._logins.cleared(change)
        if record.previews and record.approved_until is None:
            return
        if (runner := runner_of(change.target_key, changes)) != record.runner:
            record = await self._records.update(change.id, lambda d: d if d.claim else d.but(runner=runner))
        if record.runner is not None and changes.runner is not None:
            await self._logins.read(change.target_key, changes.read_login_secret_ref)
            message = f"It waits for AgentHost {changes.runner.agent_host_ref.name}"
            raise Blocked("AwaitingAgent", message)
        if not record.previews:
            reader = await self._logins.reader(change.target_key, changes)
            previews = await apply.preview(reader, change.spec.steps, change.id)
            await self._records.update(
                change.id, lambda d: d if d.previews else d.but(previews=previews, server=reader.server)
            )
            return
        login = await self._logins.read(change.target_key, changes.login_secret_ref)
        if login.server != record.server:
            raise Blocked("ClusterChanged", f"The preview is of {record.server}, and the login is for {login.server}")
        claim, mark = secrets.token_hex(16), await self._logins.mark(change.target_key, changes)

        async def save(journal: Journal) -> None:
            def stored(found: ChangeRecord) -> ChangeRecord:
                if found.ending is not None or found.claim not in (None, claim):
                    raise NotAssignedError("another leader has the change")
                return found.but(claim=claim, login=mark).with_journal(journal, times.now())

            saved = await self._records.update(change.id, stored)
            with contextlib.suppress(ApiError):  # status can catch up later; stopping halfway cannot be undone
                await self._report(change, saved, None)

        async def carry_out() -> None:
            await save(Journal())
            async with asyncio.timeout(_LONGEST_SECONDS):  # the next pass then ends it as Interrupted
                await apply.execute(login, change.spec.steps, record.previews, change.id, save)

        self._under_way.add(work := asyncio.create_task(carry_out()))
        work.add_done_callback(self._under_way.discard)
        await asyncio.shield(work)

    async def _heed_decision(self, change: ClusterChange, record: ChangeRecord, now: datetime) -> ChangeRecord:
        notes, decided = change.metadata.annotations, change.decided

        def heeded(found: ChangeRecord) -> ChangeRecord:
            if keys.REJECTED_BY in notes:
                return found.stopped("Rejected", Blocked("Rejected", f"{notes[keys.REJECTED_BY]} rejected it"))
            if keys.APPROVED_BY in notes and found.approved_until is None:
                if decided is None or decided[1] != found.preview_digest:
                    return found.stopped("Failed", Blocked("PreviewChanged", "The approval is not for its preview"))
                found = found.but(approved_until=decided[0] + self._settings.approval_life)
            if now >= self._expiry(change, found):
                lapsed = "The approval" if found.approved_until else "The proposal"
                return found.stopped("Expired", Blocked("Expired", f"{lapsed} has expired; propose it again"))
            return found

        return await self._records.update(change.id, heeded)

    def _expiry(self, change: ClusterChange, record: ChangeRecord) -> datetime:
        return (
            record.approved_until or (change.metadata.creation_timestamp or times.now()) + self._settings.proposal_life
        )

    async def _report(self, change: ClusterChange, record: ChangeRecord, waiting: Blocked | None) -> None:
        if (latest := self._hub.cache.changes.get(change.key)) is None or latest.id != change.id:
            return
        notes, decided, before = latest.metadata.annotations, latest.decided, latest.status
        phase: Phase = record.ending or ("Running" if record.approved_until else "Proposed")
        await self._hub.status.write(
            self._hub.cache.changes,
            latest,
            _conditions(phase, record, waiting),
            phase=phase,
            proposed_by=notes.get(keys.PROPOSED_BY),
            proposed_at=latest.metadata.creation_timestamp,
            approved_by=notes.get(keys.APPROVED_BY),
            rejected_by=notes.get(keys.REJECTED_BY),
            decided_at=decided[0] if decided else None,
            expires_at=None if record.ending or record.claim else self._expiry(latest, record),
            preview=record.previews,
            preview_digest=record.preview_digest,
            steps=record.journal.steps,
        )
        if record.journal.reason == "Restored":
            return
        if before.phase is None and (created := latest.metadata.creation_timestamp):
            self._hub.status.event(latest, "Proposed", f"By {notes.get(keys.PROPOSED_BY)} at {times.stamp(created)}.")
        if before.approved_by is None and keys.APPROVED_BY in notes and decided:
            self._hub.status.event(latest, "Approved", f"By {notes[keys.APPROVED_BY]} at {times.stamp(decided[0])}.")
        if phase == "Applied" != before.phase:
            self._hub.status.event(latest, "Applied", record.journal.message)


def _given_up_at(record: ChangeRecord, now: datetime) -> datetime:
    """The hub carries a change out within one pass, so a pass that finds one under way finds an earlier leader's."""
    return (record.heard_at or now) + (_SILENCE if record.runner else _PARTING)


def _opened(change: ClusterChange) -> ChangeRecord:
    record, notes = ChangeRecord(id=change.id, change=change.key, target=change.target_key), change.metadata.annotations
    if keys.BOOKED not in notes:
        return record
    phase: Phase = next((ending for ending in ENDINGS if ending == notes.get(keys.OUTCOME)), "Failed")
    return record.ended(phase, "Restored", _RESTORED)


def _conditions(phase: Phase, record: ChangeRecord, waiting: Blocked | None) -> list[Condition]:
    reason, message = record.journal.reason, record.journal.message
    if record.ending is None and waiting is not None and record.claim is None:
        reason, message = waiting.reason, str(waiting)
    elif phase == "Running":
        reason, message = "Running", "It is approved, and being carried out"
    elif phase == "Proposed":
        reason, message = "AwaitingApproval", "See `legation change show`, and approve or reject it"
    message = f"{message.rstrip('.')}."
    if phase == "Applied":
        return [conditions.true(conditions.READY, reason, message)]
    summary = conditions.STALLED if record.ending else conditions.RECONCILING
    return [conditions.false(conditions.READY, reason, message), conditions.true(summary, reason, message)]
