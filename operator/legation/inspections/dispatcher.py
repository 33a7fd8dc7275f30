"""Offers inspections to clusters' agents, and stores their answers. Every replica does this, for the gateway.

An inspection only reads, so it needs no claim: if one is answered twice, the first answer stands.
"""

from collections.abc import Callable
from urllib.parse import urlencode

from legation.api import keys
from legation.api.audit import AuditRecord
from legation.api.base import Json
from legation.api.target import Target
from legation.errors import NotAssignedError
from legation.gateway.cluster_agents import ClusterAgents
from legation.hub.audit import AuditTrail
from legation.hub.context import Hub
from legation.hub.feature import Call
from legation.inspections.store import Inspection, Inspections
from legation.kube.client import ApiError
from legation.protocol import inspection
from legation.protocol.clusters import Inspected, Offer

_OVER = "the inspection has been answered, has expired, or is not this agent's"


class InspectionDispatcher:
    """The `ClusterDispatcher` of inspections."""

    def __init__(self, hub: Hub, inspections: Inspections, agents: ClusterAgents, trail: AuditTrail) -> None:
        self._hub = hub
        self._inspections = inspections
        self._agents = agents
        self._trail = trail

    def listen(self, changed: Callable[[str], None]) -> None:
        self._inspections.informer.listen(lambda _, old, new: changed(new.agent_id) if new and not old else None)

    def offers_to_cluster(self, agent_id: str) -> list[Offer]:
        return [Offer(id=one.id, stage="Inspect", request=one.spec) for one in self._open(agent_id)]

    async def answer(self, call: Call) -> Json:
        target, message = await self._agents.admit(call), Inspected.model_validate_json(call.body)
        if (found := next((one for one in self._open(call.id) if one.id == message.id), None)) is None:
            raise NotAssignedError(_OVER)
        if not inspection.is_discovery(found.spec):  # first, since the write below may work and its reply be lost
            self._record(target, found, message.status)
        store = self._inspections.informer
        patch = {"metadata": {"resourceVersion": found.version}, "status": {"answer": message.answer}}
        try:
            store.update(await self._hub.client.patch(store.resource, found.key, patch, "status"))
        except ApiError as error:
            if error.status not in (404, 409):
                raise
            await store.refresh(found.key)
            raise NotAssignedError(_OVER) from None
        return {}

    def _open(self, agent_id: str) -> list[Inspection]:
        now = self._hub.now()
        return [] if self._hub.hold else [one for one in self._inspections.by_agent[agent_id] if one.is_open(now)]

    def _record(self, target: Target, answered: Inspection, status: int) -> None:
        record = AuditRecord(
            id=f"{answered.id}-{keys.INSPECT_VERB}",
            time=self._hub.now(),
            user=answered.user,
            action=keys.INSPECT_VERB,
            kind=Target.__name__,
            namespace=target.key[0],
            name=target.key[1],
            uid=target.metadata.uid,
            outcome="Done" if status < 400 else "Failed",
            detail=f"{answered.spec.path}?{urlencode(answered.spec.query)}".rstrip("?")[:500],
        )
        self._trail.record(record)
