"""A deduplicating work queue with fair turns, back-off and requeue-at."""

import asyncio
import contextvars
import logging
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Hashable, Iterable, Iterator
from datetime import UTC, datetime
from time import monotonic
from typing import NamedTuple

import prometheus_client as prometheus

from legation.backoff import Backoff
from legation.errors import Failure
from legation.kube.resources import Key
from legation.kube.timers import Timers

log = logging.getLogger(__name__)

_DEPTH = prometheus.Gauge("legation_queue_depth", "Objects waiting to be reconciled.", ["queue"])
_RECONCILES = prometheus.Counter("legation_reconciles_total", "Finished reconciles.", ["queue", "result"])
_FIRST_BACKOFF = 0.25
_LONGEST_TIMER = 3600.0  # timers run on the monotonic clock, and deadlines on the wall clock, which may be stepped
_URGENT_WORKERS, _URGENT_SECONDS = 64, 3
_BACKLOG = 20
_MAX_SKIPS = 10
_PAUSE_FACTOR, _LONGEST_PAUSE = 10, 2.0  # by the time that a reconcile took, so one that made no call costs nothing

Reconcile = Callable[[Key], Awaitable[datetime | None]]
"""Brings one object up to date, and returns when it wants to run again."""


class _Subqueue(NamedTuple):
    group: Hashable
    can_wait: bool


_URGENT = _Subqueue(object(), can_wait=False)


