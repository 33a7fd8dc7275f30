"""The operator against each cloud's fake. The test plays the VM, from the user-data that the cloud was given."""

import base64
import importlib
import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import partial

import pytest

from legation.api import times
from legation.api.hostclass import Account
from legation.hosts.clouds.provider import CloudBusyError, Launch
from tests.rig.api import decoded, eventually
from tests.rig.hosts import Agent, Host, give_up_last_sweeps

SWEEPING = "--set=hosts.sweep.interval=2s"
only_aws = pytest.mark.parametrize(
    "started", [pytest.param("aws", marks=pytest.mark.xdist_group("aws"))], indirect=True
)
only_azure = pytest.mark.parametrize(
    "started", [pytest.param("azure", marks=pytest.mark.xdist_group("azure"))], indirect=True
)


@pytest.fixture(scope="module")
def trusting(started, hub):
    with hub.configured(SWEEPING):
        yield
        give_up_last_sweeps(hub)


@pytest.fixture
def in_cloud(started, trusting, cloud, hub, world):
    """Makes hosts of a class for this cloud."""
    name = world.namespace
    give_up_last_sweeps(hub)  # or an earlier test's class, of the same place, may find this test's leaks
    hub.system.create("Secret", name, stringData=cloud.credentials)
    spec = {"allowedNamespaces": [name], "credentialsSecretRef": {"name": name}, "extraSubnets": [cloud.open_subnet]}
    hub.api.create("AgentHostClass", name, spec={**spec, started[0]: cloud.section})
    yield lambda *arguments, **spec: Host(hub, world, *arguments, className=name, **spec)
    cloud.heal()
    hub.api.delete("AgentHostClass", name)
    world.kubectl("delete", "agenthosts", "--all", "--timeout=60s")


def machine_of(cloud, host):
    (machine,) = eventually(lambda: [found for found in cloud.machines() if found["tags"]["legation-owner"] == host.id])
    return machine


def boot(cloud, host):
    agent = Agent.booted(machine_of(cloud, host)["user_data"]).online()
    host.phase("Online")
    return agent


def test_two_hosts_share_a_nat_that_is_repaired_and_goes_with_the_last(started, cloud, in_cloud):
    cloud.throttle.owed = 3
    first, second, third = in_cloud("first"), in_cloud("second"), in_cloud("third", subnet=cloud.open_subnet)
    for host in (first, second, third):
        boot(cloud, host)
    assert [(machine_of(cloud, host)["subnet"], machine_of(cloud, host)["size"]) for host in (first, third)] == [
        (cloud.subnet, cloud.size),
        (cloud.open_subnet, cloud.size),
    ]
    status = eventually(lambda: "instanceID" in first.status and first.status)
    assert status["ranges"] == status["network"]["subnetRanges"] == ["10.20.1.0/24"]
    assert status["network"]["networkRanges"] == ([] if started[0] == "gcp" else ["10.20.0.0/16"])
    third.delete()

    cloud.fail_nat()
    first.falls_silent()
    first.phase("Offline")
    eventually(lambda: cloud.has_egress(cloud.subnet), 90)
    first.order("stop")
    first.phase("Parked")
    assert cloud.has_egress(cloud.subnet) and len(cloud.machines()) == 1
    second.delete()
    assert cloud.made() == [] and cloud.has_egress(cloud.open_subnet)


def test_a_nat_that_others_would_share_needs_the_classs_consent_and_a_running_host_keeps_its_own(
    started, hub, world, cloud, in_cloud
):
    def allow(value):
        hub.api.patch("AgentHostClass", world.namespace, {"spec": {started[0]: {"nat": {"allowShared": value}}}})
        hub.api.wait("AgentHostClass", world.namespace, "Usable" if value else "SubnetShared")

    neighbour = cloud.add_neighbour(cloud.subnet)
    host = in_cloud()
    message = host.reason("SubnetShared")
    assert neighbour in message.lower() and f"{started[0]}.nat.allowShared" in message
    eventually(lambda: "machine" not in host.record())
    assert cloud.made() == []

    allow(True)
    host.order("start")
    boot(cloud, host)
    allow(False)  # as is every class that was written before the field
    second = in_cloud("second")
    second.reason("SubnetShared")
    eventually(lambda: "machine" not in second.record())
    assert cloud.has_egress(cloud.subnet)
    cloud.fail_nat()
    host.falls_silent()
    eventually(lambda: cloud.has_egress(cloud.subnet), 90)
    host.delete()
    assert cloud.made() == []


