"""Passes connections from a listening socket, inherited from outside a node's network, to the same port inside it."""

import asyncio
import contextlib
import socket
import sys


async def _copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    while chunk := await source.read(1 << 18):
        sink.write(chunk)
        await sink.drain()
    sink.write_eof()


async def _relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError), contextlib.closing(writer):
        inner_reader, inner_writer = await asyncio.open_connection(*writer.get_extra_info("sockname"))
        with contextlib.closing(inner_writer):
            await asyncio.gather(_copy(reader, inner_writer), _copy(inner_reader, writer))


async def _serve(descriptors: list[int]) -> None:
    servers = [await asyncio.start_server(_relay, sock=socket.socket(fileno=number)) for number in descriptors]
    await asyncio.gather(*(server.serve_forever() for server in servers))


if __name__ == "__main__":
    asyncio.run(_serve([int(number) for number in sys.argv[1:]]))
