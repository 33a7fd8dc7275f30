"""When a run may start, and who is to carry it out. The webhook and the reconciler ask the same questions."""

import contextlib
from dataclasses import dataclass
from datetime import datetime, timedelta

from legation.api import gitops, names, times
from legation.api.base import Key
from legation.api.host import AgentHost
from legation.api.hostclass import AgentHostClass, ManagedCluster
from legation.api.run import AgentRun
from legation.api.schedule import Schedule
from legation.api.target import Access, ManagedRef
from legation.errors import Blocked
from legation.hub import eligibility
from legation.hub.dispatch import HostAvailability
from legation.hub.heartbeats import Heartbeats
from legation.hub.host_records import HostRecords
from legation.hub.context import Hub
from legation.runs import routing
from legation.hub.run_records import RunRecord, Slot

_FIRST_VERDICT = timedelta(minutes=2)


class Missing(Blocked):
    """Something that the run names is not there yet. Flux applies in any order, so the run waits for it."""


def missing(kind: str, name: str) -> Missing:
    return Missing(f"{kind.removeprefix('Change')}NotFound", f"{kind} {name} does not exist yet")


@dataclass(frozen=True)
class RunSettings:
    retention: timedelta
    worker_namespace: str
    worker_serves: frozenset[str]
    worker_limit: int


