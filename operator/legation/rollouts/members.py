"""A Release's Targets, as a rollout sees them."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from operator import is_

from legation.api import conditions
from legation.api.base import Condition, Key
from legation.api.release import Release
from legation.api.rollout import Health
from legation.api.target import Target
from legation.errors import Blocked
from legation.hub import health
from legation.hub.context import Hub
from legation.hub.placement import Placement
from legation.hub.reports import is_connected
from legation.hub.rollout_records import RolloutRecord, target_id

_AT_A_TIME, _ASSESSMENT = 300, 30  # in Targets that have not changed


@dataclass(slots=True)
class Member:
    key: Key
    labels: Mapping[str, str]
    connected: bool
    revision: int | None = None
    """The one in its charts."""
    health: Health = "Unknown"
    """Of that revision."""
    message: str | None = None
    last_failure: datetime | None = None
    connected_since: datetime | None = None
    push_failure: Condition | None = None
    """Its ReleasesRendered, while that is false."""
    obstacle: Blocked | None = None
    """Why it cannot be given the revision that it should have. That holds it alone, and not its stage."""
    id: str = field(init=False)

    def __post_init__(self) -> None:
        self.id = target_id(self.key)

    @property
    def takes_part(self) -> bool:
        return self.connected and self.obstacle is None

    def is_healthy_on(self, revision: int | None) -> bool:
        return self.health == "Healthy" and self.revision == revision and self.obstacle is None

    def __str__(self) -> str:
        return "/".join(self.key)


@dataclass(frozen=True, slots=True)
class _Observation:
    sources: tuple[object, ...]
    """The cached objects that it was made from."""
    member: Member | None
    """None if another Release has its uniqueName on that Target."""
    until: datetime | None = None
    epoch: int | None = None
    """The placement's, if it was asked."""

    def is_current(self, sources: tuple[object, ...], now: datetime, epoch: int) -> bool:
        is_fresh = self.epoch in (None, epoch) and (self.until is None or now < self.until)
        return is_fresh and all(map(is_, self.sources, sources))


class Members:
    """Of one Release. In a large fleet few Targets have changed since the last look, so the others are not assessed."""

    def __init__(self, hub: Hub, placement: Placement) -> None:
        self._hub = hub
        self._placement = placement
        self._basis: object = None
        self._observations: dict[Key, _Observation] = {}

    async def observe(self, release: Release, record: RolloutRecord) -> list[Member]:
        basis = release.metadata.uid, release.metadata.generation, [entry.digest for entry in record.history]
        known, seen, members, work = self._observations if basis == self._basis else {}, {}, [], 0
        now, results, reports = self._hub.now(), self._hub.results.deliveries, self._hub.cache.reports
        epoch = self._placement.epoch
        for key in self._placement.targets_of(release):
            if (target := self._hub.cache.targets.get(key)) is None:
                continue  # it has just gone
            sources = target, results.get(key), reports.get(key)
            if not ((found := known.get(key)) and found.is_current(sources, now, epoch)):
                member, until, was_asked = self._assess(release, record, key, target, now)
                found, work = _Observation(sources, member, until, epoch if was_asked else None), work + _ASSESSMENT
            seen[key], work = found, work + 1
            if found.member:
                members.append(found.member)
            if work >= _AT_A_TIME:
                work = 0
                await asyncio.sleep(0)  # so that a large fleet holds up no revocation
        self._basis, self._observations = basis, seen
        return members

    def _assess(
        self, release: Release, record: RolloutRecord, key: Key, target: Target, now: datetime
    ) -> tuple[Member | None, datetime | None, bool]:
        """With how long that holds, and whether the placement was asked."""
        result, report = self._hub.results.deliveries.get(key), self._hub.cache.reports.get(key)
        # Status says the same as the result, but later. After a restart it serves until the charts have been compared.
        delivery = result[2].delivery if result and result[0] == target.metadata.uid else target.status.delivery
        rendered = delivery.of(release.key) if delivery else None
        if rendered is None and self._placement.is_superseded(release, target):
            return None, None, True
        member = Member(key, target.metadata.labels, not target.revoked and is_connected(report, now))
        ends = [report.overdue_at if report and member.connected else None]
        if (heard := target.status.condition(conditions.AGENT_CONNECTED)) and heard.holds:
            member.connected_since = heard.last_transition_time
        if rendered:
            found = health.assess(rendered, release, target, report, now)
            member.health, member.message, member.last_failure = found.health, found.message, found.last_failure
            if (entry := record.entry(rendered.release_revision)) and entry.digest == rendered.release_digest:
                member.revision = entry.number
            ends.append(found.fails_at)
        shown = target.status.condition(conditions.RELEASES_RENDERED)
        if (pushed := result[2].condition if result else shown) and pushed.status == "False":
            member.obstacle = self._placement.obstacle(release, target)
            since = shown.last_transition_time if shown and shown.status == "False" else None
            member.push_failure = pushed.model_copy(update={"last_transition_time": since})
        return member, min(filter(None, ends), default=None), not rendered or member.push_failure is not None