def parked(world, in_cloud, name, **spec):
    """A host whose window is half a day away."""
    opens = times.now() + timedelta(hours=12)
    world.api.apply("ChangeWindow", "later", "test", spec={"schedule": f"0 {opens.hour} * * *", "duration": "1h"})
    return in_cloud(name, lifecycle={"type": "Window", "windowRef": {"name": "later"}}, **spec)


def test_what_would_fail_a_launch_is_named_while_the_host_is_parked(started, hub, world, cloud, in_cloud):
    def edit(**spec):
        hub.api.patch("AgentHostClass", world.namespace, {"spec": spec})

    host = parked(world, in_cloud, "shop")
    host.reason("Parked")
    large = parked(world, in_cloud, "large", size=cloud.unavailable_size, subnet=cloud.open_subnet)
    assert cloud.unavailable_size in large.reason("SizeUnavailable")
    assert hub.api.condition("AgentHostClass", world.namespace)["reason"] == "Usable"

    edit(**{started[0]: {"nat": None}})
    assert f"{started[0]}.nat" in host.reason("NoEgress") and host.status["phase"] == "Parked"
    assert "skipEgressCheck" in hub.api.wait("AgentHostClass", world.namespace, "NoEgress")["message"]
    edit(skipEgressCheck=True)
    host.reason("Parked")
    assert cloud.made() == []
    edit(skipEgressCheck=False)
    host.reason("NoEgress")
    host.order("start")  # the check may be wrong, so it locks nobody out
    boot(cloud, host)


@only_azure
def test_azure_opens_the_gateways_port_and_a_vms_whole_life_takes_few_reads(hub, world, cloud, in_cloud):
    cloud.arm.faults.add("narrow role")
    host = in_cloud()
    name = machine_of(cloud, host)["name"]
    assert cloud.has_egress(cloud.subnet, (80, 443, hub.ports["gateway"]))
    unchecked = eventually(
        lambda: (
            "skus/read" in (found := hub.api.condition("AgentHostClass", world.namespace, "SubnetReady"))["message"]
            and found
        )
    )
    assert unchecked["status"] == "True"
    for number in range(15):  # each is a reconcile
        host.api.annotate("AgentHost", "shop", "note", str(number))
        time.sleep(0.2)
    boot(cloud, host)
    host.delete()
    assert len(cloud.server.machine_reads[name]) <= 12


@only_aws
@pytest.mark.parametrize("later", [False, True], ids=["refused at once", "terminated later"])
def test_without_capacity_other_sizes_and_zones_are_tried_and_then_nothing_is_left(hub, world, cloud, in_cloud, later):
    other_zone, tried = cloud.account.other_zone_subnet, []
    spec = {"allowedSizes": ["t4g.medium", "m5.large", cloud.size], "extraSubnets": [cloud.open_subnet, other_zone]}
    hub.api.patch("AgentHostClass", world.namespace, {"spec": spec})
    in_order = [(subnet, size) for subnet in (cloud.subnet, other_zone) for size in (cloud.size, "m5.large")]
    cloud.run_out(lambda *place: tried.append(place) or True, later=later)
    host = in_cloud()
    host.phase("Error", 120)
    assert all(f"{size} in {subnet}" in host.reason("NoCapacity") for subnet, size in in_order)
    eventually(lambda: "machine" not in host.record())
    assert (tried, cloud.made()) == (in_order, [])

    cloud.run_out(lambda *place: place != in_order[2])
    host.order("start")
    boot(cloud, host)
    assert (machine_of(cloud, host)["subnet"], host.status["ranges"]) == (other_zone, ["10.20.1.0/24"])
    assert cloud.has_egress(other_zone) and not cloud.has_egress(cloud.subnet)
    host.reason("Applied", "SpecApplied")
    cloud.heal()
    host.order("stop")
    assert host.phase("Parked")["network"]["subnet"] == cloud.subnet


