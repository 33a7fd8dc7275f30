"""The chart's `spire` values, checked."""

import re
from dataclasses import dataclass
from datetime import timedelta
from urllib.parse import urlsplit

from legation.errors import Failure

_PORT = 8081


@dataclass(frozen=True)
class SpireSettings:
    trust_domain: str
    server_address: str
    """As agents reach it."""
    release: str
    """Our own chart's, or empty for an existing server."""
    address: str
    """As the operator reaches it."""
    admin_secret: str
    workload_socket: str
    require_attestation: bool
    host_token_ttl: timedelta
    max_entries: int
    restart_delay: timedelta
    agent_uids: frozenset[int]
    """The users as which our agent runs on a host."""
    accepts_unscreened_clusters: bool = False

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[-a-z0-9._]{1,128}", self.trust_domain):
            raise Failure("spire.trustDomain must be set, to a name such as example.org, with no spiffe://")
        host_and_port("spire.serverAddress", self.server_address)
        if not self.socket:
            _ = self.endpoint
            if not (self.workload_socket or self.secret):
                raise Failure("for an existing server's port, set spire.server.adminSecret or workloadSocket")

    @property
    def takes_clusters(self) -> bool:
        """Only our own server has the keeper, without which a listed cluster can obtain any ID."""
        return bool(self.release) or self.accepts_unscreened_clusters

    @property
    def socket(self) -> str | None:
        return self.address.removeprefix("unix://") if self.address.startswith("unix:///") else None

    @property
    def endpoint(self) -> tuple[str, int]:
        service = re.sub("^(?=[0-9])", "x", self.release.replace(".", "-"))  # as the chart names it
        own = f"{service}:{_PORT}" if self.release else self.server_address
        return host_and_port("spire.server.address", self.address or own)

    @property
    def secret(self) -> str:
        return self.admin_secret or (f"{self.release}-admin" if self.release else "")


def host_and_port(setting: str, address: str) -> tuple[str, int]:
    try:
        parts = urlsplit(f"//{address}")
        if parts.hostname and parts.port and re.fullmatch(r"[-\w.:\[\]]+", address, re.ASCII):
            return parts.hostname, parts.port
    except ValueError:
        pass
    raise Failure(f"{setting} is {address!r}; write HOST:PORT, such as spire.example.com:443")
