"""What the other features need of SPIRE. The spire feature provides it, whether SPIRE is on or off."""

from collections.abc import Set
from dataclasses import dataclass
from datetime import timedelta
from typing import Protocol

from legation.api.base import Json
from legation.api.target import Target
from legation.errors import Blocked
from legation.kube.controller import Source


@dataclass(frozen=True)
class ServerInfo:
    """All that a SPIRE agent needs to find and trust its server."""

    trust_domain: str
    address: tuple[str, int]
    bundle: str


class Attestation(Protocol):
    @property
    def enabled(self) -> bool: ...

    @property
    def required(self) -> bool:
        """Whether credentials that the hub holds go only to attested agents."""

    @property
    def published(self) -> Source[object]:
        """Changes when the trust bundle does, and when the server goes away or comes back."""

    async def server_info(self) -> ServerInfo:
        """Raises Blocked unless the server answers now."""

    async def join_token(self, lifetime: timedelta) -> str: ...

    async def proves(self, token: str, path: str, audiences: Set[str]) -> bool:
        """Whether `token` is a current JWT-SVID of this ID."""

    def is_interrupted(self) -> bool:
        """Whether the server is away, or has only just come back, so that an agent may have no current JWT-SVID."""

    def values_for(self, target: Target) -> Json | Blocked:
        """The Helm values with which a SPIRE agent on that cluster finds the server."""