@only_aws
def test_a_host_is_online_only_once_its_agent_has_confined_a_runner(cloud, in_cloud):
    host = in_cloud(subnet=cloud.open_subnet)
    agent = Agent.booted(machine_of(cloud, host)["user_data"])
    eventually(lambda: agent.enrol() == 200)
    for _ in ("at its first boot", "and after a restart"):
        assert agent.poll(runnerError="The kernel needs nftables.") == 200
        assert "nftables" in host.reason("RunnerUnusable") and host.status["phase"] == "Starting"
        assert agent.poll() == 200
        host.reason("Online")


def trial(world, cloud, before_boot=lambda: None):
    """Runs `doctor --launch`, and plays the VM that it builds."""

    def play():
        (machine,) = eventually(cloud.machines)
        before_boot()
        Agent.booted(machine["user_data"]).online()

    with ThreadPoolExecutor() as threads:
        played = threads.submit(play)
        done = world.legation("doctor", "--class", world.namespace, "--launch", "--yes", "-o", "json", check=False)
        played.result()
    report = json.loads(done.stdout)
    return done.returncode, [(item["check"], item["result"]) for item in report["items"]], report


def test_doctor_builds_a_host_removes_it_and_finds_nothing_left(started, world, cloud, in_cloud):
    status, results, report = trial(world, cloud)
    assert (status, results) == (0, [(check, "ok") for check in ("class", "launch", "tags", "removal", "leaks")])
    assert report["facts"]["size"] == cloud.size and any("Online" in line for line in report["timeline"])
    assert cloud.made() == [] and world.api.list("AgentHost") == world.api.list("AgentRoute") == []


@only_aws
def test_doctor_asks_first_and_reports_a_refused_launch_and_what_is_left_behind(started, hub, world, cloud, in_cloud):
    command = "doctor", "--class", world.namespace, "--launch"
    declined = world.legation(*command, stdin="n\n", check=False)
    assert declined.returncode == 1 and f"one VM of the size {cloud.size} in {cloud.subnet}" in declined.stderr
    assert "a NAT" in declined.stderr and world.api.list("AgentHost") == []
    assert "allowedNamespaces" in world.legation(*command, "-y", "-n", "default", check=False).stderr

    cloud.refuse_create()
    refused = world.legation(*command, stdin="y\n", check=False)
    assert refused.returncode == 1 and re.search(
        r"failed +launch +Error, CloudRefused.*VcpuLimitExceeded", refused.stdout
    )
    assert cloud.made() == []

    cloud.heal()
    ours = decoded(hub.system.get("Secret", "solar-installation"))["id"]
    status, results, report = trial(world, cloud, lambda: leak_in(started, "legation-left", ours, 0))
    (left,) = cloud.account.instances()
    assert (status, results[-1]) == (1, ("leaks", "failed")) and left.id in report["items"][-1]["detail"]


@only_aws
def test_a_host_that_loses_somebody_elses_nat_is_not_given_a_shared_one_of_ours(cloud, in_cloud):
    cloud.add_neighbour(cloud.open_subnet)
    boot(cloud, host := in_cloud(subnet=cloud.open_subnet))
    route = cloud.account.default_route(cloud.open_subnet)
    cloud.account.ec2.delete_route(route.route_table.id, route.destination_cidr_block)
    time.sleep(0.5)  # the launch's answer, that no NAT is needed, is reused for so long
    host.falls_silent()
    host.reason("SubnetShared")
    assert host.status["phase"] == "Offline"
    assert [nat for nat in cloud.account.our_nats() if nat.state != "deleted"] == []


def test_a_refused_create_is_an_error_that_leaves_nothing_and_waits_for_a_start(hub, cloud, in_cloud):
    cloud.refuse_create()
    host = in_cloud()
    host.phase("Error")
    message = host.api.condition("AgentHost", "shop")["message"]
    assert "quota" in message.lower() or "limit" in message.lower()
    cloud.heal()
    eventually(lambda: "machine" not in host.record())
    assert cloud.made() == []
    host.edit(maxConcurrentRuns=1)
    host.reason("Applied", "SpecApplied")
    assert (host.status["phase"], "machine" in host.record()) == ("Error", False)
    host.order("start")
    boot(cloud, host)


