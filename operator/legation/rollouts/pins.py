"""Pins, from one for each Target to the few that are stored."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime

from legation.hub.rollout_records import Pin


def grouped(pins: Iterable[tuple[str, Pin]]) -> tuple[Pin, ...]:
    """Takes each Target's ID with its pin, whose own `targets` do not count."""
    groups: defaultdict[tuple[str, int | None, datetime | None], list[str]] = defaultdict(list)
    for id, pin in pins:
        groups[pin.stage, pin.revision, pin.given_at].append(id)
    return tuple(
        Pin(stage=stage, revision=revision, given_at=given_at, targets=" ".join(sorted(ids)))
        for (stage, revision, given_at), ids in groups.items()
    )
