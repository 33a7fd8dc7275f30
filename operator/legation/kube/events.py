"""Kubernetes events, posted in the background so that no reconcile waits for one."""

import asyncio
import contextlib
import json
import logging
from collections.abc import Callable
from datetime import datetime

from legation.kube.client import FIELD_MANAGER, ApiError, Client
from legation.kube.resources import EVENTS, Json

log = logging.getLogger(__name__)

_BACKLOG = 10_000
_POSTERS = 2


class Recorder:
    def __init__(self, client: Client, clock: Callable[[], datetime]) -> None:
        self._client = client
        self._clock = clock
        self._backlog: asyncio.Queue[bytes] = asyncio.Queue(_BACKLOG)

    def record(self, subject: Json, reason: str, message: str, *, warning: bool = False) -> None:
        """Post an event about `subject`, an object reference. Events are a courtesy: a full backlog drops them."""
        moment = self._clock().strftime("%Y-%m-%dT%H:%M:%SZ")
        prefix = subject["name"][:50].rstrip(".-")
        event = {
            "metadata": {"namespace": subject.get("namespace") or "default", "generateName": f"{prefix}-"},
            "involvedObject": subject,
            "type": "Warning" if warning else "Normal",
            "reason": reason,
            "message": message[:1024],
            "source": {"component": FIELD_MANAGER},
            "firstTimestamp": moment,
            "lastTimestamp": moment,
            "count": 1,
        }
        with contextlib.suppress(asyncio.QueueFull):
            self._backlog.put_nowait(json.dumps(event).encode())  # a fifth of the memory

    async def run(self) -> None:
        await asyncio.gather(*(self._post() for _ in range(_POSTERS)))

    async def _post(self) -> None:
        while True:
            event = json.loads(await self._backlog.get())
            try:
                await self._client.create(EVENTS, event)
            except ApiError as error:
                log.info("Dropped the event %s: %s", event["reason"], error)
