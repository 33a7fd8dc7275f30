"""The Secret with the installation's ID, its pinned URL and the gateway's CA. Every replica runs this."""

import asyncio
import ssl
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from urllib.parse import urlsplit

from cryptography import x509

from legation import pki
from legation.api import keys, times
from legation.api.base import Json, Key
from legation.errors import Blocked, Failure
from legation.hub.context import Hub
from legation.kube import resources, secrets
from legation.kube.client import ApiError
from legation.kube.health import CERTIFICATE_EXPIRY
from legation.kube.queue import WorkQueue
from legation.trust import rotation
from legation.trust.rotation import State


@dataclass(frozen=True)
class GatewaySettings:
    url: str
    """Empty if there is no gateway."""
    tls_secret: str
    """The user's own certificate, or empty."""
    ca_lifetime: timedelta = pki.AUTHORITY_LIFETIME

    @classmethod
    def load(cls, url: str, tls_secret: str, ca_lifetime: timedelta) -> "GatewaySettings":
        parts = urlsplit(url := url.rstrip("/"))
        if url and (
            parts.scheme != "https" or not parts.hostname or url != f"https://{parts.netloc}" or parts.username
        ):
            raise Failure("gateway.url must be https://HOST[:PORT], with no path; agents never speak plain HTTP")
        return cls(url, tls_secret, ca_lifetime)


def completed(data: Mapping[str, bytes], gateway: GatewaySettings, now: datetime) -> dict[str, bytes]:
    """The Secret's data with whatever is missing made. Only a rotation replaces a CA."""
    data = {"id": uuid.uuid4().hex[:16].encode(), **data}
    if "ca.crt" not in data:
        made = rotation.new_authority(gateway.ca_lifetime, now)
        data |= {"ca.crt": made.certificate, "ca.key": made.key}
    if (authority := pki.pair_in(data, "ca")) is None:
        raise Blocked("CertificateInvalid", "The installation's Secret has a damaged CA; restore it from a backup.")
    hosts = sorted({urlsplit(url).hostname or "" for url in (gateway.url, data.get("pinned-url", b"").decode()) if url})
    return data | pki.serving_data(data, authority, hosts, now) if hosts else data


@dataclass(frozen=True)
class _Parsed:
    """One version of the Secrets. Each part is parsed once, since every agent's poll asks for it."""

    serving: Mapping[str, bytes]
    is_users: bool

    @cached_property
    def pair(self) -> pki.Pair | None:
        return pki.pair_in(self.serving, "tls")

    @cached_property
    def signers(self) -> list[x509.Certificate]:
        return pki.certificates_in(self.serving.get("ca.crt", b""))

    @cached_property
    def ca_bundle(self) -> bytes:
        return pki.pem(self.signers if self.is_users else pki.certificates_in(rotation.bundle_of(self.serving)))

    @cached_property
    def state(self) -> State:
        return State() if self.is_users else rotation.state_of(self.serving)


