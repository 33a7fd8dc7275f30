"""The chart's `gateway` values."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated, Self
from urllib.parse import urlsplit

from legation import pki
from legation.api import times
from legation.errors import Failure


@dataclass(frozen=True)
class GatewaySettings:
    url: str
    """Empty if there is no gateway."""
    tls_secret: str
    """The user's own certificate, or empty."""
    ca_lifetime: timedelta = pki.AUTHORITY_LIFETIME

    @classmethod
    def from_flags(
        cls,
        gateway_url: Annotated[str, "The gateway's address, as host agents reach it. Empty is off."] = "",
        gateway_tls_secret: Annotated[str, "A Secret with your own certificate for the gateway."] = "",
        gateway_ca_lifetime: Annotated[str, "How long each new CA of the gateway lasts."] = "87600h",
    ) -> Self:
        lifetime = times.duration_setting("gateway.caLifetime", gateway_ca_lifetime, "24h", "876000h")
        parts = urlsplit(url := gateway_url.rstrip("/"))
        if url and (
            parts.scheme != "https" or not parts.hostname or url != f"https://{parts.netloc}" or parts.username
        ):
            raise Failure("gateway.url must be https://HOST[:PORT], with no path; agents never speak plain HTTP")
        return cls(url, gateway_tls_secret, lifetime)
