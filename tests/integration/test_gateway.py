"""Enrolment and signed requests, mostly as a self-hosted agent."""

import copy
import json
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from legation import pki
from legation.api import times
from legation.protocol import codes
from legation.sandbox.pod import LEGATION
from tests.rig.api import GROUP, eventually, refused
from tests.rig.hosts import Host

POLL = {"report": {}}


@pytest.fixture
def host(hub, world):
    return Host(hub, world, ranges=["192.168.0.0/20"])


def with_new_key(agent):
    other = copy.copy(agent)
    other.key = Ed25519PrivateKey.generate()
    return other


def test_a_code_is_spent_once_however_many_race_for_it(hub, host):
    host.reason("NotEnrolled")
    first = host.enrol()
    second = f"https://127.0.0.1:{hub.start_operator('operator-2')['gateway']}"
    try:
        racers = [with_new_key(first) for _ in range(8)]
        for racer in racers[::2]:
            racer.url = second
        with ThreadPoolExecutor(8) as threads:
            answers = list(threads.map(lambda racer: racer.enrol(), racers))
        assert sorted(answers) == [200] + [401] * 7
        assert "one-time code was spent on the key" in host.reason("CodeReused")
        eventually(lambda: racers[answers.index(200)].poll() == 401)

        agent = host.enrol().online()
        request = agent.sign("poll", POLL)
        assert [agent.send(*request, url=url)[0] for url in (first.url, second, first.url)] == [200, 401, 401]
    finally:
        hub.stop("operator-2")
    assert "enrolment" not in host.phase("Online")
    assert host.routes() == {"192.168.0.0/20": None}
    assert hub.api.get("AgentTrust", "default")["status"]["pinnedURL"] == first.url
    assert agent.code not in json.dumps([host.api.get("AgentHost", "shop"), host.record()])


def test_only_the_spent_code_with_another_key_cuts_the_host_off(host):
    first = host.enrol().online()
    guesser, rotated = with_new_key(first), with_new_key(first)
    guesser.code = codes.new_code()
    assert [first.enrol(), guesser.enrol(), first.poll()] == [401, 401, 200]
    host.order("rotate-agent-credential")
    assert first.send(*first.sign("poll", {**POLL, "wait": 25}))[1]["rotateKeys"] is True
    first.send(*first.sign("keys", rotated.keys))
    assert [rotated.poll(), first.enrol(), rotated.poll()] == [200, 401, 200]

    assert [with_new_key(first).enrol(), rotated.poll()] == [401, 401]
    assert "until `legation host enrol` is run" in host.reason("CodeReused")
    assert host.status["phase"] == "Error"


def test_what_the_gateway_refuses(hub, world, host):
    neighbour = Host(hub, world, "neighbour")
    agent, other = host.enrol(), neighbour.enrol()
    assert agent.enrol(path_id=other.id, iss=other.id) == 401
    assert agent.enrol(aud="https://elsewhere.example.com") == 401
    agent.online()
    other.online()
    now = int(time.time())
    path, body, token = agent.sign("poll", POLL)
    cases = {
        "another gateway": (401, agent.sign("poll", POLL, aud="https://elsewhere.example.com")),
        "expired": (401, agent.sign("poll", POLL, iat=now - 100, exp=now - 70)),
        "clock is wrong": (401, agent.sign("poll", POLL, iat=now + 600, exp=now + 630)),
        "at most 30 s": (401, agent.sign("poll", POLL, exp=now + 3600)),
        "this host's key": (401, agent.sign("poll", POLL, path_id=other.id, iss=other.id)),
        "another host, route": (401, agent.sign("poll", POLL, iss=other.id)),
        "route or body": (401, (path, body + b" ", token)),
        "not signed": (401, (path, body, "")),
        "code is wrong, spent": (401, agent.sign("enrol", {"code": agent.code, "keys": agent.keys})),
        "spent, expired": (401, (path.replace("poll", "registry"), b"", agent.code)),
        "Invalid JSON": (400, agent.sign("poll", b"{")),
        "wait:": (400, agent.sign("poll", {**POLL, "wait": 3600})),
        "at most 16384 bytes": (413, agent.sign("poll", b" " * 20_000)),
    }
    for words, (status, request) in cases.items():
        answer = agent.send(*request)
        assert (answer[0], words in answer[1]["error"]) == (status, True), answer
    assert agent.send(path, body, token)[0] == 200
    assert "seen before" in agent.send(path, body, token)[1]["error"]
    assert agent.send(*agent.sign("poll", {"report": {"fromTheFuture": 1}, "also": 2}))[0] == 200

    eventually(lambda: [agent.poll() for _ in range(10)][-1] == 429)
    assert other.poll() == 200


