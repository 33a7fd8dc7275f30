"""An AgentHost's phase and conditions, from what a reconcile found. No I/O."""

from dataclasses import dataclass
from datetime import datetime

from legation.api import conditions, keys
from legation.api.base import Condition
from legation.api.conditions import READY, SPEC_APPLIED
from legation.api.host import AgentHost, Phase
from legation.api.hostclass import LaunchProblem
from legation.errors import Blocked, Stalled, Waiting
from legation.hosts import commands
from legation.hosts.lifecycle import DesiredState
from legation.hosts.machines import is_draining
from legation.hub import eligibility
from legation.hub.heartbeats import Heartbeat
from legation.hub.host_records import HostRecord, LaunchTemplate
from legation.hub.status import not_ready
from legation.reasons import Reason

_MESSAGES: dict[Phase, str] = {
    "Parked": "There is no VM, and none is due.",
    "Starting": "The VM is being launched, and its agent is awaited.",
    "Online": "The agent's heartbeat is current.",
    "Offline": "The agent has not been heard for 90 s; check its machine and its route to the gateway.",
    "Draining": "The agent takes no new work, and its VM is about to be destroyed.",
    "Stopping": "The VM is being destroyed.",
    "Revoked": f"Revoked. To start again, remove the annotation {keys.CREDENTIAL} the way it was set.",
}
_NODE = "If `legation spire agents` has its node banned, expired or not at all, stop and start it, or migrate it again."
_APPLY_AT_START = {
    "class_name": "className",
    "size": "size",
    "identity": "identity",
    "ranges": "ranges",
    "max_concurrent_runs": "maxConcurrentRuns",
}


