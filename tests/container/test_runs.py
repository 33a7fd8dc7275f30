"""From `legation run playbook` to real SSH: the hub, the agent in its image, and the one-shot runner."""

import json

import pytest

from tests.container.test_image import running
from tests.rig import project
from tests.rig.api import eventually
from tests.rig.hosts import Host
from tests.rig.runs import playbook
from tests.rig.world import LEGATION
from tests.rig.world import run as call


@pytest.fixture(scope="module")
def shop(engine, hub, pushed, runner_images, docker_socket, ssh_host, tmp_path_factory):
    """A namespace whose agent is Online, with a route to both of the machine's addresses."""
    world, ranges = hub.world(), [f"{ssh_host.address}/31"]
    host = Host(hub, world, ranges=ranges)
    enrolment, config = host.enrol(), tmp_path_factory.mktemp("config")
    (config / "settings.json").write_text(json.dumps(enrolment.settings | {"runnerImage": runner_images["runner"]}))
    (config / "code").write_text(enrolment.code)
    (config / "policy.yaml").write_text(json.dumps({"jobTypes": ["agent_ansible"], "ranges": ranges, "ports": [22]}))
    volumes = [f"--volume={config}:/var/lib/legation/config:ro", f"--volume={docker_socket}:/var/run/docker.sock"]
    image = f"{pushed['image']['repository']}:0.1.0"
    with running(engine, "--user=0", "--tmpfs=/var/lib/legation/state", *volumes, image, "agent", "host"):
        host.phase("Online")
        eventually(host.routes)
        yield world


def test_a_playbook_goes_from_the_cli_to_a_machine_that_only_the_agents_runner_reaches(shop, ssh_host, tmp_path):
    login = {"username": ssh_host.user, "ssh-privatekey": ssh_host.private_key, "known_hosts": ssh_host.known_hosts}
    shop.api.create("Secret", "ssh", stringData=login)
    tasks = {"raw": "echo I am $(id -un) on $(hostname)", "register": "me"}, {"debug": {"var": "me.stdout"}}
    (file := tmp_path / "site.yml").write_text(playbook(*tasks, connection="ssh"))
    flags = ["--hosts", ssh_host.address, "--secret=ssh", "--name=me", "-n", shop.namespace]
    assert "I am ops on target" in shop.legation("run", "playbook", file, *flags).stdout
    status = shop.api.get("AgentRun", "me")["status"]
    assert (status["executor"], status["recap"][0]["ok"]) == ("shop", 2)


def test_a_project_gives_ansible_playbooks_recap_over_ssh_and_its_runner_reaches_only_its_hosts(
    shop, ssh_host, agent_network, tmp_path
):
    world, host = shop, ssh_host
    files = project.shop(host.address, host.other_address, f"ansible_user={host.user}")
    folder = project.checkout(tmp_path / "checkout", files)
    known_hosts = host.known_hosts.replace(host.address, f"{host.address},{host.other_address}")
    (tmp_path / "known_hosts").write_text(known_hosts)
    (key := tmp_path / "key").touch(0o600)
    key.write_text(host.private_key)
    login = [
        f"--private-key={key}",
        f"--ssh-common-args=-o UserKnownHostsFile={tmp_path}/known_hosts -o ControlPath=none",
    ]
    theirs = project.ansible_playbook(
        folder, "site.yml", *project.FLAGS, *login, "-e", "root=/tmp/theirs", prefix=agent_network.prefix
    )

    world.api.create("Secret", "key", stringData={"ssh-privatekey": host.private_key, "known_hosts": known_hosts})
    world.api.create("Secret", "vault", stringData=project.VAULTS)
    command = [*LEGATION, "run", "playbook", "--secret=key", "--vault-secret=vault", "-n", world.namespace]
    call(*command, "site.yml", *project.FLAGS, "-e", "root=/tmp/ours", "--name=site", env=world.env, cwd=folder)
    status = world.api.get("AgentRun", "site")["status"]
    assert (status["executor"], project.counts(status["recap"])) == ("shop", theirs)
    assert theirs["web-01"]["changed"] == 3 and theirs["db-01"]["ok"] == 2

    probes = [
        {"wait_for": {"host": address, "port": 22, "timeout": 2}} for address in (host.address, host.other_address)
    ]
    (folder / "probe.yml").write_text(playbook(*probes))  # on the runner itself
    done = call(
        *command,
        "probe.yml",
        *project.FLAGS[:2],
        "-l",
        "web-01",
        "--agent=shop",
        env=world.env,
        cwd=folder,
        check=False,
    )
    assert f"Timeout when waiting for {host.other_address}:22" in done.stderr and "ok=1" in done.stdout, done
