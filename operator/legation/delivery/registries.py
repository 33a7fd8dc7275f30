"""A client for each Registry, made from its Secrets."""

import asyncio
import ssl
from collections import defaultdict
from time import monotonic

from legation import pki
from legation.api.base import Key
from legation.api.registry import Registry, RegistrySpec
from legation.errors import Blocked, Stalled, Waiting
from legation.hub.cloud_logins import CloudLogins
from legation.hub.context import Hub
from legation.kube import resources, secrets
from legation.oci.access import Access, login_from_secret
from legation.oci.client import RegistryClient
from legation.reasons import Reason

# Users' Secrets are not watched: the operator would have to cache every Secret in the cluster.
_REREAD_SECONDS = 5
_LINGER_SECONDS = 60


class Registries:
    def __init__(self, hub: Hub, cloud_logins: CloudLogins) -> None:
        self._hub = hub
        self._cloud_logins = cloud_logins
        self._clients: dict[Key, RegistryClient] = {}
        self._accesses: dict[tuple[Key, str], Access] = {}
        self._read: dict[Key, tuple[RegistrySpec, float, Blocked | None]] = {}
        self._locks: defaultdict[Key, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._closing: set[asyncio.Task[None]] = set()

    async def client_for(self, registry: Registry) -> RegistryClient:
        key = registry.key
        async with self._locks[key]:
            spec, read_at, problem = self._read.get(key, (None, 0.0, None))
            if spec != registry.spec or monotonic() - read_at > _REREAD_SECONDS:
                try:
                    self._use(key, await self._access(registry))
                    problem = None
                except Blocked as error:
                    problem = error
                self._read[key] = registry.spec, monotonic(), problem
        if problem:
            raise problem.reworded(str(problem))
        return self._clients[key]

    def last_access(self, key: Key, host: str) -> Access | None:
        """How a Registry reached a host that it may have left by now, for removing the charts that are still there."""
        return self._accesses.get((key, host))

    async def close_when_cancelled(self) -> None:
        """A replica that stops leading keeps no connection."""
        try:
            await asyncio.Future()
        finally:
            for client in self._clients.values():
                await client.close()
            self._clients.clear()
            self._read.clear()

    def _use(self, key: Key, access: Access) -> None:
        old, self._accesses[key, access.host] = self._clients.get(key), access
        if old is not None and old.access == access:
            return
        try:
            self._clients[key] = RegistryClient(access)
        except (ValueError, ssl.SSLError):
            raise Waiting(
                Reason.REGISTRY_UNREACHABLE, f"{access.host} is not a usable address; correct spec.hostname."
            ) from None
        if old is not None:
            task = asyncio.create_task(_close_later(old))
            self._closing.add(task)
            task.add_done_callback(self._closing.discard)

    async def _access(self, registry: Registry) -> Access:
        spec, namespace, login, ca = registry.spec, registry.metadata.namespace, None, None
        if spec.hub_provider:
            return Access(spec.hostname, cloud=self._cloud_logins.for_registry(registry))
        if ref := spec.solar_secret_ref:
            try:
                login = login_from_secret(await self._secret((namespace, ref.name)), spec.hostname)
            except ValueError as error:
                raise Stalled(
                    Reason.SECRET_INVALID, f"Secret {namespace}/{ref.name} is no registry login: {error}."
                ) from None
        if ref := spec.ca_secret_ref:
            data = await self._secret((namespace, ref.name))
            if not (ca := pki.bundle_in(data.get("ca.crt", b""))):
                raise Stalled(
                    Reason.SECRET_INVALID, f"Secret {namespace}/{ref.name} needs a PEM certificate in ca.crt."
                )
        return Access(spec.hostname, spec.plain_http, login, ca)

    async def _secret(self, key: Key) -> dict[str, bytes]:
        if (secret := await self._hub.client.get(resources.SECRETS, key)) is None:
            raise Waiting(
                Reason.SECRET_NOT_FOUND, f"Secret {'/'.join(key)} does not exist; create it or correct the Registry."
            )
        return secrets.decode(secret)


async def _close_later(client: RegistryClient) -> None:
    """Pushes that are under way still hold it."""
    try:
        await asyncio.sleep(_LINGER_SECONDS)
    finally:
        await client.close()