class Placement:
    presence: HostAvailability

    def __init__(self, hub: Hub, host_records: HostRecords, heartbeats: Heartbeats, settings: RunSettings) -> None:
        self._hub = hub
        self._host_records = host_records
        self._heartbeats = heartbeats
        self._settings = settings
        self._routes_in = hub.cache.routes.index(lambda found: found.metadata.namespace)

    def check(self, run: AgentRun, now: datetime) -> str | None:
        try:
            gitops.check_time(run, now)
        except Blocked as error:
            if run.spec.run_at is None:
                raise
            return str(error)  # a refusal would keep the rest of the repository off a rebuilt hub
        try:
            slot, name = self.slot(run, now), self.agent_for(run)
            if slot.closes <= now:
                raise Blocked("WindowPassed", "spec.runAt is further in the past than spec.startWithin")
            if name is None or (run.spec.kubernetes and self.worker_serves(run)):
                return None
            host = self._host((run.key[0], name))
            if run.spec.kubernetes and (problem := self._lasting_obstacle(run, host)):
                raise Blocked(problem.reason, f"AgentHost {name} cannot do this work. {problem} {_no_worker(run)}")
            self._need_up(run, host, slot, now)
        except Missing as error:
            return f"{error}; the run waits for it"
        return None

    def slot(self, run: AgentRun, now: datetime) -> Slot:
        if (key := run.window_key) is None:
            opens = run.spec.run_at or run.metadata.creation_timestamp or now
            return Slot(opens=min(opens, run.spec.run_at or now), closes=opens + run.spec.patience)
        if (window := self._hub.cache.windows.get(key)) is None:
            raise missing("ChangeWindow", key[1])
        if not (upcoming := Schedule.of(window.spec).upcoming(now, 1)):
            raise Blocked("WindowPassed", f"ChangeWindow {key[1]} does not open again")
        return Slot(opens=upcoming[0].start, closes=upcoming[0].end, window=self.window_of(run))

    def window_of(self, run: AgentRun) -> str | None:
        window = self._hub.cache.windows.get(run.window_key)
        return names.digest(window.spec.model_dump_json()) if window else None

    def is_open(self, run: AgentRun, slot: Slot, now: datetime) -> bool:
        """A window that has been edited or deleted since is not."""
        return slot.opens <= now < slot.closes and slot.window == self.window_of(run)

    def agent_for(self, run: AgentRun) -> str | None:
        """None means the hub's worker, which is then known to serve the run's namespace."""
        spec, ref = run.spec, run.spec.agent_host_ref
        if spec.ansible is not None:
            name = (
                ref.name
                if ref
                else routing.route(spec.ansible.hosts, spec.ansible.location, self._routes_in[run.key[0]])
            )
            because = "No AgentRoute matches the hosts; add one, or give agentHostRef."
        else:
            access = self.access(run)
            name = chosen.name if (chosen := ref or access.executor_ref) else None
            because = "The Target has no access.executorRef."
            if unfit := _only_for_the_worker(run, access):
                name, because = name if self.worker_serves(run) else None, unfit
        if name is None and not self.worker_serves(run):
            raise Blocked("NoExecutor", f"{because} {_no_worker(run)}")
        return name

    def worker_serves(self, run: AgentRun) -> bool:
        return bool({"*", run.key[0]} & self._settings.worker_serves)

    def access(self, run: AgentRun) -> Access:
        name = run.target_key[1] if run.target_key else ""
        if (target := self._hub.cache.targets.get(run.target_key)) is None:
            raise missing("Target", name)
        if target.spec.access is None:
            raise Blocked("NoAccess", f"Target {name} has no spec.access; say there how its cluster is reached")
        if target.spec.access.managed:
            self.managed(run.key[0], target.spec.access.managed)
        return target.spec.access

    def managed(self, namespace: str, ref: ManagedRef) -> tuple[AgentHostClass, ManagedCluster]:
        if (host_class := self._hub.cache.host_classes.get(("", ref.class_name))) is None:
            raise missing("AgentHostClass", ref.class_name)
        for cluster in host_class.spec.clusters:
            if cluster.name == ref.cluster and {"*", namespace} & set(cluster.allowed_namespaces):
                return host_class, cluster
        message = f"AgentHostClass {ref.class_name} does not list the cluster {ref.cluster} for namespace {namespace}"
        raise Blocked("NotAllowed", message)

    def obstacle(self, run: AgentRun, record: RunRecord, now: datetime) -> Blocked | None:
        """Why the booked agent cannot do this Kubernetes work now. The reason `Starting` means that it is awaited."""
        if (host := self._hub.cache.hosts.get(record.host_key)) is None:
            return Blocked("NotOnline", "It does not exist.")
        if problem := self._lasting_obstacle(run, host):
            return problem
        host_record = self._host_records.get(host.agent_id)
        machine, heartbeat = (host_record.machine, self._heartbeats.of(host_record)) if host_record else (None, None)
        problem = eligibility.obstacle(host, host_record, heartbeat)
        if host.status.phase != "Online":
            coming = False
            with contextlib.suppress(Blocked):
                coming = host.status.phase not in ("Offline", "Draining") and self.presence.is_up_within(host, now, now)
            hopeful = coming and (problem is None or problem.reason in ("NotOnline", "Verifying"))
            return Blocked("Starting" if hopeful else "NotOnline", f"It is {host.status.phase or 'new'}.")
        if problem and problem.reason == "Verifying" and machine and now < (machine.online_at or now) + _FIRST_VERDICT:
            return Blocked("Starting", str(problem))
        # Its class may have been changed since its VM was built.
        return problem or (self._other_cloud(run, machine.template.account.cloud) if machine else None)

    def _lasting_obstacle(self, run: AgentRun, host: AgentHost) -> Blocked | None:
        if unfit := _only_for_the_worker(run, self.access(run)):
            return Blocked("WorkerOnly", unfit)
        if (problem := eligibility.obstacle(host, None, None)) and problem.reason != "NotOnline":
            return problem
        host_class = self._hub.cache.host_classes.get(host.class_key)
        return self._other_cloud(run, host_class.spec.cloud) if host_class else None

    def _other_cloud(self, run: AgentRun, cloud: str) -> Blocked | None:
        ref = self.access(run).managed
        return eligibility.other_cloud(cloud, self.managed(run.key[0], ref)[0].spec.cloud if ref else "on-premises")

    def _host(self, key: Key) -> AgentHost:
        if (host := self._hub.cache.hosts.get(key)) is None:
            raise missing("AgentHost", key[1])
        return host

    def _need_up(self, run: AgentRun, host: AgentHost, slot: Slot, now: datetime) -> None:
        status, booked = host.status, run.window_key or run.spec.run_at
        if not booked and status.phase == "Online":
            return
        try:
            end = slot.closes if run.window_key else max(slot.opens, now)
            if booked and self.presence.is_up_within(host, max(slot.opens, now), end):
                return
        except Blocked as error:
            raise Missing(error.reason, str(error).rstrip(".")) from None
        state = f"will not be up at {times.stamp(max(slot.opens, now))}" if booked else f"is {status.phase or 'new'}"
        outlook = f"It is next up at {times.stamp(status.next_up)}" if status.next_up else "It is not due to come up"
        if status.phase == "Starting" and not booked:
            outlook = "It is coming up now"
        remedy = "start it, or book the run by runAt or windowRef for a time when it is up"
        raise Blocked("AgentNotUp", f"AgentHost {host.key[1]} {state}. {outlook}; {remedy}")


def _only_for_the_worker(run: AgentRun, access: Access) -> str | None:
    if run.spec.kubernetes and run.spec.kubernetes.steps is None:
        return "A playbook does not fit the steps that an agent carries out."
    return None if access.managed else eligibility.ON_PREMISES


def _no_worker(run: AgentRun) -> str:
    return f"The hub's worker does not serve namespace {run.key[0]}; an administrator can add it to worker.namespaces"
