"""A write that the API server refuses becomes a condition and an event, and clears once it is allowed."""

import contextlib

from tests.rig.api import eventually
from tests.rig.changes import Shop
from tests.rig.hosts import Host
from tests.rig.runs import ansible, at

POLICIES = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolic"


@contextlib.contextmanager
def refusing(hub, api, kind, probe):
    """A policy against making any object of this kind in the namespace of `api`."""
    name, plural = f"no-{api.namespace}", api.path(kind).rpartition("/")[2]
    rule = {"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["CREATE"], "resources": [plural]}
    check = {"expression": f"request.namespace != '{api.namespace}'", "message": "not this week"}
    spec = {"matchConstraints": {"resourceRules": [rule]}, "validations": [check]}
    hub.api.call("POST", f"{POLICIES}ies", {"metadata": {"name": name}, "spec": spec})
    binding = {"metadata": {"name": name}, "spec": {"policyName": name, "validationActions": ["Deny"]}}
    hub.api.call("POST", f"{POLICIES}ybindings", binding)
    try:
        eventually(lambda: api.status_of("POST", f"{api.path(kind)}?dryRun=All", probe) == 422)
        yield
    finally:
        for suffix in ("ybindings", "ies"):
            hub.api.call("DELETE", f"{POLICIES}{suffix}/{name}")


def shows_the_refusal(world, kind, name):
    assert "not this week" in world.api.wait(kind, name, "APIRefused")["message"]
    assert world.api.condition(kind, name, "Reconciling")["status"] == "True"
    selector = f"involvedObject.kind={kind},reason=APIRefused,type=Warning"
    assert "not this week" in eventually(lambda: world.api.list("Event", fieldSelector=selector))[0]["message"]


def test_a_host_a_run_and_a_change_whose_records_are_refused(hub, world):
    shop = Shop(hub, world)
    shop.switch_on(loginSecretRef=shop.save("changes"))
    with refusing(hub, hub.system, "Secret", {"metadata": {"name": "probe"}}):
        world.api.create("AgentHost", "shop", spec={})
        world.api.create("AgentRun", "run", spec={"runAt": at(600), **ansible("192.0.2.1")})
        spec = {"targetRef": {"name": "shop"}, "reason": "load", "steps": [shop.scale()]}
        world.api.create("ClusterChange", "change", spec=spec)
        for kind, name in (("AgentHost", "shop"), ("AgentRun", "run"), ("ClusterChange", "change")):
            shows_the_refusal(world, kind, name)
    world.api.wait("AgentHost", "shop", "NotEnrolled")
    world.api.wait("AgentRun", "run", "Booked")
    world.api.wait("ClusterChange", "change", "AwaitingApproval")


def test_a_host_whose_route_is_refused_does_not_rewrite_its_status_at_each_retry(hub, world):
    route = {"range": "10.9.0.0/24", "agentHostRef": {"name": "a"}}
    probe = {"apiVersion": "solar.opendefense.cloud/v1alpha1", "kind": "AgentRoute", "metadata": {"name": "probe"}}
    with refusing(hub, world.api, "AgentRoute", probe | {"spec": route}):
        Host(hub, world, ranges=["10.0.0.0/24"])
        shows_the_refusal(world, "AgentHost", "shop")
        version, failures = world.api.get("AgentHost", "shop")["metadata"]["resourceVersion"], failed(hub)
        eventually(lambda: failed(hub) > failures + 1)
        assert world.api.get("AgentHost", "shop")["metadata"]["resourceVersion"] == version
    world.api.wait("AgentHost", "shop", "Routed", "RoutesReady")


def failed(hub):
    return hub.metrics()["legation_reconciles_total", "hosts", "error"]
