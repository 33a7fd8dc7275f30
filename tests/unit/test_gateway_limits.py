"""One agent past each limit, and another at the same address that is served all the while."""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, as_completed
from datetime import timedelta
from itertools import islice
from types import SimpleNamespace

import jwt
import pytest

from legation.api import times
from legation.gateway import ratelimit
from legation.hub.host_records import Code
from legation.protocol import codes
from tests.rig.api import eventually
from tests.rig.gateway import SmallHub


@pytest.fixture
def clock(monkeypatch):
    """It stands still, so everything falls within one second. Pauses are noted, and not taken."""
    clock = SimpleNamespace(now=7.25, pauses=[])

    async def sleep(seconds):
        clock.pauses.append(seconds)

    monkeypatch.setattr(ratelimit, "monotonic", lambda: clock.now)
    monkeypatch.setattr(ratelimit, "asyncio", SimpleNamespace(sleep=sleep))
    return clock


@pytest.fixture
def gateway(clock):
    with SmallHub().serving() as hub:
        yield hub


def statuses(count, call):
    return Counter(call(number)[0] for number in range(count))


def test_a_flood_is_slowed_and_costs_no_write_and_cannot_use_up_even_the_agent_that_it_names(gateway, clock):
    victim = gateway.enrol()
    path, body, _ = victim.request("poll")
    assert statuses(510, lambda _: gateway.send(path, body, "unsigned")) == {401: 510}
    assert (clock.pauses, gateway.calls) == ([0.75] * 10, [])
    assert (victim.call("poll")[0], len(clock.pauses)) == (200, 10)


def test_back_dating_gets_no_agent_past_its_rate(gateway, monkeypatch):
    flooder, other, start = gateway.enrol(), gateway.enrol(), times.now()

    def poll(number):
        monkeypatch.setattr(times, "now", lambda: start + timedelta(seconds=number / 4))
        return flooder.call("poll", now=times.now() - timedelta(seconds=57))

    assert statuses(125, poll) == {200: 120, 429: 5}
    assert flooder.call("poll")[1] == {"error": "an agent may send 120 requests a minute"}
    assert (other.call("poll")[0], gateway.calls.count(flooder.id), poll(4 * 61)[0]) == (200, 120, 200)


def test_the_largest_bodies_are_taken_up_to_the_rates_of_a_run_and_of_its_agent(gateway, clock):
    flooder, other, largest = gateway.enrol(), gateway.enrol(), b" " * 512 * 1024
    assert flooder.call("progress", largest + b" ", flooder.run(0)) == (
        413,
        {"error": "a body may be at most 524288 bytes"},
    )
    assert statuses(52, lambda _: flooder.call("progress", largest, flooder.run(0))) == {200: 50, 429: 2}
    assert statuses(13, lambda _: flooder.call("content", b"", flooder.run(1))) == {200: 12, 429: 1}
    assert statuses(5, lambda number: flooder.call("progress", b"", flooder.run(2 + number))) == {200: 2, 429: 3}
    assert "100 requests a second for all its runs" in flooder.call("finish", b"", flooder.run(9))[1]["error"]
    assert (other.call("progress", largest, other.run(0))[0], other.call("poll")[0]) == (200, 200)
    clock.now += 1
    assert flooder.call("progress", b"", flooder.run(0))[0] == 200


@pytest.mark.parametrize(("action", "most"), [("poll", 8), ("progress", 24)])
def test_only_so_many_of_an_agents_requests_wait_for_the_api_server(gateway, action, most):
    def call(agent):
        return agent.call(action, run=agent.run(0) if action == "progress" else None)

    flooder, other = gateway.enrol(), gateway.enrol()
    gateway.stalled.add(flooder.id)
    with ThreadPoolExecutor(most) as threads:
        waiting = [threads.submit(call, flooder) for _ in range(most)]
        eventually(lambda: len(gateway.calls) == most)
        (status, refusal), served = call(flooder), call(other)[0]
        gateway.stalled.clear()
    assert (status, f"{most} requests" in refusal["error"], served) == (429, True, 200)
    assert {request.result()[0] for request in waiting} == {200} == {call(flooder)[0]}


def test_an_agents_oldest_polls_make_way_for_its_newest_and_anothers_stays(gateway):
    hoarder, other, body = gateway.enrol(), gateway.enrol(), json.dumps({"report": {}, "wait": 25}).encode()
    polls = []
    threads = ThreadPoolExecutor(7)
    for agent in (other, *[hoarder] * 6):
        polls.append(threads.submit(agent.call, "poll", body))
        eventually(lambda: len(gateway.calls) == len(polls))
    threads.shutdown(wait=False)  # the rest end with the gateway
    assert {poll.result()[0] for poll in islice(as_completed(polls), 2)} == {200}
    assert hoarder.call("poll", b"{")[0] == 400  # any other that was ended has had its turn by now
    assert [poll.done() for poll in polls] == [False, True, True, False, False, False, False]


def test_only_the_holder_of_its_code_can_use_up_a_vms_requests_for_logins(gateway):
    code = Code(digest=codes.digest_of("right"), expires_at=times.now() + timedelta(hours=1))
    first, second = (gateway.enrol(code=code, machine=SimpleNamespace(name="vm", registries=())).id for _ in range(2))
    assert statuses(11, lambda _: gateway.send(f"/v1/hosts/{first}/registry", b"", "right")) == {200: 10, 429: 1}
    assert statuses(11, lambda _: gateway.send(f"/v1/hosts/{second}/registry", b"", "wrong")) == {401: 11}
    assert gateway.send(f"/v1/hosts/{second}/registry", b"", "right")[0] == 200


def test_made_up_tokens_of_people_cost_only_so_many_reviews_and_no_agent_anything(gateway):
    claims = {"sub": "system:serviceaccount:legation-system:solar-gateway-viewer", "jti": "a", "iat": 1, "exp": 2}
    token = jwt.encode(claims | {"iss": "", "aud": "", "kubernetes.io": {"serviceaccount": {"uid": ""}}}, None, "none")
    assert statuses(52, lambda _: gateway.send("/v1/spire/agents", b"{}", token)) == {401: 50, 429: 2}
    assert (gateway.calls.count("review"), gateway.enrol().call("poll")[0]) == (50, 200)


@pytest.mark.parametrize(
    "headers", [{"Legation-SVID": "x" * 8200}, {f"X-{number}": "" for number in range(64)}], ids=["long", "many"]
)
def test_headers(gateway, headers):
    agent = gateway.enrol()
    assert gateway.send(*agent.request("poll"), headers)[0] == 400
    assert gateway.send(*agent.request("poll"), {"Legation-SVID": "x" * 8000})[0] == 200