def test_a_lost_reply_a_blind_cloud_and_a_restart_make_one_vm_and_lose_none(hub, cloud, in_cloud):
    cloud.lose_create_reply()
    cloud.hide()
    host = in_cloud(subnet=cloud.open_subnet)
    machine = machine_of(cloud, host)
    with hub.operator_down(gently=False):
        pass
    eventually(
        lambda: (
            sum(value for key, value in hub.metrics().items() if key[:2] == ("legation_reconciles_total", "hosts")) > 5
        )
    )
    assert cloud.machines() == [machine]
    assert host.status["phase"] == "Starting"

    host.api.delete("AgentHost", "shop")
    host.phase("Stopping")
    eventually(lambda: "code" not in host.record())
    assert Agent.booted(machine["user_data"]).enrol() == 401
    assert host.api.exists("AgentHost", "shop")
    cloud.heal()
    host.gone()
    assert cloud.made() == []


def test_a_class_shows_what_is_wrong_and_only_its_clouds_sdk_is_loaded(started, hub, world, cloud, in_cloud):
    name = world.namespace
    with hub.operator_down():
        hub.upgrade(SWEEPING)
    hub.api.wait("AgentHostClass", name, "Usable")
    eventually(lambda: hub.metrics()["legation_reconciles_total", "sweeps", "success"] > 1)
    loaded = [key[1] for key, value in hub.metrics().items() if key[0] == "legation_cloud_sdk_loaded" and value]
    assert loaded == [started[0]]

    hub.api.patch("AgentHostClass", name, {"spec": {"extraSubnets": [cloud.missing_subnet]}})
    hub.api.wait("AgentHostClass", name, "SubnetUnreadable", "SubnetReady")
    assert hub.api.condition("AgentHostClass", name, "CredentialsValid")["status"] == "True"
    assert cloud.missing_subnet.rpartition("/")[2] in in_cloud(subnet=cloud.missing_subnet).reason("SubnetUnreadable")
    cloud.reject_credentials()
    hub.api.patch("AgentHostClass", name, {"spec": {"extraSubnets": []}})
    hub.api.wait("AgentHostClass", name, "BadCredentials", "CredentialsValid")
    cloud.heal()
    hub.api.wait("AgentHostClass", name, "Usable")
    machine_of(cloud, in_cloud("real"))


@only_aws
def test_an_agent_that_never_comes_is_an_error_with_the_masked_console(hub, cloud, in_cloud):
    with hub.configured("--set=hosts.startTimeout=12s"):
        host = in_cloud()
        agent = Agent.booted(machine_of(cloud, host)["user_data"])
        cloud.set_console(f"{'booting ' * 1000}\n\x1b[31mcode {agent.code} password=hunter2\nlegation: cannot pull\n")
        assert "not online within 12s: it never enrolled. Check" in host.reason("StartTimeout")
        log = eventually(lambda: host.status["consoleLog"])
        assert log.endswith("code [masked] password=[masked]\nlegation: cannot pull\n") and len(log) == 4000
        eventually(lambda: cloud.made() == [])
        assert (host.status["phase"], agent.enrol()) == ("Error", 401)


@only_aws
def test_a_hung_cloud_holds_up_nothing_else(hub, world, cloud, in_cloud):
    host = in_cloud()
    agent = boot(cloud, host)
    cloud.hang()
    for number in range(20):
        in_cloud(f"waiting-{number}").phase("Starting")
    host.revoke()
    host.phase("Revoked")
    assert agent.poll() == 401
    Host(hub, world, "elsewhere", className="local").phase("Online")
    world.target()


