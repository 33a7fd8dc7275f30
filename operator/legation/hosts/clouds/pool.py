"""Runs the blocking adapters off the event loop, each account on its own threads, so none holds up another."""

import asyncio
import gc
import importlib
import multiprocessing
import os
from collections import defaultdict
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from multiprocessing.connection import wait
from threading import Lock, Thread
from time import monotonic
from types import ModuleType
from typing import TypeVar

from legation.api.hostclass import Account
from legation.errors import Blocked, Failure, needs_extra
from legation.hub.installation import Installation
from legation.hub.context import Hub
from legation.hosts.clouds.throttling import Throttle
from legation.hosts.clouds.provider import Provider, CloudThrottledError
from legation.kube import resources, secrets
from legation.kube.client import Client

T = TypeVar("T")
Credentials = Mapping[str, bytes] | None

THREADS = 8
_REREAD_SECONDS = 5
_LINGER_SECONDS = 10.0
_IMPORTING = Lock()  # the SDKs' lazy imports are not safe from several threads at once


def load(cloud: str, adapter: str) -> ModuleType:
    with _IMPORTING, needs_extra(cloud):
        return importlib.import_module(f"{__package__}.{cloud}.{adapter}")


async def read_credentials(client: Client, namespace: str, name: str | None) -> Credentials:
    if name is None:
        return None
    if (secret := await client.get(resources.SECRETS, (namespace, name))) is None:
        raise Blocked("SecretNotFound", f"Secret {namespace}/{name} does not exist; create it or correct its name.")
    return secrets.decode(secret)


def _connect(account: Account, credentials: Credentials, installation: str) -> Provider:
    adapter = load(account.cloud, "hosts")
    with _IMPORTING:
        provider: Provider = adapter.connect(getattr(account, account.cloud), credentials, installation)
    return provider


def _once(account: Account, credentials: Credentials, installation: str, action: Callable[[Provider], T]) -> T:
    return action(_connect(account, credentials, installation))


def _begin_passing() -> None:
    gc.set_threshold(100_000)  # collecting while an SDK is imported adds a third to the time, and frees nothing

    def end_with(sentinel: int) -> None:
        wait([sentinel])
        os._exit(1)

    if parent := multiprocessing.parent_process():  # an operator that is killed cannot dismiss it
        Thread(target=end_with, args=(parent.sentinel,), daemon=True).start()


class _Passing:
    """A process for one cloud's SDK. Calls come in bursts and an import takes seconds, so it waits a while for more."""

    def __init__(self) -> None:
        self._lock = asyncio.Lock()  # several at once could exhaust the pod's memory
        self._process: ProcessPoolExecutor | None = None
        self._idle: asyncio.TimerHandle | None = None

    async def run(self, work: Callable[[], T]) -> T:
        async with self._lock:
            if self._idle:
                self._idle.cancel()
            process = self._process or ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _begin_passing)
            self._process = process
            try:
                return await asyncio.wrap_future(process.submit(work))
            except BaseException as error:
                if not isinstance(error, Failure):  # it has died, or is still at work that nobody waits for
                    self._end()
                raise
            finally:
                self._idle = asyncio.get_running_loop().call_later(_LINGER_SECONDS, self._end)

    def dismiss(self) -> None:
        if not self._lock.locked():
            self._end()

    def _end(self) -> None:
        if self._process:
            self._process.shutdown(wait=False, cancel_futures=True)
            self._process = None


@dataclass
class _Connection:
    threads: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(THREADS, "cloud"))
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    pace: Throttle = field(default_factory=Throttle)
    provider: Provider | None = None
    identity: tuple[Credentials, str] | None = field(default=None, repr=False)
    read_at: float = 0.0


class Clouds:
    def __init__(self, hub: Hub, installation: Installation, local: Provider | None) -> None:
        self._hub = hub
        self._installation = installation
        self._local = local
        self._connections: dict[Account, _Connection] = {}
        self._passing: defaultdict[str, _Passing] = defaultdict(_Passing)

    async def call(self, account: Account, action: Callable[[Provider], T]) -> T:
        connection = self._connections.get(account) or self._connections.setdefault(account, _Connection())
        provider = await self._provider(account, connection)
        await connection.pace.turn()
        try:
            result = await asyncio.get_running_loop().run_in_executor(connection.threads, action, provider)
        except CloudThrottledError:
            connection.pace.note(throttled=True)
            raise
        connection.pace.note(throttled=False)
        return result

    async def call_for_class(self, account: Account, action: Callable[[Provider], T]) -> T:
        """For checks and sweeps. An SDK is up to 150 MB, so until a host needs it, it lives in a passing process.

        `action` and its result must pickle.
        """
        loaded = any(known.cloud == account.cloud and used.provider for known, used in self._connections.items())
        if loaded or account.local:
            return await self.call(account, action)
        credentials = await self._credentials(account)
        work = partial(_once, account, credentials, self._installation.id, action)
        return await self._passing[account.cloud].run(work)

    async def _provider(self, account: Account, connection: _Connection) -> Provider:
        if account.local:
            if self._local is None:
                raise Blocked("NotAllowed", "Only the sandbox offers local hosts; use aws, azure or gcp.")
            return self._local
        async with connection.lock:
            if connection.provider is None or monotonic() - connection.read_at > _REREAD_SECONDS:
                identity = await self._credentials(account), self._installation.id
                if connection.provider is None or identity != connection.identity:
                    self._passing[account.cloud].dismiss()  # or the pod would hold the SDK twice
                    made = connection.threads.submit(_connect, account, *identity)
                    connection.provider, connection.identity = await asyncio.wrap_future(made), identity
                connection.read_at = monotonic()
            return connection.provider

    async def _credentials(self, account: Account) -> Credentials:
        ref = account.credentials_secret_ref
        return await read_credentials(self._hub.client, self._hub.namespace, ref.name if ref else None)
