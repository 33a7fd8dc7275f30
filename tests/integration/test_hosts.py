"""The life of a host, with the real agent as a process of the class `local`."""

import time
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from legation import __version__
from legation.api import times
from legation.sandbox.local import LocalCloud
from tests.rig.api import GROUP, eventually
from tests.rig.hosts import Host, moment, open_window

LOCAL = {"cloud": "local", "region": "local"}
DIGEST = "sha256:" + "1" * 64


def windowed(before="0s", after="0s", name="window"):
    return {"type": "Window", "windowRef": {"name": name}, "startBefore": before, "keepAfter": after}


def test_always_is_up_on_creation_down_on_stop_and_up_again_on_start(hub, world):
    host = Host(hub, world, className="local", ranges=["10.20.0.0/16", "fd00::/64"])
    first = host.phase("Online")
    world.kubectl("wait", "--for=condition=Ready", "agenthost/shop")
    assert (first["identity"], first["agentVersion"]) == ("EnrolmentCode", __version__)
    assert first["settingsDigest"] == eventually(
        lambda: hub.api.get("AgentTrust", "default")["status"]["settingsDigest"]
    )
    policy = host.home() / "config/policy.yaml"
    assert yaml.safe_load(policy.read_text()) == {
        "jobTypes": ["agent_ansible"],
        "ranges": ["10.20.0.0/16", "fd00::/64"],
        "ports": [22, 5985, 5986],
    }
    assert policy.stat().st_mode & 0o222 == 0
    thief, routes = host.thief(), eventually(lambda: "network" in (found := host.routes())["fd00::/64"] and found)
    assert "code" not in host.record()
    assert (
        thief.code
        not in world.kubectl("get", "legation,events,leases,configmaps", "-A", "-o=json").stdout
        + hub.processes.log("operator").read_text()
    )
    eventually(
        lambda: (
            hub.metrics()["legation_hosts", "Online"] >= 1
            and hub.metrics()["legation_host_vm_seconds_total", "local", "local"] > 0
        )
    )
    assert hub.metrics()["legation_host_time_to_online_seconds_count", "local"] >= 1

    host.order("stop")
    parked = host.phase("Parked")
    assert not {"instanceID", "keyID"} & parked.keys()
    assert (host.process(first["instanceID"]), thief.poll(), host.routes()) == (None, 401, routes)
    eventually(lambda: "finalizers" not in world.api.get("AgentHost", "shop")["metadata"])
    host.order("start", "stop")
    hub.wait_until_idle()
    assert host.status["phase"] == "Parked"
    host.order("start")
    second = host.phase("Online")
    assert second["instanceID"] != first["instanceID"] and second["keyID"] != first["keyID"]
    eventually(lambda: {"Starting", "Online", "Stopping", "Parked"} <= set(world.events("shop")))

    host.delete()
    assert (host.process(second["instanceID"]), host.routes()) == (None, {})


def test_a_settled_host_costs_no_write_but_its_heartbeat_and_outlives_the_operator(hub, world):
    host = Host(hub, world, className="local")
    before = host.phase("Online")
    assert before["ranges"] == before["network"]["subnetRanges"] == ["127.0.0.0/8"]
    hub.wait_until_idle()
    writes, record, status = hub.writes(world.namespace), host.record(), host.status
    with hub.operator_down(gently=False):
        pass
    same = {"settingsDigest": status["settingsDigest"], "version": __version__, "boot": status["bootID"]}
    assert host.thief().poll(**same) == 200
    hub.wait_until_idle()
    assert (hub.writes(world.namespace), host.record(), host.status) == (writes, record, status)


def test_a_host_keeps_its_identity_across_a_reboot_and_rotates_it_in_place(hub, world):
    host = Host(hub, world, className="local")
    before, old = host.phase("Online"), host.thief()
    with hub.operator_down():  # it would take the silent process for a lost VM
        host.power_off()
        (host.home() / "config/code").unlink()
        host.falls_silent()
        LocalCloud(hub.directory).boot(before["instanceID"])
    eventually(lambda: hub.system.get("Lease", f"legation-host-{host.id}")["spec"]["renewTime"] > "2021")
    assert host.phase("Online")["keyID"] == before["keyID"]

    process = host.process()
    host.order("rotate-agent-credential")
    eventually(lambda: host.status["keyID"] != before["keyID"])
    assert (host.status["phase"], host.process(), old.poll()) == ("Online", process, 401)
    rotated = host.status["keyID"]
    hub.wait_until_idle()
    assert host.status["keyID"] == rotated


