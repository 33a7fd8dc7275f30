"""The operator's user-data, exactly as a cloud is given it, on a machine with real cloud-init, systemd and dockerd."""

import json
import shutil
from pathlib import Path

import pytest

from legation.hosts import userdata
from legation.hosts.machines import console_tail
from tests.boot.conftest import HUB
from tests.rig import netns
from tests.rig.api import eventually
from tests.rig.hosts import Host
from tests.rig.machine import disk
from tests.rig.registries import PASSWORD
from tests.rig.runs import Run, ansible, playbook

SERVER, NEIGHBOUR = "172.17.0.5", "172.17.1.5"  # where Docker's bridge would be
BOOT_SECONDS = 300
KERNEL_SETTINGS = [
    Path("/proc/sys", name)
    for name in ("kernel/pid_max", "kernel/keys/root_maxkeys", "fs/file-max", "net/ipv4/ip_forward")
]


@pytest.fixture
def server(engine, build_settings, network, tmp_path):
    """It is behind a router, as in another subnet, so Docker does not see that its range is in use."""
    (folder := tmp_path / "sshd").mkdir()
    with netns.sshd(engine, build_settings["BASE_IMAGE"], folder, network) as host:
        host.network.ip(*(f"address add {address}/32 dev lo" for address in (SERVER, NEIGHBOUR)))
        network.ip(f"route add 172.16.0.0/12 via {host.address}")
        yield host


def run_playbook(world, server, name):
    """Returns what the server said, and which places the runner could connect to."""
    known_hosts = server.known_hosts.replace(server.address, SERVER)
    login = {"username": server.user, "ssh-privatekey": server.private_key, "known_hosts": known_hosts}
    world.api.apply("Secret", "ssh", "test", stringData=login)
    places = [f"{SERVER}/22", f"{SERVER}/{server.other_port}", f"{NEIGHBOUR}/22", world.gateway]
    probe = "timeout 5 bash -c 'exec </dev/tcp/{{ item }}' && echo reached {{ item }}; true"
    text = playbook(
        {"command": "hostname", "register": "me"},
        {"shell": probe, "delegate_to": "localhost", "loop": places, "register": "probes"},
        {"debug": {"msg": "<{{ me.stdout }} {{ probes.results | map(attribute='stdout') | join }}>"}},
        connection="ssh",
    )
    output = Run(world, name, **ansible(SERVER, playbook=text, credentialsSecretRef={"name": "ssh"})).succeeds()
    return output.partition("<")[2].partition(">")[0]


def upgrade(host, releases, name, version, **images):
    releases.publish(name, f"{version}-test", **images)  # as a pre-release, which no other host starts from
    done = host.world.legation("host", "upgrade", host.name, "--to", name, "-n", host.world.namespace, check=False)
    return done.returncode, done.stdout + done.stderr


def test_a_new_vm_installs_docker_attests_works_reboots_upgrades_and_is_revoked(
    hub, releases, in_cloud, machine, server
):
    world, settings = hub.world(), [path.read_text() for path in KERNEL_SETTINGS]
    world.gateway = f"{HUB}/{hub.ports['gateway']}"
    with hub.configured("--set=hosts.upgrades.timeout=20s"):
        cloud, host = in_cloud("gcp"), Host(hub, world, className="gcp", ranges=["172.17.0.0/24"])
        machine.launch(eventually(cloud.machines)[0]["user_data"])
        assert host.phase("Online", BOOT_SECONDS)["identity"] == "JoinToken"
        assert "io.containerd.snapshotter" in machine.run("docker", "info")
        assert run_playbook(world, server, "first") == f"target reached {SERVER}/22"

        instance, boot, containers = host.status["instanceID"], host.status["bootID"], machine.containers()
        machine.reboot()
        eventually(lambda: host.status["bootID"] != boot, BOOT_SECONDS)
        assert (host.phase("Online")["instanceID"], machine.containers()) == (instance, containers)
        assert machine.console.count("legation: pulling") == 3

        good, runner = releases.derived("--label=upgraded=yes"), releases.images["runner"]
        assert upgrade(host, releases, "good", "1.1.0", agent=good, runner=runner)[0] == 0
        eventually(lambda: machine.containers() == containers | {"legation-agent": good})
        unsigned = releases.derived("--label=signed=no", signed=False)
        status, message = upgrade(host, releases, "unsigned", "1.2.0", agent=unsigned, runner=runner)
        assert status == 1 and "not verified" in message, message
        status, message = upgrade(
            host, releases, "broken", "1.3.0", agent=releases.derived("--entrypoint=false"), runner=runner
        )
        assert status == 1 and "not online within" in message, message
        eventually(lambda: machine.containers() == containers | {"legation-agent": good})
        assert run_playbook(world, server, "second") == f"target reached {SERVER}/22"

        waiting = Run(world, "long", **ansible(SERVER, playbook=playbook({"command": "sleep 600"})))
        eventually(lambda: len(machine.containers()) == len(containers) + 1)
        host.revoke()  # the fake's VM goes, and this machine stays on, as one would that somebody has taken over
        eventually(lambda: machine.containers().keys() == containers.keys())
        assert waiting.ended()[0] == "Failed" and "keyID" not in host.phase("Revoked")
        eventually(lambda: cloud.made() == [])
        host.delete()
    assert PASSWORD not in machine.console and [path.read_text() for path in KERNEL_SETTINGS] == settings


