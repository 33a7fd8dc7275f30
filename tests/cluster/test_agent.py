"""The cluster agent as a pod that Flux installed, on a cluster that reaches the hub over the network."""

from prometheus_client.parser import text_string_to_metric_families

from tests.rig import scenarios
from tests.rig.api import eventually
from tests.rig.nodes import PATIENCE, ready_pods, restarts

HOME = "legation-agent"


def reports(hub, pod):
    path = f"/api/v1/namespaces/{HOME}/pods/{pod['metadata']['name']}:8080/proxy/metrics"
    families = text_string_to_metric_families(hub.target.kubectl("get", f"--raw={path}"))
    samples = (sample for family in families for sample in family.samples)
    return {
        sample.labels["result"]: sample.value for sample in samples if sample.name == "legation_agent_reports_total"
    }


def test_the_pod_reports_the_real_node_and_its_workloads(hub, edge):
    report, (node,) = edge.api.get("TargetReport", "edge")["spec"], hub.cluster.list("Node")
    assert report["capacity"]["nodeCount"] == 1
    assert report["capacity"]["allocatable"]["pods"] == node["status"]["allocatable"]["pods"]
    eventually(lambda: f"{HOME}/agent" in edge.api.get("TargetReport", "edge")["spec"]["workloads"])


def test_a_rotation_fails_no_request_and_a_revocation_cuts_the_same_pod_off(hub, edge):
    there, first = hub.cluster.within(HOME), edge.token()
    (pod,) = ready_pods(there, 1)

    second = edge.rotate(2)
    scenarios.reports_with(edge, second)
    eventually(lambda: edge.serials() == [2] and edge.answer_to(first) == 401)
    taken = reports(hub, pod)["success"]
    eventually(lambda: reports(hub, pod)["success"] > taken)
    assert reports(hub, pod)["failure"] == 0

    edge.revoke()
    eventually(lambda: edge.answer_to(second) in (401, 403))
    edge.api.wait("Target", "edge", "HeartbeatMissed", "AgentConnected", PATIENCE)
    eventually(lambda: not there.get("Secret", "agent-kubeconfig")["data"]["kubeconfig"], PATIENCE)

    edge.lift()
    third = edge.token(serial=3)
    scenarios.reports_with(edge, third)
    assert [edge.answer_to(token) for token in (first, second, third)] == [401, 401, 200]
    (after,) = ready_pods(there, 1)
    assert (after["metadata"]["uid"], restarts([after])) == (pod["metadata"]["uid"], 0)