def test_revoking_cuts_off_and_takes_down_and_lifting_builds_anew(hub, world):
    host = Host(hub, world, className="local")
    first, thief = host.phase("Online"), host.thief()
    assert thief.poll(running=1) == 200
    host.revoke()
    host.phase("Revoked")
    assert thief.poll() in (401, 403)
    eventually(lambda: host.process(first["instanceID"]) is None)
    assert any(
        entry["manager"] == "legation" and entry["operation"] == "Apply"
        for entry in world.api.get("AgentHost", "shop")["metadata"]["managedFields"]
    )
    host.order("start")
    hub.wait_until_idle()
    assert (host.status["phase"], "machine" in host.record()) == ("Revoked", False)
    host.revoke(None)
    second, thief = host.phase("Online"), host.thief()

    operator = hub.processes.find("operator")
    operator.suspend()
    try:
        host.revoke()
        host.revoke(None)
    finally:
        operator.resume()
    eventually(lambda: host.status["keyID"] != second["keyID"])
    assert (thief.poll(), thief.enrol()) == (401, 401)


def test_a_lost_vm_is_replaced(hub, world):
    host = Host(hub, world, className="local")
    first = host.phase("Online")
    host.power_off()
    host.falls_silent()
    eventually(lambda: host.phase("Online")["instanceID"] != first["instanceID"])


def test_changes_wait_for_the_next_start(hub, world):
    host = Host(hub, world, className="local", ranges=["10.1.0.0/16"])
    first = host.phase("Online")
    host.edit(ranges=["10.2.0.0/16"], size="bigger", maxConcurrentRuns=4)
    assert "size, ranges, maxConcurrentRuns" in host.reason("PendingRestart", "SpecApplied")
    assert (host.status["instanceID"], host.status["ranges"], list(host.routes())) == (
        first["instanceID"],
        ["10.1.0.0/16"],
        ["10.1.0.0/16"],
    )
    host.order("stop")
    host.phase("Parked")
    host.order("start")
    host.phase("Online")
    host.reason("Applied", "SpecApplied")
    assert (
        list(host.routes())
        == yaml.safe_load((host.home() / "config/policy.yaml").read_text())["ranges"]
        == ["10.2.0.0/16"]
    )
    assert host.record()["machine"]["blueprint"]["maxConcurrentRuns"] == 4


def test_until_parks_and_then_behaves_as_always(hub, world):
    until = times.stamp(times.now() + timedelta(hours=1))
    host = Host(hub, world, className="local", lifecycle={"type": "Until", "until": until})
    assert host.phase("Online")["nextDown"] == until
    host.edit(lifecycle={"until": times.stamp(times.now() + timedelta(seconds=2))})
    host.phase("Parked")
    host.order("start")
    assert "nextDown" not in host.phase("Online")


def test_a_window_launches_ahead_drains_after_and_parks(hub, world):
    start = (datetime.now(UTC) + timedelta(minutes=10)).replace(second=0, microsecond=0)
    world.api.create(
        "ChangeWindow", "window", spec={"schedule": f"{start.minute} {start.hour} * * *", "duration": "1h"}
    )
    lead = int(start.timestamp() - time.time()) - 5
    host = Host(hub, world, className="local", lifecycle=windowed(f"{lead}s", "15m"))
    status = eventually(lambda: "nextDown" in host.status and host.status)
    assert moment(status["nextDown"]) == start.timestamp() + 75 * 60
    host.phase("Online")
    assert moment(host.record()["machine"]["createdAt"]) >= start.timestamp() - lead
    upcoming = world.api.get("ChangeWindow", "window")["status"]["upcoming"]
    assert [(moment(entry["start"]), moment(entry["end"])) for entry in upcoming] == [
        (start.timestamp() + day * 86400, start.timestamp() + day * 86400 + 3600) for day in range(5)
    ]

    end = open_window(world, 3, "closing")
    host.edit(lifecycle=windowed(after="8s", name="closing"))
    instance = host.phase("Draining")["instanceID"]
    assert moment(host.status["nextDown"]) == end + 8
    assert host.thief().poll(running=1) == 200  # a job does not keep it past that
    assert moment(host.phase("Parked")["nextUp"]) > end + 86000
    assert time.time() >= end + 8 and host.process(instance) is None


