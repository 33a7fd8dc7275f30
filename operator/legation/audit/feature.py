"""The audit trail, and notifications."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from legation.api.inspection import TargetInspection
from legation.api.kinds import KINDS
from legation.api.report import TargetReport
from legation.audit import requests
from legation.audit.cloudevents import CloudEvents
from legation.audit.notifier import Notifier
from legation.audit.reconciler import AuditReconciler, may_be_audited
from legation.audit.settings import AuditSettings
from legation.audit.trail import Trail, key_of
from legation.hub.audit import AuditTrail
from legation.hub.context import Hub
from legation.hub.feature import Feature, Observer
from legation.kube.controller import Controller, Hooks, Service, Watch
from legation.kube.informer import Informer

_AUDITED = {kind.__name__ for kind in KINDS if kind not in (TargetReport, TargetInspection)}
"""An inspection is recorded by its own feature, as an act on its Target."""


def setup(hub: Hub, settings: AuditSettings) -> Feature[AuditTrail]:
    """On hold nothing leaves the hub, since it may be the rehearsal of a restore."""
    informers = {one.resource.kind: one for one in hub.cache.informers if one.resource.kind in _AUDITED}
    endpoint = (
        CloudEvents(hub, settings.endpoint, settings.endpoint_secret) if settings.endpoint and not hub.hold else None
    )
    trail = Trail(hub.client, hub.namespace, endpoint)
    asked, reconciler = requests.Requests(trail, hub.now), AuditReconciler(hub, informers, trail)
    for kind, informer in informers.items():
        informer.listen_to_events(partial(asked.observe, kind))
    controller = Controller(
        name="audit",
        watches=[
            *_watches(informers, may_be_audited),
            Watch(trail, reconciler.on_record),
            Watch(reconciler.is_loaded, lambda *_: reconciler.all_keys()),
        ],
        all_keys=reconciler.all_keys,
        reconcile=reconciler.reconcile,
        workers=1,  # nothing waits for it, so it leaves the API server to the others
        runs_on_hold=True,
    )
    services = [Service(trail.run, leader_only=False, runs_on_hold=True)]
    services += [Service(endpoint.run, leader_only=False)] if endpoint else []
    return Feature(
        provides=trail,
        controllers=[controller],
        rules=[Observer("audit", asked.admit), Observer("audit-token", requests.name_requester)],
        services=[*services, Service(reconciler.keep_ledger, runs_on_hold=True)],
        hooks=Hooks(on_exit=trail.flush),
    )


def setup_notifications(hub: Hub, settings: AuditSettings) -> Feature[None]:
    if not settings.destinations_secret or hub.hold:
        return Feature(provides=None)
    cache = hub.cache
    watched: list[Informer[Any]] = [cache.targets, cache.hosts, cache.runs, cache.changes, cache.releases, cache.trusts]
    notifier = Notifier(hub, informers := {one.resource.kind: one for one in watched}, settings)
    controllers = [
        Controller(
            name="notices", watches=_watches(informers), all_keys=notifier.objects, reconcile=notifier.reconcile_object
        ),
        Controller(
            name="notifications",
            watches=[
                Watch(notifier.holding, lambda *_: notifier.destinations(), delay=0.5),
                Watch(notifier.secrets, lambda *_: notifier.destinations()),
            ],
            all_keys=notifier.destinations,
            reconcile=notifier.reconcile_destination,
            on_failure=notifier.count_failure,
            workers=4,
            max_backoff=60,
        ),
    ]
    hooks = Hooks(on_elected=lambda _: notifier.start_term(), on_step_down=notifier.finish)
    return Feature(provides=None, controllers=controllers, hooks=hooks)


def _watches(
    informers: Mapping[str, Informer[Any]], matters: Callable[[Any, Any], bool] = lambda *_: True
) -> list[Watch[Any]]:
    def watch(kind: str) -> Watch[Any]:
        return Watch(informers[kind], lambda key, old, new: [key_of(kind, *key)] if matters(old, new) else [])

    return list(map(watch, informers))
