"""The audit reconciler, which records what admission did not: acts while the operator was down, and how work ended.

Watches: every audited kind, and the records that this replica has made.

Writes: audit records, and the ledger of each object's last audited state.

Always holds: the ledger moves past an act only once that act has a record. An act that another replica may have been
asked about is given time, and is then looked for among the Events, so it is not recorded twice.
"""

import asyncio
import logging
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import orjson

from legation.api import audit, change, keys, names, run
from legation.api.audit import AuditRecord
from legation.api.base import Key, Object
from legation.api.binding import ReleaseBinding
from legation.api.change import ClusterChange
from legation.api.release import ComponentVersion, Release
from legation.api.route import AgentRoute
from legation.api.run import AgentRun
from legation.audit import acts
from legation.audit.acts import State
from legation.audit.ledger import Ledger
from legation.audit.requests import DELETION_SEEN_WITHIN, WRITE_SEEN_WITHIN
from legation.audit.trail import Trail, event_name, key_of, namespace_for
from legation.hub.context import Hub
from legation.hub.published import PublishedValue
from legation.hub.watches import edited
from legation.kube.client import ApiError
from legation.kube.informer import Informer
from legation.kube.resources import EVENTS

log = logging.getLogger(__name__)

_SAVE_SECONDS = 5
_SAVED_A_SECOND = 300  # entries. A few changes rewrite them all, which for a large fleet is megabytes
_LISTING_LASTS = timedelta(seconds=10)
_FIRST_LOOK = timedelta(seconds=2)
_MARGIN = timedelta(seconds=5)  # for another replica to post its Event

Recorded = dict[tuple[str, str], list[int]]
"""By an object's UID and an act's family, the resourceVersions on which such an act is recorded."""


class _Step(NamedTuple):
    state: State | None
    seen_at: datetime


class _Listing(NamedTuple):
    recorded: Recorded
    made_at: datetime
    used_at: datetime


