"""Runs the blocking adapters off the event loop, each account on its own threads, so none holds up another."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from time import monotonic
from typing import TypeVar

from legation.api.hostclass import Account
from legation.errors import Waiting
from legation.hosts import clouds
from legation.hosts.clouds.cloud import Credentials
from legation.hosts.clouds.provider import CloudThrottledError, Provider
from legation.hosts.clouds.throttling import Throttle
from legation.hub.context import Hub
from legation.hub.installation import Installation
from legation.kube import resources, secrets
from legation.kube.client import Client
from legation.reasons import Reason

T = TypeVar("T")

THREADS = 8
_REREAD_SECONDS = 5


async def read_credentials(client: Client, namespace: str, name: str | None) -> Credentials:
    if name is None:
        return None
    if (secret := await client.get(resources.SECRETS, (namespace, name))) is None:
        raise Waiting(
            Reason.SECRET_NOT_FOUND, f"Secret {namespace}/{name} does not exist; create it or correct its name."
        )
    return secrets.decode(secret)


@dataclass
class _Connection:
    threads: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(THREADS, "cloud"))
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    throttle: Throttle = field(default_factory=Throttle)
    provider: Provider | None = None
    identity: tuple[Credentials, str] | None = field(default=None, repr=False)
    read_at: float = 0.0


class CloudPool:
    def __init__(self, hub: Hub, installation: Installation) -> None:
        self._hub = hub
        self._installation = installation
        self._connections: dict[Account, _Connection] = {}

    async def call(self, account: Account, action: Callable[[Provider], T]) -> T:
        connection = self._connections.get(account) or self._connections.setdefault(account, _Connection())
        provider = await self._provider(account, connection)
        await connection.throttle.wait()
        try:
            result = await asyncio.get_running_loop().run_in_executor(connection.threads, action, provider)
        except CloudThrottledError:
            connection.throttle.note(throttled=True)
            raise
        connection.throttle.note(throttled=False)
        return result

    async def _provider(self, account: Account, connection: _Connection) -> Provider:
        async with connection.lock:
            if connection.provider is None or monotonic() - connection.read_at > _REREAD_SECONDS:
                identity = await self._credentials(account), self._installation.id
                if connection.provider is None or identity != connection.identity:
                    connect = clouds.named(account.cloud).connect
                    made = connection.threads.submit(connect, account, *identity, self._hub.now)
                    connection.provider, connection.identity = await asyncio.wrap_future(made), identity
                connection.read_at = monotonic()
            return connection.provider

    async def _credentials(self, account: Account) -> Credentials:
        ref = account.credentials_secret_ref
        return await read_credentials(self._hub.client, self._hub.namespace, ref.name if ref else None)
