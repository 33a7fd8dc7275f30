"""What a page must say about itself: whom it acts as, and each reason not to believe it."""

import asyncio
from datetime import timedelta
from time import monotonic

from legation.api.base import Key
from legation.client import standing
from legation.client.standing import Renewal
from legation.kube.client import ApiError, Client

_FRESH_SECONDS = 0.5
_PATIENCE_SECONDS = 3
_SILENT_LEADER = timedelta(seconds=6)  # it renews its Lease every 2 s


class Standing:
    def __init__(self, client: Client, namespace: str) -> None:
        """The namespace is empty for all of them."""
        self.user = ""
        self.hub_trouble = ""
        self.is_refused = False
        """Whether the hub no longer accepts the login."""
        self.is_namespace_missing = False
        self.has_leader: bool | None = None
        self._client = client
        self._namespace = namespace
        self._checking = asyncio.Lock()
        self._checked_at = float("-inf")
        self._renewal = "", 0.0  # the last one that was seen, and since when

    @property
    def doubts(self) -> list[str]:
        if trouble := self.hub_trouble or self._client.authenticator.failure:
            return [f"This may be out of date: {trouble}"]
        missing = [f"The namespace {self._namespace} does not exist."] * self.is_namespace_missing
        return missing + [standing.NO_LEADER] * (self.has_leader is False)

    async def check(self, lease: Key | None) -> None:
        """Ask the hub now, since a watch that hears nothing proves nothing."""
        async with self._checking:
            if monotonic() - self._checked_at < _FRESH_SECONDS:
                return
            try:
                async with asyncio.timeout(_PATIENCE_SECONDS):
                    await self._ask(lease)
                self.hub_trouble, self.is_refused = "", False
            except TimeoutError:
                self.hub_trouble = f"the hub has not answered for {_PATIENCE_SECONDS} s."
            except ApiError as error:
                self.hub_trouble, self.is_refused = f"{error}.", error.status == 401
            self._checked_at = monotonic()

    async def _ask(self, lease: Key | None) -> None:
        self.user = await standing.user_of(self._client)
        self.is_namespace_missing = bool(self._namespace) and await standing.is_missing(self._client, self._namespace)
        renewal = await standing.last_renewal(self._client, lease)
        self.has_leader = None if renewal is None else self._is_current(renewal)

    def _is_current(self, renewal: Renewal) -> bool:
        """While a page is open, renewals are timed by our own clock, since the operator's may be wrong."""
        now, limit = monotonic(), _SILENT_LEADER.total_seconds()
        if renewal.at != self._renewal[0]:
            is_followed = bool(self._renewal[0]) and now - self._checked_at < limit
            self._renewal = renewal.at, now if is_followed else now - max(renewal.age.total_seconds(), 0)
        return bool(renewal.at) and now - self._renewal[1] < limit
