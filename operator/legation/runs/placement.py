"""When a run may start, and who is to carry it out. The webhook and the reconciler ask the same questions."""

from datetime import datetime

from legation.api import gitops, names, times
from legation.api.base import Key
from legation.api.host import AgentHost
from legation.api.run import AgentRun
from legation.api.schedule import Schedule
from legation.errors import Blocked, Stalled, Waiting
from legation.hub.context import Hub
from legation.hub.dispatch import HostAvailability
from legation.hub.run_records import Slot
from legation.reasons import Reason
from legation.runs.inventories import NO_ROUTES, Inventories
from legation.runs.settings import RunSettings
from legation.runs.types import RunTypes


class Placement:
    def __init__(
        self, hub: Hub, settings: RunSettings, types: RunTypes, hosts: HostAvailability, inventories: Inventories
    ) -> None:
        self._hub = hub
        self._settings = settings
        self._types = types
        self._hosts = hosts
        self._inventories = inventories

    def check(self, run: AgentRun, now: datetime) -> str | None:
        """Raises Blocked if nothing would carry out this new run. Returns what it will wait for, if anything."""
        try:
            gitops.check_time(run, now)
        except Blocked as error:
            if run.spec.run_at is None:
                raise
            return str(error)  # a refusal would keep the rest of the repository off a rebuilt hub
        try:
            if (slot := self.slot(run, now)).closes <= now:
                raise Stalled(Reason.WINDOW_PASSED, "spec.runAt is further in the past than spec.startWithin")
            self.need_executor(run, slot, now)
        except Waiting as error:
            return f"{error}; the run waits for it"
        return None

    def need_executor(self, run: AgentRun, slot: Slot, now: datetime) -> None:
        """Raises Blocked unless, as things stand, something would take the run in that slot."""
        run_type, has_worker = self._types.of(run), self._settings.worker_serves(run)
        if run.spec.has_inventory and run.spec.agent_host_ref is None:
            if not has_worker:
                self.need_any_up(run, slot, now)
            return
        if (name := self.agent_for(run)) is None or (run_type.falls_back_to_worker and has_worker):
            return
        host = self._host((run.key[0], name))
        if problem := run_type.lasting_obstacle(run, host):
            raise Stalled(
                problem.reason, f"AgentHost {name} cannot do this work. {problem} {self._settings.no_worker(run)}"
            )
        self._need_up(run, host, slot, now)

    def has_agents(self, run: AgentRun) -> bool:
        return bool(self._inventories.candidates(run))

    def need_any_up(self, run: AgentRun, slot: Slot, now: datetime) -> None:
        """Which of them it goes to is known only once its inventory has been read."""
        problem: Blocked = Stalled(Reason.NO_EXECUTOR, f"{NO_ROUTES} {self._settings.no_worker(run)}")
        for name in self._inventories.candidates(run):
            try:
                return self._need_up(run, self._host((run.key[0], name)), slot, now)
            except Blocked as error:
                problem = problem if isinstance(problem, Waiting) else error
        raise problem

    def slot(self, run: AgentRun, now: datetime) -> Slot:
        if (key := run.window_key) is None:
            opens = run.spec.run_at or run.metadata.creation_timestamp or now
            return Slot(opens=min(opens, run.spec.run_at or now), closes=opens + run.spec.patience)
        if (window := self._hub.cache.windows.get(key)) is None:
            raise Waiting(Reason.WINDOW_NOT_FOUND, f"ChangeWindow {key[1]} does not exist yet")
        if (occurrence := Schedule.of(window.spec).open_or_next(now)) is None:
            raise Stalled(Reason.WINDOW_PASSED, f"ChangeWindow {key[1]} does not open again")
        return Slot(opens=occurrence.start, closes=occurrence.end, window=self.window_of(run))

    def window_of(self, run: AgentRun) -> str | None:
        window = self._hub.cache.windows.get(run.window_key)
        return names.digest(window.spec.model_dump_json()) if window else None

    def is_open(self, run: AgentRun, slot: Slot, now: datetime) -> bool:
        """A window that has been edited or deleted since is not."""
        return slot.opens <= now < slot.closes and slot.window == self.window_of(run)

    def agent_for(self, run: AgentRun) -> str | None:
        """None means the hub's worker, which is then known to serve the run's namespace."""
        name, because = self._types.of(run).choose_agent(run)
        if name is None and not self._settings.worker_serves(run):
            raise Stalled(Reason.NO_EXECUTOR, f"{because} {self._settings.no_worker(run)}")
        return name

    def _host(self, key: Key) -> AgentHost:
        if (host := self._hub.cache.hosts.get(key)) is None:
            raise Waiting(Reason.AGENT_HOST_NOT_FOUND, f"AgentHost {key[1]} does not exist yet")
        return host

    def _need_up(self, run: AgentRun, host: AgentHost, slot: Slot, now: datetime) -> None:
        status, booked = host.status, run.spec.is_for_later
        if not booked and status.phase == "Online":
            return
        try:
            end = slot.closes if run.window_key else max(slot.opens, now)
            if booked and self._hosts.is_up_within(host, max(slot.opens, now), end):
                return
        except Blocked as error:
            raise Waiting(error.reason, str(error).rstrip(".")) from None
        state = f"will not be up at {times.stamp(max(slot.opens, now))}" if booked else f"is {status.phase or 'new'}"
        outlook = f"It is next up at {times.stamp(status.next_up)}" if status.next_up else "It is not due to come up"
        if status.phase == "Starting" and not booked:
            outlook = "It is coming up now"
        remedy = "start it, or book the run by runAt or windowRef for a time when it is up"
        raise Stalled(Reason.AGENT_NOT_UP, f"AgentHost {host.key[1]} {state}. {outlook}; {remedy}")
