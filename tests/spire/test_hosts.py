"""Hosts that attest to the real server. The cloud attestors cannot run here, so only their entries are checked."""

import contextlib
import json
import re
import sqlite3
from pathlib import Path

import pytest

from legation.hosts.userdata import files_in
from legation.sandbox.local import SPIRE_PREFIX, LocalCloud
from tests.rig import clouds
from tests.rig.api import GROUP, eventually, refused
from tests.rig.clouds.gcp.account import SERVICE_ACCOUNT
from tests.rig.hosts import Agent, Host, give_up_last_sweeps
from tests.rig.spire import TRUST_DOMAIN, selectors, uri

HOME = "/var/lib/legation"
ROOT = f"spiffe://{TRUST_DOMAIN}"


@pytest.fixture(scope="module")
def fakes(hub, tmp_path_factory):
    with contextlib.ExitStack() as stack:
        started = {
            name: stack.enter_context(clouds.start(name, tmp_path_factory.mktemp(name))) for name in clouds.NAMES
        }
        roots = tmp_path_factory.mktemp("roots") / "all.crt"
        roots.write_text("".join(Path(path).read_text() for cloud in started.values() for path in cloud.env.values()))
        stack.enter_context(pytest.MonkeyPatch.context()).setenv("SSL_CERT_FILE", str(roots))
        stack.enter_context(hub.configured("--set=spire.hostTokenTTL=10s"))
        yield started
        give_up_last_sweeps(hub)


@pytest.fixture
def in_cloud(hub, world, fakes):
    def make(name, **spec):
        cloud = fakes[name]
        cloud.reset()
        section = {key: value for key, value in cloud.section.items() if key != "nat"}
        section |= {
            "azure": {"tenantDomain": "example.onmicrosoft.com"},
            "gcp": {"serviceAccount": SERVICE_ACCOUNT},
        }.get(name, {})
        hub.system.create("Secret", world.namespace, stringData=cloud.credentials)
        spec |= {"allowedNamespaces": ["*"], "credentialsSecretRef": {"name": world.namespace}, name: section}
        hub.api.create("AgentHostClass", world.namespace, spec=spec)
        host = Host(hub, world, className=world.namespace)
        (machine,) = eventually(cloud.machines)
        files = {
            path.removeprefix(f"{HOME}/"): text.decode() for path, (text, _) in files_in(machine["user_data"]).items()
        }
        return cloud, host, machine, files

    yield make
    hub.api.delete("AgentHostClass", world.namespace)
    world.kubectl("delete", "agenthosts", "--all", "--timeout=60s")


def entries_of(hub, host):
    return [entry for entry in hub.spire.entries() if host.id in entry["spiffe_id"]["path"]]


def alias_of(hub, host):
    return eventually(lambda: hub.spire.entries(f"-spiffeID={ROOT}/node/{host.id}"))[0]


def nodes(hub):
    return {uri(agent["id"]): agent["banned"] for agent in hub.spire.agents()}


def mint(hub, spiffe_id, *audiences):
    """This proves nothing of the entries. It plays a node that has its identity, to test the gateway's checks."""
    asked = (f"-audience={audience}" for audience in audiences)
    return hub.spire.run("jwt", "mint", f"-spiffeID={spiffe_id}", *asked)["svid"]["token"]


def test_a_host_attests_by_join_token_outlasts_a_reboot_and_an_outage_and_is_dead_once_stopped(hub, world, fakes):
    strangers = hub.spire.run("entry", "create", f"-spiffeID={ROOT}/other", f"-parentID={ROOT}/node/x", "-selector=a:b")
    before = hub.spire.entries()
    host = Host(hub, world, className="local")
    first = host.phase("Online", 60)
    home, name = host.home(), first["instanceID"]
    assert first["identity"] == "JoinToken"
    node = uri(alias_of(hub, host)["parent_id"])
    assert nodes(hub)[node] is False
    eventually(lambda: not (home / "spire/token").exists())
    assert not (home / "config/code").exists() and list((home / "state").iterdir()) == []
    shown = json.dumps([world.api.get("AgentHost", "shop"), world.api.list("Event")])
    assert node.rpartition("/")[2] not in shown + hub.processes.log("operator").read_text()

    host.order("rotate-agent-credential")
    rotated = eventually(lambda: (key := host.status["keyID"]) != first["keyID"] and key)

    host.power_off()
    hub.processes.stop(SPIRE_PREFIX + name, gently=False)
    LocalCloud(hub.directory).boot(name)
    eventually(lambda: host.status["keyID"] != rotated, 60)
    assert host.phase("Online")["instanceID"] == name

    with hub.spire.down():
        late = Host(hub, world, "late", className="local")
        late.reason("SpireUnavailable")
        world.target()
        hub.processes.stop(SPIRE_PREFIX + name, gently=False)  # so that it has no JWT-SVID at all
        key = host.status["keyID"]
        host.order("rotate-agent-credential")
        eventually(lambda: host.status["keyID"] != key)
        late.delete()
        host.order("stop")
        host.phase("Parked")
        assert host.process(name) is None
    eventually(lambda: node not in nodes(hub))
    assert hub.spire.entries() == before
    eventually(lambda: not host.record().get("nodes"))
    hub.spire.run("entry", "delete", f"-entryID={strangers['results'][0]['entry']['id']}")


