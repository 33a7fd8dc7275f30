"""Accepts and bounds the gateway's connections. Anyone can open one, so those that have proved nothing go first."""

import asyncio
import contextlib
import resource
import socket
import ssl
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

from aiohttp.web import RequestHandler
from prometheus_client import Counter

MAX_CONNECTIONS = 12_000
MAX_UNPROVEN = 1_000
MAX_UPLOADS = 64
_SMALL_BODY = 16 * 1024
_OTHER_FILES = 2_000  # for the webhook, the API server, registries and clouds
_HANDSHAKE_SECONDS = 10
_DROPPED = Counter("legation_gateway_connections_dropped_total", "Connections that were closed to keep to the limit.")


def raise_file_limit() -> int:
    """Returns how many connections there are files for. A container often starts with a soft limit of 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = MAX_CONNECTIONS + _OTHER_FILES
    files = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    if 0 <= soft < files:
        resource.setrlimit(resource.RLIMIT_NOFILE, (files, hard))
    return max(files - _OTHER_FILES, files // 2)


@dataclass(slots=True)
class _Connection:
    handler: RequestHandler
    opening: asyncio.Task[object]
    """The TLS handshake."""
    is_busy: bool = False

    @property
    def is_closed(self) -> bool:
        return self.opening.done() and self.handler.transport is None

    def drop(self) -> None:
        self.opening.cancel()
        if self.handler.transport:
            self.handler.transport.abort()


class Connections:
    def __init__(self, limit: int, unproven_limit: int = MAX_UNPROVEN) -> None:
        self._limit = limit
        self._unproven_limit = unproven_limit
        # In both, the one that has gone longest without an answer is first.
        self._unproven: dict[RequestHandler, _Connection] = {}
        self._proven: dict[RequestHandler, _Connection] = {}
        self._uploading: dict[RequestHandler, _Connection] = {}
        self._tidy_at = 100

    async def accept(
        self, address: tuple[str, int], new_handler: Callable[[], RequestHandler], tls: ssl.SSLContext | None
    ) -> None:
        """For ever. The event loop's own server would not show us a connection until its handshake was over."""
        loop = asyncio.get_running_loop()
        with _listen(*address) as listener:
            try:
                while True:
                    try:
                        accepted, _ = await loop.sock_accept(listener)
                    except OSError:  # the peer has gone already, or there is no file left
                        await asyncio.sleep(0.05)
                        continue
                    if self._make_room():
                        self._open(accepted, new_handler(), tls)
                    else:
                        accepted.close()
                        _DROPPED.inc()
                    await asyncio.sleep(0)  # a flood must not keep the loop to itself
            finally:
                for connection in self._unproven.values():
                    connection.opening.cancel()

    @contextlib.contextmanager
    def reading(self, handler: RequestHandler, size: int | None) -> Iterator[None]:
        """A body is in memory before its signature can be checked, so only so many large ones may be on their way."""
        if handler in self._unproven and (size is None or size > _SMALL_BODY):
            if len(self._uploading) >= MAX_UPLOADS:
                self._drop(self._uploading, 1)
            self._uploading[handler] = self._unproven[handler]
        try:
            yield
        finally:
            self._uploading.pop(handler, None)

    @contextlib.contextmanager
    def answering(self, handler: RequestHandler) -> Iterator[None]:
        """It is not dropped meanwhile. A stranger is refused at once, so only an agent's held poll stays in here."""
        connection = self._unproven.get(handler) or self._proven.get(handler)
        was_proven = handler in self._proven
        if connection:
            connection.is_busy = True
        try:
            yield
        except Exception:
            if not was_proven and handler in self._proven:  # it was taken for a held poll
                self._unproven[handler] = self._proven.pop(handler)
            raise
        finally:
            if connection:
                connection.is_busy = False

    def note_proof(self, handler: RequestHandler) -> None:
        if connection := self._unproven.pop(handler, None) or self._proven.pop(handler, None):
            self._proven[handler] = connection
        if len(self._proven) >= self._tidy_at:  # those that have closed would otherwise be kept until the limit
            self._forget_closed(self._proven)
            self._tidy_at = 2 * len(self._proven) + 100

    def _open(self, accepted: socket.socket, handler: RequestHandler, tls: ssl.SSLContext | None) -> None:
        def close_if_failed(opening: asyncio.Task[object]) -> None:
            if opening.cancelled() or opening.exception():
                accepted.close()

        timeout = _HANDSHAKE_SECONDS if tls else None
        opening = asyncio.create_task(
            asyncio.get_running_loop().connect_accepted_socket(
                lambda: handler, accepted, ssl=tls, ssl_handshake_timeout=timeout
            )
        )
        opening.add_done_callback(close_if_failed)
        self._unproven[handler] = _Connection(handler, opening)

    def _make_room(self) -> bool:
        """A tenth is cleared at a time, so that a flood does not cost a pass over all for each new connection."""
        if len(self._unproven) >= self._unproven_limit:
            self._forget_closed(self._unproven)
            for handler in [handler for handler, one in self._unproven.items() if one.is_busy]:
                self.note_proof(handler)
            self._drop(self._unproven, len(self._unproven) - self._unproven_limit * 9 // 10)
        if self._count >= self._limit:
            self._forget_closed(self._unproven, self._proven)
            for connections in (self._unproven, self._proven):
                self._drop(connections, self._count - self._limit * 9 // 10)
        return self._count < self._limit

    @property
    def _count(self) -> int:
        return len(self._unproven) + len(self._proven)

    def _forget_closed(self, *groups: dict[RequestHandler, _Connection]) -> None:
        for connections in groups:
            for handler in [handler for handler, one in connections.items() if one.is_closed]:
                del connections[handler]

    def _drop(self, connections: dict[RequestHandler, _Connection], count: int) -> None:
        idle = (handler for handler, one in connections.items() if not one.is_busy)
        for handler in list(islice(idle, max(count, 0))):
            connections.pop(handler).drop()
            _DROPPED.inc()


def _listen(host: str, port: int) -> socket.socket:
    """An empty host is every address, of both families."""
    is_dual = not host and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if is_dual or ":" in host else socket.AF_INET
    listener = socket.create_server((host, port), family=family, backlog=1024, dualstack_ipv6=is_dual)
    listener.setblocking(False)
    return listener
