"""Inspections, and their reconciler.

Watches: TargetInspections.

Writes: it deletes each one shortly after its answer or its deadline. The answer comes through `dispatcher.py`.

Always holds: an answer is stored only sealed, and whoever asked has had time to read it.
"""

from datetime import datetime, timedelta

from legation.api.base import Key
from legation.api.inspection import TargetInspection
from legation.gateway.cluster_agents import ClusterAgents
from legation.hub.audit import AuditTrail
from legation.hub.context import Hub
from legation.hub.dispatch import ClusterDispatcher
from legation.hub.feature import Feature, Mutation, Route, Rule
from legation.inspections import admission
from legation.inspections.dispatcher import InspectionDispatcher
from legation.inspections.store import Inspections
from legation.kube.controller import Controller, Watch
from legation.protocol import clusters

_KEPT = timedelta(seconds=10)


def setup(hub: Hub, agents: ClusterAgents, trail: AuditTrail) -> Feature[ClusterDispatcher]:
    inspections = Inspections(hub.cache, hub.now)
    store, dispatcher = inspections.informer, InspectionDispatcher(hub, inspections, agents, trail)

    async def reconcile(key: Key) -> datetime | None:
        if (found := store.get(key)) is None:
            return None
        if hub.now() < (due := (found.seen_at if found.answer_size else found.deadline) + _KEPT):
            return due
        await store.delete(key, found.uid)
        return None

    return Feature(
        provides=dispatcher,
        controllers=[
            Controller(name="inspections", watches=[Watch(store)], all_keys=store.keys, reconcile=reconcile, workers=2)
        ],
        rules=[
            Mutation(TargetInspection, admission.stamp),
            Rule(TargetInspection, admission.InspectionRules(hub, inspections, agents).check),
        ],
        routes=[Route(clusters.path("{id}", "inspection"), dispatcher.answer, clusters.MAX_BODY)],
    )
