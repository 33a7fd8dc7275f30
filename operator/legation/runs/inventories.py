"""Who reads a run's inventory, and where the run then goes. The operator never reads one itself."""

from legation.api.host import AgentHost
from legation.api.run import AgentRun
from legation.errors import Stalled, Waiting
from legation.hub.attestation import Attestation
from legation.hub.context import Hub
from legation.hub.run_records import RunRecord
from legation.protocol import work
from legation.reasons import Reason
from legation.runs import routing
from legation.runs.settings import RunSettings


class Inventories:
    def __init__(self, hub: Hub, settings: RunSettings, attestation: Attestation) -> None:
        self._hub = hub
        self._settings = settings
        self._attestation = attestation

    def candidates(self, run: AgentRun) -> list[str]:
        """The agents that it may go to. Only those and the worker are shown its files and its vault's passwords."""
        if ref := run.spec.agent_host_ref:
            return [ref.name]
        location = run.spec.ansible.location if run.spec.ansible else None
        return sorted(routing.agents(location, self._hub.cache.routes_in[run.key[0]]))

    def reader(self, run: AgentRun, chosen: str | None) -> str | None:
        """An agent, which stays the one that was `chosen` while that can. None means the hub's worker."""
        names, has_worker = self.candidates(run), self._settings.worker_serves(run)
        hosts = (self._hub.cache.hosts.get((run.key[0], name)) for name in names)
        able = [host for host in hosts if host and self._can_read(host, named=bool(run.spec.agent_host_ref))]
        if has_worker and not (able and run.spec.agent_host_ref):
            return None
        if able:
            return min(
                able, key=lambda host: (host.key[1] != chosen, self._hub.run_records.held_by(host.agent_id))
            ).key[1]
        if not names:
            raise Stalled(Reason.NO_EXECUTOR, f"{NO_ROUTES} {self._settings.no_worker(run)}")
        which = f"AgentHost {names[0]}" if len(names) == 1 else "an AgentHost that has a route"
        raise Waiting(Reason.AWAITING_AGENT, f"Its inventory is read once {which} is Online, in a version that can")

    def _can_read(self, host: AgentHost, *, named: bool) -> bool:
        """One that the run names is told that it is too old when it claims."""
        record = self._hub.host_records.get(host.agent_id)
        if host.status.phase != "Online" or record is None or record.agent is None:
            return False
        heartbeat = self._hub.heartbeats.of(record)
        is_trusted = record.agent.attested or not self._attestation.required
        return named or (is_trusted and heartbeat is not None and work.PROJECTS in heartbeat.report.job_types)

    def executor(self, run: AgentRun, record: RunRecord) -> str | None:
        """Once it has been read. With nothing to connect to, it stays where that was done."""
        if ref := run.spec.agent_host_ref:
            return ref.name
        remote = [host for host in record.listing.hosts if host.address] if record.listing else []
        if not (remote and record.listing and run.spec.ansible):
            return record.host
        name = routing.route_listing(record.listing, run.spec.ansible, self._hub.cache.routes_in[run.key[0]])
        if name is None and not self._settings.worker_serves(run):
            raise Stalled(Reason.NO_EXECUTOR, f"{routing.unrouted(remote)} {self._settings.no_worker(run)}")
        return name


NO_ROUTES = "No AgentRoute could match the inventory's hosts; add one, or give agentHostRef."
