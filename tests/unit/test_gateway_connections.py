"""More connections than the gateway allows, on loopback and with small limits."""

import contextlib
import http.client
import select
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from legation.gateway.connections import Connections
from tests.rig.api import eventually
from tests.rig.gateway import SmallHub


@pytest.fixture
def stack():
    with contextlib.ExitStack() as found:
        yield found


def still_open(sockets):
    return [one for one in sockets if not select.select([one], [], [], 0)[0]]


def poll_on(connection, agent):
    path, body, token = agent.request("poll")
    connection.request("POST", path, body, {"Authorization": f"Bearer {token}"})
    with connection.getresponse() as answer:
        answer.read()
        return answer.status


def connect(stack, hub):
    return stack.enter_context(contextlib.closing(http.client.HTTPConnection("127.0.0.1", hub.port, timeout=40)))


def test_strangers_go_first_and_agents_carry_on(stack):
    hub = stack.enter_context(SmallHub(Connections(100, 20)).serving())
    idle, working, kept = hub.enrol(), hub.enrol(), connect(stack, hub)
    assert poll_on(kept, idle) == 200
    hub.stalled.add(working.id)
    with ThreadPoolExecutor() as background:
        held = background.submit(working.call, "poll")
        eventually(lambda: working.id in hub.calls)
        strangers = [stack.enter_context(socket.create_connection(("127.0.0.1", hub.port))) for _ in range(150)]
        assert hub.enrol().call("poll")[0] == 200
        eventually(lambda: len(still_open(strangers)) <= 20)
        assert strangers[-1] in still_open(strangers)
        hub.stalled.clear()
        assert held.result()[0] == 200
    assert still_open([kept.sock]) and poll_on(kept, idle) == 200


def test_an_agent_that_hoards_connections_loses_its_oldest_and_shuts_nobody_out(stack):
    hub = stack.enter_context(SmallHub(Connections(20, 10)).serving())
    hoarder, hoard = hub.enrol(), [connect(stack, hub) for _ in range(40)]
    assert {poll_on(connection, hoarder) for connection in hoard} == {200}
    assert hub.enrol().call("poll")[0] == 200
    eventually(lambda: len(still_open([connection.sock for connection in hoard])) <= 20)
    assert still_open([hoard[-1].sock])


def test_connections_that_have_closed_take_no_room(stack):
    hub = stack.enter_context(SmallHub(Connections(20, 10)).serving())
    waiting, agent = stack.enter_context(socket.create_connection(("127.0.0.1", hub.port))), hub.enrol()
    assert {agent.call("poll")[0] for _ in range(50)} == {200} and still_open([waiting])
