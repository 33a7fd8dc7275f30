"""The one-shot container, over real SSH to a machine in a network namespace."""

import asyncio
import json
import socket
import sys

import pytest

from legation.agent.execution import ContainerEngine, Limits, addresses, container, execute
from legation.errors import Failure
from legation.protocol import work
from legation.protocol.policy import KubernetesPolicy, Policy
from legation.protocol.verdict import Verdict
from legation.runner import confinement
from tests.rig import containers
from tests.rig.api import eventually
from tests.rig.runner import play, tree
from tests.rig.world import run

PROBE = """
import json, os, socket, subprocess, sys
def answers(address, port):
    try:
        return socket.create_connection((address, port), 5).recv(3) == b"SSH"
    except ConnectionRefusedError:
        return False
status = dict(line.split(":") for line in open("/proc/self/status") if line.startswith(("Cap", "NoNewPrivs")))
flushed = subprocess.run(["/usr/sbin/nft", "flush", "ruleset"], capture_output=True, text=True).stderr
seen = [answers(place.split("/")[0], int(place.split("/")[1])) for place in sys.argv[1:]]
print("user", os.getuid(), *(int(value, 16) for value in status.values()), "not permitted" in flushed, "sees", *seen)
"""


@pytest.fixture
def listed(engine):
    return lambda: run(*engine, "ps", "--all", "--quiet", f"--filter=label={container.LABEL}").stdout.split()


@pytest.fixture
async def carry_out(docker_socket, runner_images, ssh_host, listed):
    host, policy = ssh_host, Policy.standard([f"{ssh_host.address}/32", "169.254.0.0/16"])

    async def start(files, output=None, *, name=host.address, checking=True, runner=None, **given):
        inventory = work.Inventory(hosts=(name,), host_key_checking=checking)
        job = work.Job(
            id="1" * 24, type=work.ANSIBLE, timeout=120, inventory=inventory, play=work.Play(path="site.yml")
        )
        credentials = work.Credentials(**{"username": host.user, "known_hosts": host.known_hosts, **given})
        output, limits = [] if output is None else output, Limits(policy, Verdict(), allow_loopback=False)
        result = await execute(job, credentials, tree(files), engine=runner or ready, limits=limits, emit=output.append)
        return result, "".join(output)

    async with ContainerEngine(runner_images["runner"], docker_socket) as ready:
        yield start
    assert listed() == []


async def test_a_playbook_runs_by_key_and_reaches_only_what_the_policy_lists(
    carry_out, ssh_host, agent_network, monkeypatch
):
    host, lookup = ssh_host, socket.getaddrinfo
    places = [(host.address, host.port), (host.address, host.other_port), (host.other_address, host.port)]
    assert all(agent_network.greeting(*place).startswith("SSH") for place in places)
    monkeypatch.setattr(socket, "getaddrinfo", lambda name, *rest, **more: lookup(host.address, *rest, **more))
    probe = ["python3", "probe.py", *(f"{address}/{port}" for address, port in places)]
    files = play(
        {"command": "id", "become": True, "register": "remote"},
        {"command": {"argv": probe}, "delegate_to": "localhost", "register": "local"},
        {"debug": {"msg": "{{ remote.stdout }} {{ local.stdout }} {{ lookup('file', ansible_ssh_private_key_file) }}"}},
        connection="ssh",
    )
    result, output = await carry_out(
        files | {"probe.py": PROBE},
        name="web.test",  # which the container could not resolve
        known_hosts=host.known_hosts.replace(host.address, "web.test"),
        private_key="\ufeff" + host.private_key.strip().replace("\n", "\r\n"),
        become_password=host.password,
    )
    assert [(entry.host, entry.ok) for entry in result.recap] == [("web.test", 3)], (result, output)
    assert "uid=0(root)" in output and "user 65532 0 0 0 0 0 1 True sees True False False" in output
    assert "BEGIN OPENSSH" in output and host.private_key.splitlines()[2] not in output