def test_a_banned_node_loses_access_and_a_deleted_host_leaves_nothing(hub, world, fakes):
    host = Host(hub, world, className="local")
    name = host.phase("Online", 60)["instanceID"]
    node = uri(alias_of(hub, host)["parent_id"])
    world.legation("spire", "ban", node)
    eventually(lambda: hub.processes.find(SPIRE_PREFIX + name) is None)
    host.order("rotate-agent-credential")  # this ends the poll that is being held
    eventually(lambda: "no current JWT-SVID" in hub.processes.log(f"host.{name}").read_text(), 60)
    host.falls_silent()
    assert "banned" in host.reason("Offline")
    host.delete()
    assert (entries_of(hub, host), node in nodes(hub)) == ([], False)


@pytest.mark.parametrize("name", clouds.NAMES)
def test_a_cloud_node_is_pinned_to_its_vm_and_stays_banned_until_that_is_gone(hub, in_cloud, name):
    cloud, host, machine, files = in_cloud(name, instanceIdentity=True)
    attestor = {"aws": "aws_iid", "azure": "azure_imds", "gcp": "gcp_iit"}[name]
    assert "lgc_" not in json.dumps(files) and not {"config/code", "spire/token"} & files.keys()
    assert f'NodeAttestor "{attestor}"' in files["spire/agent.conf"]
    assert ("example.onmicrosoft.com" in files["spire/agent.conf"]) == (name == "azure")
    assert files["spire/bundle.crt"].strip() == hub.spire.bundle().strip()
    section, vm = cloud.section, machine["name"]
    pins = {
        "aws": lambda: [f"instance:id:{eventually(lambda: host.status['instanceID'])}"],
        "gcp": lambda: [f"project-id:{section['project']}", f"zone:{section['zone']}", f"instance-name:{vm}"],
        "azure": lambda: [
            f"subscription-id:{section['subscriptionID']}",
            f"resource-group:{section['resourceGroup'].lower()}",
            f"vm-name:{vm}",
        ],
    }[name]()
    alias = alias_of(hub, host)
    assert (selectors(alias), alias["parent_id"]["path"]) == ({f"{attestor}:{pin}" for pin in pins}, "/spire/server")

    # What the attestor would have stored, for this VM and for another that shares all but the last selector.
    ours, other = (f"{ROOT}/spire/agent/{attestor}/{host.id}-{which}" for which in ("ours", "other"))
    (database,) = hub.spire_root.rglob("*.sqlite3")
    with contextlib.closing(sqlite3.connect(database, timeout=30)) as store, store:
        for node, values in ((ours, [*pins, "tag:more"]), (other, [*pins[:-1], f"{pins[-1]}0"])):
            columns = "attested_node_entries (spiffe_id, data_type, serial_number, expires_at)"
            store.execute(f"INSERT INTO {columns} VALUES (?, ?, '1', '2100-01-01 00:00:00+00:00')", (node, attestor))
            rows = [(node, attestor, value) for value in values]
            store.executemany("INSERT INTO node_resolver_map_entries (spiffe_id, type, value) VALUES (?, ?, ?)", rows)
    cloud.hang()
    host.revoke()
    eventually(lambda: nodes(hub)[ours] is True)
    assert (entries_of(hub, host), len(cloud.machines())) == ([], 1)
    cloud.heal()
    eventually(lambda: ours not in nodes(hub), 90)
    assert (cloud.machines(), nodes(hub)[other]) == ([], False)
    hub.spire.run("agent", "evict", f"-spiffeID={other}")


