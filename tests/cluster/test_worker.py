"""Runs on the hub's worker, as Jobs that find the gateway by its Service's name."""

from legation.api.login import Login
from tests.rig.api import eventually
from tests.rig.nodes import PATIENCE, ready_pods
from tests.rig.runs import Run, ansible, playbook

WORKER = "solar-worker"


def test_a_playbook_runs_in_a_job_whose_pod_then_goes(hub, world):
    worker = hub.api.within(WORKER)
    say = [{"command": "cat /etc/hostname", "register": "name"}, {"debug": {"msg": "on {{ name.stdout }}"}}]
    wait = {"name": "held", "raw": "until [ -e /tmp/go ]; do sleep 0.1; done"}
    run = Run(world, **ansible("192.0.2.1", playbook=playbook(*say, wait)))
    (pod,) = ready_pods(worker, 1)
    name, (owner,) = pod["metadata"]["name"], pod["metadata"]["ownerReferences"]
    assert (owner["kind"], owner["name"]) == ("Job", f"legation-run-{run.id}")
    assert "--via=https://solar-gateway.legation-system.svc:" in " ".join(pod["spec"]["containers"][0]["args"])

    eventually(lambda: "TASK [held]" in run.output(), PATIENCE)
    hub.hub.kubectl("exec", f"--namespace={WORKER}", name, "--", "touch", "/tmp/go")
    assert f"on {name}" in run.succeeds() and run.status["executor"] == "hub-worker"
    eventually(lambda: not worker.list("Job") and not worker.list("Pod"), PATIENCE)


def test_kubernetes_work_reaches_the_second_cluster(hub, world):
    there = hub.cluster.within(world.namespace)
    there.create("Namespace", world.namespace)
    there.create("ServiceAccount", "admin")
    account = f"--serviceaccount={world.namespace}:admin"
    hub.target.kubectl("create", "rolebinding", "admin", "-n", world.namespace, "--clusterrole=admin", account)
    token = hub.target.kubectl("create", "token", "admin", "-n", world.namespace).strip()
    login = Login(hub.target.url_for_pods, hub.target.ca.read_text(), token).kubeconfig().decode()
    world.api.create("Secret", "admin", stringData={"kubeconfig": login})
    world.target("shop", access={"adminLoginSecretRef": {"name": "admin"}})

    # The module's client is Python's, which on its own refuses this cluster's CA.
    note = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "note", "namespace": world.namespace}}
    work = {"targetRef": {"name": "shop"}, "playbook": playbook({"kubernetes.core.k8s": {"definition": note}})}
    run = Run(world, kubernetes=work)
    run.ended(PATIENCE)
    assert "changed=1" in run.succeeds() and there.exists("ConfigMap", "note")
