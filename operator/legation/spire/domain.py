"""The trust domain as every replica sees it: the way to the server, its bundle, and whether it answers."""

import asyncio
import logging
from collections.abc import Set
from datetime import timedelta
from time import monotonic
from typing import TYPE_CHECKING

from prometheus_client import Gauge

from legation import pki
from legation.api import spiffe
from legation.api.base import Json
from legation.api.target import Target
from legation.errors import Blocked, Failure, Stalled, Waiting, needs_extra
from legation.hub.attestation import ServerInfo
from legation.hub.context import Hub
from legation.hub.published import PublishedValue
from legation.kube import resources, secrets
from legation.reasons import Reason
from legation.spire.relay import Relay
from legation.spire.server import Bundle, Server
from legation.spire.settings import SpireSettings, host_and_port

if TYPE_CHECKING:
    from legation.protocol.svids import Verifier

log = logging.getLogger(__name__)

_UP = Gauge("legation_spire_up", "Whether the SPIRE server answers this replica.", ["trust_domain"])
_OFF = "SPIRE is off in this installation; set the chart value spire.enabled."
_POLL_SECONDS = 10
_RECOVERY = timedelta(minutes=1)


class TrustDomain:
    """The `Attestation` that the other features use."""

    def __init__(self, hub: Hub, settings: SpireSettings | None) -> None:
        self._hub = hub
        self._settings = settings
        self._server: Server | None = None
        if settings is not None:
            server_id = spiffe.uri(settings.trust_domain, spiffe.SERVER)
            self._server = Server(
                settings.trust_domain, settings.socket or Relay(settings.endpoint, server_id, self._login)
            )
        self._bundle: Bundle | None = None
        self._verifier: Verifier | None = None
        self._problem: Blocked | None = None
        self._polling: asyncio.Task[None] | None = None
        self._polled_at = self._failed_at = float("-inf")
        self.published = PublishedValue[tuple[Bundle | None, str]]()
        """The bundle, and what is wrong with the server."""

    @property
    def enabled(self) -> bool:
        return self._settings is not None

    @property
    def required(self) -> bool:
        return self._settings is not None and self._settings.require_attestation

    @property
    def settings(self) -> SpireSettings:
        if self._settings is None:
            raise Stalled(Reason.SPIRE_OFF, _OFF)
        return self._settings

    @property
    def server(self) -> Server:
        if self._server is None:
            raise Stalled(Reason.SPIRE_OFF, _OFF)
        return self._server

    async def run(self) -> None:
        while self._server is not None:
            await self._poll()
            await asyncio.sleep(1 if self._problem else _POLL_SECONDS)

    async def close(self) -> None:
        """Only once every reconcile and request has ended."""
        if self._polling is not None:
            self._polling.cancel()
        if self._server is not None:
            await self._server.aclose()

    async def server_info(self) -> ServerInfo:
        address = host_and_port("spire.serverAddress", self.settings.server_address)
        await self._poll()
        if self._problem or self._bundle is None:
            raise self._why_not()
        return ServerInfo(self.settings.trust_domain, address, self._bundle.certificates)

    async def join_token(self, lifetime: timedelta) -> str:
        return await self.server.join_token(lifetime)

    async def proves(self, token: str, path: str, audiences: Set[str]) -> bool:
        if self._settings is None:
            return False
        wanted = spiffe.uri(self._settings.trust_domain, path)
        if self._verifier and self._verifier.subject(token, audiences) == wanted:
            return True
        if self._problem is None:  # it may be signed with a new key, or the server may just have gone away
            await self._poll()
        return self._verifier is not None and self._verifier.subject(token, audiences) == wanted

    def is_interrupted(self) -> bool:
        if self._settings is None or self._problem:
            return True
        return monotonic() - self._failed_at < min(self._settings.host_token_ttl, _RECOVERY).total_seconds()

    def values_for(self, target: Target) -> Json | Blocked:
        if self._settings is None:
            return Stalled(Reason.SPIRE_OFF, _OFF)
        if target.spec.spire is None:
            return Stalled(
                Reason.SPIRE_NOT_CONFIGURED, "This Target has no spec.spire; add it, or do not bind the Release."
            )
        if self._bundle is None:
            return Waiting(Reason.AWAITING_SPIRE, str(self._why_not()))
        return {
            "trustDomain": self._settings.trust_domain,
            "serverAddress": self._settings.server_address,
            "clusterName": spiffe.cluster_name(target.key),
            "trustBundle": self._bundle.certificates,
        }

    def _why_not(self) -> Blocked:
        problem = self._problem or Waiting(Reason.SPIRE_UNAVAILABLE, "The SPIRE server has not answered yet.")
        return problem.reworded(str(problem))

    async def _poll(self) -> None:
        """However many ask, the server is called once a second at most."""
        if (self._polling is None or self._polling.done()) and monotonic() - self._polled_at >= 1:
            self._polling = asyncio.create_task(self._fetch())
        if self._polling is not None:
            await asyncio.shield(self._polling)

    async def _fetch(self) -> None:
        before, ours = str(self._problem), self.settings.trust_domain
        try:
            bundle = await self.server.bundle()
            if bundle.trust_domain != ours:
                message = f"The server's trust domain is {bundle.trust_domain}; spire.trustDomain is {ours}."
                raise Waiting(Reason.SPIRE_REFUSED, message)
            if bundle != self._bundle:
                with needs_extra("spire"):
                    from legation.protocol.svids import Verifier
                self._verifier = Verifier(ours, bundle.jwt_keys)
            self._bundle, self._problem = bundle, None
        except Blocked as error:
            self._problem, self._failed_at = error, monotonic()
        self._polled_at = monotonic()
        _UP.labels(ours).set(self._problem is None)
        if str(self._problem) != before:
            log.log(logging.WARNING if self._problem else logging.INFO, "%s", self._problem or "SPIRE answers again")
        self.published.set((self._bundle, str(self._problem)))

    async def _login(self) -> tuple[pki.Pair, bytes]:
        if socket := self.settings.workload_socket:
            with needs_extra("spire"):
                from legation.protocol import svids
            return await asyncio.to_thread(svids.fetch_x509, socket)
        key = self._hub.namespace, self.settings.secret
        data = secrets.decode(await self._hub.client.get(resources.SECRETS, key) or {})
        pair, authorities = pki.pair_in(data, "tls"), pki.certificates_in(data.get("ca.crt", b""))
        if pair is None or not authorities:
            raise Failure(f"Secret {'/'.join(key)} has no matching tls.crt and tls.key, or no ca.crt")
        return pair, pki.pem(authorities)
