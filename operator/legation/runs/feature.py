"""The parts of the runs feature, and which passes a changed object calls for."""

from legation.api import names
from legation.api.base import Key, Object
from legation.api.run import AgentRun
from legation.fleet.attestation import Attestation
from legation.fleet.heartbeats import Heartbeats
from legation.fleet.installation import Installation
from legation.fleet.records import Records
from legation.fleet.vault import Kept
from legation.fleet.view import Fleet, edited
from legation.runs.bookings import Booking, Bookings
from legation.runs.leases import Leases
from legation.runs.placement import Placement, RunSettings
from legation.runs.reconciler import RunReconciler
from legation.runs.trees import Trees
from legation.runs.worker import Jobs


class Runs:
    def __init__(
        self,
        fleet: Fleet,
        records: Records,
        heartbeats: Heartbeats,
        installation: Installation,
        attestation: Attestation,
        settings: RunSettings,
        *,
        release: str,
        hold: bool,
    ) -> None:
        self.bookings = bookings = Bookings(fleet)
        self.placement = Placement(fleet, records, heartbeats, settings)
        trees, jobs = Trees(fleet), Jobs(fleet, installation, release, settings.worker_namespace)
        self.dispatch = Leases(fleet, bookings, self.placement, trees, attestation, hold=hold)
        self.reconciler = RunReconciler(fleet, records, heartbeats, bookings, self.placement, trees, jobs, settings)
        self.queue = self.reconciler.queue
        self._by_window = fleet.runs.index(lambda run: run.window_key)
        fleet.runs.listen(self._run_changed)
        fleet.windows.listen(self._window_changed)
        fleet.hosts.listen(lambda key, old, new: self._wake_for(names.agent_id(*key)))
        records.store.listen(lambda _, old, new: self._wake_for(new.value.agent_id) if new else None)
        bookings.store.listen(self._booking_changed)

    def _run_changed(self, key: Key, old: AgentRun | None, new: AgentRun | None) -> None:
        if edited(old, new) or (new is not None and new.status.phase is None):
            self.queue.add(key)

    def _window_changed(self, key: Key, old: Object | None, new: Object | None) -> None:
        if edited(old, new):
            for run in self._by_window[key]:
                self.queue.add(run.key)

    def _booking_changed(self, _: Key, old: Kept[Booking] | None, new: Kept[Booking] | None) -> None:
        if (stored := new or old) is not None:
            self.queue.add(stored.value.run)
            if stored.value.worker and (new is None or new.value.ending):  # it has made room
                self._wake_for(None)

    def _wake_for(self, agent_id: str | None) -> None:
        for booking in self.bookings.open_for(agent_id):
            self.queue.add(booking.run)
