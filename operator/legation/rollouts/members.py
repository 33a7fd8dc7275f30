"""A Release's Targets, as a rollout sees them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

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


def observe(hub: Hub, placement: Placement, release: Release, record: RolloutRecord, target: Target) -> Member | None:
    """None if another Release holds its uniqueName on that Target."""
    now = hub.now()
    result, report = hub.results.deliveries.get(target.key), hub.cache.reports.get(target.key)
    # Status says the same as the result, but later. After a restart it serves until the charts have been compared.
    delivery = result[2].delivery if result and result[0] == target.metadata.uid else target.status.delivery
    rendered = delivery.of(release.key) if delivery else None
    if rendered is None and placement.is_superseded(release, target):
        return None
    member = Member(target.key, target.metadata.labels, not target.revoked and is_connected(report, now))
    if (heard := target.status.condition(conditions.AGENT_CONNECTED)) and heard.holds:
        member.connected_since = heard.last_transition_time
    if rendered:
        found = health.assess(rendered, release, target, report, now)
        member.health, member.message, member.last_failure = found.health, found.message, found.last_failure
        if (entry := record.entry(rendered.release_revision)) and entry.digest == rendered.release_digest:
            member.revision = entry.number
    pushed = result[2].condition if result else target.status.condition(conditions.RELEASES_RENDERED)
    if pushed and pushed.status == "False":
        member.obstacle = placement.obstacle(release, target)
        shown = target.status.condition(conditions.RELEASES_RENDERED)
        since = shown.last_transition_time if shown and shown.status == "False" else None
        member.push_failure = pushed.model_copy(update={"last_transition_time": since})
    return member
