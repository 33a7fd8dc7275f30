"""The real boot script and Docker's real client, from a private registry to an enrolled agent in a container."""

import contextlib
import json
import os
import shutil
import subprocess

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from legation.hosts import userdata
from legation.protocol.policy import Policy
from legation.sandbox.processes import Processes
from tests.rig import clouds
from tests.rig.agent_releases import Releases
from tests.rig.api import eventually
from tests.rig.guard import needs
from tests.rig.hosts import Agent, Host
from tests.rig.registries import PASSWORD, USER, private_registry
from tests.rig.world import run

_CONTAINERS_CONF = """
[containers]
default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]
"""


class Machine:
    """A folder for its `/`, a Docker-compatible daemon with a store of its own, and a `sleep` that the test ends."""

    def __init__(self, engine, folder, open_registry):
        self.root, self._processes = folder / "root", Processes(folder)
        self.engine = [
            *engine,
            f"--root={folder / 'storage'}",
            f"--runroot={folder / 'rr'}",
            f"--tmpdir={folder / 'pt'}",
            "--storage-opt=overlay.skip_mount_home=true",  # or a mount outlives the test
        ]
        (folder / "containers.conf").write_text(_CONTAINERS_CONF)
        (folder / ".config/containers").mkdir(parents=True)
        (folder / ".config/containers/certs.d").symlink_to(self.root / "etc/docker/certs.d")
        (tools := folder / "bin").mkdir()
        (tools / "sleep").write_text(
            '#!/bin/sh\n[ "$1" = 120 ] || exec /bin/sleep "$1"\n'
            'echo "$1" >"$HOME/slept"\nuntil [ -e "$HOME/wake" ]; do /bin/sleep 0.1; done\n'
        )
        # The gateway is on loopback, which a container on a bridge would not reach.
        adapted = 'case $* in *--network*) ;; create*|run*) v=$1; shift; set -- "$v" --network=host "$@";; esac'
        (tools / "docker").write_text(f'#!/bin/sh\n{adapted}\nexec {shutil.which("docker")} "$@"\n')
        for tool in tools.iterdir():
            tool.chmod(0o755)
        self.folder, socket = folder, folder / "d.sock"
        (folder / ".config/containers/registries.conf").write_text(
            f'[[registry]]\nlocation = "{open_registry}"\ninsecure = true\n'
        )
        self.env = os.environ | {
            "HOME": str(folder),
            "PATH": f"{tools}:{os.environ['PATH']}",
            "CONTAINERS_CONF": str(folder / "containers.conf"),
            "CONTAINERS_REGISTRIES_CONF": str(folder / ".config/containers/registries.conf"),
            "DOCKER_HOST": f"unix://{socket}",
            "LEGATION_DOCKER_SOCKET": str(socket),
            "LEGATION_ROOT": str(self.root),
            "LEGATION_HOME": str(self.root / "var/lib/legation"),
        }
        self._processes.start("docker", [*self.engine, "system", "service", "--time=0", f"unix://{socket}"], self.env)
        self._processes.wait_until("docker", socket.exists)
        socket.chmod(0o660)  # as dockerd makes it

    def cloud_init(self, user_data):
        for path, (content, mode) in userdata.files_in(user_data).items():
            (file := self.root / path.lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)
            file.chmod(mode)

    def boot(self):
        """What the systemd unit runs."""
        unit = (self.root / "etc/systemd/system/legation-boot.service").read_text()
        shell, script = unit.partition("ExecStart=")[2].splitlines()[0].split()
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen([shell, f"{self.root}{script}"], env=self.env, **options)

    def docker(self, *arguments, **options):
        return run("docker", *arguments, env=self.env, **options).stdout

    def containers(self):
        """The image of each, by its name. Only one that is running counts as having one."""
        found = json.loads(self.docker("inspect", *self.docker("ps", "--all", "--quiet").split()))
        return {each["Name"].lstrip("/"): each["State"]["Running"] and each["Config"]["Image"] for each in found}

    def wipe(self):
        """All but its layers, which are slow to unpack. A pull still has to ask the registry."""
        (self.folder / "wake").touch()
        run(*self.engine, "rm", "--all", "--force", "--time=0", env=self.env, check=False)
        shutil.rmtree(self.root, ignore_errors=True)

    def close(self):
        run(*self.engine, "rmi", "--all", "--force", env=self.env, check=False)
        self._processes.stop("docker")