def test_a_code_expires(host):
    agent = host.enrol()
    agent.code = codes.new_code()
    host.api.annotate(
        "AgentHost",
        "shop",
        "enrol",
        codes.offer(codes.digest_of(agent.code), times.now() + timedelta(seconds=2), host.uid),
    )
    host.phase("Parked")
    assert agent.enrol() == 401


def test_a_copy_of_the_host_does_not_revive_its_code(hub, world, host):
    agent = host.enrol().online()
    world.kubectl("replace", "--force", "--filename=-", stdin=json.dumps(world.api.get("AgentHost", "shop")))
    host.reason("NotEnrolled")
    assert (agent.enrol(), agent.poll()) == (401, 401)


def test_a_revocation_ends_a_held_poll_and_needs_no_leader(hub, host):
    agent = host.enrol().online()
    hub.system.patch("Lease", "solar", {"spec": {"holderIdentity": "somebody-else"}})
    eventually(lambda: hub.metrics()["legation_leader",] == 0)
    with ThreadPoolExecutor(1) as thread:
        held = thread.submit(agent.poll, 25, version="held")
        eventually(lambda: "held" in json.dumps(hub.system.get("Lease", f"legation-host-{host.id}")))
        host.revoke()
        assert held.result() == 403
    host.revoke(None)
    assert agent.poll() == 403
    hub.system.patch("Lease", "solar", {"spec": {"holderIdentity": None}})
    host.phase("Parked")
    assert agent.poll() == 401


def test_keys_are_replaced_only_on_request_and_the_old_work_until_the_new_are_used(host):
    old = host.enrol().online()
    new = with_new_key(old)
    old.send(*old.sign("keys", new.keys))
    assert new.poll() == 401
    host.order("rotate-agent-credential")
    assert old.send(*old.sign("poll", {**POLL, "wait": 25}))[1]["rotateKeys"] is True
    assert old.send(*old.sign("keys", new.keys))[0] == 200
    assert [old.poll(), new.poll(), old.poll()] == [200, 200, 401]


def test_stop_and_deletion_clear_a_self_hosted_key_and_a_recreated_host_inherits_nothing(hub, world, host):
    agent = host.enrol().online()
    unused = host.enrol()
    assert agent.poll() == 200
    host.order("stop")
    host.phase("Parked")
    assert (agent.poll(), unused.enrol()) == (401, 401)

    agent = host.enrol().online()
    host.phase("Online")
    host.falls_silent()
    host.phase("Offline")
    hub.system.patch("Lease", "solar", {"spec": {"holderIdentity": "somebody-else"}})
    eventually(lambda: hub.metrics()["legation_leader",] == 0)
    world.api.delete("AgentHost", "shop")
    world.api.create("AgentHost", "shop")
    eventually(lambda: agent.poll() == 403)
    hub.system.patch("Lease", "solar", {"spec": {"holderIdentity": None}})
    host.reason("NotEnrolled")
    assert agent.poll() == 401


