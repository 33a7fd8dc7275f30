"""How each kind of agent reaches the cluster for a change, and what its task must hold for that."""

from dataclasses import dataclass

from legation.api import names
from legation.api.base import Json, Key
from legation.api.change import ClusterChange
from legation.api.target import Changes, Target
from legation.changes.logins import Logins
from legation.changes.records import ChangeRecord
from legation.errors import Stalled
from legation.hub.attestation import Attestation
from legation.hub.dispatch import Executor
from legation.protocol import changes, sealing
from legation.reasons import Reason


@dataclass(frozen=True)
class HostAccess:
    """A host's agent is lent the read-only login, and keeps the other one itself."""

    agent: Executor
    logins: Logins
    attestation: Attestation

    async def server(self, change: ClusterChange, settings: Changes) -> str:
        """What a preview is of."""
        return (await self.logins.read(change.target_key, settings.read_login_secret_ref)).server

    async def reader_digest(self, target: Key) -> str:
        return names.digest((await self.logins.reader(target, self.logins.settings_of(target))).token)

    async def for_preview(self, change: ClusterChange, settings: Changes) -> Json:
        reader, host = await self.logins.read(change.target_key, settings.read_login_secret_ref), self.agent.host
        if self.attestation.required and not (host and host.agent and host.agent.attested):
            raise Stalled(Reason.NOT_ATTESTED, "The read-only login goes only to an agent that attests through SPIRE")
        purpose = changes.reading_purpose(self.agent.id, change.id)
        return {"sealed_login": sealing.seal(reader.kubeconfig(), self.agent.keys.sealing, purpose)}

    async def for_applying(self, record: ChangeRecord, settings: Changes) -> tuple[str, Json]:
        """A digest of the login, and the task's fields."""
        fields = settings.runner.model_dump(include={"sealed_login", "login_name"}) if settings.runner else {}
        return await self.logins.digest(record.target, settings), fields


@dataclass(frozen=True)
class OwnAccess:
    """A cluster's own agent needs nothing from the hub."""

    target: Target

    async def server(self, change: ClusterChange, settings: Changes) -> str:
        return self._name

    async def reader_digest(self, target: Key) -> str:
        return ""

    async def for_preview(self, change: ClusterChange, settings: Changes) -> Json:
        return {}

    async def for_applying(self, record: ChangeRecord, settings: Changes) -> tuple[str, Json]:
        if record.previews and record.server != self._name:
            raise Stalled(Reason.CLUSTER_CHANGED, f"The preview is of {record.server}, and not of {self._name}")
        return "", {}

    @property
    def _name(self) -> str:
        """From the inside, most clusters have the same address."""
        return f"the cluster of Target {self.target.key[1]} with the UID {self.target.metadata.uid}"
