"""Through the real client, against a scripted API server: a real one cannot be made to refuse for one round."""

from unittest.mock import AsyncMock

import pytest
from aiohttp import web

from legation.credentials.probe import Probe, Probed
from tests.rig.scripted import client_of

TOKENS = [Probed(("n", name), name, name) for name in ("a", "b")]


@pytest.mark.parametrize(
    ("rounds", "dead"),
    [
        pytest.param(["a b", ""], "", id="for a moment"),
        pytest.param(["a b", "", "a b"], "", id="now and then"),
        pytest.param(["a b own", "a b own", "a b own", "a b"], "", id="for long, with the operator's own"),
        pytest.param(["a b", "503", "a b"], "", id="around an outage"),
        pytest.param(["a b", "a b"], "a b", id="a new signing key"),
        pytest.param(["a b", "a"], "a", id="one of them"),
    ],
)
async def test_a_refusal_is_confirmed_before_a_token_counts_as_dead(rounds, dead):
    async def version(request):
        assert (request.method, request.path) == ("GET", "/version")
        is_refused = request.headers["Authorization"].removeprefix("Bearer ") in refused.split()
        return web.json_response({}, status=503 if refused == "503" else 401 if is_refused else 200)

    async with client_of(version) as client:
        client.token = AsyncMock(return_value="own")  # as kubectl, the client keeps a token from plain HTTP
        probe, found = Probe(client), set()
        for refused in rounds:  # noqa: B007 (the server reads it)
            found |= await probe.dead([TOKENS])
    assert sorted(probed.id for probed in found) == dead.split()
