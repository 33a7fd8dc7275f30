"""Real helm, kubectl and cosign: through an attested agent, and through the hub's worker in its place."""

import json

import pytest

from legation import bundled
from legation.api.login import Login
from legation.sandbox.local import UPDATER_PREFIX
from tests.rig import signing
from tests.rig.api import eventually, refused
from tests.rig.hosts import Host
from tests.rig.runs import Run, playbook
from tests.rig.world import run

READY = "KubernetesReady"


@pytest.fixture
def release(hub, world, tripwire, tmp_path):
    """Makes an AgentRelease whose Kubernetes image is signed by its signer or by another key, or only attested."""
    signing.install(tripwire)
    (other := tmp_path / "other").mkdir()
    ours, theirs = signing.key_pair(tmp_path), signing.key_pair(other)
    signing.sign(agent := signing.push_image(f"{hub.registry}/{world.namespace}/agent:1"), ours)

    def make(name, signed_by):
        image = signing.push_image(f"{hub.registry}/{world.namespace}/{name}:1")
        if signed_by:
            signing.sign(image, {"us": ours, "them": theirs}[signed_by])
        else:
            signing.attest(image, ours)
        images = {"agent": agent, "runner": agent, "kubernetes": image}
        spec = {"version": "0.0.1-test", "images": images, "signer": ours.signer.wire()}
        hub.api.create("AgentRelease", name := f"{world.namespace}-{name}", spec=spec)
        return {"name": name}

    return make


def work(world, name, *steps, **spec):
    return Run(world, name, kubernetes={"targetRef": {"name": "shop"}, "steps": steps}, **spec)


def note(world, name):
    return {
        "manifests": [
            {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "namespace": world.namespace}}
        ]
    }


def test_a_chart_is_installed_through_an_attested_agent_and_through_the_worker_once_that_is_offline(
    hub, world, release, tmp_path
):
    there = hub.cluster.within(world.namespace)
    run("helm", "package", bundled.CHARTS / "legation-agent", "-d", tmp_path, env=world.env)
    run("helm", "push", *tmp_path.glob("*.tgz"), f"oci://{hub.registry}/work", "--plain-http", env=world.env)
    chart = {"chart": f"oci://{hub.registry}/work/legation-agent", "version": "0.1.0", "plainHTTP": True}
    where = {"release": "demo", "namespace": world.namespace}
    hosts = {
        name: Host(hub, world, name, className="local", allowKubernetesWork=True, agentReleaseRef=release(name, signer))
        for name, signer in (("good", "us"), ("forged", "them"))
    }
    Host(hub, world, "rack", allowKubernetesWork=True)
    access = {"managed": {"className": "local", "cluster": "target"}, "executorRef": {"name": "good"}}
    world.target("shop", access=access)

    install = {"helmUpgrade": where | chart | {"values": {"logLevel": "debug"}}}
    first = work(world, "first", install, {"apply": note(world, "one")})  # while the agent is still starting
    assert "in place of" not in first.succeeds() and first.status["executor"] == "good"
    assert "--log-level=debug" in json.dumps(there.get("Deployment", "demo")) and there.exists("ConfigMap", "one")
    ask = {"command": "kubectl auth whoami", "register": "me"}, {"debug": {"var": "me.stdout"}}
    played = Run(world, "played", kubernetes={"targetRef": {"name": "shop"}, "playbook": playbook(*ask)})
    assert f"legation-runs:legation-run-{played.id}" in played.succeeds() and played.status["executor"] == "good"
    policy = (hosts["good"].home() / "config/policy.yaml").read_text()
    assert "agent_k8s" in policy and "@sha256:" in policy and "6443" in policy
    assert not [
        file for file in hosts["good"].home().rglob("*") if file.is_file() and b"eyJhbGciOiJSUz" in file.read_bytes()
    ]

    hosts["forged"].reason("ImageUnverified", READY)
    listed = json.loads(world.legation("target", "executors", "shop", "-n", world.namespace, "-ojson").stdout)["items"]
    assert [(entry["name"], entry["qualifies"], (entry["reason"] or "")[:35]) for entry in listed] == [
        ("forged", False, "The Kubernetes image's signature di"),
        ("good", True, ""),
        ("rack", False, "The operator did not build its mach"),
    ]
    unverified = work(world, "unverified", {"delete": note(world, "one")}, agentHostRef={"name": "forged"})
    assert "in place of AgentHost forged. The Kubernetes image's signature did not verify" in unverified.succeeds()
    assert not there.exists("ConfigMap", "one")

    hosts["good"].edit(allowKubernetesWork=False)
    hosts["good"].phase("Online")
    assert "allowKubernetesWork is off" in work(world, "off", {"helmUninstall": where}).succeeds()
    assert not there.exists("Deployment", "demo")

    hosts["good"].edit(allowKubernetesWork=True)
    hosts["good"].process().suspend()
    hosts["good"].falls_silent()
    hosts["good"].phase("Offline")
    offline = work(world, "offline", install)
    assert "in place of AgentHost good. It is Offline" in offline.succeeds()
    assert offline.status["executor"] == "hub-worker" and there.exists("Deployment", "demo")
    assert "eyJ" not in json.dumps([world.api.list(kind) for kind in ("AgentRun", "ConfigMap", "Event")])
    hub.target.helm("uninstall", "demo", "-n", world.namespace)