@pytest.fixture(scope="module")
def daemon(engine, hub, tmp_path_factory):
    needs(engine[0] == "podman" and shutil.which("docker"), "Podman and Docker's client, for the boot script")
    with contextlib.closing(Machine(engine, tmp_path_factory.mktemp("vm"), hub.registry)) as made:
        yield made


@pytest.fixture
def machine(daemon):
    for mark in ("wake", "slept"):
        (daemon.folder / mark).unlink(missing_ok=True)
    yield daemon
    daemon.wipe()


@pytest.fixture(scope="module")
def releases(hub, pushed, spire_image, tmp_path_factory):
    """The images in a registry with a private CA and a login, as the newest AgentRelease."""
    with private_registry(folder := tmp_path_factory.mktemp("private"), "basic") as (registry, ca):
        made = Releases(hub, f"{registry}/legation", folder, ca)
        made.crane("auth", "login", registry, f"--username={USER}", "--password-stdin", stdin=PASSWORD)
        made.crane("copy", "{repository}@{digest}".format(**pushed["image"]), f"{registry}/legation:1")
        image = f"{registry}/legation@{pushed['image']['digest']}"
        made.sign(image)
        hub.system.apply("ConfigMap", "roots", "test", data={"registry.crt": ca.read_text()})
        hub.system.apply(
            "Secret",
            "pull",
            "test",
            stringData={
                ".dockerconfigjson": json.dumps({"auths": {registry: {"username": USER, "password": PASSWORD}}})
            },
        )
        hub.api.patch(
            "AgentTrust",
            "default",
            {"spec": {"trustedCertsRef": {"name": "roots"}, "registryCredentialsRef": {"name": "pull"}}},
        )
        made.publish("v1", "1.0.0", agent=image, runner=image, spireAgent=spire_image)
        yield made
        hub.api.delete("AgentRelease", "v1")


def settings_of(machine):
    found = json.loads(machine.docker("inspect", "legation-agent"))[0]
    kept = "GroupAdd", "NetworkMode", "RestartPolicy", "ReadonlyRootfs", "CapDrop", "SecurityOpt", "Tmpfs", "PidsLimit"
    mounts = {(mount["Source"], mount["Destination"], mount["RW"]) for mount in found["Mounts"]}
    return found["Config"]["User"], mounts, {key: found["HostConfig"][key] for key in kept}


def upgrade(host, releases, machine):
    """To an image that works, and then to one that does not."""
    before, settings = machine.containers(), settings_of(machine)
    good, broken = releases.derived("--label=upgraded=yes"), releases.derived("--entrypoint=sh,-c,sleep 5")
    # As pre-releases, which no other test's host starts from.
    for name, image, reason in (("good", good, "UpToDate"), ("bad", broken, "UpgradeFailed")):
        releases.publish(name, f"1.{1 + (name == 'bad')}.0-test", agent=image, runner=good)
        host.edit(agentReleaseRef={"name": name})

        def ended():
            found = next((each for each in host.status["conditions"] if each["type"] == "Upgraded"), {})
            return found.get("reason") in ("UpToDate", "UpgradeFailed") and name in found["message"] and found  # noqa: B023

        condition = eventually(ended, 120)
        assert (condition["reason"], host.status["release"]) == (reason, "good"), condition["message"]
        eventually(lambda: not (machine.root / "var/lib/legation/updater/swap.v1.json").exists())
        assert (machine.containers(), settings_of(machine)) == (before | {"legation-agent": good}, settings)
    assert "not online within" in condition["message"]


