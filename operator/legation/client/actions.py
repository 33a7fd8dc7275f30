"""What the CLI and the console both do for a person, with that person's own rights."""

import re
import shlex
from typing import TypeVar

from legation.api import keys, names
from legation.api.agent import WithAgent
from legation.api.base import Key, Object
from legation.api.host import AgentHost
from legation.api.run import ENDINGS, AgentRun
from legation.api.target import Target
from legation.client.commands import tokens_are_gone
from legation.errors import Failure
from legation.hub.resources import resource_of
from legation.kube.client import Client

Kind = TypeVar("Kind", bound=Object)

REVOCATION_SECONDS = 30
"""How long the operator may be silent about a revocation. A standby replica takes over within half of that."""


def words(*typed: str) -> list[str]:
    """The items of a list that is typed with commas or spaces, each once."""
    return list(dict.fromkeys(re.findall(r"[^,\s]+", ",".join(typed))))


async def fetch(client: Client, kind: type[Kind], key: Key) -> Kind:
    namespace, name = key
    if not name or (body := await client.get(resource_of(kind), key)) is None:
        raise Failure(
            f"there is no {kind.__name__} {name!r} in namespace {namespace}; see `kubectl get {kind.short_name} -A`"
        )
    return kind.model_validate(body)


async def cancel(client: Client, run: AgentRun) -> None:
    """This very run, and never one that was recreated with its name."""
    if run.status.phase in ENDINGS:
        raise Failure(f"AgentRun {run.key[1]} has ended already, as {run.status.phase}")
    patch = {"metadata": {"uid": run.metadata.uid, "annotations": {keys.CANCEL: "true"}}}
    await client.patch(resource_of(AgentRun), run.key, patch)


def is_cut_off(agent: WithAgent) -> bool:
    """Whether the operator has confirmed that the agent's credential is dead. A host's VM may still be going."""
    if isinstance(agent, AgentHost):
        return agent.revoked and agent.status.phase == "Revoked" and agent.status.key_id is None
    return isinstance(agent, Target) and tokens_are_gone(agent)


def revoked_so_far(agent: WithAgent) -> str:
    """What to say once `is_cut_off`."""
    if not isinstance(agent, AgentHost):
        return "Its tokens are dead."
    return "Its key is dead" + (f", and its VM {vm} is being destroyed." if (vm := agent.status.instance_id) else ".")


def revocation_by_hand(client: Client, agent: WithAgent) -> str:
    """What cuts off an agent whose revocation the operator has not confirmed."""
    namespace, name = agent.key
    if not isinstance(agent, AgentHost):
        selector = f"--selector={keys.TARGET}={names.label_value(name)}"
        command = shlex.join(
            ["kubectl", *client.config.flags, "-n", namespace, "delete", "rolebindings,secrets", selector]
        )
        return f"Its token may still work. To kill it by hand, run: {command}"
    if agent.class_key is None:
        return "Its agent may still be at work. To stop it by hand, run on its machine: docker stop legation-agent"
    which = agent.status.instance_id or f"whose tag legation-owner is {agent.agent_id}"
    return f"Its VM may still run, with its cloud identity. To end it by hand, delete the VM {which} in its cloud."
