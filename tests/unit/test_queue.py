import asyncio
import contextlib
import contextvars
import itertools
import time
from datetime import UTC, datetime

import pytest

from legation.errors import Failure
from legation.kube.queue import WorkQueue
from legation.kube.timers import Timers


class Reconciles:
    """Reconciles that end when the test says so."""

    def __init__(self):
        self.started, self.open = [], {}

    async def __call__(self, key):
        self.started.append(key)
        self.open[key] = asyncio.get_running_loop().create_future()
        return await self.open[key]

    async def finish(self, key, outcome=None):
        future = self.open.pop(key)
        future.set_exception(outcome) if isinstance(outcome, Exception) else future.set_result(outcome)
        await settle()


async def settle():
    for _ in range(5):
        await asyncio.sleep(0)


@contextlib.asynccontextmanager
async def running(keys, **options):
    reconciles = Reconciles()
    queue = WorkQueue("test", reconciles, lambda: keys, **options)
    task = asyncio.create_task(queue.run())
    await settle()
    yield queue, reconciles
    task.cancel()
    await asyncio.wait([task])


A1, A2, A3, B1 = ("a", "1"), ("a", "2"), ("a", "3"), ("b", "1")


async def test_a_key_runs_once_at_a_time_and_once_more_however_often_it_is_added():
    async with running([A1]) as (queue, reconciles):
        for _ in range(3):
            queue.add(A1)
        await settle()
        assert reconciles.started == [A1]
        await reconciles.finish(A1)
        await reconciles.finish(A1)
        assert reconciles.started == [A1, A1]


@pytest.mark.parametrize(
    "groups", [{}, {"group_of": lambda key: "shared"}, {"group_of": lambda key: key}], ids=["own", "shared", "many"]
)
async def test_namespaces_take_turns_whatever_their_groups(groups):
    async with running([A1, A2, A3, B1], workers=1, **groups) as (_, reconciles):
        for key in (A1, A2, B1):
            await reconciles.finish(key)
        assert reconciles.started == [A1, A2, B1, A3]


async def test_a_stuck_group_leaves_workers_for_the_others():
    async with running([A1, A2, A3, B1], workers=3, group_workers=2) as (_, reconciles):
        assert reconciles.started == [A1, A2, B1]


async def test_a_namespace_with_many_stuck_groups_leaves_half_of_the_workers():
    async with running([A1, A2, A3], workers=4, group_workers=1, group_of=lambda key: key) as (queue, reconciles):
        queue.add(B1)
        await settle()
        assert reconciles.started == [A1, A2, B1]


async def test_an_urgent_key_passes_the_line_and_the_busy_workers():
    urgent = set()
    async with running([A1, A2, A3], workers=1, is_urgent=urgent.__contains__) as (queue, reconciles):
        urgent.add(A3)
        queue.add(A3)
        await settle()
        for key in (A3, A1, A2):
            await reconciles.finish(key)
        assert reconciles.started == [A1, A3, A2]


async def test_failures_back_off_up_to_a_limit_and_a_deadline_is_kept(monkeypatch):
    delays = []
    async with running([A1], max_backoff=2) as (queue, reconciles):
        monkeypatch.setattr("random.uniform", lambda low, high: high)
        monkeypatch.setattr(Timers, "set", lambda timers, key, delay: delays.append(delay))
        for outcome in (*[Failure("no")] * 4, KeyError("a bug"), datetime(2000, 1, 1, tzinfo=UTC), Failure("no")):
            await reconciles.finish(A1, outcome)
            queue.add(A1)
            await settle()
    assert delays == [0.25, 0.5, 1, 2, 2, 0.01, 0.25]


@pytest.mark.parametrize(("backlog", "in_demand", "started"), [(30, True, 1), (30, False, 2), (5, True, 2)])
async def test_only_a_long_backlog_slows_down_for_others(monkeypatch, backlog, in_demand, started):
    keys, clock = [("a", str(number)) for number in range(backlog)], itertools.count()
    monkeypatch.setattr("legation.kube.queue.monotonic", lambda: next(clock))
    async with running(keys, workers=1, should_slow_down=lambda: in_demand) as (_, reconciles):
        await reconciles.finish(keys[0])
        assert len(reconciles.started) == started


