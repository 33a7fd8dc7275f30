"""The parts of the runs feature, and which passes a changed object calls for."""

from legation.api import names
from legation.api.base import Key, Object
from legation.api.run import AgentRun
from legation.hub.attestation import Attestation
from legation.hub.heartbeats import Heartbeats
from legation.hub.installation import Installation
from legation.hub.host_records import HostRecords
from legation.hub.secret_store import Stored
from legation.hub.context import Hub
from legation.hub.watches import edited
from legation.hub.run_records import RunRecord, RunRecords
from legation.runs.dispatcher import RunDispatcher
from legation.runs.placement import Placement, RunSettings
from legation.runs.reconciler import RunReconciler
from legation.runs.content import PlaybookContent
from legation.runs.worker import Jobs


class Runs:
    def __init__(
        self,
        hub: Hub,
        records: HostRecords,
        heartbeats: Heartbeats,
        installation: Installation,
        attestation: Attestation,
        settings: RunSettings,
        *,
        release: str,
        hold: bool,
    ) -> None:
        self.records = records = RunRecords(hub)
        self.placement = Placement(hub, records, heartbeats, settings)
        content, jobs = PlaybookContent(hub), Jobs(hub, installation, release, settings.worker_namespace)
        self.dispatch = RunDispatcher(hub, records, self.placement, content, attestation, hold=hold)
        self.reconciler = RunReconciler(hub, records, heartbeats, records, self.placement, content, jobs, settings)
        self.queue = self.reconciler.queue
        self._by_window = hub.cache.runs.index(lambda run: run.window_key)
        hub.cache.runs.listen(self._run_changed)
        hub.cache.windows.listen(self._window_changed)
        hub.cache.hosts.listen(lambda key, old, new: self._wake_for(names.agent_id(*key)))
        records.informer.listen(lambda _, old, new: self._wake_for(new.value.agent_id) if new else None)
        records.informer.listen(self._booking_changed)

    def _run_changed(self, key: Key, old: AgentRun | None, new: AgentRun | None) -> None:
        if edited(old, new) or (new is not None and new.status.phase is None):
            self.queue.add(key)

    def _window_changed(self, key: Key, old: Object | None, new: Object | None) -> None:
        if edited(old, new):
            for run in self._by_window[key]:
                self.queue.add(run.key)

    def _booking_changed(self, _: Key, old: Stored[RunRecord] | None, new: Stored[RunRecord] | None) -> None:
        if (stored := new or old) is not None:
            self.queue.add(stored.value.run)
            if stored.value.worker and (new is None or new.value.ending):  # it has made room
                self._wake_for(None)

    def _wake_for(self, agent_id: str | None) -> None:
        for record in self.records.open_for(agent_id):
            self.queue.add(record.run)
