"""Exponential back-off, for every loop that retries."""

import random


class Backoff:
    def __init__(self, first: float, longest: float) -> None:
        self._first = first
        self._longest = longest
        self._last = 0.0

    @property
    def is_active(self) -> bool:
        """Whether there has been a failure since the last reset."""
        return self._last > 0

    def next(self) -> float:
        """The seconds to wait. Jitter takes off up to a quarter, so that those who failed together spread out."""
        self._last = min(max(self._last * 2, self._first), self._longest)
        return self._last * random.uniform(0.75, 1)

    def reset(self) -> None:
        self._last = 0.0
