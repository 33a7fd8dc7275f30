"""Takes the hub's settings updates: tries them on a new connection, keeps them, and only then says so."""

import logging
import ssl
from collections.abc import Awaitable, Callable
from pathlib import Path
from time import monotonic

from legation import pki
from legation.agent import overrides
from legation.agent.gateway import GatewayClient, UnreachableError, tls_for
from legation.api.base import Json
from legation.errors import Failure
from legation.protocol import messages, sealing
from legation.protocol.messages import Refused
from legation.protocol.settings import Trust, Update

log = logging.getLogger(__name__)

_RETRY_SECONDS = 60


class Updates:
    def __init__(self, home: Path, gateway: GatewayClient) -> None:
        self._home = home
        self._gateway = gateway
        self._refused, self._refused_at = Refused(), 0.0
        self._use(overrides.in_force(home).trust)

    def report(self) -> Json:
        if monotonic() > self._refused_at + _RETRY_SECONDS:
            self._refused = Refused()
        return {**self._known, "refused": self._refused}

    async def apply(self, sealed: str, key: str, probe: Callable[[ssl.SSLContext], Awaitable[object]]) -> None:
        """Requests that are under way finish on their own connections, so a running job notices nothing."""
        try:
            content = sealing.unseal(sealed, key, messages.update_purpose(self._gateway.agent_id))
            update = Update.model_validate_json(content)
        except (Failure, ValueError):
            raise Failure("the hub sent settings that cannot be read") from None
        try:
            await probe(tls_for(update.trust))
            overrides.save(self._home, update)
        except (Failure, ssl.SSLError) as error:
            if isinstance(error, UnreachableError):
                # This raises if it is the hub that is away, and the settings are not to blame.
                await probe(self._gateway.tls)
            log.error("Keeping the last settings, since the new ones do not work: %s", error)
            self._refused, self._refused_at = Refused(digest=update.trust.digest, error=str(error)[:512]), monotonic()
        else:
            self._use(update.trust)
            log.info("Took up the settings %s", update.trust.digest)

    def _use(self, trust: Trust) -> None:
        self._gateway.use_trust(trust)
        authorities = pki.certificates_in(trust.ca_bundle.encode())
        self._known: Json = {
            "settings_digest": trust.digest,
            "authorities": tuple(map(pki.fingerprint, authorities))
            if len(authorities) <= messages.MAX_AUTHORITIES
            else (),
            "trusted_until": max((authority.not_valid_after_utc for authority in authorities), default=None),
        }