async def test_an_urgent_key_does_not_wait_for_the_pause_after_its_own_reconcile(monkeypatch):
    keys, clock, urgent = [("a", str(number)) for number in range(30)], itertools.count(), set()
    monkeypatch.setattr("legation.kube.queue.monotonic", lambda: next(clock))
    options = {"workers": 1, "should_slow_down": lambda: True, "is_urgent": urgent.__contains__}
    async with running(keys, **options) as (queue, reconciles):
        await reconciles.finish(keys[0])
        urgent.add(keys[0])
        queue.add(keys[0])
        await settle()
        assert reconciles.started == [keys[0], keys[0]]


@pytest.mark.parametrize("backlog", [8, 30])
@pytest.mark.parametrize(("is_slowed", "started"), [(True, 1), (False, 3)])
async def test_a_slowed_queue_has_one_worker_for_what_can_wait(monkeypatch, backlog, is_slowed, started):
    monkeypatch.setattr("legation.kube.queue.monotonic", lambda: 0)
    keys, slowed = [(f"n{number % 10}", str(number)) for number in range(backlog)], False
    options = {"workers": 3, "should_slow_down": lambda: slowed, "can_wait": lambda key: key != A1}
    async with running(keys, **options) as (queue, reconciles):
        slowed = is_slowed
        for key in list(reconciles.open):
            await reconciles.finish(key)
        assert len(reconciles.open) == started
        queue.add(A1)
        await settle()
        assert (A1 in reconciles.open) == is_slowed


async def test_a_backlog_of_urgent_keys_does_not_slow_down(monkeypatch):
    keys, clock = [("a", str(number)) for number in range(200)], itertools.count()
    monkeypatch.setattr("legation.kube.queue.monotonic", lambda: next(clock))
    async with running(keys, should_slow_down=lambda: True, is_urgent=lambda key: True) as (_, reconciles):
        at_once = len(reconciles.started)
        await reconciles.finish(keys[0])
        assert len(reconciles.started) == at_once + 1


async def test_the_retry_of_an_urgent_key_is_no_reason_to_slow_down(monkeypatch):
    async with running([A1], is_urgent=lambda key: True) as (queue, reconciles):
        assert queue.has_urgent_work()
        await reconciles.finish(A1, Failure("no"))
        later = time.monotonic() + 10
        monkeypatch.setattr("legation.kube.queue.monotonic", lambda: later)
        queue.add(A1)
        await settle()
        assert (reconciles.started, queue.has_urgent_work()) == ([A1, A1], False)


async def test_a_reconcile_keeps_nothing_of_whoever_asked_for_it():
    event, seen = contextvars.ContextVar("event", default=None), asyncio.Queue()

    async def reconcile(key):
        seen.put_nowait(event.get())

    queue = WorkQueue("context", reconcile, list)
    running = asyncio.create_task(queue.run())
    await asyncio.sleep(0)
    event.set("a whole object")
    queue.add(("a", "b"))
    assert await seen.get() is None
    running.cancel()


async def test_a_key_that_can_wait_lets_later_ones_of_its_namespace_go_first_but_not_of_others():
    b2, a4 = ("b", "2"), ("a", "4")
    async with running([A1, A2, A3, B1, b2], workers=1, can_wait={A2, A3}.__contains__) as (queue, reconciles):
        queue.add(a4)
        for _ in range(5):
            await reconciles.finish(reconciles.started[-1])
        assert reconciles.started == [A1, a4, B1, A2, b2, A3]


async def test_a_key_that_can_wait_is_not_starved():
    others = [("a", f"other-{number}") for number in range(30)]
    async with running([A1, A2, A3, *others], workers=1, can_wait={A2, A3}.__contains__) as (_, reconciles):
        for _ in range(25):
            await reconciles.finish(reconciles.started[-1])
        assert [reconciles.started.index(key) for key in (A2, A3)] == [11, 22]