async def test_a_password_works_and_a_wrong_or_unknown_host_key_fails_unless_unchecked(carry_out, ssh_host):
    files = play({"raw": "echo I am $USER", "register": "said"}, {"debug": {"var": "said.stdout"}}, connection="ssh")
    wrong = f"{ssh_host.address} ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAI{'A' * 43}"
    for known_hosts, login in ((wrong, "private_key"), ("", "password")):
        result, output = await carry_out(files, known_hosts=known_hosts, **{login: getattr(ssh_host, login)})
        assert result.reason == "HostsUnreachable" and "the Secret's known_hosts" in result.message, output
    result, output = await carry_out(files, password=ssh_host.password, known_hosts=wrong, checking=False)
    assert result.succeeded and "I am ops" in output, output


async def test_the_container_is_confined_holds_no_secret_and_goes_when_cancelled(carry_out, engine, listed):
    output = []
    running = asyncio.create_task(carry_out(play({"raw": "sleep 99"}), output, password="not-in-the-config"))
    await asyncio.to_thread(eventually, lambda: "TASK" in "".join(output) or running.done(), 60)
    (found,) = json.loads(text := run(*engine, "inspect", *listed()).stdout)
    given = found["HostConfig"]
    assert "not-in-the-config" not in text and found["Mounts"] == []
    assert (given["ReadonlyRootfs"], given["LogConfig"]["Type"]) == (True, "none")
    assert (given["Memory"], given["PidsLimit"], given["NanoCpus"] > 0) == (container.MEMORY, container.PIDS, True)
    rules = run("nsenter", f"--target={found['State']['Pid']}", "--net", "nft", "list", "ruleset").stdout
    refusing, _, allowing = rules.partition("tcp dport { 22, 5985, 5986 } accept")
    refused = "".join(line for line in refusing.splitlines() if line.endswith("goto refuse"))
    assert allowing and "policy drop" in rules and "dport 53" not in rules
    for denied in ("169.254.0.0/16", "168.63.129.16", "100.100.100.200", "127.0.0.0/8", "fd00:ec2::/32", "fe80::/10"):
        assert denied in refused
    running.cancel()
    await asyncio.wait([running], timeout=10)
    assert running.cancelled()


async def test_nothing_runs_if_the_firewall_cannot_be_loaded(carry_out, docker_socket, runner_images, monkeypatch):
    def without_the_right(*given):
        (made := config(*given))["HostConfig"]["CapAdd"].remove("NET_ADMIN")
        return made

    config = container._config
    monkeypatch.setattr(container, "_config", without_the_right)
    result, output = await carry_out(play({"debug": None}))
    assert (result.reason, output) == ("RunnerFailed", "") and "firewall did not load" in result.message
    with pytest.raises(Failure, match="the kernel needs nftables"):
        await ContainerEngine(runner_images["runner"], docker_socket).check()


async def test_a_missing_image_is_named(carry_out, docker_socket):
    result, _ = await carry_out(play(), runner=ContainerEngine("127.0.0.1:1/absent:1", docker_socket))
    assert result.reason == "RunnerFailed" and "absent:1" in result.message


async def test_steps_and_playbooks_run_in_the_verified_image(docker_socket, runner_images, ssh_host):
    """No cluster is in reach, so helm gets as far as finding that sshd speaks no TLS."""
    signer = {"publicKey": "-----BEGIN PUBLIC KEY-----"}
    k8s = KubernetesPolicy(image=runner_images["kubernetes"], signer=signer, ports=(ssh_host.other_port,))
    limits = Limits(Policy.standard([], k8s), Verdict(subject=k8s.signer.vouching_for(k8s.image), passed=True), False)
    step, endpoint = {"helmUninstall": {"release": "a", "namespace": "b"}}, f"{ssh_host.address}:{ssh_host.other_port}"
    job = work.Job(id="3" * 24, type=work.KUBERNETES, timeout=60, steps=[step], endpoint=f"https://{endpoint}")
    async with ContainerEngine("unused", docker_socket) as ready:
        result = await execute(job, work.Credentials(token="the-token"), b"", engine=ready, limits=limits, emit=print)
        job, files = (
            job.model_copy(update={"steps": (), "play": work.Play(path="site.yml")}),
            play({"command": "helm list"}),
        )
        played = await execute(
            job, work.Credentials(token="the-token"), tree(files), engine=ready, limits=limits, emit=print
        )
    assert result.reason == "StepFailed" and "TLS handshake" in result.message, result
    assert played.reason == "PlaybookFailed" and "TLS handshake" in played.failures[0].message, played


