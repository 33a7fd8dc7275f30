"""A SPIRE server's API, in our own types. Every failure is a Blocked, and none quotes a join token."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

from cryptography import x509
from prometheus_client import Counter

from legation import pki
from legation.api import spiffe
from legation.api.base import Json
from legation.errors import Blocked, Waiting, needs_extra
from legation.reasons import Reason
from legation.spire.relay import Relay

if TYPE_CHECKING:
    from legation.spire.wire import Wire

_WRITES = Counter("legation_spire_writes_total", "Calls that change something on the SPIRE server.", ["method"])
PAGE = 1000
_BATCH = 200
_SUPERSET = 2
_OK, _NOT_FOUND, _ALREADY_EXISTS = 0, 5, 6


class Entry(NamedTuple):
    """IDs are paths in our trust domain, and a selector is `type:value`."""

    path: str
    parent: str
    selectors: tuple[str, ...]
    """Sorted."""
    x509_ttl: int = 0
    jwt_ttl: int = 0
    id: str = ""
    admin: bool = False


@dataclass(frozen=True)
class Agent:
    path: str
    attestor: str
    expires_at: datetime
    selectors: tuple[str, ...]
    banned: bool


@dataclass(frozen=True)
class Bundle:
    trust_domain: str
    certificates: str
    """As PEM."""
    jwt_keys: dict[str, bytes]
    """As DER, by key ID."""


class Server:
    def __init__(self, trust_domain: str, way: str | Relay) -> None:
        """`way` is the server's own unix socket, or a relay to its port."""
        self.trust_domain = trust_domain
        self._way = way
        self._wire: Wire | None = None
        self._opening = asyncio.Lock()

    async def aclose(self) -> None:
        if self._wire is not None:
            await self._wire.close()
        if isinstance(self._way, Relay):
            self._way.close()

    async def bundle(self) -> Bundle:
        found = await self._call("GetBundle", timeout=5)
        authorities = [x509.load_der_x509_certificate(authority.asn1) for authority in found.x509_authorities]
        keys = {key.key_id: key.public_key for key in found.jwt_authorities}
        return Bundle(found.trust_domain, pki.pem(authorities).decode(), keys)

    async def mint(self, request: bytes, lifetime: timedelta) -> bytes:
        """The chain, as PEM, for a certificate signing request in DER."""
        minted = await self._write("MintX509SVID", csr=request, ttl=int(lifetime.total_seconds()))
        return pki.pem([x509.load_der_x509_certificate(link) for link in minted.svid.cert_chain])

    async def join_token(self, lifetime: timedelta) -> str:
        return str((await self._write("CreateJoinToken", ttl=int(lifetime.total_seconds()))).value)

    async def entry(self, entry_id: str) -> Entry | None:
        found = await self._call("GetEntry", id=entry_id)
        return _entry(found) if found else None

    async def entry_page(self, token: str) -> tuple[list[Entry], str]:
        page = await self._call("ListEntries", page_size=PAGE, page_token=token)
        return list(map(_entry, page.entries)), page.next_page_token

    async def entries(self) -> AsyncIterator[Entry]:
        token = ""
        while True:
            page, token = await self.entry_page(token)
            for entry in page:
                yield entry
            if not token:
                return

    async def create(self, entries: Sequence[Entry]) -> list[bool]:
        """For each, whether it was made. It is not if there is one like it."""
        codes = await self._batch("BatchCreateEntry", "entries", list(map(self._message, entries)), _ALREADY_EXISTS)
        return [code == _OK for code in codes]

    async def update(self, entries: Sequence[Entry]) -> None:
        await self._batch("BatchUpdateEntry", "entries", list(map(self._message, entries)), _OK)

    async def delete(self, entry_ids: Sequence[str]) -> None:
        await self._batch("BatchDeleteEntry", "ids", entry_ids, _NOT_FOUND)

    async def agent_page(self, token: str, having: Sequence[str] = ()) -> tuple[list[Agent], str]:
        match = {"by_selector_match": {"selectors": _selectors(having), "match": _SUPERSET}} if having else None
        page = await self._call("ListAgents", filter=match, page_size=PAGE, page_token=token)
        return list(map(_agent, page.agents)), page.next_page_token

    async def agents(self, having: Sequence[str]) -> list[Agent]:
        """Those with all of these selectors, and perhaps more."""
        found, token = await self.agent_page("", having)
        while token:
            page, token = await self.agent_page(token, having)
            found += page
        return found

    async def ban(self, path: str) -> bool:
        """False if there is no such agent."""
        return await self._write("BanAgent", id=self._id(path)) is not None

    async def evict(self, path: str) -> bool:
        """This lifts a ban, and lets a cloud VM that still runs attest afresh."""
        return await self._write("DeleteAgent", id=self._id(path)) is not None

    async def _batch(self, method: str, field: str, items: Sequence[Any], tolerated: int) -> list[int]:
        """A batch call succeeds even when its items fail."""
        statuses, rest = [], iter(items)
        while batch := list(islice(rest, _BATCH)):
            statuses += [result.status for result in (await self._write(method, **{field: batch})).results]
        if refused := next((status for status in statuses if status.code not in (_OK, tolerated)), None):
            raise Waiting(Reason.SPIRE_REFUSED, f"SPIRE refused an entry: {spiffe.without_token(refused.message)}.")
        return [status.code for status in statuses]

    async def _write(self, method: str, **fields: Any) -> Any:
        _WRITES.labels(method).inc()
        return await self._call(method, **fields)

    async def _call(self, method: str, timeout: float = 20, **fields: Any) -> Any:
        try:
            return await (self._wire or await self._open()).call(method, timeout, **fields)
        except ConnectionError as error:
            cause = self._way.problem if isinstance(self._way, Relay) else ""
            message = f"The SPIRE server cannot be reached, and is tried again: {(cause or str(error)).rstrip('.')}."
            raise Waiting(Reason.SPIRE_UNAVAILABLE, message) from None
        except Blocked as error:
            raise error.reworded(spiffe.without_token(str(error))) from None

    async def _open(self) -> "Wire":
        async with self._opening:
            with needs_extra("spire"):
                from legation.spire.wire import Wire
            if self._wire is None:
                self._wire = Wire(await self._way.start() if isinstance(self._way, Relay) else self._way)
            return self._wire

    def _id(self, path: str) -> Json:
        return {"trust_domain": self.trust_domain, "path": path}

    def _message(self, entry: Entry) -> Json:
        return {
            "id": entry.id,
            "spiffe_id": self._id(entry.path),
            "parent_id": self._id(entry.parent),
            "selectors": _selectors(entry.selectors),
            "x509_svid_ttl": entry.x509_ttl,
            "jwt_svid_ttl": entry.jwt_ttl,
        }


def _selectors(texts: Sequence[str]) -> list[Json]:
    return [{"type": kind, "value": value} for kind, _, value in (text.partition(":") for text in texts)]


def _texts(selectors: Any) -> tuple[str, ...]:
    return tuple(sorted(f"{selector.type}:{selector.value}" for selector in selectors))


def _entry(found: Any) -> Entry:
    ids = found.spiffe_id.path, found.parent_id.path
    return Entry(*ids, _texts(found.selectors), found.x509_svid_ttl, found.jwt_svid_ttl, found.id, found.admin)


def _agent(found: Any) -> Agent:
    expires_at = datetime.fromtimestamp(found.x509svid_expires_at, UTC)
    return Agent(found.id.path, found.attestation_type, expires_at, _texts(found.selectors), found.banned)
