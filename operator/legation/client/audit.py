"""Reads the audit records that the hub still has as Events."""

from legation.api import audit
from legation.api.audit import AuditRecord
from legation.kube.client import Client
from legation.kube.resources import EVENTS


async def records(client: Client, namespace: str) -> list[AuditRecord]:
    """The oldest first. An empty namespace means all."""
    events = await client.list(EVENTS, namespace, labelSelector=audit.SELECTOR)
    return sorted(map(AuditRecord.in_event, events), key=lambda record: (record.time, record.after))