class AuditReconciler:
    def __init__(self, hub: Hub, informers: Mapping[str, Informer[Any]], trail: Trail) -> None:
        self.is_loaded = PublishedValue[bool]()
        self._hub = hub
        self._informers = informers
        self._trail = trail
        self._ledger = Ledger(hub.client, hub.namespace, "audit")
        self._steps: dict[Key, list[_Step]] = {}
        self._own: dict[Key, list[AuditRecord]] = {}
        self._listings: dict[str, _Listing] = {}

    def all_keys(self) -> Iterable[Key]:
        """Objects that went while nobody led are only in the ledger."""
        known = (name.split("/", 1) for name in self._ledger.names())
        return {*self._present(), *((namespace, rest) for namespace, rest in known)} if self.is_loaded.value else ()

    def on_record(self, key: Key, _: object, record: AuditRecord | None) -> list[Key]:
        if record is None or record.kind not in self._informers:
            return []
        self._own.setdefault(key, []).append(record)
        return [key]

    async def keep_ledger(self) -> None:
        """For one term as the leader."""
        try:
            while True:
                try:
                    if not self.is_loaded.value:
                        await self._ledger.load()
                        self._ledger.start_missing(self._entries())
                        self.is_loaded.set(True)
                    await self._ledger.save()
                except ApiError as error:
                    log.warning("The audit ledger: %s", error)
                await asyncio.sleep(max(_SAVE_SECONDS, len(self._ledger.names()) / _SAVED_A_SECOND))
                since = self._hub.now() - _LISTING_LASTS
                self._listings = {name: one for name, one in self._listings.items() if one.used_at > since}
        finally:
            self.is_loaded.clear()
            for state in (self._steps, self._own, self._listings):
                state.clear()

    async def reconcile(self, key: Key) -> datetime | None:
        if not self.is_loaded.value:
            return None
        steps, name, now = self._steps.setdefault(key, []), "/".join(key), self._hub.now()
        last = steps[-1].state if steps else _read(self._ledger.get(name))
        state = self._observe(key, last)
        if last and state and last.uid != state.uid:
            steps.append(_Step(last := None, now))
        if (last and last.marks) != (state and state.marks):
            steps.append(_Step(state, now))
        if self._trail.is_posting(key):
            return None  # `on_record` queues it again, however long the backlog is
        while steps:
            if due := await self._settle(key, _read(self._ledger.get(name)), steps[0]):
                return due
            settled = steps.pop(0).state
            self._ledger.set(name, settled and _written(settled))
        del self._steps[key]
        self._own.pop(key, None)
        return None

    async def _settle(self, key: Key, before: State | None, step: _Step) -> datetime | None:
        """Record each act of this step that has no record. Returns when to come back, if it is too early to tell."""
        if (subject := step.state or before) is None:
            return None
        first, end = before.version if before else 0, step.state.version if step.state else sys.maxsize

        def lacking(actions: Iterable[str], recorded: Recorded) -> list[str]:
            versions = {action: recorded.get((subject.uid, acts.family(action)), ()) for action in actions}
            return [action for action, found in versions.items() if not any(first <= one < end for one in found)]

        if not (missing := lacking(acts.between(before, step.state), _indexed(self._own.get(key, ())))):
            return None
        patience = _patience(before, step.state, missing)
        if (due := step.seen_at + patience) > (now := self._hub.now()):
            if not (id := step.state and step.state.marks.get("id")):
                return due
            if now < step.seen_at + _FIRST_LOOK:
                return step.seen_at + _FIRST_LOOK
            return due if lacking(missing, await self._under(id, missing, namespace_for(key[0]))) else None
        # If no replica was asked, only an earlier leader can have a record, which any list of this term shows.
        recorded = await self._listed(namespace_for(key[0]), since=due - _LISTING_LASTS if patience else None)
        for action in lacking(missing, recorded):
            await self._trail.write(self._record(key, subject, action, first, step.seen_at))
        return None

    def _record(self, key: Key, state: State, action: str, after: int, at: datetime) -> AuditRecord:
        kind, _, name = key[1].partition("/")
        fields: dict[str, Any] = {"user": audit.UNKNOWN, "detail": "the time is when the operator noticed it"}
        if action == acts.FINISH:
            outcome, _, detail = state.marks[acts.FINISH].partition(" ")
            user = f"system:serviceaccount:{self._hub.namespace}:{self._hub.release}"
            fields = {"user": user, "outcome": outcome, "detail": detail or None}
        id = f"{names.digest(state.uid, str(after), length=24)}-{action}"
        place = {"kind": kind, "namespace": key[0], "name": name, "uid": state.uid}
        return AuditRecord(id=id, time=at, action=action, after=after, **place, **fields)

    async def _under(self, id: str, actions: Iterable[str], namespace: str) -> Recorded:
        """What the replica that gave a write this ID has recorded of it."""
        found = [await self._hub.client.get(EVENTS, (namespace, event_name(f"{id}-{action}"))) for action in actions]
        guarded = (one for one in found if one and one["metadata"].get("labels") == keys.labels(audit.COMPONENT))
        return _indexed(map(AuditRecord.in_event, guarded))

    async def _listed(self, namespace: str, since: datetime | None) -> Recorded:
        """What any replica has recorded there, by a list made `since`. Lists are kept while they are in use."""
        if (listing := self._listings.get(namespace)) is None or (since and listing.made_at < since):
            at, client = self._hub.now(), self._hub.client
            recorded: Recorded = defaultdict(list)
            for place in {namespace, self._hub.namespace}:
                async for page in client.pages(EVENTS, place, labelSelector=audit.SELECTOR):
                    for act, versions in _indexed(map(AuditRecord.in_event, page["items"])).items():
                        recorded[act] += versions
            listing = _Listing(recorded, at, at)
        self._listings[namespace] = listing._replace(used_at=self._hub.now())
        return listing.recorded

    def _present(self) -> Iterator[Key]:
        return (key_of(kind, *key) for kind, informer in self._informers.items() for key in informer.keys())  # noqa: SIM118

    def _entries(self) -> Iterator[tuple[str, str]]:
        """What is there before auditing begins is no act."""
        return (("/".join(key), _written(state)) for key in self._present() if (state := self._observe(key, None)))

    def _observe(self, key: Key, last: State | None) -> State | None:
        kind, _, name = key[1].partition("/")
        if (one := self._informers[kind].get((key[0], name))) is None or (last is None and _is_derived(one)):
            return None
        state = State.of(one.metadata, suspended=getattr(one.spec, "suspend", False))
        earlier = last.marks.get(acts.FINISH) if last and last.uid == state.uid else None
        ending = _ending(one) or earlier  # a status can be erased, and a rollout goes on for a Target that joins
        return state._replace(marks=state.marks | {acts.FINISH: ending}) if ending else state


def may_be_audited(old: Object | None, new: Object | None) -> bool:
    """Of a status, only an ending is."""
    return edited(old, new) or (new is not None and _ending(new) is not None)


def _is_derived(one: Object) -> bool:
    """Made by the operator from another object, whose own record stands for it."""
    return keys.is_ours(one.metadata.labels) and isinstance(one, ReleaseBinding | AgentRoute | ComponentVersion)


def _ending(one: Object) -> str | None:
    """The outcome, and after a space any detail."""
    if isinstance(one, AgentRun | ClusterChange):
        return one.status.phase if one.status.phase in (*run.ENDINGS, *change.ENDINGS) else None
    rollout = one.status.rollout if isinstance(one, Release) else None
    has_ended = rollout and rollout.phase in ("Complete", "Halted", "RolledBack")
    return f"{rollout.phase} revision {rollout.revision}" if rollout and has_ended else None


def _patience(before: State | None, after: State | None, missing: list[str]) -> timedelta:
    """How long another replica may yet take to record these. One that was asked has left its ID on the object."""
    if after and after.marks.get("id") != (before and before.marks.get("id")) and missing != [acts.FINISH]:
        return WRITE_SEEN_WITHIN + _LISTING_LASTS + _MARGIN
    return DELETION_SEEN_WITHIN + _LISTING_LASTS if acts.DELETE in missing else timedelta()


def _indexed(records: Iterable[AuditRecord]) -> Recorded:
    found: Recorded = defaultdict(list)
    for record in records:
        found[record.uid, acts.family(record.action)].append(record.after)
    return found


def _written(state: State) -> str:
    return orjson.dumps(tuple(state)).decode()


def _read(text: str | None) -> State | None:
    return State(*orjson.loads(text)) if text else None
