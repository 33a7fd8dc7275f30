"""Logins to the clouds' registries with the operator's identity, for the Registries that an administrator allows.

The chart value `registryIdentities` fixes the host, the path, the credentials and the endpoints. A Registry only
selects one of its entries, so a tenant decides neither whose token is fetched nor where it is sent.
"""

import asyncio
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from typing import TypeVar

from legation.api.registry import Registry
from legation.errors import Blocked, Stalled
from legation.hosts import clouds
from legation.hosts.clouds import pool
from legation.hosts.clouds.cloud import Credentials
from legation.hosts.clouds.registry_provider import RegistryIdentity, RegistryProvider
from legation.kube.client import Client
from legation.oci.access import Login
from legation.reasons import Reason

T = TypeVar("T")

_THREADS = 4
_ASSUMED_LIFETIME = timedelta(minutes=10)
_MARGIN = timedelta(minutes=2)
_RETRY = timedelta(seconds=5)


class RegistryLogins:
    """Implements `hub.cloud_logins.CloudLogins`."""

    def __init__(
        self, client: Client, namespace: str, identities: Sequence[RegistryIdentity], clock: Callable[[], datetime]
    ) -> None:
        self._logins = [IdentityLogin(client, namespace, identity, clock) for identity in identities]

    def for_host(self, host: str) -> "IdentityLogin | None":
        """For reading hosts' images, which only administrators name."""
        return next((login for login in self._logins if login.identity.hostname.lower() == host.lower()), None)

    def for_registry(self, registry: Registry) -> "IdentityLogin":
        for login in self._logins:
            if login.identity.allows(registry):
                return login
        spec = registry.spec
        prefix = f"the repositoryPrefix {spec.repository_prefix}" if spec.repository_prefix else "no repositoryPrefix"
        raise Stalled(
            Reason.NOT_ALLOWED,
            f"spec.hubProvider uses the operator's cloud identity, and the chart value registryIdentities has no "
            f"{spec.hub_provider} entry for {spec.hostname} with {prefix} that allows the namespace "
            f"{registry.metadata.namespace}; have an administrator add one, or use solarSecretRef.",
        )


class IdentityLogin:
    """Implements `oci.access.CloudLogin`. All Registries of one entry share it, and so one token."""

    def __init__(
        self, client: Client, namespace: str, identity: RegistryIdentity, clock: Callable[[], datetime]
    ) -> None:
        self._now = clock
        self.identity = identity
        self._client = client
        self._namespace = namespace
        self._threads = ThreadPoolExecutor(_THREADS, "registry-login")
        self._lock = asyncio.Lock()
        self._connected: tuple[Credentials, RegistryProvider] | None = None
        self._cached: Login | Blocked | None = None
        self._fetched_at: datetime | None = None
        self._renew_at: datetime | None = None

    def covers(self, repository: str) -> bool:
        """Every chart is at `<prefix>/<namespace>/<name>`. A longer path could lie under another entry's prefix."""
        prefix = f"{self.identity.repository_prefix}/" if self.identity.repository_prefix else ""
        return re.fullmatch(rf"{re.escape(prefix)}[^/]+/[^/]+", repository) is not None

    async def current(self) -> Login:
        async with self._lock:
            now = self._now()
            if self._cached is None or self._renew_at is None or now >= self._renew_at:
                self._fetched_at = now
                try:
                    self._cached, expires_at = await self._call(lambda provider: provider.login())
                    self._renew_at = max((expires_at or now + _ASSUMED_LIFETIME) - _MARGIN, now + _RETRY)
                except Blocked as error:  # kept for a moment, or each of a thousand Targets would ask the cloud
                    self._cached, self._renew_at = error, self._now() + _RETRY
            if isinstance(self._cached, Blocked):
                raise self._cached.reworded(str(self._cached))
            return self._cached

    def rejected(self, login: Login) -> None:
        if login == self._cached and self._fetched_at:
            self._renew_at = self._fetched_at + _RETRY

    async def create_repository(self, repository: str) -> bool:
        return await self._call(lambda provider: provider.create_repository(repository))

    async def _call(self, action: Callable[[RegistryProvider], T]) -> T:
        credentials = await pool.read_credentials(self._client, self._namespace, self.identity.credentials_secret)

        def work() -> T:
            if self._connected is None or self._connected[0] != credentials:
                cloud = clouds.named(self.identity.provider)
                self._connected = credentials, cloud.connect_registry(self.identity, credentials)
            return action(self._connected[1])

        return await asyncio.get_running_loop().run_in_executor(self._threads, work)
