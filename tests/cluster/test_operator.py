"""The operator's chart as pods."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from legation.errors import Failure
from legation.sandbox.hub import NAMESPACE, RELEASE
from tests.rig import clouds, containers
from tests.rig.api import GROUP, eventually, refused
from tests.rig.hosts import Host
from tests.rig.nodes import PATIENCE, ready_pods, restarts

OPERATORS = f"app.kubernetes.io/instance={RELEASE}"
ENFORCE = "pod-security.kubernetes.io/enforce"
# What the kernel says of the container, and not what its manifest asked for.
_INSPECT = """
python3 -c 'import sys; print("%d.%d" % sys.version_info[:2])'
id -u
grep -E '^(CapEff|NoNewPrivs|Seccomp):' /proc/1/status
cat /sys/fs/cgroup/memory.max 2>/dev/null || cat /sys/fs/cgroup/memory/memory.limit_in_bytes
touch /opt/file 2>&1 | grep -o Read-only
"""


def refuses_a_bad_release(world):
    bad = {"annotations": {f"{GROUP}/target-credential": "yes"}}
    refused(400, 'must be "true"', world.api.create, "Release", "a", bad, spec={"componentVersionRef": {"name": "a"}})


def test_two_restricted_replicas_run_within_their_limits_and_answer_through_the_service(hub, world):
    assert hub.api.get("Namespace", NAMESPACE)["metadata"]["labels"][ENFORCE] == "restricted"
    pods = ready_pods(hub.system, 2, OPERATORS)
    assert restarts(pods) == 0
    for pod in pods:
        said = hub.hub.kubectl("exec", f"--namespace={NAMESPACE}", pod["metadata"]["name"], "--", "sh", "-c", _INSPECT)
        confined = ["CapEff:", "0" * 16, "NoNewPrivs:", "1", "Seccomp:", "2"]
        assert said.split() == [containers.PYTHON, "65532", *confined, str(2**30), "Read-only"]
    holder = hub.system.get("Lease", RELEASE)["spec"]["holderIdentity"]
    assert sum(holder.startswith(pod["metadata"]["name"]) for pod in pods) == 1

    webhooks = hub.api.get("ValidatingWebhookConfiguration", RELEASE)["webhooks"]
    assert {webhook["clientConfig"]["service"]["name"] for webhook in webhooks} == {RELEASE}
    refuses_a_bad_release(world)
    assert world.answer_to(world.target()) == 200


def test_a_rolling_upgrade_refuses_no_apply(hub, world):
    before, token, done = ready_pods(hub.system, 2, OPERATORS), world.target(), threading.Event()

    def keep_applying():
        """Each goes through the webhook. A refusal is an exception."""
        api, count = world.api.within(world.namespace), 0
        while not done.wait(0.1) and count < 5000:
            count += 1
            api.apply("Registry", "busy", "kubectl", spec={"hostname": hub.registry, "repositoryPrefix": f"p{count}"})
        return count

    with ThreadPoolExecutor(1) as background:
        applies = background.submit(keep_applying)
        try:
            hub.upgrade("--set=controller.podAnnotations.rolled=once")
            gone = {pod["metadata"]["name"] for pod in before}
            eventually(lambda: not gone & set(hub.system.names("Pod")), PATIENCE)
        finally:
            done.set()
    assert applies.result() > 10
    assert restarts(ready_pods(hub.system, 2, OPERATORS)) == 0
    assert world.token() == token and world.answer_to(world.rotate(2)) == 200


def test_on_the_hosts_network_the_webhook_answers_and_an_upgrade_on_one_node_finishes(hub, world):
    hub.api.patch("Namespace", NAMESPACE, {"metadata": {"labels": {ENFORCE: "privileged"}}})
    try:
        hub.upgrade("--set=controller.hostNetwork=true,controller.replicas=1")
        hub.upgrade("--set=controller.podAnnotations.rolled=twice")
        (pod,) = ready_pods(hub.system, 1, OPERATORS)
        assert pod["status"]["podIP"] == hub.hub.network.address
        hub.start_operator()
        refuses_a_bad_release(world)
    finally:
        hub.upgrade("--set=controller.hostNetwork=false,controller.replicas=2")
        hub.api.patch("Namespace", NAMESPACE, {"metadata": {"labels": {ENFORCE: "restricted"}}})
        hub.start_operator()


def test_an_uninstall_is_refused_until_the_last_vm_is_gone(hub, world, tmp_path):
    def helm(*arguments):
        return hub.hub.helm(*arguments, f"--namespace={NAMESPACE}")

    pods, name = ready_pods(hub.system, 2, OPERATORS), world.namespace
    with clouds.start("aws", tmp_path) as aws, hub.lending(int(aws.section["endpointURL"].rpartition(":")[2])):
        hub.system.create("Secret", name, stringData=aws.credentials)
        spec = {"allowedNamespaces": [name], "credentialsSecretRef": {"name": name}, "aws": aws.section}
        hub.api.create("AgentHostClass", name, spec=spec)
        host = Host(hub, world, className=name)
        eventually(aws.machines, PATIENCE)

        with pytest.raises(Failure, match=f"AgentHosts running: {name}/shop"):
            helm("uninstall", RELEASE)
        assert json.loads(helm("status", RELEASE, "--output=json"))["info"]["status"] == "deployed"
        after = ready_pods(hub.system, 2, OPERATORS)
        assert [pod["metadata"]["uid"] for pod in after] == [pod["metadata"]["uid"] for pod in pods]
        assert restarts(after) == 0  # the cloud's SDK fits in the memory limit

        world.kubectl("delete", "agenthost", host.name, f"--timeout={PATIENCE}s")
        assert aws.made() == []
        hub.api.delete("AgentHostClass", name)

    (values := tmp_path / "values.json").write_text(helm("get", "values", RELEASE, "--output=json"))
    eventually(lambda: not hub.system.get("ConfigMap", f"{RELEASE}-machines")["data"]["hosts"])
    helm("uninstall", RELEASE)
    eventually(lambda: not hub.system.list("Pod", labelSelector=OPERATORS), PATIENCE)
    helm("install", RELEASE, *hub.chart, f"--values={values}")
    hub.start_operator()
