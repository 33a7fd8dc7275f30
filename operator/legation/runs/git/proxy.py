"""The only way out for git, ssh and ansible-galaxy. It checks each address, and then connects to that very one."""

import asyncio
import base64
import contextlib
import socket
from collections.abc import AsyncIterator
from urllib.parse import SplitResult, unquote, urlsplit

from legation import net, tls
from legation.errors import Blocked
from legation.runs.git.problems import refused, too_large, unreachable
from legation.runs.git.remote import PORTS, Origin

MAX_DOWNLOAD = 128 << 20
_CONNECT_TIMEOUT = 10
_Stream = tuple[asyncio.StreamReader, asyncio.StreamWriter]


async def resolve(host: str) -> list[str]:
    found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(entry[4][0]) for entry in found))


class Proxy:
    """Speaks HTTP's proxy protocol, and takes `SSH PORT` from tunnel.py for the repository's own host."""

    def __init__(self, own: Origin) -> None:
        self.port = 0
        self.problem: Blocked | None = None
        """The first connection that was refused or could not be made."""
        self._own = own
        self._downloaded = 0
        self._relays: set[asyncio.Task[None]] = set()

    @contextlib.asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        self.port = server.sockets[0].getsockname()[1]
        try:
            yield
        finally:
            server.close()
            for relay in self._relays:
                relay.cancel()
            await asyncio.gather(*self._relays, return_exceptions=True)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        relay = asyncio.create_task(self._relay(reader, writer))
        self._relays.add(relay)
        relay.add_done_callback(self._relays.discard)

    async def _relay(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            head = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").split("\r\n")[:-2]
            far_reader, far_writer = await self._open(head, writer)
            sending = asyncio.create_task(self._send(reader, far_writer))
            try:
                await self._receive(far_reader, writer)
            finally:
                sending.cancel()
                far_writer.transport.abort()
        except Blocked as problem:
            self.problem = self.problem or problem
        except (OSError, ValueError, EOFError, asyncio.LimitOverrunError):
            pass  # the client sees its connection close, and says so
        finally:
            writer.close()

    async def _open(self, head: list[str], client: asyncio.StreamWriter) -> _Stream:
        method, target, *_ = head[0].split(" ")
        if method == "SSH":
            if self._own != ("ssh", self._own.host, int(target)):
                raise refused("SSH goes only to the repository's own host and port; name other sources by https://.")
            return await _dial(await _checked(self._own.host), self._own)
        url = urlsplit(f"https://{target}" if method == "CONNECT" else target)
        if not url.hostname or url.scheme != ("https" if method == "CONNECT" else "http"):
            raise ValueError
        origin = Origin(url.scheme, url.hostname, url.port or PORTS[url.scheme])
        if origin != self._own and any(line.lower().startswith("authorization:") for line in head):
            raise refused(f"A login is not sent to http://{origin.authority}; use the URL that the repository has now.")
        outer = _operators_proxy(origin)
        addresses = await _checked(origin.host, must_resolve=outer is None)
        far = await (_dial_proxy(outer) if outer else _dial(addresses, origin))
        if method == "CONNECT":
            if outer:
                await _tunnel(far, outer, origin)
            client.write(b"HTTP/1.1 200 OK\r\n\r\n")
        else:  # one request a connection, so that each is checked
            path = (url.path or "/") + (f"?{url.query}" if url.query else "")
            start = f"{method} {f'http://{origin.authority}' if outer else ''}{path} HTTP/1.1"
            kept = [line for line in head[1:] if not line.lower().startswith(("connection:", "proxy-"))]
            far[1].write(_request([start, *kept, "Connection: close"], outer))
        return far

    async def _send(self, source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError):
            while chunk := await source.read(65536):
                sink.write(chunk)
                await sink.drain()
        sink.close()

    async def _receive(self, source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        while (chunk := await source.read(65536)) and not sink.is_closing():
            self._downloaded += len(chunk)
            if self._downloaded > MAX_DOWNLOAD:
                raise too_large("The download", MAX_DOWNLOAD)
            sink.write(chunk)
            await sink.drain()


async def _checked(host: str, *, must_resolve: bool = True) -> list[str]:
    """The host's addresses. Behind a proxy, a name may be one that only the proxy can resolve."""
    addresses = []
    if not net.is_off_limits(host):
        try:
            addresses = await resolve(host)
        except (OSError, UnicodeError):
            if must_resolve:
                raise unreachable(f"The operator cannot resolve {host[:253]}; check the name, and its DNS.") from None
    if any(map(net.is_off_limits, [host, *addresses])):
        raise refused(f"{host[:253]} is a link-local or metadata address, which is off limits; use another server.")
    return addresses


async def _dial(addresses: list[str], origin: Origin) -> _Stream:
    cause = "no address"
    for address in addresses:
        try:
            return await asyncio.wait_for(asyncio.open_connection(address, origin.port), _CONNECT_TIMEOUT)
        except OSError as error:
            cause = "refused" if isinstance(error, ConnectionRefusedError) else error.strerror or "timed out"
    raise unreachable(f"Cannot connect to {origin.authority} ({cause}); check the URL, and the operator's egress.")


def _operators_proxy(origin: Origin) -> SplitResult | None:
    named = net.proxy_for(f"{origin.scheme}://{origin.authority}")
    return urlsplit(named) if named else None


async def _dial_proxy(proxy: SplitResult) -> _Stream:
    secure = proxy.scheme == "https"
    context = tls.client_context() if secure else None
    try:
        opening = asyncio.open_connection(proxy.hostname, proxy.port or (443 if secure else 80), ssl=context)
        return await asyncio.wait_for(opening, _CONNECT_TIMEOUT)
    except OSError:
        raise unreachable("The operator cannot reach its proxy; check its HTTPS_PROXY and HTTP_PROXY.") from None


async def _tunnel(far: _Stream, proxy: SplitResult, origin: Origin) -> None:
    reader, writer = far
    try:
        writer.write(_request([f"CONNECT {origin.authority} HTTP/1.1", f"Host: {origin.authority}"], proxy))
        status = int((await reader.readuntil(b"\r\n\r\n"))[9:12])
        if status != 200:
            raise unreachable(f"The operator's proxy answered {status} for {origin.authority}; allow it there.")
    except BaseException:
        writer.close()
        raise


def _request(lines: list[str], proxy: SplitResult | None) -> bytes:
    if proxy and proxy.username:
        login = base64.b64encode(f"{unquote(proxy.username)}:{unquote(proxy.password or '')}".encode()).decode()
        lines = [*lines, f"Proxy-Authorization: Basic {login}"]
    return "\r\n".join([*lines, "", ""]).encode("latin-1")