def test_by_hand_in_and_ahead_of_a_window(hub, world):
    end = open_window(world, 3600)
    host = Host(hub, world, className="local", lifecycle=windowed("20m", "15m"))
    host.phase("Online")
    host.order("stop")
    assert moment(host.phase("Parked")["nextUp"]) > end
    with hub.operator_down(gently=False):
        world.api.patch("AgentHost", "shop", {"status": None}, "status")
    host.phase("Parked")

    world.api.create(
        "ChangeWindow", "later", spec={"schedule": f"0 {(datetime.now(UTC).hour + 12) % 24} * * *", "duration": "1h"}
    )
    host.edit(lifecycle=windowed("20m", "15m", "later"))
    host.order("start")
    closes = moment(eventually(lambda: world.api.get("ChangeWindow", "later")["status"]["upcoming"])[0]["end"])
    assert moment(host.phase("Online")["nextDown"]) == closes + 15 * 60


def test_a_launch_missed_while_the_operator_was_down_is_caught_up_only_in_an_open_window(hub, world):
    for name in ("open", "closed"):
        world.api.create("ChangeWindow", name, spec={"schedule": "0 0 29 2 *", "duration": "1s"})
    hosts = {
        name: Host(hub, world, name, className="local", lifecycle=windowed(after="1h", name=name))
        for name in ("open", "closed")
    }
    ago = datetime.now(UTC) - timedelta(minutes=5)
    operator = hub.system.get("Lease", "solar")
    hub.system.patch(
        "Lease", "solar", {"spec": {"holderIdentity": "somebody-else"}}
    )  # admission goes on; reconciling stops
    eventually(lambda: hub.metrics()["legation_leader",] == 0)
    for name, duration in (("open", "1h"), ("closed", "1m")):
        world.api.patch(
            "ChangeWindow", name, {"spec": {"schedule": f"{ago.minute} {ago.hour} * * *", "duration": duration}}
        )
    assert hosts["open"].status["phase"] == "Parked"
    hub.system.patch("Lease", "solar", {"spec": {"holderIdentity": operator["spec"]["holderIdentity"]}})
    hosts["open"].phase("Online")
    assert (hosts["closed"].status["phase"], "machine" in hosts["closed"].record()) == ("Parked", False)


def test_a_broken_window_affects_only_its_own_hosts_and_forgets_no_vm(hub, world):
    stranded = Host(hub, world, "stranded", className="local", lifecycle=windowed(name="missing"))
    stranded.reason("WindowNotFound")
    open_window(world, 3600)
    host = Host(hub, world, className="local", lifecycle=windowed())
    instance = host.phase("Online")["instanceID"]
    end = open_window(world, 10)
    eventually(lambda: moment(host.status["nextDown"]) == end)
    world.api.delete("ChangeWindow", "window")
    host.reason("WindowNotFound")
    host.phase("Parked")
    assert time.time() >= end and host.process(instance) is None
    open_window(world, 3600, "missing")
    instance = stranded.phase("Online")["instanceID"]
    stranded.edit(lifecycle={"type": "Always", "windowRef": None})
    eventually(lambda: "nextDown" not in stranded.status)
    stranded.edit(lifecycle=windowed(name="not-applied-yet"))
    stranded.reason("WindowNotFound")
    hub.wait_until_idle()
    assert stranded.process(instance)