async def test_a_container_ends_with_its_agent_and_the_next_agent_removes_any_other(
    engine, docker_socket, runner_images, listed
):
    script = f"""
import asyncio, os
from legation.agent.execution import ContainerEngine, engine
from legation.runner.plan import Network
plan = b'{{"files": {{}}, "playbook": null, "commands": [{{"heading": "wait", "arguments": ["sleep", "99"]}}]}}\\n'
launch = engine.Launch("2" * 24, plan, Network(denied=[], ranges=[], ports=[], dns=True, loopback=False), None)
asyncio.run(ContainerEngine({runner_images["runner"]!r}, {docker_socket!r}).run(launch, lambda _: os._exit(7), print))
"""
    assert run(sys.executable, "-c", script, check=False).returncode == 7
    eventually(lambda: not listed(), 15)
    flags = [f"--label={container.LABEL}=old", "--network=none", *containers.LIMITS]
    run(*engine, "create", *flags, runner_images["runner"])
    async with ContainerEngine(runner_images["runner"], docker_socket):
        assert listed() == []


def test_the_rules_hold_for_ipv6_and_open_only_dns_to_a_resolver(agent_network, ssh_host):
    """In the agent's namespace, since a container's default network has no IPv6."""
    host, nft = ssh_host, [*agent_network.prefix, "nft"]

    def reached(ranges, denied=()):
        every = [*map(str, addresses.DENIED), *denied]
        network = {"denied": every, "ranges": ranges, "ports": [22], "dns": True, "loopback": False}
        run(*nft, "-f", "-", stdin=confinement.rules(network, [host.other_address]))
        try:
            assert f"ip daddr {host.other_address} udp dport 53 accept" in run(*nft, "list table inet legation").stdout
            return [bool(agent_network.greeting(*place)) for place in places]
        finally:
            run(*nft, "delete table inet legation")

    places = [(host.address6, 22), (host.address6, host.other_port), (host.other_address, 22)]
    assert all(agent_network.greeting(*place) for place in places)
    assert reached(["::/0", host.address6]) == [True, False, False]
    assert reached([host.address]) == [False, False, False]
    assert reached(["::/0", "0.0.0.0/0"], [host.address6, host.other_address]) == [False, False, False]


async def test_an_inventorys_host_that_has_only_a_name_keeps_it_and_is_reached_at_the_checked_address(
    docker_socket, runner_images, ssh_host, monkeypatch
):
    host, lookup = ssh_host, socket.getaddrinfo
    monkeypatch.setattr(
        socket,
        "getaddrinfo",
        lambda name, *rest, **more: lookup({"web.test": host.address}.get(name, ""), *rest, **more),
    )
    listed = [{"name": name, "address": name, "port": host.other_port} for name in ("web.test", "gone.test")]
    source = {"inline": f"web.test:{host.other_port}\ngone.test:{host.other_port}\n"}
    inventory = work.Inventory(hosts=(), source=source, listed=listed)
    job = work.Job(id="4" * 24, type=work.ANSIBLE, timeout=120, inventory=inventory, play=work.Play(path="site.yml"))
    task = {"shell": "echo $(id -un) at {{ ansible_host }}", "become": True, "register": "said"}
    content = tree(play(task, {"debug": {"var": "said.stdout"}}, connection="ssh"))
    known_hosts = host.known_hosts.replace(host.address, f"[web.test]:{host.other_port}")
    login = work.Credentials(
        username=host.user, password=host.password, become_password=host.password, known_hosts=known_hosts
    )
    policy = Policy(job_types=[work.ANSIBLE], ranges=[f"{host.address}/32"], ports=[host.other_port])
    async with ContainerEngine(runner_images["runner"], docker_socket) as ready:
        output, limits = [], Limits(policy, Verdict(), allow_loopback=False)
        result = await execute(job, login, content, engine=ready, limits=limits, emit=output.append)
    assert "root at web.test" in "".join(output), output
    assert [(one.host, one.ok, one.unreachable) for one in result.recap] == [("gone.test", 0, 1), ("web.test", 2, 0)]