class WorkQueue:
    """Never runs two reconciles for one key. Namespaces take turns, and so do the groups within each.

    Keys that wait for the same outside thing, such as a registry, form a group. With `group_workers`, no group gets
    more workers than that. However many groups a namespace makes, it gets half of all workers, or one group's share if
    that is more.
    """

    def __init__(
        self,
        name: str,
        reconcile: Reconcile,
        all_keys: Callable[[], Iterable[Key]],
        *,
        workers: int = 16,
        group_workers: int | None = None,
        group_of: Callable[[Key], Hashable] = lambda key: key[0],
        is_urgent: Callable[[Key], bool] = lambda key: False,
        can_wait: Callable[[Key], bool] = lambda key: False,
        max_backoff: float = 30.0,
        clock: Callable[[], datetime] = lambda: datetime.now(UTC),
        should_slow_down: Callable[[], bool] = lambda: False,
    ) -> None:
        """While `should_slow_down`, only one worker takes keys that can wait, and with a long backlog each worker
        pauses after each key. An urgent key does not wait.
        """
        self.name = name
        self._reconcile = reconcile
        self._all_keys = all_keys
        self._workers = workers
        self._group_workers = group_workers or workers
        self._namespace_workers = max(workers // 2, group_workers) if group_workers else workers
        self._group_of = group_of
        self._is_urgent = is_urgent
        self._can_wait = can_wait
        self._max_backoff = max_backoff
        self._clock = clock
        self._should_slow_down = should_slow_down
        self._urgent_at = float("-inf")
        self._tasks: asyncio.TaskGroup | None = None
        self._waiting: set[Key] = set()
        self._urgent: deque[Key] = deque()
        self._subqueues: dict[str, dict[_Subqueue, deque[Key]]] = {}  # by namespace, the next to go first
        self._busy_groups: Counter[Hashable] = Counter()
        self._busy_namespaces: Counter[str] = Counter()
        self._skips: Counter[str] = Counter()  # turns in a row that went past a namespace's keys that can wait
        self._busy_with_waitable = 0  # workers
        self._running: dict[Key, float] = {}
        self._again: set[Key] = set()
        self._backoffs: dict[Key, Backoff] = {}
        self._debounced: set[Key] = set()
        self._timers = Timers(self.add)
        _DEPTH.labels(name).set_function(lambda: len(self._waiting))

    @property
    def is_running(self) -> bool:
        return self._tasks is not None

    def has_urgent_work(self) -> bool:
        """Or has just had some, since one revocation is often followed by another."""
        return monotonic() - self._urgent_at < _URGENT_SECONDS

    def longest_reconcile(self) -> float:
        """Seconds for which the oldest unfinished reconcile has been running."""
        return monotonic() - min(self._running.values(), default=monotonic())

    def add(self, key: Key) -> None:
        """Ask for a reconcile. While the queue is not running this does nothing, since `run` starts with all keys."""
        if self._tasks is None:
            return
        if key in self._running:
            self._again.add(key)
            return
        if self._is_urgent(key):
            self._urgent.append(key)  # it may be in a group too; whichever comes second is skipped
        elif key not in self._waiting:
            subqueue = _Subqueue(self._group_of(key), self._can_wait(key))
            self._subqueues.setdefault(key[0], {}).setdefault(subqueue, deque()).append(key)
        self._waiting.add(key)
        self._dispatch()

    def add_after(self, key: Key, delay: float) -> None:
        """Like `add`, but later. Further calls for the key until then change nothing."""

        def due() -> None:
            self._debounced.remove(key)
            self.add(key)

        if key not in self._debounced:
            self._debounced.add(key)
            asyncio.get_running_loop().call_later(delay, due)

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as self._tasks:
                try:
                    for key in self._all_keys():
                        self.add(key)
                    await asyncio.Future()
                finally:
                    self._tasks = None
        finally:
            for state in (
                self._waiting,
                self._urgent,
                self._subqueues,
                self._busy_groups,
                self._busy_namespaces,
                self._skips,
                self._running,
                self._again,
                self._timers,
            ):
                state.clear()
            self._busy_with_waitable = 0

    def _dispatch(self) -> None:
        while self._urgent and self._busy_namespaces.total() < self._workers + _URGENT_WORKERS:
            if (key := self._urgent.popleft()) not in self._backoffs:  # one that keeps failing must not slow the rest
                self._urgent_at = monotonic()
            self._start(key, _URGENT)
        while self._busy_namespaces.total() < self._workers and (ready := next(self._ready_subqueues(), None)):
            namespace, subqueue = ready
            subqueues = self._subqueues.pop(namespace)
            keys = subqueues.pop(subqueue)
            key = keys.popleft()
            if keys:
                subqueues[subqueue] = keys  # its next turn comes last
            if subqueues:
                self._subqueues[namespace] = subqueues
            if not subqueue.can_wait and any(other.can_wait for other in subqueues):
                self._skips[namespace] += 1
            else:
                del self._skips[namespace]
            self._start(key, subqueue)

    def _ready_subqueues(self) -> Iterator[tuple[str, _Subqueue]]:
        takes_waitable = not (self._busy_with_waitable and self._should_slow_down())
        for namespace, subqueues in self._subqueues.items():
            if self._busy_namespaces[namespace] < self._namespace_workers:
                for subqueue in (one for one in subqueues if takes_waitable or not one.can_wait):
                    is_behind = subqueue.can_wait and _Subqueue(subqueue.group, can_wait=False) in subqueues
                    is_next = not is_behind or self._skips[namespace] >= _MAX_SKIPS
                    if is_next and self._busy_groups[subqueue.group] < self._group_workers:
                        yield namespace, subqueue

    def _start(self, key: Key, subqueue: _Subqueue) -> None:
        if key not in self._waiting or self._tasks is None:
            return
        self._waiting.remove(key)
        if not self._waiting:
            self._waiting.clear()  # or the set would keep the size of its longest backlog
        self._running[key] = monotonic()
        self._busy_groups[subqueue.group] += 1
        self._busy_with_waitable += subqueue.can_wait
        self._busy_namespaces[key[0]] += 1
        self._timers.cancel(key)
        # Not in the caller's context: a Kopf handler's holds the whole event.
        self._tasks.create_task(self._work(key, subqueue), context=contextvars.Context())

    async def _work(self, key: Key, subqueue: _Subqueue) -> None:
        began = monotonic()
        delay = await self._reconcile_once(key)
        del self._running[key]  # before any pause, which its revocation must not wait for
        if key in self._again:
            self._again.remove(key)
            self.add(key)
        elif delay is not None:
            self._timers.set(key, delay)
        if subqueue is not _URGENT and len(self._waiting) > _BACKLOG and self._should_slow_down():
            await asyncio.sleep(min((monotonic() - began) * _PAUSE_FACTOR, _LONGEST_PAUSE))
        self._busy_with_waitable -= subqueue.can_wait
        self._busy_groups -= Counter([subqueue.group])  # which also drops those at zero
        self._busy_namespaces -= Counter([key[0]])
        self._dispatch()

    async def _reconcile_once(self, key: Key) -> float | None:
        try:
            due = await self._reconcile(key)
        except Failure as error:
            log.warning("%s %s/%s: %s", self.name, *key, error)
        except Exception:
            log.exception("%s %s/%s: unexpected error", self.name, *key)
        else:
            _RECONCILES.labels(self.name, "success").inc()
            self._backoffs.pop(key, None)
            return None if due is None else min(max((due - self._clock()).total_seconds(), 0.01), _LONGEST_TIMER)
        _RECONCILES.labels(self.name, "error").inc()
        return self._backoffs.setdefault(key, Backoff(_FIRST_BACKOFF, self._max_backoff)).next()
