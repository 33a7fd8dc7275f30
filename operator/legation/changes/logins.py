"""A Target's logins for changes, or its own agent in their place, and whether they may be used now."""

from legation.api import login, names
from legation.api.base import Key, LocalRef
from legation.api.change import ClusterChange
from legation.api.login import Login
from legation.api.target import Changes
from legation.changes.settings import ChangeSettings
from legation.changeset import validation
from legation.errors import Stalled, Waiting
from legation.gateway.cluster_agents import ClusterAgents
from legation.hub.context import Hub
from legation.kube import resources, secrets
from legation.reasons import Reason


class Logins:
    def __init__(self, hub: Hub, settings: ChangeSettings, agents: ClusterAgents) -> None:
        self._hub = hub
        self._agents = agents
        self._settings = settings

    def settings_of(self, key: Key) -> Changes:
        """Raises Blocked unless changes are on, for the installation and for this Target."""
        if (target := self._hub.cache.targets.get(key)) is None:
            raise Waiting(Reason.TARGET_NOT_FOUND, f"Target {key[1]} does not exist")
        changes = target.changes_in_force(installation=self._settings.enabled)
        if changes.cluster_agent is not None and target.revoked:
            raise Stalled(Reason.REVOKED, f"Target {key[1]} is revoked")
        if changes.runner is not None:
            if (host := self._hub.cache.hosts.get((key[0], changes.runner.agent_host_ref.name))) is None:
                raise Waiting(
                    Reason.AGENT_HOST_NOT_FOUND, f"AgentHost {changes.runner.agent_host_ref.name} does not exist"
                )
            if host.class_key is not None:
                raise Stalled(
                    Reason.NOT_ALLOWED, "changes.runner must name a self-hosted AgentHost, whose disk is yours"
                )
        return changes

    def validated(self, change: ClusterChange) -> Changes:
        changes = self.settings_of(change.target_key)
        validation.validate(change.spec.steps, changes.namespaces)
        return changes

    def check_cluster_agent(self, key: Key) -> None:
        """Raises Blocked unless the Target's own agent could take a change now."""
        if offline := self._agents.why_offline(key):
            raise Waiting(Reason.TARGET_OFFLINE, offline)
        self._agents.namespaces(self._hub.cache.targets[key], "changes")

    async def read(self, key: Key, ref: LocalRef | None) -> Login:
        if ref is None:
            raise Stalled(
                Reason.NO_LOGIN, f"Target {key[1]} needs changes.readLoginSecretRef, and loginSecretRef or runner"
            )
        if (secret := await self._hub.client.get(resources.SECRETS, (key[0], ref.name))) is None:
            raise Waiting(Reason.SECRET_NOT_FOUND, f"Secret {ref.name} does not exist")
        return Login.read(secrets.decode(secret).get(login.KEY), f"Secret {ref.name}")

    async def reader(self, key: Key, changes: Changes) -> Login:
        found = await self.read(key, changes.read_login_secret_ref)
        if changes.login_secret_ref and names.digest(found.token) == await self.digest(key, changes):
            raise Stalled(Reason.SAME_LOGIN, "The read-only login has the token of the changes login; give it its own")
        return found

    async def digest(self, key: Key, changes: Changes) -> str:
        """Names the changes login, without using it."""
        if changes.runner is not None:
            return names.digest(changes.runner.model_dump_json())
        return names.digest((await self.read(key, changes.login_secret_ref)).token)


def runner_of(key: Key, changes: Changes) -> str | None:
    if changes.cluster_agent is not None:
        return names.cluster_agent_id(*key)
    return names.agent_id(key[0], changes.runner.agent_host_ref.name) if changes.runner else None