@pytest.mark.parametrize("job", ["ends", "goes on"])
def test_a_stop_waits_for_running_jobs_for_at_most_keep_after(hub, world, job):
    host = Host(hub, world, className="local", lifecycle={"keepAfter": "1h" if job == "ends" else "10s"})
    host.phase("Online")
    busy = host.thief()
    host.process().suspend()  # the test speaks for it from here on
    assert busy.poll(running=1) == 200
    host.order("stop")
    deadline = moment(host.phase("Draining")["nextDown"])
    # Once it has reported that it is idle, its key may go before it is answered.
    assert busy.poll(running=0) in (200, 401) if job == "ends" else busy.poll(running=1) == 200
    host.phase("Parked")
    assert (time.time() >= deadline) == (job == "goes on")


def test_the_newest_agent_release_is_used_unless_one_is_named(hub, world):
    def images(host):
        host.phase("Online")
        return (host.home() / "boot/images").read_text().split()

    own = [f"legation:{__version__}", f"legation-runner:{__version__}"]
    assert images(Host(hub, world, "default", className="local")) == own
    versions = ("0.9.0", "0.10.0", "0.11.0-rc.1")
    try:
        for version in versions:
            hub.api.create(
                "AgentRelease",
                f"v{version}",
                spec={"version": version, "images": {"agent": f"example.com/a:{version}@{DIGEST}"}},
            )
        named = Host(hub, world, "named", className="local", agentReleaseRef={"name": "v0.11.0-rc.1"})
        assert images(named)[0] == f"example.com/a:0.11.0-rc.1@{DIGEST}"
        assert images(Host(hub, world, className="local")) == [f"example.com/a:0.10.0@{DIGEST}", own[1]]
        Host(hub, world, "waiting", className="local", agentReleaseRef={"name": "none"}).reason("AgentReleaseNotFound")
    finally:
        world.kubectl("delete", "agentreleases", "--all")


def test_routes_are_skipped_narrowed_and_left_to_people(hub, world):
    def theirs(name, range, location=None):
        world.api.create(
            "AgentRoute", name, spec={"range": range, "agentHostRef": {"name": "other"}, "location": location}
        )

    theirs("here", "10.1.0.0/16", LOCAL)
    theirs("on-premises", "10.2.0.0/16")
    theirs("another-network", "10.3.0.0/16", {**LOCAL, "network": "elsewhere"})
    ranges = [f"10.{number}.0.0/16" for number in (1, 2, 3, 4)]
    host = Host(
        hub, world, metadata={"annotations": {f"{GROUP}/stop": "from the start"}}, className="local", ranges=ranges
    )
    assert "10.1.0.0/16 already has the AgentRoute here" in host.reason("RangesSkipped", "RoutesReady")
    assert host.routes() == dict.fromkeys(ranges[1:], LOCAL)

    (edited,) = (
        route["metadata"]["name"] for route in world.api.list("AgentRoute") if route["spec"]["range"] == ranges[3]
    )
    world.api.patch("AgentRoute", edited, {"spec": {"range": "10.4.8.0/24"}})
    world.api.create("AgentRoute", "added", spec={"range": "192.168.0.0/24", "agentHostRef": {"name": "shop"}})
    world.api.delete("AgentRoute", "here")
    host.order("start")
    narrowed = {entry: {**LOCAL, "network": "loopback"} for entry in ranges[:3]}
    eventually(lambda: host.routes() == {**narrowed, "10.4.8.0/24": LOCAL, "192.168.0.0/24": None})
    host.edit(createRoutes=False)
    eventually(lambda: host.routes() == {"10.4.8.0/24": LOCAL, "192.168.0.0/24": None})
    host.delete()
    assert sorted(world.api.names("AgentRoute")) == ["added", "another-network", "on-premises"]


def test_a_vm_goes_with_its_namespace_or_when_its_finalizer_is_taken_away(hub, new_world):
    doomed, forced = (Host(hub, new_world(), ".".join(["a" * 60] * 4), className="local") for _ in range(2))
    instances = [host.phase("Online")["instanceID"] for host in (doomed, forced)]
    with hub.operator_down():
        hub.api.delete("Namespace", doomed.world.namespace)
        forced.api.patch("AgentHost", forced.name, {"metadata": {"finalizers": None}})
        forced.api.delete("AgentHost", forced.name)
        assert doomed.process(instances[0]) and doomed.api.exists("AgentHost", doomed.name)
    for host, instance in zip((doomed, forced), instances, strict=True):
        host.gone()
        assert host.process(instance) is None