def test_an_image_with_no_signer_keeps_the_work_off_for_that_start(hub, world):
    host = Host(hub, world, className="local", allowKubernetesWork=True)
    assert "has no signer" in host.reason("OffForThisStart", READY)
    name = eventually(lambda: host.status["instanceID"])
    assert "k8s" not in (host.home() / "config/policy.yaml").read_text()
    assert hub.processes.find(UPDATER_PREFIX + name) is None


def test_an_image_that_is_only_attested_keeps_the_work_off_whatever_the_updater_would_say(hub, world, release):
    host = Host(hub, world, className="local", allowKubernetesWork=True, agentReleaseRef=release("scanned", None))
    assert "only an attestation" in host.reason("OffForThisStart", READY)


def test_on_premises_the_worker_plays_against_the_cluster_that_was_booked(hub, world):
    there = hub.cluster.within(world.namespace)
    there.create("Namespace", world.namespace)
    there.create("ServiceAccount", "admin")
    token = hub.target.kubectl("create", "token", "admin", "-n", world.namespace).strip()
    login = Login(hub.target.url, hub.target.ca.read_text(), token).kubeconfig().decode()
    world.api.create("Secret", "admin", stringData={"kubeconfig": login})
    access = {"adminLoginSecretRef": {"name": "admin"}}
    refused(
        403,
        "`get` on it",
        world.user("tenant", ("create administer", "targets")).create,
        "Target",
        "a",
        spec={"access": access},
    )
    world.target("shop", access=access)

    ask = {"command": "kubectl auth whoami", "register": "me"}
    show = {"debug": {"msg": "{{ me.stdout }} {{ lookup('file', lookup('env', 'KUBECONFIG')) }}"}}
    output = Run(world, kubernetes={"targetRef": {"name": "shop"}, "playbook": playbook(ask, show)}).succeeds()
    assert f"serviceaccount:{world.namespace}:admin" in output and token[-40:] not in output

    world.api.create("ChangeWindow", "window", spec={"schedule": "0 0 29 2 *", "duration": "1m"})
    booked = work(world, "booked", {"apply": note(world, "late")}, windowRef={"name": "window"})
    booked.reason("Booked")
    world.api.patch("Secret", "admin", {"stringData": {"kubeconfig": login.replace(hub.target.url, hub.hub.url)}})
    world.api.patch("ChangeWindow", "window", {"spec": {"schedule": "* * * * *", "duration": "1h"}})
    assert booked.ended() == ("Failed", "ClusterChanged")
