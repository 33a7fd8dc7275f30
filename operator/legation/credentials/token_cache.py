"""Keeps a Role without rules until the API server has forgotten the identity's earlier tokens.

The API server remembers an accepted token for 10 s, and RBAC goes by the ServiceAccount's name. So a token whose
Secret is gone would get the rights of a Role that is filled too soon, or of a new Target with the old name.
"""

import hashlib
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta

from legation.api.base import Key
from legation.kube.lease import Handover

WAIT = timedelta(seconds=15)
_NEVER = datetime.min.replace(tzinfo=UTC)


class TokenCacheDelay:
    def __init__(self, uids: Callable[[], Iterable[str]]) -> None:
        """`uids` gives those of every ServiceAccount and Secret of ours."""
        self._uids = uids
        self._until: dict[Key, datetime] = {}  # in order of expiry
        self._everyone_until = _NEVER

    def start_watching(self, now: datetime) -> None:
        """Anything may have gone unseen just before our watches began."""
        self._everyone_until = now + WAIT

    def take_over(self, handover: Handover) -> None:
        """Nothing went unseen if there was no leader before, or if all that it knew is still here."""
        if handover.first or handover.note == self._digest():
            self._everyone_until = _NEVER

    def note(self, now: datetime) -> str | None:
        """What to leave for the next leader, unless we are still waiting ourselves."""
        waiting = max([self._everyone_until, *self._until.values()]) > now
        return None if waiting else self._digest()

    def saw_removal(self, identity: Key, now: datetime) -> None:
        while self._until and self._until[oldest := next(iter(self._until))] <= now:
            del self._until[oldest]
        self._until.pop(identity, None)
        self._until[identity] = now + WAIT

    def ends_at(self, identity: Key) -> datetime:
        return max(self._everyone_until, self._until.get(identity, _NEVER))

    def _digest(self) -> str:
        return hashlib.sha256("".join(sorted(self._uids())).encode()).hexdigest()
