"""How far behind its Targets a Release's status may be."""

import pytest

from legation.rollouts.intervals import between_looks


@pytest.mark.parametrize(
    ("targets", "is_rolling_out", "busy", "fleet", "seconds"),
    [
        (10, False, 30, 10_000, 0.6),
        (1000, False, 1, 10_000, 2),
        (1900, False, 3, 1900, 4),
        (1000, False, 30, 10_000, 10),
        (1000, True, 30, 10_000, 1),
    ],
)
def test_only_large_and_busy_releases_wait_long(targets, is_rolling_out, busy, fleet, seconds):
    interval = between_looks(targets, is_rolling_out=is_rolling_out, busy_releases=busy, fleet=fleet)
    assert interval.total_seconds() == seconds
