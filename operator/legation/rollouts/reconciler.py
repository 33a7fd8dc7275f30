"""The Release reconciler.

Watches: Releases, what they refer to and what binds them, their Targets with each one's report and pushed charts, and
ChangeWindows.

Writes: a Secret for each revision, the rollout's record, and the Release's status, which nothing else writes.

Always holds: a revision is stored before the record names it, and each step of a rollout is one write of that record,
so a crash loses nothing. A Release's spec is never written, and its status at most once a second.
"""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from legation.api import keys
from legation.api.base import Condition, Key
from legation.api.release import Release
from legation.api.schedule import Schedule
from legation.errors import Blocked, Waiting
from legation.hub import revisions
from legation.hub.context import Hub
from legation.hub.placement import Placement
from legation.hub.revisions import Revision
from legation.hub.rollout_records import RolloutRecord, record_id
from legation.hub.watches import edited
from legation.kube.client import ApiError
from legation.reasons import Reason
from legation.rollouts import history, intervals, stages, status
from legation.rollouts.members import Members

_STATUS_PAUSE = timedelta(seconds=1)
_BETWEEN_STEPS = 0.001  # with large values, each holds up the event loop, and a request needs several turns of it
_AWAIT_RESTORE = timedelta(hours=1)


class ReleaseReconciler:
    def __init__(self, hub: Hub, placement: Placement) -> None:
        self._hub = hub
        self._placement = placement
        self._records, self._revisions = hub.rollouts.records, hub.rollouts.revisions
        self._stored_revisions = self._revisions.informer.index(lambda stored: stored.value.release)
        self._forget_at: dict[Key, datetime] = {}
        self._written_at: dict[Key, datetime] = {}
        self._next_looks: dict[Key, tuple[Release, datetime]] = {}
        self._postponed: set[Key] = set()
        self._members: defaultdict[Key, Members] = defaultdict(partial(Members, hub, placement))
        self._snapshots: dict[Key, tuple[object, str | None]] = {}

    def keys(self) -> set[Key]:
        stored = (*self._records.informer, *self._revisions.informer)
        return {*self._hub.cache.releases.keys(), *(one.value.release for one in stored)}

    def unless_postponed(self, keys: Iterable[Key]) -> list[Key]:
        """For news of Targets, which a Release that is already requeued for later will see then."""
        return [key for key in keys if key not in self._postponed]

    async def reconcile(self, key: Key) -> datetime | None:
        self._postponed.discard(key)
        await asyncio.sleep(_BETWEEN_STEPS)
        if (release := self._hub.cache.releases.get(key)) is None:
            return await self._forget(key)
        self._forget_at[key] = self._hub.now()
        before = self._hub.rollouts.of(key)
        record, problem = await self._with_present_revision(release, before or RolloutRecord(release=key))
        if problem and not record.history:
            return await self._write_status(release, [status.ready(problem), status.unresolved(problem)])
        seen, not_before = self._next_looks.get(key, (None, self._hub.now()))
        if record == before and not edited(seen, release) and self._hub.now() < not_before:
            self._postponed.add(key)
            return not_before
        await asyncio.sleep(_BETWEEN_STEPS)
        members = await self._members[key].observe(release, record)
        now = self._hub.now()
        record = history.following(record, release, members)
        record, progress = stages.advance(record, release, members, partial(self._window, key[0]), now)
        record = history.pruned(record, {member.revision for member in members})
        await self._save(before, record)
        await self._delete_revisions(key, keep={entry.digest for entry in record.history})
        busy = 1 + sum(now < until for _, until in self._next_looks.values())
        interval = intervals.between_looks(
            progress.awaited or len(members),
            is_rolling_out=record.revision != record.stable,
            busy_releases=busy,
            fleet=self._hub.cache.targets.count,
        )
        self._next_looks[key] = release, now + interval
        healthy = status.unresolved(problem) if problem else status.healthy(record, progress, members)
        await asyncio.sleep(_BETWEEN_STEPS)
        postponed = await self._write_status(
            release,
            [status.ready(problem), healthy],
            revision=record.history[-1].number,
            targets=status.counts(members, history.wanted(record)),
            rollout=status.rollout(record, progress, members),
            history=status.revisions(record),
            snapshots=await self._packed(record),
        )
        return min(filter(None, (progress.due, postponed)), default=None)

    async def _with_present_revision(
        self, release: Release, record: RolloutRecord
    ) -> tuple[RolloutRecord, Blocked | None]:
        """While the spec cannot be resolved, the revisions that there are go on."""
        last, problem = self._hub.rollouts.revision(record, record.history[-1].number if record.history else None), None
        try:
            revision = Revision.of(release, *self._placement.chart_of(release))
        except Blocked as error:
            # If only its ComponentVersion has gone, new values still fit that chart.
            is_gone = error.reason == Reason.COMPONENT_VERSION_NOT_FOUND
            if not (is_gone and last and last.component_key == release.component_key):
                return record, error
            if release.wants_credential > last.annotated:  # nobody with the verb has chosen that chart
                return record, error
            revision, problem = Revision.of(release, release.spec.unique_name or last.unique_name, last.chart), error
        if self._revisions.get(digest := revisions.digest_of(revision)) is None:
            await asyncio.sleep(_BETWEEN_STEPS)
            try:
                await self._revisions.create(digest, revision)
            except ApiError as error:
                if error.status != 409:
                    raise
        authors = self._authors(release, revision, last)
        return history.with_revision(record, digest, str(revision.chart), authors, self._hub.now()), problem

    def _authors(self, release: Release, revision: Revision, last: Revision | None) -> list[str]:
        """Whoever edited the Release, its ComponentVersion, or both."""
        if not release.is_gated:  # the webhook has not seen it
            return []
        is_edited = last is None or revision.model_copy(update={"chart": last.chart}) != last
        is_repointed = last and last.component_key == revision.component_key and last.chart != revision.chart
        component = self._hub.cache.components.get(revision.component_key) if is_repointed else None
        written = filter(None, (release if is_edited or not component else None, component))
        return sorted(set(filter(None, (one.metadata.annotations.get(keys.WRITTEN_BY) for one in written))))

    def _window(self, namespace: str, name: str) -> Schedule:
        if (window := self._hub.cache.windows.get((namespace, name))) is None:
            raise Waiting(
                Reason.WINDOW_NOT_FOUND, f"ChangeWindow {name} does not exist; create it or correct windowRef."
            )
        return Schedule.of(window.spec)

    async def _save(self, before: RolloutRecord | None, record: RolloutRecord) -> None:
        """A decision is never applied to another record than it was made from."""

        def replace(stored: RolloutRecord) -> RolloutRecord:
            if stored not in (before, record):
                raise Waiting(Reason.ROLLING_OUT, "Its record has changed meanwhile, so it is looked at again.")
            return record

        if before is None:
            await self._records.create(record_id(record.release), record)
        elif record != before:
            await self._records.update(record_id(record.release), replace)

    async def _packed(self, record: RolloutRecord) -> str | None:
        found = {one.number: revision for one in record.history if (revision := self._revisions.get(one.digest))}
        content = [(one.number, one.digest) for one in record.history if one.number in found]
        if self._snapshots.get(record.release, (None, None))[0] != content:
            self._snapshots[record.release] = content, await asyncio.to_thread(revisions.pack_snapshots, found)
        return self._snapshots[record.release][1]

    async def _write_status(self, release: Release, fresh: Sequence[Condition], **fields: Any) -> datetime | None:
        """Returns when to try again, if it is too soon after the last."""
        releases, last = self._hub.cache.releases, self._written_at.get(release.key)
        if last and self._hub.now() < last + _STATUS_PAUSE:
            return last + _STATUS_PAUSE
        if await self._hub.status.write(releases, release, fresh, **fields):
            self._written_at[release.key] = self._hub.now()
        return None

    async def _forget(self, key: Key) -> datetime | None:
        """A record whose Release this replica has never seen is kept for a while, since that may be being restored."""
        now = self._hub.now()
        if now < (due := self._forget_at.setdefault(key, now + _AWAIT_RESTORE)):
            return due
        if await self._hub.client.get(self._hub.cache.releases.resource, key):
            return None  # our watch is behind, and will bring it
        await self._records.delete(record_id(key))
        await self._delete_revisions(key, keep=set())
        for known in (self._forget_at, self._written_at, self._next_looks, self._members, self._snapshots):
            known.pop(key, None)
        return None

    async def _delete_revisions(self, key: Key, keep: set[str]) -> None:
        for _, name in self._stored_revisions.keys(key):
            if (digest := name.rpartition("-")[2]) not in keep:
                await self._revisions.delete(digest)