@only_aws
def test_the_gateway_gives_a_booting_vm_its_registry_login_until_the_code_is_spent(hub, world, cloud, in_cloud):
    hub.api.patch("AgentTrust", "default", {"spec": {"registryCredentialsRef": {"name": f"{world.namespace}-pull"}}})
    try:
        host = in_cloud()
        host.reason("TrustNotFound")
        auths = {
            "docker.io": {"username": "u", "password": "p"},
            "unused.example.com": {"username": "u", "password": "q"},
        }
        hub.system.create(
            "Secret", f"{world.namespace}-pull", stringData={".dockerconfigjson": json.dumps({"auths": auths})}
        )
        agent = Agent.booted(machine_of(cloud, host)["user_data"])
        request = f"/v1/hosts/{host.id}/registry", b"", agent.code
        login = {"https://index.docker.io/v1/": {"auth": base64.b64encode(b"u:p").decode()}}
        assert agent.send(*request) == agent.send(*request) == (200, {"auths": login})
        assert agent.online().send(*request)[0] == 401
    finally:
        hub.api.patch("AgentTrust", "default", {"spec": {"registryCredentialsRef": None}})


@only_aws
@pytest.mark.parametrize("shown", ["by the agent", "by the boot script"])
def test_whoever_enrols_first_with_a_vms_code_is_cut_off_when_the_vm_shows_it(cloud, in_cloud, shown):
    host = in_cloud(subnet=cloud.open_subnet)
    own, first = Agent.booted(machine_of(cloud, host)["user_data"]), boot(cloud, host)
    login = f"/v1/hosts/{host.id}/registry", b"", own.code
    assert (own.enrol() if shown == "by the agent" else own.send(*login)[0], first.poll()) == (401, 401)
    assert "who could read the VM's user-data" in host.reason("CodeReused")
    eventually(lambda: cloud.made() == [])
    assert host.status["phase"] == "Error"


def leak_in(started, name, installation, age):
    kind, cloud = started
    adapter = importlib.import_module(f"legation.hosts.clouds.{kind}.hosts")
    section = getattr(Account.model_validate({kind: cloud.section}), kind)
    provider = adapter.connect(
        section, {key: value.encode() for key, value in cloud.credentials.items()}, installation, times.now
    )
    network, born = provider.describe(cloud.open_subnet), times.now() - timedelta(seconds=age)
    request = Launch(
        name, "0" * 24, "gone/host", born, cloud.size, provider.image_for(cloud.size), network, "#cloud-config\n"
    )

    def launched():
        try:
            return provider.launch(request)
        except CloudBusyError:
            return None

    eventually(launched)


def test_the_sweep_removes_only_old_leaks_of_ours_and_only_when_it_can_be_sure(started, hub, cloud, in_cloud):
    leak = partial(leak_in, started)

    def names():
        return {machine["name"] for machine in cloud.machines()}

    def sweeps(result):
        return hub.metrics().get(("legation_reconciles_total", "sweeps", result), 0)

    host = in_cloud()
    boot(cloud, host)
    ours = decoded(hub.system.get("Secret", "solar-installation"))["id"]
    spared = names() | {"legation-young", "legation-theirs"}
    with hub.operator_down():
        hub.upgrade(SWEEPING)
        leak("legation-young", ours, 60)
        leak("legation-theirs", "f" * 16, 86400)
        leak("legation-old", ours, 86400)
        cloud.fail_lists()
    eventually(lambda: sweeps("error") >= 2)
    assert names() == spared | {"legation-old"}
    cloud.heal()
    eventually(lambda: not any("legation-old" in line for line in cloud.made()) and names() == spared)
    done = sweeps("success")
    eventually(lambda: sweeps("success") > done + 2)
    assert names() == spared and cloud.has_egress(cloud.subnet)
    assert hub.metrics()["legation_leaks_found_total", started[0], "instance"] == 1


