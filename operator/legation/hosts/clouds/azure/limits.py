"""Keeps within Azure's request limits. What is remembered here only spares requests, so a restart loses nothing."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from threading import Lock
from time import monotonic

from legation.hosts.clouds.provider import CloudBusyError

READ_SECONDS = 12
"""Azure allows 12 reads a minute for a VM. Five go to waiting for it, and the rest to the steps that end it."""
_BURST = 4
_LONGEST_HOLD = 600


@dataclass(frozen=True)
class _Removal:
    is_gone: bool
    spent_until: float
    """When the reads that were made so far will have been earned back."""


class Removals:
    """Paces the checks on each VM that is being deleted: a few at once, and then one in READ_SECONDS."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._known: dict[str, _Removal] = {}

    def step(self, machine_id: str, remove: Callable[[], bool]) -> bool:
        """What `remove` says, or what it said last if it is too soon to ask."""
        with self._lock:
            now = monotonic()
            self._known = {key: known for key, known in self._known.items() if known.spent_until > now}
            last = self._known.get(machine_id, _Removal(False, now))
        if last.spent_until - now > (_BURST - 1) * READ_SECONDS:
            return last.is_gone
        is_gone = remove()
        with self._lock:
            self._known[machine_id] = _Removal(is_gone, last.spent_until + READ_SECONDS)
        return is_gone


class Holds:
    """A throttled request is not repeated before its Retry-After. Other requests go on."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._until: dict[str, float] = {}

    def check(self, request: str) -> None:
        if monotonic() < self._until.get(request, 0):
            raise CloudBusyError("Azure is throttling, and has said when to ask again.")

    def note(self, request: str, retry_after: str) -> None:
        with self._lock, contextlib.suppress(ValueError):
            now = monotonic()
            self._until = {key: until for key, until in self._until.items() if until > now}
            self._until[request] = now + min(int(retry_after), _LONGEST_HOLD)