def test_the_gateway_takes_only_a_jwt_svid_of_this_start_for_this_url_and_these_keys(hub, world, in_cloud):
    _, host, _, files = in_cloud("gcp", instanceIdentity=True)
    agent, thief = (Agent(json.loads(files["config/settings.json"]), "") for _ in range(2))
    own = eventually(lambda: [uri(e["spiffe_id"]) for e in entries_of(hub, host) if "/host/" in uri(e["spiffe_id"])])[0]
    for wrong in (
        "",
        mint(hub, own, agent.url),
        mint(hub, own, "https://elsewhere.example.com", agent.audience),
        mint(hub, f"{ROOT}/node/{host.id}", agent.url, agent.audience),
        mint(hub, f"{own}0", agent.url, agent.audience),
    ):
        assert agent.attest(wrong) == 401
    svid = mint(hub, own, agent.url, agent.audience)
    assert [thief.attest(svid), agent.attest(svid), agent.poll()] == [401, 200, 200]
    assert host.phase("Online")["identity"] == "InstanceIdentity"
    agent.svid = ""
    eventually(lambda: agent.poll() == 401)

    host.order("stop")
    host.phase("Parked")
    host.order("start")
    eventually(lambda: host.record()["machine"]["instanceId"])
    assert agent.attest(svid) == 401


@pytest.mark.parametrize("strict", [False, True])
def test_who_gets_the_registry_login_and_what_a_start_that_times_out_says(hub, world, in_cloud, strict):
    login = {"auths": {"ghcr.io": {"username": "hosts", "password": "sesame"}}}
    hub.system.apply("Secret", "pull", "test", stringData={".dockerconfigjson": json.dumps(login)})
    with contextlib.ExitStack() as stack:
        if strict:
            stack.enter_context(hub.configured("--set=spire.requireAttestation=true,hosts.startTimeout=12s"))
        hub.api.patch("AgentTrust", "default", {"spec": {"registryCredentialsRef": {"name": "pull"}}})
        stack.callback(hub.api.patch, "AgentTrust", "default", {"spec": None})
        _, host, _, files = in_cloud("gcp")
        agent = Agent(json.loads(files["config/settings.json"]), files.get("config/code", ""))
        route = f"/v1/hosts/{host.id}/registry"
        assert re.fullmatch("[-0-9a-f]{36}", files["spire/token"]) and bool(agent.code) != strict
        if not strict:
            assert eventually(lambda: agent.send(route, b"", agent.code)[1]["auths"]).keys() == {"ghcr.io"}
            assert agent.enrol() == 401
        own = f"{ROOT}/host/{host.id}/{host.record()['nodes'][0]['name']}"
        assert agent.send(route, b"", mint(hub, own, agent.url))[1]["auths"].keys() == {"ghcr.io"}
        assert agent.send(route, b"", mint(hub, f"{ROOT}/tenant/a/b", agent.url))[0] == 401
        assert files["spire/token"] not in world.legation("spire", "entries", "-o", "json").stdout
        if strict:
            assert "NodeAttestor join_token on the SPIRE server" in host.reason("StartTimeout")
            eventually(lambda: entries_of(hub, host) == [])


def test_an_agent_that_attests_while_the_vm_still_holds_its_join_token_is_cut_off(hub, in_cloud):
    cloud, host, _, files = in_cloud("gcp")
    first = Agent(json.loads(files["config/settings.json"]), "")
    from_the_boot_script = f"/v1/hosts/{host.id}/registry", b"", files["spire/token"]
    assert first.send(*from_the_boot_script)[0] == 401
    own = f"{ROOT}/host/{host.id}/{host.record()['nodes'][0]['name']}"
    assert [first.attest(mint(hub, own, first.url, first.audience)), first.poll()] == [200, 200]
    assert [first.send(*from_the_boot_script)[0], first.poll()] == [401, 401]
    assert "join token was spent" in host.reason("CodeReused")
    eventually(lambda: (entries_of(hub, host), cloud.machines()) == ([], []))


def test_instance_identity_and_migration_are_refused_where_they_cannot_work(hub, world, fakes):
    for cloud in ({"local": {}}, {"azure": fakes["azure"].section}):
        spec = {"allowedNamespaces": ["*"], "instanceIdentity": True, **cloud}
        refused(422, "tenantDomain in Azure", hub.api.create, "AgentHostClass", "wrong", spec=spec)
    host = Host(hub, world)
    writer = world.user("writer", ("get patch", "agenthosts"))
    offer = {"metadata": {"annotations": {f"{GROUP}/migrate": f"{'a' * 64}.1.{host.uid}"}}}
    refused(403, "needs the verb enrol", writer.patch, "AgentHost", "shop", offer)

    agent = host.enrol().online()
    script = world.legation("host", "migrate", "shop", "-n", world.namespace).stdout
    token = re.search(r"spire/token\" <<'END'\n(.*)", script)[1]
    assert alias_of(hub, host)["parent_id"]["path"] == f"/spire/agent/join_token/{token}"
    assert token not in json.dumps(world.api.get("AgentHost", "shop"))
    assert agent.poll() == 200
    host.revoke()
    eventually(lambda: entries_of(hub, host) == [])