@only_aws
def test_a_place_that_a_class_has_left_is_swept_until_nothing_is_left_there(started, hub, world, cloud, in_cloud):
    def recorded():
        found = hub.system.list("ConfigMap", labelSelector="app.kubernetes.io/component=sweep-record")
        return [body for body in found if f'"{name}"' in body["data"]["place.v1.json"]]

    def events():
        return {e["reason"] for e in hub.api.within("default").list("Event") if e["involvedObject"]["name"] == name}

    name, ours = world.namespace, decoded(hub.system.get("Secret", "solar-installation"))["id"]
    host = in_cloud(subnet=cloud.open_subnet)
    boot(cloud, host)
    eventually(recorded)
    with hub.operator_down():
        hub.api.delete("AgentHostClass", name)
        hub.system.delete("Secret", name)
        leak_in(started, "legation-old", ours, 86400)
    eventually(lambda: "SweepFailed" in events())
    hub.system.create("Secret", name, stringData=cloud.credentials)
    eventually(lambda: cloud.machines() == [machine_of(cloud, host)] and "LeakFound" in events())
    assert recorded()  # its host may yet leave something behind

    leak_in(started, "legation-young", ours, 15 * 60 - 5)
    host.delete()
    eventually(lambda: not recorded())
    assert cloud.made() == []

    spec = {"allowedNamespaces": [name], "credentialsSecretRef": {"name": name}, "aws": cloud.section}
    hub.api.create("AgentHostClass", name, spec=spec)
    eventually(recorded)
    cloud.fail_lists()
    leak_in(started, "legation-left", ours, 86400)
    hub.api.patch("AgentHostClass", name, {"spec": {"aws": {"region": "us-east-1"}}})
    hub.api.wait("AgentHostClass", name, "SubnetUnreadable")
    cloud.heal()
    eventually(lambda: cloud.made() == [] and not recorded())


@only_aws
def test_a_vm_that_drops_out_of_the_lists_is_neither_failed_nor_forgotten(hub, cloud, in_cloud):
    def passes():
        return hub.metrics()["legation_reconciles_total", "hosts", "success"]

    host = in_cloud(subnet=cloud.open_subnet)
    eventually(lambda: host.status["instanceID"])
    cloud.hide()
    for phase in ("Starting", "Stopping"):
        done = passes()
        eventually(lambda done=done: passes() > done + 5)
        assert (host.status["phase"], len(cloud.machines())) == (phase, 1)
        host.order("stop")
    cloud.heal()
    host.phase("Parked")
    assert cloud.made() == []


@only_aws
def test_a_nat_is_not_kept_for_a_next_vm_that_cannot_be_launched(hub, cloud, in_cloud, tmp_path):
    agent = boot(cloud, host := in_cloud())
    (key := tmp_path / "key.pub").write_text("-----BEGIN PUBLIC KEY-----\nunused\n-----END PUBLIC KEY-----\n")
    with hub.configured(
        f"--set=hosts.images.agent={hub.registry}/missing:1", f"--set-file=hosts.signer.publicKey={key}"
    ):
        assert agent.poll(running=1) == 200
        host.order("stop")
        host.phase("Draining")
        host.order("start")
        eventually(lambda: host.record()["order"]["verb"] == "start")
        agent.poll()
        host.reason("ImageUnverified")
        eventually(lambda: cloud.made() == [])
        host.delete()


@only_aws
def test_a_nat_passes_to_the_next_vm_and_to_a_host_whose_class_builds_none(hub, world, cloud, in_cloud):
    def nat():
        return [line for line in cloud.made() if "nat-" in line]

    name, host = f"{world.namespace}-plain", in_cloud()
    agent, built = boot(cloud, host), nat()
    assert built and agent.poll(running=1) == 200
    host.order("stop")
    first = host.phase("Draining")["instanceID"]
    host.order("start")
    eventually(lambda: host.record()["order"]["verb"] == "start")
    agent.poll()
    eventually(lambda: host.status["instanceID"] != first)
    assert nat() == built

    section = {key: value for key, value in cloud.section.items() if key != "nat"}
    spec = {"allowedNamespaces": ["*"], "credentialsSecretRef": {"name": world.namespace}, "aws": section}
    hub.api.create("AgentHostClass", name, spec=spec)
    heir = Host(hub, world, "heir", className=name)
    boot(cloud, heir)
    host.delete()
    assert nat() == built
    hub.system.create("Secret", name, stringData=cloud.credentials)
    hub.api.patch(
        "AgentHostClass", name, {"spec": {"credentialsSecretRef": {"name": name}, "aws": {"instanceProfile": "new"}}}
    )
    hub.system.delete("Secret", world.namespace)
    with hub.operator_down():
        pass
    heir.delete()
    hub.api.delete("AgentHostClass", name)
    assert cloud.made() == []
