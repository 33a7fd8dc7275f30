import asyncio
import socket

import pytest

from legation.cli.serve import serve


async def write_to_a_closed_connection():
    ours, theirs = socket.socketpair()
    with theirs:
        transport, _ = await asyncio.get_running_loop().create_connection(asyncio.Protocol, sock=ours)
        transport.abort()
        await asyncio.sleep(0)
        transport.write(b"late")


async def fail_in_a_protocol():
    raise RuntimeError("a fault of ours")


@pytest.mark.parametrize(
    ("message", "fail", "is_logged"),
    [
        ("Fatal error on SSL protocol", write_to_a_closed_connection, False),
        ("Fatal error on SSL protocol", fail_in_a_protocol, True),
        ("Exception in callback", write_to_a_closed_connection, True),
    ],
)
def test_a_lost_tls_connection_logs_no_traceback_and_any_other_error_does(message, fail, is_logged, caplog):
    async def work():
        with pytest.raises(RuntimeError) as caught:
            await fail()
        asyncio.get_running_loop().call_exception_handler({"message": message, "exception": caught.value})

    caplog.set_level("INFO", "legation")  # as `serve` does, and put back afterwards
    serve(work())
    assert ("Traceback" in caplog.text) == is_logged
