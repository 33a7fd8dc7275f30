"""Spaces an account's calls while its cloud throttles them.

A step of a launch is several requests, and is lost if any is refused. So hosts that each retried on their own would
spend the account's whole rate limit on steps that never finish.
"""

import asyncio
from time import monotonic

_SHORTEST, _LONGEST = 0.05, 2.0
_SLOWER, _FASTER = 1.5, 0.95  # which settles where about one call in nine is throttled


class Throttle:
    def __init__(self) -> None:
        self.gap = 0.0
        self._free_at = 0.0

    async def wait(self) -> None:
        now = monotonic()
        starts_at = max(self._free_at, now)
        self._free_at = starts_at + self.gap
        await asyncio.sleep(starts_at - now)

    def note(self, *, throttled: bool) -> None:
        if throttled:
            self.gap = min(max(self.gap * _SLOWER, _SHORTEST), _LONGEST)
        else:
            self.gap *= _FASTER