class InstallationSecret:
    def __init__(self, hub: Hub, name: str, gateway: GatewaySettings, *, hold: bool) -> None:
        self.gateway = gateway
        self.release = name
        self.tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self.loaded = asyncio.Event()
        self._hold = hold
        self._key = hub.namespace, f"{name}-installation"
        self._own = hub.cache.watch_one(resources.SECRETS, self._key)
        self._users = (
            hub.cache.watch_one(resources.SECRETS, (hub.namespace, gateway.tls_secret)) if gateway.tls_secret else None
        )
        self.data: dict[str, bytes] = {}
        self._parsed = _Parsed({}, is_users=self._users is not None)
        self._own.listen(self._take_in)
        if self._users:
            self._users.listen(self._take_in_users)
        self.queue = WorkQueue("installation", self._reconcile, lambda: [self._key], max_backoff=5)
        self.listen(lambda: self.queue.add(self._key))

    def listen(self, changed: Callable[[], None]) -> None:
        for store in filter(None, (self._own, self._users)):
            store.listen(lambda *_: changed())

    @property
    def id(self) -> str:
        if not (found := self.data.get("id")):
            raise Blocked("NoGateway", f"Secret {'/'.join(self._key)} does not exist yet.")
        return found.decode()

    @property
    def pinned_url(self) -> str | None:
        return self.data.get("pinned-url", b"").decode() or None

    @property
    def url(self) -> str:
        if not self.gateway.url:
            raise Blocked("NoGateway", "The chart value gateway.url is not set, so an agent has nothing to dial.")
        return self.pinned_url or self.gateway.url

    @property
    def ca_bundle(self) -> bytes:
        """Empty for a user's certificate with no `ca.crt`, which must then be publicly trusted."""
        self._serving_pair()
        return self._parsed.ca_bundle

    @property
    def signers(self) -> list[x509.Certificate]:
        """The CAs of which one has signed the gateway's certificate."""
        return self._parsed.signers

    @property
    def rotation(self) -> State:
        return self._parsed.state

    @property
    def newly_serving(self) -> str:
        return pki.fingerprint(self.signers[0]) if self.rotation.phase == "Switching" else ""

    async def refresh(self) -> None:
        """Read past the cache, and serve what was read."""
        await (self._users or self._own).refresh((self._key[0], self.gateway.tls_secret or self._key[1]))
        self._serving_pair().load_into(self.tls)

    async def replace(self, data: Mapping[str, bytes]) -> None:
        """One write changes the CA and the certificate that it signs."""
        await self._write(self._own_secret(), completed(data, self.gateway, times.now()))

    async def pin(self, url: str) -> None:
        if (secret := self._own_secret()) is None:
            raise Blocked("NoGateway", f"Secret {'/'.join(self._key)} does not exist yet.")
        try:
            await self._write(secret, self.data | {"pinned-url": url.encode()})
        except ApiError as error:  # several first enrolments may pin it at once
            if error.status != 409 or not await self._own.refresh(self._key) or self.pinned_url != url:
                raise

    def _take_in(self, _: Key, old: Json | None, new: Json | None) -> None:
        """What was last known fills any gap, so that deleting the Secret under a running operator loses nothing."""
        found = secrets.decode(new or {})
        lasting = {name: self.data[name] for name in ("id", "pinned-url", "ca.key") if name in self.data}
        self.data = (lasting if "ca.crt" in found else self.data) | found
        if not self._users:
            self._parsed = _Parsed(self.data, is_users=False)

    def _take_in_users(self, _: Key, old: Json | None, new: Json | None) -> None:
        self._parsed = _Parsed(secrets.decode(new or {}), is_users=True)

    def _own_secret(self) -> Json | None:
        secret = self._own.get(self._key)
        if secret is not None and not keys.is_ours(secret["metadata"].get("labels")):
            raise Failure(f"Secret {'/'.join(self._key)} lacks the label {keys.OURS}, so it is left alone")
        return secret

    def _serving_pair(self) -> pki.Pair:
        if (pair := self._parsed.pair) is None:
            name = self.gateway.tls_secret or self._key[1]
            raise Blocked(
                "CertificateInvalid", f"Secret {self._key[0]}/{name} has no matching tls.crt and tls.key yet."
            )
        return pair

    async def _reconcile(self, _: Key) -> datetime:
        secret = self._own_secret()
        if not self._hold:  # a restore is about to bring the real one
            await self._write(secret, completed(self.data, self.gateway, times.now()))
        if self.gateway.url:
            pair = self._serving_pair()
            pair.load_into(self.tls)
            CERTIFICATE_EXPIRY.labels("gateway").set(pair.parsed.not_valid_after_utc.timestamp())
            self.loaded.set()
        return times.now() + timedelta(hours=1)

    async def _write(self, secret: Json | None, data: Mapping[str, bytes]) -> None:
        encoded = secrets.encode(data)
        if secret is None:
            metadata = {"namespace": self._key[0], "name": self._key[1], "labels": keys.labels("installation")}
            await self._own.create({"metadata": metadata, "data": encoded})
        elif encoded != secret.get("data"):
            meta = secret["metadata"]
            await self._own.patch(
                self._key,
                meta["uid"],
                {
                    "metadata": {"resourceVersion": meta["resourceVersion"]},
                    "data": dict.fromkeys(secret.get("data", ())) | encoded,
                },
            )
