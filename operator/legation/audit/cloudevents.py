"""Sends audit records to an HTTP endpoint as CloudEvents 1.0, in structured mode, in order and at least once."""

import asyncio
import contextlib
import logging
from collections import deque

import aiohttp
import orjson
from prometheus_client import Counter

from legation import net, tls
from legation.api.audit import AuditRecord
from legation.backoff import Backoff
from legation.errors import Failure
from legation.hub.context import Hub
from legation.kube import resources, secrets

log = logging.getLogger(__name__)

LOST = Counter("legation_audit_records_lost_total", "Audit records that did not reach a sink.", ["sink"])
for _sink in ("events", "cloudevents"):
    LOST.labels(_sink)  # so that the first loss shows as an increase

TYPE = "cloud.opendefense.solar.audit.v1"
BACKLOG = 10_000
_NEVER_TAKEN = (400, 413, 415, 422)  # any other answer may change, as once a credential or a route is corrected
_FLUSH_SECONDS = 2


class CloudEvents:
    def __init__(self, hub: Hub, url: str, secret: str) -> None:
        self._url = url
        self._source = f"/legation/{hub.namespace}/{hub.release}"
        self._secret_key = hub.namespace, secret
        self._secrets = hub.cache.watch_one(resources.SECRETS, self._secret_key) if secret else None
        self._backlog: deque[bytes] = deque()
        self._waiting = asyncio.Event()

    def send(self, record: AuditRecord) -> None:
        if len(self._backlog) >= BACKLOG:
            LOST.labels("cloudevents").inc()
            return
        data = record.wire()
        event = {"specversion": "1.0", "id": record.id, "source": self._source, "type": TYPE, "time": data["time"]}
        event |= {"subject": record.subject, "datacontenttype": "application/json", "data": data}
        self._backlog.append(orjson.dumps(event))
        self._waiting.set()

    async def run(self) -> None:
        backoff = Backoff(0.5, 30)
        while await self._waiting.wait():
            try:
                await self._drain()
                backoff.reset()
            except Failure as error:
                log.warning("%d audit records wait for the CloudEvents endpoint: %s", len(self._backlog), error)
                await asyncio.sleep(backoff.next())

    async def flush(self) -> None:
        """Before the process ends."""
        with contextlib.suppress(Failure, TimeoutError):
            async with asyncio.timeout(_FLUSH_SECONDS):
                await self._drain()
        if self._backlog:
            log.error("%d audit records are lost to the CloudEvents endpoint; this log has them", len(self._backlog))

    async def _drain(self) -> None:
        data = self._settings()
        headers = {"Content-Type": "application/cloudevents+json; charset=utf-8"}
        try:
            headers |= {"Authorization": data["authorization"].decode().strip()} if "authorization" in data else {}
            async with aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(ssl=tls.client_context(data.get("ca.crt", b"").decode())),
                headers=headers,
                proxy=net.proxy_for(self._url),
                timeout=aiohttp.ClientTimeout(total=10),
            ) as session:
                while self._backlog:
                    async with session.post(self._url, data=self._backlog[0], allow_redirects=False) as answer:
                        if answer.status in _NEVER_TAKEN:
                            LOST.labels("cloudevents").inc()
                            log.error("The CloudEvents endpoint refused an audit record with HTTP %d", answer.status)
                        elif answer.status >= 300:
                            raise Failure(f"it answered HTTP {answer.status}")
                    self._backlog.popleft()
                self._waiting.clear()
        except (aiohttp.ClientError, OSError, ValueError) as error:  # its message could quote the header
            raise Failure(f"it cannot be reached ({type(error).__name__})") from None

    def _settings(self) -> dict[str, bytes]:
        if self._secrets is None:
            return {}
        if (secret := self._secrets.get(self._secret_key)) is None:
            raise Failure(f"Secret {'/'.join(self._secret_key)} does not exist")
        return secrets.decode(secret)
