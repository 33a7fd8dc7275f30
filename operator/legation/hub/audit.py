"""How a feature records an act that does not pass through the API server. The audit feature provides this."""

from typing import Protocol

from legation.api.audit import AuditRecord

REQUESTED_BY = "legation-user:"
"""Begins the audience that the webhook adds to a token of the gateway's admin. The rest is who asked for it."""


class AuditTrail(Protocol):
    def record(self, record: AuditRecord) -> None:
        """It returns at once, and never fails."""
