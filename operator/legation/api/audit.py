"""An audit record: who did what to which object, when, and what came of it."""

from datetime import datetime
from typing import Self

from legation.api import keys
from legation.api.base import Json, Model

UNKNOWN = "unknown"
"""The user of an act that the operator was not asked about, as while it was down."""
ACCEPTED = "Accepted"
COMPONENT = "audit"
SELECTOR = f"{keys.OURS},{keys.COMPONENT}={COMPONENT}"
"""The labels of the Events that hold records."""


class AuditRecord(Model):
    id: str
    time: datetime
    user: str
    """As the API server names them. Under impersonation this is the user who is impersonated."""
    groups: tuple[str, ...] = ()
    impersonator: str | None = None
    """Who really sent the request, where an authenticating proxy says so."""
    credential_id: str | None = None
    """The API server's name for the token or the certificate that was used."""
    action: str
    kind: str
    namespace: str = ""
    name: str
    uid: str = ""
    after: int = 0
    """The resourceVersion that the act was made on."""
    outcome: str = ACCEPTED
    detail: str | None = None

    @property
    def subject(self) -> str:
        return "/".join(filter(None, (self.kind, self.namespace, self.name)))

    @property
    def sentence(self) -> str:
        detail = f" ({self.detail})" if self.detail else ""
        return f"{self.user}: {self.action} {self.subject}{detail}: {self.outcome}"

    @classmethod
    def in_event(cls, event: Json) -> Self:
        return cls.model_validate_json(event["metadata"]["annotations"][keys.AUDIT_RECORD])
