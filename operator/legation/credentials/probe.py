"""Finds tokens that have died before their expiry, as they all do when the hub's signing key changes."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, field

from legation.api.base import Key
from legation.kube.client import ApiError, Client

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Probed:
    target: Key
    id: str
    token: str = field(repr=False)


class Probe:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._suspects: set[Probed] = set()

    async def dead(self, by_signer: Iterable[Iterable[Probed]]) -> set[Probed]:
        """Those that are refused in this round and were in the last, while the operator's own token was accepted.

        An API server that is starting, or cannot read its store, answers 401 for a moment.
        """
        before, self._suspects = self._suspects, set()
        try:
            self._suspects = await self._refused(by_signer)
        except ApiError as error:
            log.warning("Checking that tokens still work: %s", error)
        return before & self._suspects

    async def _refused(self, by_signer: Iterable[Iterable[Probed]]) -> set[Probed]:
        """Tries one token of each signing key, and the rest only if that one is refused."""
        refused = set()
        for group in by_signer:
            for probed in group:
                if await self._client.accepts(probed.token):
                    break
                if (own := await self._client.token()) and not await self._client.accepts(own):
                    raise ApiError(401, "the API server refuses the operator's own token too")
                refused.add(probed)
        return refused
