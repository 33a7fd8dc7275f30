"""Which of a Target's tokens work. The credentials feature provides this, on every replica."""

from collections.abc import Callable
from typing import Protocol

from legation.api.base import Key
from legation.api.target import Target


class TargetTokens(Protocol):
    def works(self, target: Target, token_id: str | None) -> bool:
        """Whether the hub minted that token for this very Target, and it is not retired, revoked or expired."""

    async def is_stored(self, target: Target, token_id: str | None) -> bool:
        """Likewise, but the API server is asked whether its Secret is still there."""

    def listen(self, lost: Callable[[Key], None]) -> None:
        """Call `lost` with a Target whenever one of its tokens is deleted."""
