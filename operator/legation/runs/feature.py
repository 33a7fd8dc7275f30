"""Runs: routing, booking, approval, schedules, leases, output and the hub's worker."""

from collections.abc import Iterable
from datetime import timedelta

from legation.api import names
from legation.api.base import Key, Object
from legation.api.run import AgentRun
from legation.api.run_schedule import AgentRunSchedule
from legation.api.target import Target
from legation.gateway.callers import Callers
from legation.hub.attestation import Attestation
from legation.hub.context import Hub
from legation.hub.dispatch import Dispatcher, HostAvailability
from legation.hub.feature import Feature, Mutation, Rule
from legation.hub.installation import Installation
from legation.hub.run_records import RunRecord
from legation.hub.secret_store import Stored
from legation.hub.watches import on_change, on_edit, on_missing_phase
from legation.kube.controller import Controller, Hooks, Watch
from legation.runs.admission import RunRules
from legation.runs.content import PlaybookContent
from legation.runs.dispatcher import RunDispatcher
from legation.runs.gateway import RunRoutes
from legation.runs.inventories import Inventories
from legation.runs.placement import Placement
from legation.runs.reconciler import RunReconciler
from legation.runs.reviews import Reviews
from legation.runs.schedules import template
from legation.runs.schedules.admission import ScheduleRules
from legation.runs.schedules.reconciler import ScheduleReconciler
from legation.runs.settings import RunSettings
from legation.runs.types import RunTypes
from legation.runs.worker import Jobs


def setup(
    hub: Hub,
    settings: RunSettings,
    proposal_life: timedelta,
    installation: Installation,
    attestation: Attestation,
    hosts: HostAvailability,
    callers: Callers,
) -> Feature[Dispatcher]:
    cache, records, types = hub.cache, hub.run_records, RunTypes(hub, settings, hosts)
    inventories, reviews = Inventories(hub, settings, attestation), Reviews(hub, settings, proposal_life)
    placement, content = Placement(hub, settings, types, hosts, inventories), PlaybookContent(hub)
    dispatcher = RunDispatcher(hub, types, placement, content, reviews, attestation)
    rules = RunRules(hub, types, placement, reviews)
    schedule_rules = ScheduleRules(hub, rules, placement)
    jobs = Jobs(hub, installation, settings.worker_namespace)
    reconciler = RunReconciler(hub, settings, types, placement, content, jobs, inventories, reviews)
    by_window = cache.runs.index(lambda run: run.window_key)

    def booked_on(agent_id: str | None) -> list[Key]:
        return [record.run for record in records.open_for(agent_id)]

    def waiting_for_worker(_: Key, old: Stored[RunRecord] | None, new: Stored[RunRecord] | None) -> list[Key]:
        has_made_room = old and old.value.worker and (new is None or new.value.ending or not new.value.worker)
        return booked_on(None) if has_made_room else []

    controller = Controller(
        name="runs",
        watches=[
            on_edit(cache.runs),
            on_missing_phase(cache.runs),
            on_change(records.informer, lambda stored: [stored.value.run]),
            Watch(records.informer, waiting_for_worker),
            on_edit(cache.windows, lambda window: by_window.keys(window.key)),
            on_edit(cache.host_classes, lambda _: [one.value.run for one in records.informer if not one.value.ending]),
            on_change(cache.hosts, lambda host: booked_on(host.agent_id)),
            on_change(hub.host_records.informer, lambda stored: booked_on(stored.value.agent_id)),
        ],
        all_keys=lambda: {*cache.runs.keys(), *(stored.value.run for stored in records.informer)},
        reconcile=reconciler.reconcile,
        on_failure=hub.status.show_refusals(cache.runs),
        workers=64,
        group_of=reconciler.group_of,
        group_workers=4,
        max_backoff=10,
    )
    return Feature(
        provides=dispatcher,
        controllers=[controller, _schedules(hub, placement)],
        rules=[
            Mutation(AgentRun, rules.stamps),
            Rule(AgentRun, rules.run),
            Mutation(AgentRunSchedule, schedule_rules.stamps),
            Rule(AgentRunSchedule, schedule_rules.schedule),
            Rule(Target, rules.target),
        ],
        routes=RunRoutes(callers, dispatcher).routes(),
        hooks=Hooks(on_elected=reconciler.on_elected),
    )


def _schedules(hub: Hub, placement: Placement) -> Controller:
    cache = hub.cache
    by_label = cache.schedules.index(lambda one: (one.key[0], names.label_value(one.key[1])))
    by_namespace = cache.schedules.index(lambda one: one.key[0])

    def beside(one: Object) -> Iterable[Key]:
        return by_namespace.keys(one.key[0])

    return Controller(
        name="schedules",
        watches=[
            on_edit(cache.schedules),
            on_change(cache.runs, lambda run: by_label.keys(template.schedule_label(run))),
            on_edit(cache.windows, beside),
            on_edit(cache.routes, beside),
            on_change(cache.hosts, beside, delay=1),
        ],
        all_keys=cache.schedules.keys,
        reconcile=ScheduleReconciler(hub, placement).reconcile,
        on_failure=hub.status.show_refusals(cache.schedules),
        workers=4,
    )
