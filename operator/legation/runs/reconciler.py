"""The AgentRun reconciler: books a run, watches over it, and clears it away."""

import contextlib
from datetime import datetime, timedelta

from prometheus_client import Counter

from legation.api import gitops, keys, times
from legation.api.base import Key
from legation.api.run import ENDINGS, AgentRun, Phase
from legation.errors import Blocked, Failure
from legation.hub.heartbeats import Heartbeats
from legation.hub.host_records import HostRecords
from legation.hub.secret_store import Stored
from legation.hub.context import Hub
from legation.kube.queue import WorkQueue
from legation.runs import liveness, output, status
from legation.hub.run_records import RunRecord, RunRecords, Lease, Slot, object_name
from legation.runs.logins import Logins
from legation.runs.placement import Missing, Placement, RunSettings
from legation.runs.content import INLINE, PlaybookContent
from legation.runs.worker import Jobs

_ENDED = Counter("legation_runs_total", "Runs that have ended.", ["phase"])
# After a change of leader, for executors that could reach no replica to be heard again.
_RECONNECT = timedelta(seconds=30)
_LOOK_AGAIN = timedelta(seconds=10)
_RESTORED = f"It has another run's annotation {keys.BOOKED}, so it is restored or a copy, and is not carried out"


class RunReconciler:
    def __init__(
        self,
        hub: Hub,
        host_records: HostRecords,
        heartbeats: Heartbeats,
        records: RunRecords,
        placement: Placement,
        content: PlaybookContent,
        jobs: Jobs,
        settings: RunSettings,
    ) -> None:
        self._hub = hub
        self._host_records = host_records
        self._heartbeats = heartbeats
        self._records = records
        self._placement = placement
        self._logins = Logins(hub, placement)
        self._content = content
        self._jobs = jobs
        self._settings = settings
        self._began = times.now()
        self.queue = WorkQueue(
            "runs",
            self._reconcile,
            lambda: list({*hub.cache.runs.keys(), *(stored.value.run for stored in records.informer)}),
            workers=64,
            group_workers=4,
            group_of=self._group_of,
            max_backoff=10,
        )

    async def run(self) -> None:
        self._began = times.now()
        await self.queue.run()

    async def _reconcile(self, key: Key) -> datetime | None:
        run, now = self._hub.cache.runs.get(key), times.now()
        for stored in self._records.by_run[key]:
            if run is None or stored.value.id != run.id:
                await self._discard(stored)
        if run is None or (run.metadata.deletion_timestamp and self._records.get(run.id) is None):
            return None
        due, waiting = None, None
        try:
            due = await self._advance(run, now)
        except Blocked as error:
            waiting = error
            await self._give_up_if_final(run, error, now)
        record = self._records.get(run.id)
        if (latest := self._hub.cache.runs.get(key)) is not None and latest.id == run.id:
            found, fields = status.describe(record, waiting, now)
            await self._hub.status.write(self._hub.cache.runs, latest, found, now=now, **fields)
            if fields["phase"] != latest.status.phase and fields["phase"] in ("Running", "Succeeded"):
                self._hub.status.event(run, str(fields["phase"]), f"On {fields['executor']}.")
        if waiting is not None:
            age = now - (run.metadata.creation_timestamp or now)
            again = times.now() + min(max(age / 2, timedelta(seconds=1)), _LOOK_AGAIN)
            return again if record and record.lease else min(again, self._deadline(run))
        return due

    async def _advance(self, run: AgentRun, now: datetime) -> datetime | None:
        """Takes one step. A change to the record calls for another pass by itself."""
        record = self._records.get(run.id) or await self._records.create(run.id, await self._book(run, now))
        await self._mark(run, record)
        if record.ending is not None:
            return await self._clear_up(run, record, record.ending.at, now)
        if record.lease is not None:
            return await self._watch_over(run, record, record.lease, now)
        if run.is_cancelled:
            await self._records.update(run.id, lambda b: b.ended("Cancelled", "Cancelled", "It was cancelled", now))
            return None
        return await self._prepare(run, record, record.slot or self._placement.slot(run, now), now)

    async def _book(self, run: AgentRun, now: datetime) -> RunRecord:
        record = RunRecord(id=run.id, run=run.key)
        if run.booked_as is not None or run.status.phase in ("Running", *ENDINGS):
            outcome = run.metadata.annotations.get(keys.OUTCOME)
            phase: Phase = next((ending for ending in ENDINGS if ending == outcome), "Failed")
            return record.ended(phase, "Restored", _RESTORED, now)
        if run.is_cancelled:
            return record
        gitops.check_time(run, now)
        slot, host = self._placement.slot(run, now), self._placement.agent_for(run)
        await self._logins.for_hosts(run)  # a mistake in the Secret shows now, and not in the window
        cluster = await self._logins.cluster(run) if run.spec.kubernetes else None
        tree = None if run.spec.plays.git or run.spec.plays.config_map_ref else INLINE
        return record.but(slot=slot, host=host, cluster=cluster, tree=tree)

    async def _mark(self, run: AgentRun, record: RunRecord) -> None:
        """Metadata outlasts a restore, which status and the record's tie to the run's UID do not."""
        marks = {keys.BOOKED: run.booked_as if record.slot is None and run.booked_as else run.id}
        marks |= {keys.OUTCOME: record.ending.phase} if record.ending else {}
        if not marks.items() <= run.metadata.annotations.items():
            await self._hub.cache.runs.patch(run.key, run.metadata.uid, {"metadata": {"annotations": marks}})

    async def _prepare(self, run: AgentRun, record: RunRecord, slot: Slot, now: datetime) -> datetime | None:
        if now >= slot.closes:
            waited = run.status.condition("Ready")
            cause = f": {waited.message}" if waited and waited.reason != "Booked" else ""
            message = f"It did not start by {times.stamp(slot.closes)}{cause}"
            await self._records.update(run.id, lambda b: b.never_started("WindowPassed", message, now))
            return None
        if slot.window != self._placement.window_of(run):
            moved = self._placement.slot(run, now)
            await self._records.update(run.id, lambda b: b if b.lease else b.but(slot=moved, worker=None))
            if record.worker is not None:
                await self._jobs.remove(run.id)
            return None
        if record.tree is None and (stored := self._records.stored(run.id)):
            tree = await self._content.pin(run, stored)
            await self._records.update(run.id, lambda b: b.but(tree=b.tree or tree))
            return None
        if now < slot.opens:
            return slot.opens
        if (notice := self._await_agent(run, record, now)) is not None:
            await self._send_worker(run, record, slot, notice, now)
        return slot.closes

    def _await_agent(self, run: AgentRun, record: RunRecord, now: datetime) -> str | None:
        """Returns what the worker's output should begin with, if the worker is to do it."""
        if record.host_key is None:
            return ""
        if record.cluster is None:
            if (host := self._hub.cache.hosts.get(record.host_key)) is None or host.status.phase != "Online":
                state = f"is {host.status.phase or 'new'}" if host else "does not exist"
                raise Missing("AwaitingAgent", f"AgentHost {record.host} {state}")
            return None
        if (problem := self._placement.obstacle(run, record, now)) is None:
            return None
        if problem.reason == "Starting" or not self._placement.worker_serves(run):
            raise Missing("AwaitingAgent", f"AgentHost {record.host} cannot take it yet. {problem}")
        return f"The hub's worker runs this, in place of AgentHost {record.host}. {problem}"

    async def _send_worker(self, run: AgentRun, record: RunRecord, slot: Slot, notice: str, now: datetime) -> None:
        if not self._placement.worker_serves(run):
            raise Blocked("NoExecutor", f"The hub's worker no longer serves namespace {run.key[0]}")
        if record.worker is None:
            await self._jobs.remove(run.id)  # an earlier Job's key is of no use now
            async with self._jobs.new_worker(notice) as new:  # one at a time, so the count holds
                if (
                    sum(other.worker is not None for other in self._records.open_for(None))
                    >= self._settings.worker_limit
                ):
                    raise Missing("Queued", f"The hub's worker has {self._settings.worker_limit} runs already")
                record = await self._records.update(run.id, lambda b: b if b.lease or b.worker else b.but(worker=new))
        elif record.worker.started and await self._jobs.has_ended(run.id):
            await self._records.update(run.id, lambda b: b if b.lease else b.but(worker=None))
        if record.worker is not None and not record.worker.started:
            try:
                await self._jobs.start(run, slot, record.worker, now)
            except Failure as error:
                raise Missing("AwaitingWorker", f"Its Job cannot be made: {error}") from None
            await self._records.update(run.id, lambda b: b.but(worker=b.worker and b.worker.but(started=True)))
        raise Missing("AwaitingWorker", f"Job {self._jobs.namespace}/{object_name(run.id)} has not claimed it yet")

    async def _watch_over(self, run: AgentRun, record: RunRecord, lease: Lease, now: datetime) -> datetime | None:
        agent = None
        if record.agent_id is not None:
            host_record = self._host_records.get(record.agent_id)
            heartbeat = self._heartbeats.of(host_record) if host_record else None
            agent = liveness.Agent(self._hub.cache.hosts.get(record.host_key), host_record, heartbeat)
        verdict = liveness.decide(run, record, lease, agent, not_before=self._began + _RECONNECT, now=now)
        if isinstance(verdict, liveness.End):
            end = verdict.phase, verdict.reason, verdict.message, now
            await self._records.update(run.id, lambda b: b.ended(*end) if b.lease == lease else b)
            return None
        if isinstance(verdict, liveness.Silent):
            raise Missing("ExecutorSilent", verdict.message)
        return verdict.until

    async def _give_up_if_final(self, run: AgentRun, error: Blocked, now: datetime) -> None:
        passing = isinstance(error, Missing) or error.reason == "GitUnreachable"
        record = self._records.get(run.id)
        if passing and (record is not None or now < self._deadline(run)):
            return
        if record is None:
            await self._records.create(
                run.id, RunRecord(id=run.id, run=run.key).ended("Failed", error.reason, str(error), now)
            )
        else:
            await self._records.update(run.id, lambda b: b.never_started(error.reason, str(error), now))

    def _deadline(self, run: AgentRun) -> datetime:
        if (record := self._records.get(run.id)) is not None and record.slot is not None:
            return record.slot.closes
        return (run.spec.run_at or run.metadata.creation_timestamp or self._began) + run.spec.patience

    async def _clear_up(self, run: AgentRun, record: RunRecord, ended_at: datetime, now: datetime) -> datetime | None:
        if run.status.phase not in ENDINGS:  # the outcome is shown first, and that brings another pass
            _ENDED.labels(record.ending.phase if record.ending else "").inc()
            with contextlib.suppress(Failure):  # the status says it too
                await output.note_loss(self._hub.client, run, record.output)
            return now
        if not record.tidied and (
            record.worker or record.tree != INLINE or (record.lease and record.lease.account)
        ):
            await self._remove_parts(record)
            await self._records.update(run.id, lambda found: found.but(tidied=True))
        if gitops.is_managed(run.metadata):
            return None
        if now < ended_at + self._settings.retention:
            return ended_at + self._settings.retention
        await self._hub.client.delete(self._hub.cache.runs.resource, run.key, run.metadata.uid)
        return None

    async def _discard(self, stored: Stored[RunRecord]) -> None:
        live = await self._hub.cache.runs.refresh(stored.value.run)  # our watch may be behind
        if live is None or live.id != stored.value.id:
            await self._remove_parts(stored.value)
            await self._records.delete(stored.value.id)

    async def _remove_parts(self, record: RunRecord) -> None:
        if record.worker is not None:
            await self._jobs.remove(record.id)
        if record.tree != INLINE:
            await self._content.remove(record.id)
        if not record.tidied:
            await self._logins.remove_account(record)

    def _group_of(self, key: Key) -> tuple[str, bool]:
        """A slow repository holds up only other fetches."""
        run = self._hub.cache.runs.get(key)
        record = self._records.get(run.id) if run else None
        fetches = bool(
            run and run.spec.plays.git and not run.is_cancelled and not (record and (record.tree or record.ending))
        )
        return ("" if fetches else key[0]), fetches
