"""Where each audit record goes: the log, an Event, and the CloudEvents endpoint if there is one."""

import asyncio
import contextlib
import logging
from collections.abc import Callable

import orjson
from prometheus_client import Counter

from legation.api import audit, keys, times
from legation.api.audit import AuditRecord
from legation.api.base import Json, Key
from legation.audit.cloudevents import LOST, CloudEvents
from legation.backoff import Backoff
from legation.kube.client import FIELD_MANAGER, ApiError, Client
from legation.kube.resources import EVENTS

log = logging.getLogger(__name__)

_RECORDS = Counter("legation_audit_records_total", "Audit records that this replica has made.")
_BACKLOG = 10_000
_POSTERS = 8  # to keep up with a burst of acts, since the leader waits only a minute for another replica's Event
_FLUSH_SECONDS = 2


def key_of(kind: str, namespace: str, name: str) -> Key:
    """One queue serves every kind."""
    return namespace, f"{kind}/{name}"


def _key_for(record: AuditRecord) -> Key:
    return key_of(record.kind, record.namespace, record.name)


def namespace_for(namespace: str) -> str:
    """Where the Events of an object are. Kubernetes keeps those of a cluster-scoped one in `default`."""
    return namespace or "default"


def event_name(record_id: str) -> str:
    return f"legation-audit-{record_id}"


class Trail:
    def __init__(self, client: Client, own_namespace: str, endpoint: CloudEvents | None) -> None:
        self._client = client
        self._own_namespace = own_namespace
        self._endpoint = endpoint
        self._backlog: asyncio.Queue[AuditRecord] = asyncio.Queue(_BACKLOG)
        self._unposted: dict[Key, list[AuditRecord]] = {}  # the backlog, and those that are being posted
        self._listeners: list[Callable[[Key, AuditRecord | None, AuditRecord | None], None]] = []

    def listen(self, listener: Callable[[Key, AuditRecord | None, AuditRecord | None], None]) -> None:
        """Call `listener` for each record of `record` whose Event has been dealt with."""
        self._listeners.append(listener)

    def is_posting(self, key: Key) -> bool:
        """Whether a record of this object still waits for its Event."""
        return key in self._unposted

    def record(self, record: AuditRecord) -> None:
        self._announce(record)
        try:
            self._backlog.put_nowait(record)
            self._unposted.setdefault(_key_for(record), []).append(record)
        except asyncio.QueueFull:
            LOST.labels("events").inc()

    async def write(self, record: AuditRecord) -> None:
        """Like `record`, but it returns once the Event is stored, and raises if the API server does not answer."""
        await self._post(record)
        self._announce(record)

    async def run(self) -> None:
        await asyncio.gather(*(self._post_backlog() for _ in range(_POSTERS)))

    async def flush(self) -> None:
        """Before the process ends. What is left over, the next leader records as by an unknown person."""
        with contextlib.suppress(ApiError, TimeoutError):
            async with asyncio.timeout(_FLUSH_SECONDS):
                for record in [record for records in self._unposted.values() for record in records]:
                    await self._post(record)
        if self._endpoint:
            await self._endpoint.flush()

    async def _post_backlog(self) -> None:
        backoff = Backoff(0.5, 10)
        while True:
            record = await self._backlog.get()
            while True:
                try:
                    await self._post(record)
                    break
                except ApiError:
                    await asyncio.sleep(backoff.next())
            backoff.reset()
            self._unposted[key := _key_for(record)].remove(record)
            if not self._unposted[key]:
                del self._unposted[key]
            for listener in self._listeners:
                listener(key, None, record)

    def _announce(self, record: AuditRecord) -> None:
        """It is printed and not logged, so that no log level or format changes it."""
        _RECORDS.inc()
        line = {"level": "INFO", "logger": "legation.audit", "message": record.sentence, **record.wire()}
        print(orjson.dumps(line).decode(), flush=True)
        if self._endpoint:
            self._endpoint.send(record)

    async def _post(self, record: AuditRecord) -> None:
        """A namespace that is being deleted, or whose quota is full, takes no Event. The operator's own does."""
        for namespace in (namespace_for(record.namespace), self._own_namespace):
            try:
                await self._client.create(EVENTS, event_of(record, namespace))
                return
            except ApiError as error:
                if error.status == 409 and await self._is_stored(record, namespace):  # an earlier reply was lost
                    return
                if error.status not in (400, 403, 404, 409, 422):
                    raise
                refusal = error
        LOST.labels("events").inc()
        log.warning("The audit record %s has no Event: %s", record.id, refusal)

    async def _is_stored(self, record: AuditRecord, namespace: str) -> bool:
        """Whoever may make Events could take the name first, but cannot give one our labels."""
        found = await self._client.get(EVENTS, (namespace, event_name(record.id)))
        return found is not None and found["metadata"].get("labels") == keys.labels(audit.COMPONENT)


def event_of(record: AuditRecord, namespace: str) -> Json:
    subject = {"apiVersion": keys.API_VERSION, "kind": record.kind, "name": record.name[:253], "uid": record.uid}
    is_beside = namespace == namespace_for(record.namespace)
    return {
        "metadata": {
            "namespace": namespace,
            "name": event_name(record.id),
            "labels": keys.labels(audit.COMPONENT),
            "annotations": {keys.AUDIT_RECORD: orjson.dumps(record.wire()).decode()},
        },
        "involvedObject": subject | {"namespace": record.namespace if is_beside else namespace},
        "type": "Normal",
        "reason": "Audit",
        "message": record.sentence[:1024],
        "source": {"component": FIELD_MANAGER},
        "firstTimestamp": times.stamp(record.time),
        "lastTimestamp": times.stamp(record.time),
        "count": 1,
    }
