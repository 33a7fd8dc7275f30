"""Who is calling the gateway: a request's signature, whether the host is revoked, and its proof from SPIRE."""

import contextlib
import hmac
from collections.abc import Iterable
from datetime import datetime

from legation.api import spiffe
from legation.errors import Failure, NotAssignedError
from legation.gateway.ratelimit import ConcurrencyLimit
from legation.hub.attestation import Attestation
from legation.hub.context import Hub
from legation.hub.feature import Call
from legation.hub.host_records import Agent, HostRecord
from legation.hub.installation import Installation
from legation.protocol import codes, messages, signing
from legation.protocol.messages import PublicKeys


class UnauthorizedError(Failure):
    pass


class ForbiddenError(Failure):
    pass


class DeclinedError(Failure):
    """The caller may ask this, so they are told why it cannot be done."""


_UNKNOWN_KEY = "the request is not signed with this host's key"
_NO_PROOF = "the request has no current JWT-SVID of this host, for this gateway and this key"


class Callers:
    def __init__(self, hub: Hub, installation: Installation, attestation: Attestation) -> None:
        self._now = hub.now
        self._records = hub.host_records
        self._heartbeats = hub.heartbeats
        self._installation = installation
        self._attestation = attestation
        self._at_once = ConcurrencyLimit(8, "an agent may send {} requests at once")

    async def recognise(self, call: Call) -> tuple[HostRecord, PublicKeys, tuple[str, int]]:
        """The enrolled agent that signed this, the keys that it used, and the request's ID."""
        record, now = self._records.get(call.id), self._now()
        if record is None or record.agent is None:
            raise UnauthorizedError(_UNKNOWN_KEY)
        signer, request = self.verify(call, filter(None, (record.agent.keys, record.agent.next_keys)))
        self.refuse_if_revoked(record)
        unproven = record.agent.attested and not await self._proves(record, call.svid, signer)
        if unproven and not self._is_excused(record, now):
            raise UnauthorizedError(_NO_PROOF)
        return record, signer, request

    async def admit(self, call: Call, report: messages.Report | None = None) -> PublicKeys:
        """Likewise, but only once, and with a first use of new keys retiring the old."""
        record, signer, request = await self.recognise(call)
        await self.note(record, request, report)
        await self.confirm(call.id, signer)

        def promote(record: HostRecord) -> HostRecord:
            if record.agent is None or record.agent.next_keys != signer:
                return record
            return record.but(agent=record.agent.but(keys=signer, next_keys=None, must_rotate=False))

        await self._records.update(call.id, promote)
        return signer

    async def note(self, record: HostRecord, request: tuple[str, int], report: messages.Report | None = None) -> None:
        """Requests that come together race for one Lease, and each loser costs the API server two more calls."""
        with self._at_once.held_by(record.agent_id):
            await self._heartbeats.admit(record, request, report, self._now())

    async def confirm(self, agent_id: str, signer: PublicKeys) -> None:
        """Past the cache: a replica whose watch has stalled must not serve a key that the other has revoked."""
        record = await self.reread(agent_id)
        if record.agent is None or signer not in (record.agent.keys, record.agent.next_keys):
            raise UnauthorizedError(_UNKNOWN_KEY)

    async def reread(self, agent_id: str) -> HostRecord:
        try:
            return await self._records.refresh(agent_id)
        except NotAssignedError:
            raise UnauthorizedError(_UNKNOWN_KEY) from None

    async def attested(self, agent_id: str, svid: str, keys: PublicKeys | None) -> HostRecord:
        """The record of the host whose present node this JWT-SVID comes from."""
        if (record := self._records.get(agent_id)) is None or not await self._proves(record, svid, keys):
            raise UnauthorizedError(_NO_PROOF)
        self.refuse_if_revoked(record)
        return record

    def enrolled(self, agent_id: str, signer: PublicKeys) -> tuple[HostRecord, Agent]:
        """Raises once the signer is cut off, which also ends a poll that is being held."""
        if (record := self._records.get(agent_id)) is None:
            raise UnauthorizedError(_UNKNOWN_KEY)
        self.refuse_if_revoked(record)
        return record, holder(record, signer)

    def verify(self, call: Call, candidates: Iterable[PublicKeys]) -> tuple[PublicKeys, tuple[str, int]]:
        request = signing.Request(self._installation.url, call.id, call.path, call.body)
        for keys in candidates:
            with contextlib.suppress(signing.SignatureError):
                return keys, request.verify(call.token, keys.signing, self._now())
        raise UnauthorizedError(_UNKNOWN_KEY)

    def refuse_if_revoked(self, record: HostRecord) -> None:
        if self._records.is_cut_off(record):
            raise ForbiddenError("this host is revoked or deleted")

    def _is_excused(self, record: HostRecord, now: datetime) -> bool:
        """SPIRE's outage must not cut off the agents that are at work, nor let in one that was banned before it."""
        heartbeat = self._heartbeats.of(record)
        return self._attestation.is_interrupted() and heartbeat is not None and heartbeat.is_fresh(now)

    async def _proves(self, record: HostRecord, svid: str, keys: PublicKeys | None) -> bool:
        if record.node is None:
            return False
        audiences = messages.audiences(self._installation.url, keys)
        return await self._attestation.proves(svid, spiffe.host(record.agent_id, record.node.name), audiences)


def is_code(record: HostRecord, code: str, now: datetime) -> bool:
    held = record.code
    return held is not None and now < held.expires_at and hmac.compare_digest(held.digest, codes.digest_of(code))


def holder(record: HostRecord, signer: PublicKeys) -> Agent:
    if record.agent is None or record.agent.keys != signer:
        raise UnauthorizedError(_UNKNOWN_KEY)
    return record.agent
