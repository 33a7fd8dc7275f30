"""When the hub may end a run that its executor has not finished: only once the work stops. No I/O."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from legation.api import times
from legation.api.host import AgentHost
from legation.api.run import AgentRun, Phase
from legation.hub import approvals
from legation.hub.heartbeats import STALE_AFTER, Heartbeat
from legation.hub.host_records import HostRecord
from legation.hub.run_records import Lease, RunRecord
from legation.protocol.work import MAX_SILENCE
from legation.reasons import Reason

# An executor's last answer may be 50 s newer than `heard_at`, it looks at the time only after a request that may hang
# for 40 s, and stopping the runner takes a moment too.
_MUST_HAVE_STOPPED = timedelta(seconds=MAX_SILENCE + 120)
# One that was heard this recently is in touch: its next heartbeat is refused, and it stops.
_IN_TOUCH = timedelta(seconds=30)
_REPORTING = timedelta(seconds=15)  # after its timeout, for the executor to say so itself
_LATE_START = timedelta(minutes=3)  # its own clock for the timeout starts once the job has arrived


@dataclass(frozen=True)
class End:
    phase: Phase
    reason: str
    message: str


@dataclass(frozen=True)
class Wait:
    until: datetime


@dataclass(frozen=True)
class Silent:
    """The executor is not heard, and may still be working."""

    message: str


@dataclass(frozen=True)
class Agent:
    """What the hub knows of the AgentHost that holds a run."""

    host: AgentHost | None
    host_record: HostRecord | None
    heartbeat: Heartbeat | None


def decide(
    run: AgentRun, record: RunRecord, lease: Lease, agent: Agent | None, *, not_before: datetime, now: datetime
) -> End | Wait | Silent:
    """`agent` is None for the worker. Silence counts only from `not_before`, since the hub may have been away."""
    timed_out = lease.started_at + times.parse_duration(run.spec.timeout)
    overdue, stale = max(timed_out + _REPORTING, not_before), max(lease.heard_at + STALE_AFTER, not_before)
    stopped_by = max(min(lease.heard_at + _MUST_HAVE_STOPPED, timed_out + _LATE_START), not_before)
    has_stopped = lease.told_to_stop or now >= stopped_by or (agent is not None and _has_let_go(run, lease, agent))
    cause = _cause(run, record, lease, agent)
    if cause is None and now >= stale and has_stopped:
        message = f"Its executor was last heard at {times.stamp(lease.heard_at)}, and has stopped. It is not run again"
        return End("Failed", reason=Reason.HEARTBEAT_LOST, message=message)
    if cause is None and now >= overdue:
        cause = End("Failed", reason=Reason.TIMED_OUT, message=f"It ran for longer than {run.spec.timeout}")
    if cause is not None and has_stopped:
        return cause
    if cause is not None and now < (in_touch := lease.heard_at + _IN_TOUCH):
        # A cancellation reaches the executor by itself. For the other causes, only the run's end refuses its heartbeat.
        return Wait(in_touch) if cause.phase == "Cancelled" else cause
    if cause is None and now < stale:
        return Wait(min(overdue, stale))
    silence = (
        f"Its executor has not been heard since {times.stamp(lease.heard_at)}, and may still be working. If that does "
        f"not change, the run ends at {times.stamp(stopped_by)}, when the executor must have stopped"
    )
    return Silent(f"{cause.message}. {silence}" if cause else silence)


def cancellation(run: AgentRun) -> End:
    if rejection := approvals.rejection(run.metadata):
        return End("Cancelled", reason=rejection.reason, message=str(rejection))
    return End("Cancelled", reason=Reason.CANCELLED, message="It was cancelled")


def _cause(run: AgentRun, record: RunRecord, lease: Lease, agent: Agent | None) -> End | None:
    if run.is_cancelled:
        return cancellation(run)
    if agent is None:
        return None
    if (
        agent.host_record is None
        or agent.host_record.agent is None
        or agent.host_record.agent.enrolment != lease.enrolment
    ):
        return End("Failed", reason=Reason.AGENT_LOST, message="Its agent was stopped, revoked or replaced")
    if record.cluster is not None and agent.host is not None and not agent.host.spec.allow_kubernetes_work:
        return End("Failed", reason=Reason.NOT_ALLOWED, message="allowKubernetesWork was switched off")
    return None


def _has_let_go(run: AgentRun, lease: Lease, agent: Agent) -> bool:
    """Whether its VM is gone, or it has reported without the run since, as after a crash. A runner dies with either."""
    if (host_record := agent.host_record) is None:
        return False
    machine, heartbeat = host_record.machine, agent.heartbeat
    if agent.host and agent.host.class_key and (not machine or machine.gone or machine.created_at > lease.started_at):
        return True
    if (
        heartbeat is None
        or heartbeat.at is None
        or host_record.agent is None
        or host_record.agent.enrolment != lease.enrolment
    ):
        return False
    # A report from about the time of the claim may have been written before the agent took the run.
    return (
        bool(heartbeat.report.boot)
        and heartbeat.at > lease.heard_at + _IN_TOUCH
        and run.id not in heartbeat.report.runs
    )
