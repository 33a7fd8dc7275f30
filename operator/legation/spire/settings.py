"""The chart's `spire` values, checked."""

import re
from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated, Self
from urllib.parse import urlsplit

from legation.api import times
from legation.errors import Failure
from legation.protocol.settings import AGENT_UID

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

    @classmethod
    def from_flags(
        cls,
        spire_trust_domain: Annotated[str, "SPIRE's trust domain. Empty is off."] = "",
        spire_server_address: Annotated[str, "The SPIRE server, as its agents reach it."] = "",
        spire_release: Annotated[str, "The release of legation-spire, if the server is that."] = "",
        spire_address: Annotated[str, "The SPIRE server, as the operator reaches it."] = "",
        spire_admin_secret: Annotated[str, "A Secret with the operator's admin X.509-SVID."] = "",
        spire_workload_socket: Annotated[str, "A Workload API that gives it instead."] = "",
        spire_host_token_ttl: Annotated[str, "The life of a host agent's JWT-SVID."] = "5m",
        spire_max_entries: Annotated[int, "The most workload entries for one Target."] = 1000,
        spire_restart_delay: Annotated[str, "How long changes to its cluster list are gathered."] = "30s",
        spire_accept_unscreened_clusters: Annotated[
            bool, "Register Targets with an existing server, where they can obtain any ID."
        ] = False,
        require_attestation: Annotated[bool, "Give credentials only to attested agents."] = False,
    ) -> Self | None:
        """None if SPIRE is off."""
        if not spire_trust_domain:
            return None
        return cls(
            trust_domain=spire_trust_domain,
            server_address=spire_server_address,
            release=spire_release,
            address=spire_address,
            admin_secret=spire_admin_secret,
            workload_socket=spire_workload_socket,
            require_attestation=require_attestation,
            accepts_unscreened_clusters=spire_accept_unscreened_clusters,
            host_token_ttl=times.duration_setting("spire.hostTokenTTL", spire_host_token_ttl, "5s", "1h"),
            max_entries=spire_max_entries,
            restart_delay=times.duration_setting("spire.restartDelay", spire_restart_delay, "1s", "1h"),
            agent_uids=frozenset({AGENT_UID}),
        )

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
        """Only our own server has the sidecar, without which a listed cluster can obtain any ID."""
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
