"""Carries gRPC from a private unix socket to the server by SPIFFE mTLS.

The server's certificate has only a URI, which grpcio cannot check in place of a host name.
"""

import asyncio
import contextlib
import tempfile
from collections.abc import Awaitable, Callable

from legation import pki, tls
from legation.errors import Failure

Login = Callable[[], Awaitable[tuple[pki.Pair, bytes]]]
"""The admin X.509-SVID and the trust bundle, as they are now."""

_CONNECT_SECONDS = 5


class Relay:
    def __init__(self, address: tuple[str, int], server_id: str, login: Login) -> None:
        self.problem = ""
        """Why the last connection was not made."""
        self._address = address
        self._server_id = server_id
        self._login = login
        self._resources = contextlib.ExitStack()

    async def start(self) -> str:
        """The socket's path. Whoever can open it is SPIRE's administrator, so its folder is ours alone."""
        socket = f"{self._resources.enter_context(tempfile.TemporaryDirectory())}/s"
        self._resources.callback((await asyncio.start_unix_server(self._carry, socket)).close)
        return socket

    def close(self) -> None:
        self._resources.close()

    async def _carry(self, inner: asyncio.StreamReader, to_inner: asyncio.StreamWriter) -> None:
        with contextlib.closing(to_inner), contextlib.suppress(asyncio.CancelledError):
            try:
                outer, to_outer = await self._connect()
            except (Failure, OSError) as error:
                self.problem = str(error) or "the connection timed out"
                return
            self.problem = ""
            await asyncio.gather(_copy(inner, to_outer), _copy(outer, to_inner))

    async def _connect(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        svid, bundle = await self._login()
        context = tls.empty_context()
        context.check_hostname = False
        context.set_alpn_protocols(["h2"])
        context.load_verify_locations(cadata=bundle.decode())
        svid.load_into(context)
        async with asyncio.timeout(_CONNECT_SECONDS):
            reader, writer = await asyncio.open_connection(*self._address, ssl=context)
        found = [name for kind, name in writer.get_extra_info("peercert").get("subjectAltName", ()) if kind == "URI"]
        if found != [self._server_id]:
            writer.close()
            raise Failure(f"what answers is {' and '.join(found) or 'no SPIFFE ID'}, and not {self._server_id}")
        return reader, writer


async def _copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    with contextlib.closing(sink), contextlib.suppress(OSError):
        while (chunk := await source.read(1 << 16)) and not sink.is_closing():
            sink.write(chunk)
            await sink.drain()
