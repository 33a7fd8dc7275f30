"""A Target's logins for changes, and whether they may be used now."""

from legation.api import login, names
from legation.api.base import Key, LocalRef
from legation.api.change import ClusterChange
from legation.api.login import Login
from legation.api.target import Changes
from legation.changes.records import ChangeSettings
from legation.errors import Blocked
from legation.hub.context import Hub
from legation.kube import resources, secrets
from legation.changeset import validation

PASSING = frozenset({"TargetNotFound", "SecretNotFound", "AgentHostNotFound", "ClusterUnreachable", "AwaitingAgent"})
"""Reasons for which a change waits, until it expires."""


class Logins:
    def __init__(self, hub: Hub, settings: ChangeSettings) -> None:
        self._hub = hub
        self._settings = settings

    def setup(self, key: Key) -> Changes:
        """Raises Blocked unless changes are on, for the installation and for this Target."""
        if (target := self._hub.cache.targets.get(key)) is None:
            raise Blocked("TargetNotFound", f"Target {key[1]} does not exist")
        changes = target.changes_in_force(installation=self._settings.enabled)
        if changes.runner is not None:
            if (host := self._hub.cache.hosts.get((key[0], changes.runner.agent_host_ref.name))) is None:
                raise Blocked("AgentHostNotFound", f"AgentHost {changes.runner.agent_host_ref.name} does not exist")
            if host.class_key is not None:
                raise Blocked("NotAllowed", "changes.runner must name a self-hosted AgentHost, whose disk is yours")
        return changes

    def cleared(self, change: ClusterChange) -> Changes:
        changes = self.setup(change.target_key)
        validation.validate(change.spec.steps, changes.namespaces)
        return changes

    async def read(self, key: Key, ref: LocalRef | None) -> Login:
        if ref is None:
            raise Blocked("NoLogin", f"Target {key[1]} needs changes.readLoginSecretRef, and loginSecretRef or runner")
        if (secret := await self._hub.client.get(resources.SECRETS, (key[0], ref.name))) is None:
            raise Blocked("SecretNotFound", f"Secret {ref.name} does not exist")
        return Login.read(secrets.decode(secret).get(login.KEY), f"Secret {ref.name}")

    async def reader(self, key: Key, changes: Changes) -> Login:
        found = await self.read(key, changes.read_login_secret_ref)
        if changes.login_secret_ref and names.digest(found.token) == await self.mark(key, changes):
            raise Blocked("SameLogin", "The read-only login has the token of the changes login; give it its own")
        return found

    async def mark(self, key: Key, changes: Changes) -> str:
        """Names the changes login, without using it."""
        if changes.runner is not None:
            return names.digest(changes.runner.model_dump_json())
        return names.digest((await self.read(key, changes.login_secret_ref)).token)


def runner_of(key: Key, changes: Changes) -> str | None:
    return names.agent_id(key[0], changes.runner.agent_host_ref.name) if changes.runner else None
