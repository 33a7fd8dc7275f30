"""The cached TargetInspections, without their answers."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Self

from legation.api import keys, names
from legation.api.base import Json, Key
from legation.api.inspection import TargetInspection, TargetInspectionSpec
from legation.hub.cache import Cache
from legation.hub.resources import resource_of


@dataclass(frozen=True, slots=True)
class Inspection:
    key: Key
    uid: str
    version: str
    id: str
    user: str
    target: Key
    spec: TargetInspectionSpec
    deadline: datetime
    answer_size: int
    """0 until it is answered."""
    seen_at: datetime

    @classmethod
    def read(cls, body: Json, now: datetime) -> Self:
        found = TargetInspection.model_validate(body)
        meta, patience = found.metadata, timedelta(seconds=found.spec.timeout_seconds + 1)  # the time is rounded down
        return cls(
            key=found.key,
            uid=meta.uid,
            version=meta.resource_version,
            id=found.id,
            user=meta.annotations.get(keys.WRITTEN_BY, ""),
            target=found.target_key,
            spec=found.spec,
            deadline=(meta.creation_timestamp or now) + patience,
            answer_size=len(found.status.answer or ""),
            seen_at=now,
        )

    @property
    def agent_id(self) -> str:
        return names.cluster_agent_id(*self.target)

    def is_open(self, now: datetime) -> bool:
        return not self.answer_size and now < self.deadline


class Inspections:
    def __init__(self, cache: Cache, clock: Callable[[], datetime]) -> None:
        self.informer = cache.watch(resource_of(TargetInspection), lambda body: Inspection.read(body, clock()), "")
        self.by_agent = self.informer.index(lambda one: one.agent_id)
