"""The AgentHost reconciler."""

from dataclasses import replace
from datetime import datetime

from legation.api import conditions, keys, limits, names, times
from legation.api.base import Condition, Key
from legation.api.host import AgentHost, Enrolment
from legation.api.schedule import Schedule
from legation.errors import Blocked, Failure
from legation.fleet.dispatch import Dispatch
from legation.fleet.heartbeats import Heartbeats
from legation.fleet.installation import Installation
from legation.fleet.records import Blueprint, Machine, Record, Records
from legation.fleet.view import Fleet
from legation.hosts import lifecycle, orders
from legation.hosts.blueprints import Blueprints
from legation.hosts.clouds import pool
from legation.hosts.clouds.provider import Later, Refused
from legation.hosts.machines import Machines
from legation.hosts.routes import Routes
from legation.hosts.status import Seen
from legation.hosts.upgrades import Upgrades
from legation.kube.client import ApiError
from legation.kube.queue import WorkQueue

_HELD = Blocked("Held", "The chart value `hold` is set, so no VM is launched or destroyed.")
_REASONS: dict[type[Failure], str] = {Later: "CloudBusy", Refused: "CloudRefused"}


class HostReconciler:
    def __init__(
        self,
        fleet: Fleet,
        records: Records,
        heartbeats: Heartbeats,
        blueprints: Blueprints,
        machines: Machines,
        upgrades: Upgrades,
        installation: Installation,
        dispatch: Dispatch,
        *,
        spire: bool,
        hold: bool,
    ) -> None:
        self._fleet = fleet
        self._records = records
        self._heartbeats = heartbeats
        self._blueprints = blueprints
        self._machines = machines
        self._upgrades = upgrades
        self._installation = installation
        self._dispatch = dispatch
        self._spire = spire
        self._hold = hold
        self._routes = Routes(fleet)
        self.queue = WorkQueue(
            "hosts",
            self._reconcile,
            lambda: list({*fleet.hosts.keys(), *(record.host for record in records.all())}),
            workers=16 * pool.THREADS,
            lane_workers=pool.THREADS,
            lane_of=self._lane_of,
            is_urgent=self._is_urgent,
            max_backoff=15,
        )

    def is_up_within(self, host: AgentHost, start: datetime, end: datetime) -> bool:
        record = self._records.get(host.agent_id) or Record(host=host.key, host_uid=host.metadata.uid)
        if host.revoked or host.metadata.deletion_timestamp or record.fault is not None:
            return False
        if host.class_key is None:
            return record.agent is not None
        if record.machine is None and start <= times.now():
            self._blueprints.of(host)  # raises if no VM can be launched
        wish = self._wish(host, record, start)
        return wish.open or (wish.next_up is not None and wish.next_up < end)

    async def _reconcile(self, key: Key) -> datetime | None:
        host, now = self._fleet.hosts.get(key), times.now()
        before = self._records.get(names.agent_id(*key))
        if self._hold:
            await self._on_hold(host, before, now)
            return None
        if host is None:
            return await self._clear_away(key, before, now)
        if host.metadata.deletion_timestamp and (before is None or before.machine is None):
            await self._forget(key)
            await self._set_finalizer(host, False)
            return None
        record = await self._decide(host, before, now)
        seen, due, failure = self._see(host, record, now), None, None
        try:
            await self._fleet.pin_revocation(self._fleet.hosts, host)
        except Failure as error:  # it is retried, and must not keep the VM up meanwhile
            failure = error
        try:
            # A decision is shown before the cloud, which may be slow, is asked anything. Its write brings another pass.
            due = await self._act(seen) if record == before else None
        except Failure as error:
            failure = error
        seen = self._see(host, self._records.get(record.agent_id) or record, now)
        await self._report(seen, failure)
        if failure:
            raise failure
        lapses = seen.beat.lapses_at if seen.beat and seen.beat.is_fresh(now) else None
        offers = (seen.record.code, seen.record.node and seen.record.node.handover) if host.class_key is None else ()
        expiries = (offer.expires_at for offer in offers if offer)
        return min(
            filter(None, (due, lapses, *expiries, self._upgrades.deadline(seen.record), seen.wish.changes_at)),
            default=None,
        )

    async def _decide(self, host: AgentHost, record: Record | None, now: datetime) -> Record:
        """Bring the record in line with the annotations, the spec and the clock."""
        record = record or await self._records.create(host.agent_id, Record(host=host.key, host_uid=host.metadata.uid))
        stored, inherited = self._records.kept(host.agent_id), self._records.is_inherited(host)

        def decided(record: Record) -> Record:
            if self._records.is_cut_off(record):
                record = orders.cut_off(record, now)
            if inherited:  # of a deleted namesake, only what must still be removed is kept
                record = Record(host=host.key, host_uid=host.metadata.uid, machine=record.machine, nodes=record.nodes)
            record = orders.take(record, host, now).but(own_uid=stored and stored.uid)
            return orders.follow(record, host, self._see(host, record, now).wish, now)

        return await self._records.change(host.agent_id, decided)

    async def _act(self, seen: Seen) -> datetime | None:
        host, record = seen.host, seen.record
        if record.migration is not None:
            moved = await self._blueprints.migration(host, record.migration)
            await self._records.change(host.agent_id, lambda r: orders.migrating(r, moved) if r == record else r)
            return None
        due = seen.wish.open and record.fault is None and seen.obstacle is None
        blueprint = seen.blueprint if due and not self._records.is_cut_off(record) else None
        if record.machine is not None and not _hands_over_nat(record.machine, blueprint):
            await self._set_finalizer(host, True)
            return await self._machines.advance(record, record.machine, seen.beat, seen.now)
        if blueprint is None:
            await self._set_finalizer(host, False)
            return None
        try:
            launch = await self._blueprints.prepare(host, blueprint, seen.now)
        except Blocked:
            if record.machine is not None:  # no VM takes the NAT over after all, and it costs money
                await self._machines.advance(record, record.machine, seen.beat, seen.now)
            raise
        await self._set_finalizer(host, True)
        async with self._installation.steady:
            if launch.ca_bundle != self._installation.ca_bundle:
                return seen.now
            # Unless the cache was behind, and there is a VM already.
            launched = launch.onto(record).with_machine(down_at=seen.wish.next_down)
            await self._records.change(host.agent_id, lambda r: launched if r == record else r)
        if warning := limits.memory_warning(blueprint.size, host.spec.max_concurrent_runs):
            self._fleet.event(host, "LowMemory", f"{warning}.", warning=True)
        return None

    def _see(self, host: AgentHost, record: Record, now: datetime) -> Seen:
        blueprint, obstacle = None, None
        try:
            wish = self._wish(host, record, now)
        except Blocked as error:
            down_at = record.machine.down_at if record.machine else None
            wish, obstacle = lifecycle.with_broken_window(down_at, now), error
        try:
            blueprint = self._blueprints.of(host) if host.class_key else None
        except Blocked as error:
            obstacle = error
        beat, held = self._heartbeats.of(record), self._dispatch.held_by(host.agent_id)
        if beat is not None and held > beat.report.running:  # it has claimed a run since it last reported
            beat = replace(beat, report=beat.report.model_copy(update={"running": held}))
        return Seen(host, record, beat, wish, blueprint, obstacle, now)

    def _wish(self, host: AgentHost, record: Record, now: datetime) -> lifecycle.Wish:
        if (key := host.window_key) is None:
            return lifecycle.without_window(host.spec.lifecycle, record.order, now)
        if (window := self._fleet.windows.get(key)) is None:
            raise Blocked("WindowNotFound", f"ChangeWindow {key[1]} does not exist; create it or correct windowRef.")
        try:
            return lifecycle.with_window(host.spec.lifecycle, Schedule.of(window.spec), record.order, now)
        except Blocked as error:
            raise Blocked(error.reason, f"ChangeWindow {key[1]}: {error}.") from None

    async def _report(self, seen: Seen, failure: Failure | None) -> None:
        host, enrolment = seen.host, None
        routes, upgraded = map(host.status.condition, (conditions.ROUTES_READY, conditions.UPGRADED))
        handled = host.status.handled_upgrade
        try:
            if not self._hold and not host.metadata.deletion_timestamp:
                enrolment = await self._enrolment(seen)
                upgraded = await self._upgrades.advance(seen)
                handled = host.metadata.annotations.get(keys.UPGRADE, "")[:64] or None
                routes = await self._keep_routes(seen) or routes
        except Failure as error:
            failure = failure or error
            raise
        finally:
            fresh = [
                *seen.summary(_as_trouble(failure)),
                seen.spec_applied(),
                *filter(None, [routes, upgraded, seen.kubernetes_ready()]),
            ]
            latest = self._fleet.hosts.get(host.key)
            if latest is not None and latest.metadata.generation == host.metadata.generation:
                await self._fleet.report(
                    self._fleet.hosts,
                    latest,
                    fresh,
                    now=seen.now,
                    enrolment=enrolment,
                    handled_upgrade=handled,
                    **seen.fields(),
                )
                self._announce(latest, seen, fresh[0])

    async def _enrolment(self, seen: Seen) -> Enrolment | None:
        """The later of a code's and a migration's, since that is what a command waits for."""
        code, node = seen.record.code, seen.record.node
        by_code = await self._blueprints.enrolment(seen.host, code) if code and seen.host.class_key is None else None
        offers = filter(None, (by_code, node.handover if node else None))
        return max(offers, key=lambda offer: offer.expires_at, default=None)

    async def _keep_routes(self, seen: Seen) -> Condition | None:
        """While nothing is known of a host's place, its routes stay as they are."""
        if seen.host.class_key and seen.in_effect is None:
            return None
        return await self._routes.keep(seen.host, seen.ranges, seen.in_effect, seen.record.proven_network)

    def _announce(self, before: AgentHost, seen: Seen, ready: Condition) -> None:
        was = before.status.condition(conditions.READY)
        if before.status.phase != seen.phase or (was is not None and was.reason != ready.reason and not ready.holds):
            reason = seen.phase if before.status.phase != seen.phase else ready.reason
            calm = ready.holds or ready.reason in ("Starting", "Stopping", "NotEnrolled", "CloudBusy")
            self._fleet.event(before, reason, ready.message, warning=not calm)

    async def _on_hold(self, host: AgentHost | None, record: Record | None, now: datetime) -> None:
        """Only a revocation is recorded. A record whose host is missing may be halfway through a restore."""
        if host is None:
            return
        if record is not None and self._records.is_cut_off(record):
            record = await self._records.change(host.agent_id, lambda r: orders.cut_off(r, now))
        await self._fleet.pin_revocation(self._fleet.hosts, host)
        await self._report(self._see(host, record or Record(host=host.key, host_uid=host.metadata.uid), now), _HELD)

    async def _clear_away(self, key: Key, record: Record | None, now: datetime) -> datetime | None:
        """The host is gone. It still has a VM only if somebody took its finalizer away."""
        if record is None or await self._fleet.hosts.refresh(key):
            return None
        record = await self._records.change(record.agent_id, lambda r: orders.cut_off(r, now))
        if record.machine is not None:
            return await self._machines.advance(record, record.machine, None, now)
        await self._forget(key)
        return None

    async def _forget(self, key: Key) -> None:
        await self._routes.remove(key)
        await self._heartbeats.forget(names.agent_id(*key))
        if self._spire and (record := self._records.get(names.agent_id(*key))) and record.nodes:
            await self._records.change(record.agent_id, Record.disowned)  # it stays until SPIRE has dropped them
        else:
            await self._records.forget(names.agent_id(*key))

    async def _set_finalizer(self, host: AgentHost, wanted: bool) -> None:
        """It is there only while a VM may be, so a parked host can be deleted with the operator down."""
        meta = (self._fleet.hosts.get(host.key) or host).metadata
        if (keys.HOST_FINALIZER in meta.finalizers) != wanted and not (wanted and meta.deletion_timestamp):
            others = [name for name in meta.finalizers if name != keys.HOST_FINALIZER]
            finalizers = [*others, keys.HOST_FINALIZER] if wanted else others
            patch = {"metadata": {"resourceVersion": meta.resource_version, "finalizers": finalizers}}
            try:
                await self._fleet.hosts.patch(host.key, host.metadata.uid, patch)
            except ApiError as error:
                if wanted or error.status != 404:
                    raise

    def _lane_of(self, key: Key) -> str:
        """Hosts that wait for one slow cloud fill only their class's lane."""
        record, host = self._records.get(names.agent_id(*key)), self._fleet.hosts.get(key)
        if record is not None and record.machine is not None:
            return record.machine.blueprint.class_name
        return f"/{key[0] if host else ''}"

    def _is_urgent(self, key: Key) -> bool:
        record = self._records.get(names.agent_id(*key))
        return record is not None and bool(record.agent or record.code) and self._records.is_cut_off(record)


def _hands_over_nat(last: Machine, following: Blueprint | None) -> bool:
    """Whether the next VM is due already, and takes over the last one's share in the NAT."""
    if not last.gone or following is None or not following.account.builds_nat:
        return False
    return following.network.egress_scope == last.blueprint.network.egress_scope


def _as_trouble(failure: Failure | None) -> Blocked | None:
    if failure is None or isinstance(failure, Blocked):
        return failure
    reason = next((reason for kind, reason in _REASONS.items() if isinstance(failure, kind)), None)
    return Blocked(reason, f"{str(failure).rstrip('.')}. This is retried.") if reason else None
