"""The route by which a cluster's agent waits for work. While there is none, it costs the API server nothing."""

from collections.abc import Sequence

from legation.api import names
from legation.api.base import Json, Key
from legation.api.target import Target
from legation.gateway.cluster_agents import ClusterAgents
from legation.gateway.polls import Polls
from legation.hub.context import Hub
from legation.hub.dispatch import ClusterDispatcher
from legation.hub.feature import Call
from legation.protocol.clusters import MAX_WORK, Offer, Offers, Poll


class ClusterPolls:
    def __init__(self, hub: Hub, agents: ClusterAgents, dispatchers: Sequence[ClusterDispatcher]) -> None:
        self._agents = agents
        self._dispatchers = dispatchers
        self._polls = Polls()
        hub.cache.targets.listen(self._wake_if_cut_off)
        agents.tokens.listen(self._wake)
        for dispatcher in dispatchers:
            dispatcher.listen(self._polls.wake)

    async def poll(self, call: Call) -> Json:
        """The agent keeps one of these open while it works, so a refusal here is how it learns of a revocation."""
        caller, poll = self._agents.recognise(call), Poll.model_validate_json(call.body)
        with self._polls.hold(call.id, poll.wait) as held:
            while True:
                await self._agents.check(caller)
                if offers := self._offers(call.id, poll):
                    await self._agents.confirm(caller)
                if offers or held.is_over:
                    return Offers(offers=offers).wire()
                await held.wait()

    def _offers(self, agent_id: str, poll: Poll) -> tuple[Offer, ...]:
        every = (offer for dispatcher in self._dispatchers for offer in dispatcher.offers_to_cluster(agent_id))
        return tuple(offer for offer in every if offer.work not in poll.under_way)[: MAX_WORK - len(poll.under_way)]

    def _wake_if_cut_off(self, key: Key, _: Target | None, new: Target | None) -> None:
        if new is None or new.revoked or new.metadata.deletion_timestamp:
            self._wake(key)

    def _wake(self, target: Key) -> None:
        self._polls.wake(names.cluster_agent_id(*target))
