"""Hands runs to their executors, and takes their output and results. Every replica does this, for the gateway."""

import base64
import logging
from collections.abc import Callable
from datetime import datetime, timedelta

from legation.api import keys, names, times
from legation.api.base import Json
from legation.api.run import AgentRun
from legation.errors import Blocked, Failure, NotYours
from legation.fleet.attestation import Attestation
from legation.fleet.dispatch import Executor
from legation.fleet.records import Record
from legation.fleet.view import Fleet
from legation.protocol import sealing, work
from legation.protocol.messages import PublicKeys, Report
from legation.protocol.work import (
    Claim,
    ClaimRequest,
    Credentials,
    Finish,
    Inventory,
    Job,
    Part,
    Play,
    Progress,
    RunAction,
)
from legation.runs import output
from legation.runs.bookings import Booking, Bookings, Lease
from legation.runs.logins import Logins
from legation.runs.placement import Missing, Placement
from legation.runs.trees import Trees

log = logging.getLogger(__name__)

_HEARD_SPACING = timedelta(seconds=10)
_REPEATABLE = timedelta(minutes=2)
_PORTS = {"ssh": 22, "winrm": 5986}
_MAX_REFUSAL = 400
_ENDED = "the run has ended"


class Leases:
    """The `Dispatch` that the gateway uses."""

    def __init__(
        self,
        fleet: Fleet,
        bookings: Bookings,
        placement: Placement,
        trees: Trees,
        attestation: Attestation,
        *,
        hold: bool,
    ) -> None:
        self._fleet = fleet
        self._bookings = bookings
        self._placement = placement
        self._logins = Logins(fleet, placement)
        self._trees = trees
        self._attestation = attestation
        self._hold = hold

    def check(self, run: AgentRun, now: datetime) -> str | None:
        return self._placement.check(run, now)

    def listen(self, changed: Callable[[str], None]) -> None:
        def tell(*bookings: Booking | None) -> None:
            for agent_id in {booking.agent_id for booking in bookings if booking and booking.agent_id}:
                changed(agent_id)

        self._bookings.store.listen(lambda _, *forms: tell(*(stored and stored.value for stored in forms)))
        # A run's time coming is a change of its status.
        self._fleet.runs.listen(lambda _, old, new: tell(self._bookings.get(new.id)) if new else None)

    def held_by(self, agent_id: str) -> int:
        return sum(booking.lease is not None for booking in self._bookings.open_for(agent_id))

    def offers(self, host: Record, report: Report) -> tuple[str, ...]:
        if not report.job_types or not (waiting := self._bookings.open_for(host.agent_id)):
            return ()
        now, busy = times.now(), {*report.runs, *(booking.id for booking in waiting if booking.lease)}
        due = [booking for booking in waiting if booking.id not in busy and self._is_due(booking, host, now)]
        due.sort(key=lambda booking: (booking.slot.opens if booking.slot else now, booking.run))
        return tuple(booking.id for booking in due[: max(self._capacity(host) - len(busy), 0)])

    def executor_of(self, run_id: str) -> str | PublicKeys:
        booking = self._bookings.get(run_id)
        if booking is None or (executor := booking.worker.keys.public if booking.worker else booking.agent_id) is None:
            raise NotYours("there is no such run")
        if booking.ending:  # before the signature is checked, so that a revoked agent stops at once too
            raise NotYours(_ENDED)
        return executor

    async def answer(self, run_id: str, action: RunAction, executor: Executor, body: bytes) -> Json:
        booking, now = self._bookings.get(run_id), times.now()
        if booking is None or booking.ending:
            raise NotYours(_ENDED)
        if (run := self._run_of(booking)) is None:
            # It was cancelled. The executor stops on this answer, so the run may now end.
            await self._held(booking, Claim.model_validate_json(body))
            await self._bookings.change(run_id, _told_to_stop)
            raise NotYours(_ENDED)
        match action:
            case "claim":
                return (await self._claim(run, booking, executor, ClaimRequest.model_validate_json(body))).wire()
            case "content":
                part = Part.model_validate_json(body)
                await self._held(booking, part)
                return {"data": base64.b64encode(await self._trees.part(run, part.number)).decode()}
            case "progress":
                progress = Progress.model_validate_json(body)
                return await self._progress(run, await self._held(booking, progress), progress, now)
            case "finish":
                finish = Finish.model_validate_json(body)
                await self._held(booking, finish)
                await self._bookings.change(run_id, lambda found: _finished(found, finish, now))
                return {}

    async def _claim(self, run: AgentRun, booking: Booking, executor: Executor, claim: ClaimRequest) -> Job:
        host, mark = executor.host, names.digest(claim.claim, length=32)
        managed = booking.cluster is not None and booking.cluster.managed is not None

        def take(found: Booking) -> Booking:
            if found.lease is not None and found.lease.claim == mark and found.ending is None:
                if self._hold or times.now() > found.lease.started_at + _REPEATABLE:
                    raise NotYours("the run has been claimed")  # or its holder could mint tokens without end
                return found
            now, full = times.now(), host is not None and self.held_by(host.agent_id) >= self._capacity(host)
            if full or found.agent_id != (host and host.agent_id) or not self._is_due(found, host, now):
                raise NotYours("the run is not to be had now")
            enrolment = host.agent.enrolment if host and host.agent else None
            return found.but(
                lease=Lease(claim=mark, enrolment=enrolment, started_at=now, heard_at=now, account=managed)
            )

        take(booking)  # nothing is read or minted for a claim that will be refused
        try:
            remedy = "give the agent a newer AgentRelease" if host else "give the hub's worker this version's image"
            if run.spec.plays.extra_vars_yaml and work.YAML_VARS not in claim.abilities:
                raise Blocked("Unsupported", f"Its executor would drop extraVarsYAML; {remedy}")
            if managed and work.RUN_ACCOUNTS not in claim.abilities:
                raise Blocked("Unsupported", f"Its executor would hand the cloud's token to the run; {remedy}")
            job = await self._job(run, booking, executor)
        except Missing:
            raise  # it may be in the midst of being replaced, so the executor asks again
        except Blocked as error:
            reason, message = error.reason, str(error)
            await self._bookings.change(run.id, lambda found: found.never_started(reason, message, times.now()))
            raise NotYours(_ENDED) from None
        await self._bookings.change(run.id, take)
        return job

    async def _job(self, run: AgentRun, booking: Booking, executor: Executor) -> Job:
        spec, plays, inventory, endpoint = run.spec, run.spec.plays, None, ""
        if booking.cluster is not None:
            login = await self._logins.for_cluster(run, booking.cluster)
            token = {"cloud_token" if booking.cluster.managed else "token": login.token}
            endpoint, credentials = login.server, Credentials(ca=login.ca, **token)
        else:
            credentials = await self._logins.for_hosts(run)
        agent = executor.host.agent if executor.host else None
        if self._attestation.required and agent and not agent.attested and credentials != Credentials():
            raise Blocked("NotAttested", "Credentials go only to agents that attest through SPIRE; migrate this one")
        if (hosts := spec.ansible) is not None:
            shared = hosts.model_dump(include={"hosts", "groups", "connection", "host_key_checking"})
            inventory = Inventory(**shared, port=hosts.port or _PORTS[hosts.connection])
        tree = booking.tree if run.spec.has_playbook else None
        given = plays.model_dump(include={"extra_vars", "extra_vars_yaml", "check"}, exclude_defaults=True)
        job = Job(
            id=run.id,
            type=work.ANSIBLE if inventory else work.KUBERNETES,
            timeout=int(times.parse_duration(spec.timeout).total_seconds()),
            inventory=inventory,
            play=Play(path=tree.playbook, **given) if tree else None,
            steps=(spec.kubernetes.steps or ()) if spec.kubernetes else (),
            endpoint=endpoint,
            parts=max(tree.parts, 1) if tree else 0,
            notice=booking.worker.notice if booking.worker else "",
        )
        sealed = sealing.seal(credentials.model_dump_json().encode(), executor.keys.sealing, job.purpose(executor.id))
        return job.model_copy(update={"sealed": sealed})

    async def _progress(self, run: AgentRun, booking: Booking, progress: Progress, now: datetime) -> Json:
        if progress.text and progress.number > booking.output.chunks:  # another replica stored the last one
            booking = await self._bookings.refresh(booking.id)
        stored = booking.output
        if progress.text and progress.number == stored.chunks and not stored.cut:
            try:
                stored = await output.append(self._fleet.client, run, stored, progress.text)
            except Failure as error:  # a full quota must not cost the run its lease
                if stored.refusal is None:
                    log.warning("Storing the output of run %s/%s: %s", *run.key, error)
                    stored = stored.but(refusal=str(error)[:_MAX_REFUSAL])

        def heard(found: Booking) -> Booking:
            if found.ending is not None or found.lease is None:
                raise NotYours(_ENDED)
            if stored.chunks > found.output.chunks:
                return found.but(output=stored, lease=found.lease.but(heard_at=now))
            if stored.refusal and stored.chunks == found.output.chunks:
                found = found.but(output=found.output.but(refusal=stored.refusal))
            return _heard(found, now)

        kept = (await self._bookings.change(run.id, heard)).output
        return work.Taken(chunks=kept.chunks, cut=kept.cut).wire()

    async def _held(self, booking: Booking, claim: Claim) -> Booking:
        if booking.lease is None:  # it was claimed through another replica a moment ago
            booking = await self._bookings.refresh(booking.id)
        if booking.lease is None or booking.lease.claim != names.digest(claim.claim, length=32):
            raise NotYours("the run is not held under this claim")
        return booking

    def _run_of(self, booking: Booking) -> AgentRun | None:
        run = self._fleet.runs.get(booking.run)
        return run if run and run.id == booking.id and not run.is_cancelled else None

    def _is_due(self, booking: Booking, host: Record | None, now: datetime) -> bool:
        run = self._run_of(booking)
        if self._hold or run is None or booking.lease or booking.ending or not booking.tree or not booking.slot:
            return False
        # Until the run carries its ID, a backup of it could be restored and run again.
        if run.metadata.annotations.get(keys.BOOKED) != run.id or not self._placement.is_open(run, booking.slot, now):
            return False
        if host is None:
            return booking.worker is not None
        subject = self._fleet.hosts.get(host.host)
        if subject is None or subject.status.phase == "Draining" or (host.machine and host.machine.ends_by):
            return False
        try:
            return booking.cluster is None or self._placement.shortfall(run, booking, now) is None
        except Blocked:
            return False

    def _capacity(self, host: Record) -> int:
        if host.machine is not None:
            return host.machine.blueprint.max_concurrent_runs
        return subject.spec.max_concurrent_runs if (subject := self._fleet.hosts.get(host.host)) else 0


def _heard(booking: Booking, now: datetime) -> Booking:
    lease = booking.lease
    return booking.but(lease=lease.but(heard_at=now)) if lease and now > lease.heard_at + _HEARD_SPACING else booking


def _told_to_stop(booking: Booking) -> Booking:
    return booking.but(lease=booking.lease.but(told_to_stop=True)) if booking.lease else booking


def _finished(booking: Booking, finish: Finish, now: datetime) -> Booking:
    if booking.ending is not None:
        raise NotYours(_ENDED)
    result, stored = finish.result, booking.output
    if booking.lease is not None and result.account_removed:
        booking = booking.but(lease=booking.lease.but(account=False))
    booking = booking.but(output=stored.but(unsent=0 if stored.cut else finish.unsent))
    recap = tuple(sorted(result.recap, key=lambda entry: entry.host))
    return booking.ended("Succeeded" if result.succeeded else "Failed", result.reason, result.message, now, recap)
