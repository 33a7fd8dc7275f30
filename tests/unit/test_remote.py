import ssl

import pytest
from aiohttp import test_utils, web

from legation.kube.client import ApiError
from legation.kube.remote import Remote
from tests.rig.authorities import chain


@pytest.mark.parametrize("method", ["DELETE", "PUT", "PATCH", "POST"])
async def test_a_write_whose_reply_is_lost_is_not_sent_again(method):
    seen = []

    async def lose_the_first_write(request):
        seen.append(request.method)
        if request.method != "GET" and len(seen) == 2:
            request.transport.abort()
        return web.json_response({})

    trusted, pair = chain("as on EKS")
    pair.load_into(context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
    await (server := test_utils.RawTestServer(lose_the_first_write)).start_server(ssl=context)
    async with server, Remote(f"https://127.0.0.1:{server.port}", trusted, "token", direct=True) as cluster:
        await cluster.request("GET", "/")
        with pytest.raises(ApiError) as lost:
            await cluster.request(method, "/", {})
    assert (lost.value.status, seen) == (0, ["GET", method])