def test_an_image_with_docker_says_why_it_cannot_pull_and_then_enrols_by_code_and_follows_the_hubs_trust(
    hub, releases, in_cloud, machine, monkeypatch
):
    def trust(certificates):
        hub.api.patch("AgentTrust", "default", {"spec": {"trustedCertsRef": certificates and {"name": certificates}}})

    world, link = hub.world(), machine.root / f"etc/docker/certs.d/{releases.registry}/legation.crt"
    disk.apt(machine.root, "install", "docker.io")
    (units := machine.root / "etc/systemd/system").joinpath("amazon-ssm-agent.service").write_text(
        "[Service]\nExecStart=sleep infinity\n[Install]\nWantedBy=multi-user.target\n"
    )
    (units / "multi-user.target.wants/amazon-ssm-agent.service").symlink_to("../amazon-ssm-agent.service")
    monkeypatch.setenv("SSL_CERT_FILE", str(releases.ca))  # to the hub it is now a public CA, and later to the machine
    trust(None)
    with hub.configured("--set=spire.enabled=false"):
        cloud, host = in_cloud("aws"), Host(hub, world, className="aws", ranges=["172.17.0.0/24"])
        machine.launch(eventually(cloud.machines)[0]["user_data"])
        eventually(lambda: "legation: failed at line" in machine.console, BOOT_SECONDS)
        assert "certificate signed by unknown authority" in console_tail(machine.console)
        assert machine.run("systemctl", "is-active", "amazon-ssm-agent", check=False) == "inactive\n"
        assert (
            json.loads(machine.run("docker", "network", "inspect", "bridge"))[0]["IPAM"]["Config"][0]["Subnet"]
            == "192.0.2.0/24"
        )

        shutil.copy(releases.ca, machine.root / "usr/local/share/ca-certificates")
        machine.run("sh", "-c", "update-ca-certificates && systemctl restart docker")
        key = host.phase("Online", BOOT_SECONDS)["keyID"]
        assert host.status["identity"] == "EnrolmentCode" and not link.is_symlink()

        # As the first release's boot script leaves a host that has no CA. It watched no file.
        machine.run("systemctl", "stop", "legation@certificates.path")
        machine.run("install", "--owner=65532", "/dev/null", trusted := "/var/lib/legation/state/trusted.crt")
        link.parent.mkdir(parents=True)
        link.symlink_to(trusted)
        pull = "docker", "--config=/var/lib/legation/docker", "pull", "--quiet", releases.images["runner"]
        assert not machine.run(*pull, check=False)
        machine.run("docker", "restart", "legation-agent")
        eventually(lambda: machine.run(*pull, check=False))
        link.unlink()
        machine.run("systemctl", "start", "legation@certificates.path")

        trust("roots")
        eventually(link.is_symlink)
        trust(None)
        eventually(lambda: not link.is_symlink())
        trust("roots")

        # Only a registry of the cloud's gets this timer, and its login would call the metadata service.
        timer, text = userdata._RENEW_LOGINS
        (units / timer).write_text(text.replace("4m", "1s"))
        for _ in range(2):
            (shared := machine.root / "var/lib/legation/logins/config.json").unlink()
            machine.run("systemctl", "start", timer)
            eventually(shared.exists)

        boot = host.status["bootID"]
        machine.reboot()
        eventually(lambda: host.status["bootID"] != boot, BOOT_SECONDS)
        assert host.phase("Online")["keyID"] == key and "lgc_" not in machine.console
        host.delete()
        assert cloud.made() == []
