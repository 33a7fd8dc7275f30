"""A Lease for each host agent: its last heartbeat, and the IDs of its recent requests."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

from legation.api import keys
from legation.api.base import Json, Key
from legation.errors import Failure
from legation.hub.cache import Cache
from legation.hub.host_records import HostRecord, object_name
from legation.kube import resources
from legation.kube.client import ApiError
from legation.kube.conflicts import retry_on_conflict
from legation.protocol.messages import Report

STALE_AFTER = timedelta(seconds=90)
MAX_RECENT = 120

_COMPONENT = "host-heartbeat"
_AGENT, _RECENT, _REPORT = (f"{keys.GROUP}/{name}" for name in ("agent-id", "recent-requests", "report"))


class ReplayedError(Failure):
    pass


class RateLimitError(Failure):
    pass


@dataclass(frozen=True)
class Heartbeat:
    agent_id: str
    uid: str
    version: str
    enrolment: str | None
    at: datetime | None
    report: Report
    recent: Mapping[str, int]

    @property
    def overdue_at(self) -> datetime | None:
        return self.at + STALE_AFTER if self.at else None

    def is_fresh(self, now: datetime) -> bool:
        return self.overdue_at is not None and now < self.overdue_at

    def is_ready(self, now: datetime) -> bool:
        """Whether the agent could carry out a run."""
        return self.is_fresh(now) and not self.report.runner_error


def _parse(body: Json) -> Heartbeat:
    meta, spec = body["metadata"], body.get("spec", {})
    notes = meta["annotations"]
    return Heartbeat(
        agent_id=notes[_AGENT],
        uid=meta["uid"],
        version=meta["resourceVersion"],
        enrolment=spec.get("holderIdentity"),
        at=datetime.fromisoformat(spec["renewTime"]) if spec.get("renewTime") else None,
        report=Report.model_validate_json(notes.get(_REPORT, "{}")),
        recent=json.loads(notes.get(_RECENT, "{}")),
    )


class Heartbeats:
    def __init__(self, cache: Cache) -> None:
        self._namespace = cache.namespace
        self.informer = cache.watch_own(resources.LEASES, _parse, _COMPONENT)

    def of(self, record: HostRecord) -> Heartbeat | None:
        """The last heartbeat of the agent that is enrolled now."""
        heartbeat = self.informer.get(self._key(record.agent_id))
        return heartbeat if heartbeat and record.agent and heartbeat.enrolment == record.agent.enrolment[:16] else None

    async def admit(self, record: HostRecord, request: tuple[str, int], report: Report | None, now: datetime) -> None:
        """Note a request's ID, and the heartbeat if it is one. The one write refuses a replay on every replica."""
        key, (request_id, valid_until) = self._key(record.agent_id), request
        heartbeat = self.informer.get(key)

        async def write() -> None:
            known = heartbeat.recent if heartbeat else {}
            recent = {seen: until for seen, until in known.items() if until > now.timestamp()}
            if request_id in recent:
                raise ReplayedError("this request has been seen before")
            if len(recent) >= MAX_RECENT:
                raise RateLimitError(f"an agent may send {MAX_RECENT} requests a minute")
            notes, spec = {_AGENT: record.agent_id, _RECENT: json.dumps(recent | {request_id: valid_until})}, {}
            if report is not None and record.agent is not None:
                notes[_REPORT] = report.model_dump_json(by_alias=True)
                spec = {"holderIdentity": record.agent.enrolment[:16], "renewTime": f"{now:%Y-%m-%dT%H:%M:%S.%fZ}"}
            await self._write(key, heartbeat, notes, spec)

        async def refresh() -> None:
            nonlocal heartbeat
            heartbeat = await self.informer.refresh(key)

        try:
            await retry_on_conflict(write, refresh, (404, 409))
        except ApiError as error:
            if error.status not in (404, 409):
                raise
            raise RateLimitError("an agent may not send this many requests at once") from None

    async def delete(self, agent_id: str) -> None:
        if heartbeat := self.informer.get(key := self._key(agent_id)):
            await self.informer.delete(key, heartbeat.uid)

    async def _write(self, key: Key, heartbeat: Heartbeat | None, notes: dict[str, str], spec: Json) -> None:
        if heartbeat is None:
            metadata = {"namespace": key[0], "name": key[1], "labels": keys.labels(_COMPONENT), "annotations": notes}
            await self.informer.create({"metadata": metadata, "spec": spec})
        else:
            patch = {"metadata": {"resourceVersion": heartbeat.version, "annotations": notes}, "spec": spec}
            await self.informer.patch(key, heartbeat.uid, patch)

    def _key(self, agent_id: str) -> Key:
        return self._namespace, object_name(agent_id)
