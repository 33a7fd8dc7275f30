"""How often a Target's charts are compared with the registry while nothing changes."""

import pytest

from legation.delivery.reconciler import recheck_after


@pytest.mark.parametrize(
    ("targets", "soonest", "latest"), [(1, 10, 15), (2700, 10, 15), (10_000, 37, 56), (50_000, 40, 60)]
)
def test_a_large_fleet_is_checked_less_often_and_not_all_at_once(targets, soonest, latest):
    minutes = [recheck_after(f"uid-{number}", targets).total_seconds() / 60 for number in range(200)]
    assert soonest <= min(minutes) < soonest + 1
    assert latest - 1 < max(minutes) <= latest
