"""Which controllers run where, and that the probes cover them all."""

import asyncio
import contextlib
from types import SimpleNamespace

import pytest

from legation.api import times
from legation.hub.published import Published
from legation.kube import manager as manager_module
from legation.kube.controller import Controller, Watch
from legation.kube.lease import Handover
from legation.kube.manager import Manager

KEY = ("n", "a")


@contextlib.asynccontextmanager
async def running(controllers, *, leads, hold=False):
    async def elect(lead, note):
        await (lead(Handover(True, None)) if leads else asyncio.Future())

    election = SimpleNamespace(run=elect, answered_for=0)
    manager = Manager(election, [], controllers, [], [], hold=hold, clock=times.now)
    task = asyncio.create_task(manager.run())
    await asyncio.sleep(0.05)
    yield manager
    task.cancel()
    await asyncio.wait([task])


@pytest.fixture(autouse=True)
def without_freezing(monkeypatch):
    monkeypatch.setattr(manager_module.gc, "freeze", lambda: None)


def noting(name, seen, watches=(), **options):
    async def reconcile(key):
        seen.append((name, key))

    return Controller(name=name, watches=watches, all_keys=lambda: [KEY], reconcile=reconcile, **options)


@pytest.mark.parametrize(
    ("leads", "hold", "expected"),
    [
        (True, False, {"leader", "held", "every"}),
        (True, True, {"held", "every"}),
        (False, False, {"every"}),
    ],
    ids=["the leader", "on hold", "a standby"],
)
async def test_a_controller_runs_only_where_it_says(leads, hold, expected):
    seen = []
    controllers = [
        noting("leader", seen),
        noting("held", seen, runs_on_hold=True),
        noting("every", seen, leader_only=False, runs_on_hold=True),
    ]
    async with running(controllers, leads=leads, hold=hold):
        assert {name for name, _ in seen} == expected


async def test_a_watch_maps_a_change_to_keys_and_a_delay_gathers_changes():
    seen, source = [], Published()
    controller = noting("a", seen, [Watch(source, lambda key, old, new: [("n", "mapped")], 0.02)])
    async with running([controller], leads=True):
        for value in range(3):
            source.publish(KEY, value)
            await asyncio.sleep(0)
        await asyncio.sleep(0.1)
    assert seen == [("a", KEY), ("a", ("n", "mapped"))]


@pytest.mark.parametrize("leader_only", [True, False])
async def test_any_controller_that_is_stuck_fails_liveness(leader_only, monkeypatch):
    stuck = Controller(
        name="stuck", watches=[], all_keys=lambda: [KEY], reconcile=lambda _: asyncio.Future(), leader_only=leader_only
    )
    async with running([stuck], leads=True) as manager:
        assert (manager.why_not_alive(), manager.why_unready()) == (None, None)
        monkeypatch.setattr(manager_module, "_STUCK_RECONCILE_SECONDS", 0)
        assert "the controller stuck" in manager.why_not_alive()


@pytest.mark.parametrize(("is_urgent", "done"), [(True, 1), (False, 30)])
async def test_a_backlog_gives_way_to_another_controllers_urgent_key(monkeypatch, is_urgent, done):
    seen, now = [], 0
    monkeypatch.setattr("legation.kube.queue.monotonic", lambda: now)

    async def rotate(key):
        nonlocal now
        now += 1
        seen.append(key)

    fleet = [("n", str(number)) for number in range(30)]
    controllers = [
        noting("revocations", [], is_urgent=lambda key: is_urgent),
        Controller(name="rotations", watches=[], all_keys=lambda: fleet, reconcile=rotate, workers=1),
    ]
    async with running(controllers, leads=True):
        assert len(seen) == done