@pytest.mark.parametrize("identity", ["EnrolmentCode", "JoinToken"])
def test_the_boot_script_brings_an_agent_online_and_is_safe_at_every_later_boot(
    hub, releases, machine, tmp_path_factory, identity
):
    world, attests = hub.world(), identity == "JoinToken"
    setting = "spire.requireAttestation=true,hosts.upgrades.timeout=15s" if attests else "spire.enabled=false"
    with clouds.start("gcp", tmp_path_factory.mktemp("gcp")) as cloud, hub.configured(f"--set={setting}"):
        hub.system.apply("Secret", "cloud", "test", stringData=cloud.credentials)
        hub.api.create(
            "AgentHostClass",
            "cloud",
            spec={"allowedNamespaces": ["*"], "credentialsSecretRef": {"name": "cloud"}, "gcp": cloud.section},
        )
        host = Host(hub, world, className="cloud")
        user_data = eventually(cloud.machines)[0]["user_data"]
        machine.cloud_init(user_data)
        home = machine.root / "var/lib/legation"
        # So nothing here calls a metadata service.
        assert (home / "boot/logins").read_text().split()[:-1] == ["gateway"] * (not attests)
        assert not attests or 'NodeAttestor "join_token"' in (home / "spire/agent.conf").read_text()

        script = machine.boot()
        eventually(lambda: (machine.folder / "slept").exists() or script.poll() is not None, 240)
        assert script.poll() is None, script.stdout.read()
        key = host.phase("Online", 60)["keyID"]
        host.reason("Online")
        assert (host.status["identity"], (home / "config/code").exists()) == (identity, not attests)
        if attests:
            assert not (home / "spire/token").exists() and not list(home.glob("state/keys*"))
            data = (home / "spire/data").stat()
            assert (data.st_uid, data.st_mode & 0o777, any((home / "spire/data").glob("keys.json"))) == (
                65531,
                0o700,
                True,
            )
        (machine.folder / "wake").touch()
        console = script.communicate(timeout=60)[0]
        assert (script.returncode, (home / "config/code").exists()) == (0, False), console
        assert (
            ("through SPIRE" if attests else "Enrolled") in console
            and "lgc_" not in console
            and PASSWORD not in console
        )
        probe = "import socket; socket.socket(socket.AF_UNIX).connect('/var/run/docker.sock')"
        assert ("legation-updater" in machine.containers()) == attests
        if attests:
            upgrade(host, releases, machine)
        machine.docker("exec", "legation-agent", "python3", "-c", probe)
        container = machine.docker("inspect", "--format={{.Id}}", "legation-agent")

        for runs_cloud_init_again in (False, True):
            machine.docker("stop", "legation-agent", *["legation-spire", "legation-updater"] * attests)
            host.falls_silent()
            host.phase("Offline")
            if runs_cloud_init_again:
                machine.cloud_init(user_data)
            script = machine.boot()
            console = script.communicate(timeout=120)[0]
            assert (script.returncode, "pulling" in console, (home / "config/code").exists()) == (0, False, False), (
                console
            )
            assert (host.phase("Online", 60)["keyID"] == key, (home / "spire/token").exists()) == (not attests, False)
        assert machine.docker("inspect", "--format={{.Id}}", "legation-agent") == container
        host.delete()
        hub.api.delete("AgentHostClass", "cloud")
        assert cloud.made() == []


def test_what_legation_host_enrol_prints_starts_a_self_hosted_agent_that_migrate_moves_to_spire(
    hub, pushed, spire_image, machine
):
    world, image = hub.world(), "{repository}@{digest}".format(**pushed["image"])
    images = {"agent": image, "runner": pushed["hosts"]["images"]["runner"], "spireAgent": spire_image}
    hub.api.apply("AgentRelease", "v2", "test", spec={"version": "2.0.0", "images": images})
    host = Host(hub, world, ranges=["192.168.0.0/20"])
    script = world.legation("host", "enrol", "shop", "-n", world.namespace).stdout
    example = "".join(line[4:] for line in script.splitlines(keepends=True) if line.startswith("#   "))
    (config := machine.root / "var/lib/legation/config").mkdir(parents=True)
    (config / "policy.yaml").write_text(example)
    run("sh", stdin=script, env=machine.env)
    host.api.wait("AgentHost", "shop", "Online", timeout=60)
    (machine.folder / "wake").touch()
    eventually(lambda: not (config / "code").exists())

    old = Agent(json.loads((config / "settings.json").read_text()), "")
    signing = json.loads((state := config.parent / "state/keys.v1.json").read_text())["current"]["signing"]
    old.key = Ed25519PrivateKey.from_private_bytes(bytes.fromhex(signing))
    script = world.legation("host", "migrate", "shop", "-n", world.namespace).stdout
    hub.api.delete("AgentRelease", "v2")
    assert (old.poll(), list(machine.containers())) == (200, ["legation-agent"])
    example = "".join(line[4:] for line in script.splitlines(keepends=True) if line.startswith("#   "))
    (config / "policy.yaml").write_text(example)
    assert Policy.read(config / "policy.yaml").upgrades.repository == pushed["image"]["repository"]
    run("sh", stdin=script, env=machine.env)
    eventually(lambda: host.phase("Online")["identity"] == "JoinToken", 60)
    assert (old.poll(), state.exists(), (config.parent / "spire/token").exists()) == (401, False, False)
    assert machine.containers()["legation-updater"]
    assert "already" in world.legation("host", "migrate", "shop", "-n", world.namespace, check=False).stderr
