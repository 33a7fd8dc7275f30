"""How often a Release's Targets are gone through, which is what a large fleet's Releases cost. No I/O."""

from datetime import timedelta

_PER_TARGET = timedelta(milliseconds=2)
_IN_A_ROLLOUT = timedelta(seconds=1)
_OTHERWISE, _PER_TARGET_OF_THE_FLEET = timedelta(seconds=4), timedelta(milliseconds=1)


def between_looks(targets: int, *, is_rolling_out: bool, busy_releases: int, fleet: int) -> timedelta:
    """It is longer the more Targets the Release waits for, and the more Releases are busy, itself included."""
    if is_rolling_out:
        return min(_PER_TARGET * targets, _IN_A_ROLLOUT)
    return min(_PER_TARGET * targets * busy_releases, max(_OTHERWISE, _PER_TARGET_OF_THE_FLEET * fleet))