@dataclass(frozen=True)
class Observation:
    host: AgentHost
    record: HostRecord
    heartbeat: Heartbeat | None
    desired: DesiredState
    template: LaunchTemplate | None
    """What the next VM would be built from, if one could be."""
    obstacle: Blocked | None
    """Why none could be."""
    now: datetime
    expected_problem: LaunchProblem | None = None
    """Why the next launch is likely to fail. It is tried all the same, since the check may be wrong or out of date."""

    @property
    def in_effect(self) -> LaunchTemplate | None:
        return self.record.machine.template if self.record.machine else self.template

    @property
    def ranges(self) -> tuple[str, ...]:
        return self.in_effect.ranges if self.in_effect else self.host.spec.ranges

    @property
    def phase(self) -> Phase:
        record, machine = self.record, self.record.machine
        heard = self.heartbeat is not None and self.heartbeat.is_fresh(self.now)
        ready = self.heartbeat is not None and self.heartbeat.is_ready(self.now)
        if self.host.revoked:
            return "Revoked"
        if record.fault is not None and not self.host.metadata.deletion_timestamp:
            return "Error"
        if machine is None:
            if heard:
                return "Online" if ready else "Starting"
            return (
                "Offline" if self.heartbeat else "Starting" if record.code or record.agent or record.node else "Parked"
            )
        if machine.ends_by is not None:
            return "Draining" if is_draining(machine, self.heartbeat, self.now) else "Stopping"
        if machine.online_at is None or (heard and not ready):
            return "Starting"
        return "Offline" if not heard else "Online" if self.desired.open else "Draining"

    @property
    def takes_orders(self) -> bool:
        """Also an agent that is heard but cannot confine a runner, since an upgrade may be the cure."""
        is_heard = self.heartbeat is not None and self.heartbeat.is_fresh(self.now)
        return self.phase == "Online" or (self.phase == "Starting" and is_heard)

    @property
    def deadlines(self) -> list[datetime | None]:
        """When something changes by the clock alone."""
        code, node, heartbeat = self.record.code, self.record.node, self.heartbeat
        overdue_at = heartbeat.overdue_at if heartbeat and heartbeat.is_fresh(self.now) else None
        offers = (code, node and node.handover) if self.host.class_key is None else ()
        return [overdue_at, self.desired.changes_at, *(offer.expires_at for offer in offers if offer)]

    def fields(self) -> dict[str, object]:
        record, machine = self.record, self.record.machine
        report = self.heartbeat.report if self.heartbeat else None
        halted = self.phase in ("Error", "Revoked")
        ending = machine.ends_by.replace(microsecond=0) if machine and machine.ends_by else None
        return {
            "phase": self.phase,
            "next_up": None if halted else self.desired.next_up,
            "next_down": ending or (None if halted else self.desired.next_down),
            "instance_id": machine.instance_id if machine and not machine.gone else None,
            "agent_id": record.agent_id,
            "identity": record.agent.identity if record.agent else None,
            "key_id": record.agent.keys.id if record.agent else None,
            "last_handled_start": commands.handled(record, self.host, keys.START),
            "last_handled_stop": commands.handled(record, self.host, keys.STOP),
            "boot_id": (report.boot or None) if report else None,
            "agent_version": report.version if report else None,
            "release": (record.release.name or None) if record.release else None,
            "changes_key": (report.changes_key or None) if report and not self.host.class_key else None,
            "settings_digest": report.settings_digest if report else None,
            "ranges": self.ranges,
            "network": self.in_effect.network if self.in_effect else None,
            "console_log": (record.fault.console or None) if record.fault else None,
        }

    def summary(self, problem: Blocked | None) -> list[Condition]:
        """`problem` is what kept this reconcile from its step."""
        phase, fault = self.phase, self.record.fault
        problem = problem or (self.obstacle if phase not in ("Revoked", "Stopping") else None)
        if phase == "Error" and fault is not None:
            removal = f" Removing the VM: {problem}" if problem and self.record.machine else ""
            again = f"the annotation {keys.START} is set" if self.host.class_key else "`legation host enrol` is run"
            problem = Stalled(fault.reason, f"{fault.message.rstrip('.')}. Nothing is tried until {again}.{removal}")
        problem = problem or self._problem_of(phase)
        if problem is None:
            return [conditions.true(READY, Reason(phase), _MESSAGES[phase])]
        return not_ready(Stalled(problem.reason, str(problem)) if phase == "Revoked" else problem)

    def _problem_of(self, phase: Phase) -> Blocked | None:
        if phase == "Starting" and self.heartbeat is not None and self.heartbeat.report.runner_error:
            cause = self.heartbeat.report.runner_error
            return Waiting(Reason.RUNNER_UNUSABLE, f"The agent is heard, but could not confine a runner. {cause}")
        if phase == "Parked" and not self.desired.open and self.expected_problem is not None:
            return Stalled(
                self.expected_problem.reason, f"Its next launch is likely to fail. {self.expected_problem.message}"
            )
        if self.host.class_key is None and phase in ("Parked", "Starting"):
            return Waiting(Reason.NOT_ENROLLED, "No agent has enrolled; run `legation host enrol` and what it prints.")
        if phase == "Online" and self.heartbeat is not None and self.heartbeat.report.policy_error:
            return Stalled(Reason.POLICY_INVALID, f"The agent allows nothing: {self.heartbeat.report.policy_error}")
        if phase == "Offline" and self.record.agent is not None and self.record.agent.attested:
            return Waiting(Reason.OFFLINE, f"{_MESSAGES[phase]} {_NODE}")
        return None if phase in ("Parked", "Online", "Draining") else Waiting(Reason(phase), _MESSAGES[phase])

    def kubernetes_ready(self) -> Condition | None:
        if not self.host.spec.allow_kubernetes_work:
            return None
        if problem := eligibility.obstacle(self.host, self.record, self.heartbeat):
            return conditions.false(conditions.KUBERNETES_READY, problem.reason, str(problem))
        return conditions.true(conditions.KUBERNETES_READY, Reason.QUALIFIED, "It may work on clusters in its cloud.")

    def spec_applied(self) -> Condition:
        machine, wanted = self.record.machine, self.template
        pending = []
        if machine is not None and machine.ends_by is None and wanted is not None:
            built = machine.template
            pending = [
                name for field, name in _APPLY_AT_START.items() if getattr(built, field) != getattr(wanted, field)
            ]
            pending += ["subnet"] * (built.network.subnet != wanted.network.subnet)
            pending += ["allowKubernetesWork"] * (wanted.allow_kubernetes_work > built.allow_kubernetes_work)
        if pending:
            message = f"Pending until the next start: {', '.join(pending)}. Stop and start the host to apply them now."
            return conditions.false(SPEC_APPLIED, Reason.PENDING_RESTART, message)
        return conditions.true(SPEC_APPLIED, Reason.APPLIED, "Nothing waits for the next start.")
