"""The gateway's own routes, which every agent needs. Runs, changes, inspections and spire each bring theirs."""

from collections.abc import Awaitable, Callable

from legation.api import names
from legation.api.base import Json
from legation.gateway.callers import Callers
from legation.gateway.cluster_agents import ClusterAgents
from legation.gateway.cluster_polls import ClusterPolls
from legation.gateway.commands import PendingCommands
from legation.gateway.polls import Polls
from legation.gateway.routes import AgentRoutes
from legation.hub.attestation import Attestation
from legation.hub.context import Hub
from legation.hub.dispatch import ClusterDispatcher, Dispatcher
from legation.hub.feature import Call, Feature, Route
from legation.hub.installation import Installation
from legation.protocol import clusters, messages


def setup(
    hub: Hub,
    installation: Installation,
    attestation: Attestation,
    callers: Callers,
    runs: Dispatcher,
    changes: Dispatcher,
) -> Feature[None]:
    polls = Polls()
    # A poll that is being held is answered as soon as there may be a command for its agent.
    hub.cache.hosts.listen(lambda key, *_: polls.wake(names.agent_id(*key)))
    hub.host_records.informer.listen(
        lambda _, old, new: polls.wake(one.value.agent_id) if (one := new or old) else None
    )
    installation.published.listen(lambda *_: polls.wake_all())
    runs.listen(polls.wake)
    changes.listen(polls.wake)
    agents = AgentRoutes(
        hub, installation, attestation, callers, PendingCommands(hub, installation, runs, changes), polls
    )
    answers: dict[messages.Action, Callable[[Call], Awaitable[Json]]] = {
        "registry": agents.registry,
        "enrol": agents.enrol,
        "attest": agents.attest,
        "keys": agents.keys,
        "poll": agents.poll,
    }
    routes = [Route(messages.path("{id}", action), answer, messages.MAX_BODY) for action, answer in answers.items()]
    return Feature(provides=None, routes=routes)


def setup_clusters(hub: Hub, agents: ClusterAgents, *dispatchers: ClusterDispatcher) -> Feature[None]:
    route = Route(clusters.path("{id}", "poll"), ClusterPolls(hub, agents, dispatchers).poll, messages.MAX_BODY)
    return Feature(provides=None, routes=[route])
