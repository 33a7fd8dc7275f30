"""A client for each Registry, made from its Secrets, and the Registry's own status."""

import asyncio
import ssl
from collections import defaultdict
from collections.abc import Callable
from datetime import datetime, timedelta
from time import monotonic

from legation import pki
from legation.api import conditions, times
from legation.api.base import Key
from legation.api.registry import Registry, RegistrySpec
from legation.delivery.pull_secrets import PullSecrets
from legation.errors import Blocked
from legation.hub.cloud_logins import CloudLogins
from legation.hub.context import Hub
from legation.hub.watches import edited
from legation.kube import resources, secrets
from legation.kube.queue import WorkQueue
from legation.oci.access import Access, login_from_secret
from legation.oci.client import RegistryClient

# Users' Secrets are not watched: the operator would have to cache every Secret in the cluster.
_REREAD_SECONDS = 5
_RECHECK = timedelta(minutes=1)
_RECHECK_PULL_SECRET = timedelta(seconds=10)
_LINGER_SECONDS = 60


class Registries:
    cloud_logins: CloudLogins

    def __init__(self, hub: Hub, pull_secrets: PullSecrets, recovered: Callable[[Key], None]) -> None:
        self._pull_secrets = pull_secrets
        self._ping_due: dict[Key, datetime] = {}
        self._hub = hub
        self._recovered = recovered
        self._clients: dict[Key, RegistryClient] = {}
        self._accesses: dict[tuple[Key, str], Access] = {}
        self._read: dict[Key, tuple[RegistrySpec, float, Blocked | None]] = {}
        self._locks: defaultdict[Key, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._closing: set[asyncio.Task[None]] = set()
        self.queue = WorkQueue("registries", self._reconcile, hub.cache.registries.keys, group_workers=4, max_backoff=10)
        hub.cache.registries.listen(self._changed)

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
            raise Blocked(problem.reason, str(problem))
        return self._clients[key]

    def last_access(self, key: Key, host: str) -> Access | None:
        """How a Registry reached a host that it may have left by now, for removing the charts that are still there."""
        return self._accesses.get((key, host))

    async def close(self) -> None:
        for client in self._clients.values():
            await client.close()
        self._clients.clear()
        self._read.clear()
        self._ping_due.clear()

    def _changed(self, key: Key, old: Registry | None, new: Registry | None) -> None:
        if edited(old, new):
            self._ping_due.pop(key, None)
            self.queue.add(key)

    def _use(self, key: Key, access: Access) -> None:
        old, self._accesses[key, access.host] = self._clients.get(key), access
        if old is not None and old.access == access:
            return
        try:
            self._clients[key] = RegistryClient(access)
        except (ValueError, ssl.SSLError):
            raise Blocked(
                "RegistryUnreachable", f"{access.host} is not a usable address; correct spec.hostname."
            ) from None
        if old is not None:
            task = asyncio.create_task(_close_later(old))
            self._closing.add(task)
            task.add_done_callback(self._closing.discard)

    async def _access(self, registry: Registry) -> Access:
        spec, namespace, login, ca = registry.spec, registry.metadata.namespace, None, None
        if spec.hub_provider:
            return Access(spec.hostname, cloud=self.cloud_logins.for_registry(registry))
        if ref := spec.solar_secret_ref:
            try:
                login = login_from_secret(await self._secret((namespace, ref.name)), spec.hostname)
            except ValueError as error:
                raise Blocked(
                    "SecretInvalid", f"Secret {namespace}/{ref.name} is no registry login: {error}."
                ) from None
        if ref := spec.ca_secret_ref:
            data = await self._secret((namespace, ref.name))
            if not (ca := pki.bundle_in(data.get("ca.crt", b""))):
                raise Blocked("SecretInvalid", f"Secret {namespace}/{ref.name} needs a PEM certificate in ca.crt.")
        return Access(spec.hostname, spec.plain_http, login, ca)

    async def _secret(self, key: Key) -> dict[str, bytes]:
        if (secret := await self._hub.client.get(resources.SECRETS, key)) is None:
            raise Blocked(
                "SecretNotFound", f"Secret {'/'.join(key)} does not exist; create it or correct the Registry."
            )
        return secrets.decode(secret)

    async def _reconcile(self, key: Key) -> datetime | None:
        if (registry := self._hub.cache.registries.get(key)) is None:
            return None
        ready, failure = (
            conditions.true(conditions.READY, "Reachable", "The registry answers and accepts the login."),
            None,
        )
        try:
            due = await self._ping(registry)
        except Blocked as error:
            ready, failure = conditions.false(conditions.READY, error.reason, str(error)), error
        if ready.holds and (before := registry.status.condition(conditions.READY)) and not before.holds:
            self._recovered(key)
        delivered, progress = await self._pull_secrets.progress(registry)
        fresh = [ready, delivered] if delivered else [ready]
        await self._hub.status.write(self._hub.cache.registries, registry, fresh, pull_secret=progress)
        if failure:
            raise failure
        return min(due, times.now() + _RECHECK_PULL_SECRET) if delivered else due

    async def _ping(self, registry: Registry) -> datetime:
        """Returns when the next one is due. Following a pull Secret takes more passes than the registry should see."""
        due = self._ping_due.get(registry.key)
        if due is None or times.now() >= due:
            await (await self.client_for(registry)).ping()
            due = times.now() + _RECHECK
            if not edited(registry, self._hub.cache.registries.get(registry.key)):
                self._ping_due[registry.key] = due
        return due


async def _close_later(client: RegistryClient) -> None:
    """Pushes that are under way still hold it."""
    try:
        await asyncio.sleep(_LINGER_SECONDS)
    finally:
        await client.close()
