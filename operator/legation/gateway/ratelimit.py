"""How much each caller may ask of one replica. Nothing that one caller does uses up another's limit."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

from legation.hub.heartbeats import RateLimitError


class RateLimit:
    def __init__(self, limit: int, refusal: str = "") -> None:
        """`{}` in the refusal stands for the limit."""
        self._limit = limit
        self._refusal = refusal.format(limit)
        self._second = 0
        self._used: Counter[str] = Counter()

    def take(self, caller: str, cost: int = 1) -> None:
        if self._exceeds(caller, cost):
            raise RateLimitError(self._refusal)

    async def pace(self, caller: str) -> None:
        """Past the limit, wait for the next second."""
        if self._exceeds(caller, 1):
            await asyncio.sleep(self._second + 1 - monotonic())

    def _exceeds(self, caller: str, cost: int) -> bool:
        if (second := int(monotonic())) != self._second:
            self._second = second
            self._used.clear()
        self._used[caller] += cost
        return self._used[caller] > self._limit


class ConcurrencyLimit:
    def __init__(self, limit: int, refusal: str) -> None:
        self._limit = limit
        self._refusal = refusal.format(limit)
        self._open: Counter[str] = Counter()

    @contextmanager
    def held_by(self, caller: str) -> Iterator[None]:
        if self._open[caller] >= self._limit:
            raise RateLimitError(self._refusal)
        self._open[caller] += 1
        try:
            yield
        finally:
            self._open[caller] -= 1
            if not self._open[caller]:
                del self._open[caller]