def test_enrolling_needs_the_verb_and_a_self_hosted_host(hub, world, host):
    offer = codes.offer(codes.digest_of("lgc_mine"), times.now() + timedelta(minutes=5), host.uid)
    for role in ("writer", "enroller"):
        world.kubectl("create", "rolebinding", role, f"--clusterrole=solar-host-{role}", f"--user={role}")
    writer, enroller = world.api.as_user("writer"), world.api.as_user("enroller")
    eventually(lambda: writer.annotate("AgentHost", "shop", "start", "free"))
    refused(403, "needs the verb enrol", writer.annotate, "AgentHost", "shop", "enrol", offer)
    refused(403, "needs the verb enrol", writer.create, "AgentHost", "new", {"annotations": {f"{GROUP}/enrol": offer}})
    refused(403, "forbidden", writer.delete, "AgentHost", "shop")
    eventually(lambda: enroller.annotate("AgentHost", "shop", "enrol", offer))
    refused(400, "legation host enrol", enroller.annotate, "AgentHost", "shop", "enrol", "now")
    writer.patch("AgentHost", "shop", {"spec": {"maxConcurrentRuns": 1}})
    Host(hub, world, "built", className="local")
    assert "has a className" in world.legation("host", "enrol", "built", "-n", world.namespace, check=False).stderr


def test_the_real_agent_reports_a_bad_policy_and_enrols_again_with_new_keys(hub, host, tmp_path):
    for folder in ("config", "state"):
        (tmp_path / folder).mkdir()

    def hand_over():
        given = host.enrol()
        (tmp_path / "config/settings.json").write_text(json.dumps(given.settings))
        (tmp_path / "config/code").write_text(f"\ufeff{given.code}\r\n")

    hand_over()
    hub.processes.start("self-hosted", [*LEGATION, "agent", "host", f"--home={tmp_path}"])
    try:
        assert "policy.yaml" in host.reason("PolicyInvalid")
        first = host.status["keyID"]
        assert (tmp_path / "state/keys.v1.json").stat().st_mode & 0o077 == 0
        # It allows no runs, so the agent needs no Docker.
        (tmp_path / "config/policy.yaml").write_text("jobTypes: []\nranges: [192.168.0.0/20]\nports: [22]\n")
        host.revoke()
        host.phase("Revoked")
        host.revoke(None)
        hand_over()
        host.reason("Online")
        assert host.status["keyID"] != first
    finally:
        hub.stop("self-hosted")
    assert "lgc_" not in hub.processes.log("self-hosted").read_text()


def test_the_url_stays_pinned_until_somebody_says_otherwise(spare_hub):
    hub, world = spare_hub, spare_hub.world()
    host = Host(hub, world)
    agent, moved = host.enrol().online(), f"https://localhost:{hub.ports['gateway']}"
    installation = hub.system.get("Secret", "solar-installation")["data"]
    hub.system.delete("Secret", "solar-installation")
    restored = eventually(lambda: hub.system.get("Secret", "solar-installation"))["data"]
    assert all(restored[key] == installation[key] for key in ("id", "pinned-url", "ca.key"))

    with hub.operator_down():
        hub.upgrade(f"--set=gateway.url={moved}")
    assert f"repin-url={moved}" in hub.api.wait("AgentTrust", "default", "URLChanged")["message"]
    assert (agent.poll(), Host(hub, world, "new").enrol().url) == (200, agent.url)
    hub.api.annotate("AgentTrust", "default", "repin-url", moved)
    hub.api.wait("AgentTrust", "default", "Current")
    agent.url = moved
    assert agent.poll() == 401
    assert host.enrol().online().url == moved


def test_ones_own_certificate_and_no_gateway_at_all(hub, world):
    validity = {"now": times.now(), "lifetime": timedelta(days=1)}
    authority = pki.new_authority("corporate", **validity)
    pair = pki.issue(authority, "gateway", hosts=["127.0.0.1"], **validity)
    data = {"ca.crt": authority.certificate, "tls.crt": pair.certificate, "tls.key": pair.key}
    with hub.configured(f"--set=gateway.tls.existingSecret={world.namespace}"):
        hub.api.wait("AgentTrust", "default", "CertificateInvalid")
        hub.system.create("Secret", world.namespace, stringData={key: value.decode() for key, value in data.items()})
        hub.api.wait("AgentTrust", "default", "Current")
        assert Host(hub, world).enrol().online().settings["trust"]["caBundle"] == authority.certificate.decode()
        with hub.operator_down():
            hub.upgrade("--set=gateway.url=")
        refused(400, "gateway.url is not set", world.api.create, "AgentHost", "new", spec={"className": "local"})
