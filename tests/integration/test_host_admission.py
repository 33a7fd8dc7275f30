import pytest
import yaml

from legation import bundled
from legation.errors import Failure
from tests.rig.api import GROUP, Refused, eventually, refused
from tests.rig.hosts import Host

AWS = {
    "region": "eu-central-1",
    "subnetID": "subnet-0a",
    "securityGroupIDs": ["sg-0a"],
    "endpointURL": "http://127.0.0.1:1",
}
CLASS = {"allowedNamespaces": ["*"], "credentialsSecretRef": {"name": "none"}}


@pytest.mark.parametrize(
    ("kind", "spec", "words"),
    [
        ("AgentHost", {"ranges": ["10.20.0.1/16"]}, r"spec.ranges\[0\].*no bits set"),
        ("AgentHost", {"ranges": ["10.0.0.0/8; reboot"]}, r"spec.ranges\[0\]"),
        ("AgentHost", {"className": "local", "size": "$(reboot)"}, "spec.size"),
        ("AgentHost", {"maxConcurrentRuns": 9}, "spec.maxConcurrentRuns"),
        ("AgentHost", {"size": "t3.large"}, "need a className"),
        ("AgentHost", {"className": "local", "lifecycle": {"type": "Window"}}, "windowRef is required"),
        ("AgentHost", {"className": "local", "lifecycle": {"until": "2030-01-01T00:00:00Z"}}, "until is required"),
        ("AgentHost", {"className": "local", "lifecycle": {"keepAfter": "1d"}}, "spec.lifecycle.keepAfter"),
        ("ChangeWindow", {"schedule": "0 2 * *", "duration": "1h"}, "five fields"),
        ("ChangeWindow", {"schedule": "0 0 30 2 *", "duration": "1h"}, "spec.schedule"),
        ("ChangeWindow", {"schedule": "@daily", "duration": "1h", "timeZone": "Europe/Atlantis"}, "spec.timeZone"),
        ("ChangeWindow", {"schedule": "@daily", "duration": "0s"}, "spec.duration"),
        ("AgentHostClass", CLASS, "exactly one of"),
        ("AgentHostClass", {**CLASS, "aws": AWS, "local": {}}, "exactly one of"),
        ("AgentHostClass", {**CLASS, "aws": {"region": "eu-central-1"}}, "spec.aws.subnetID: Required"),
        ("AgentHostClass", {**CLASS, "aws": {**AWS, "endpointURL": "http://example.com"}}, "spec.aws.endpointURL"),
        ("AgentHostClass", {**CLASS, "azure": {"location": "westeurope"}}, "spec.azure.resourceGroup: Required"),
        ("AgentHostClass", {**CLASS, "gcp": {"project": "p", "zone": "europe-west1"}}, "spec.gcp.zone"),
        ("AgentRelease", {"version": "1.0.0", "images": {"agent": "example.com/legation:latest"}}, "spec.images.agent"),
        ("AgentTrust", {}, "the name must be default"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_refused_naming_the_field(world, kind, spec, words):
    body = {"apiVersion": f"{GROUP}/v1alpha1", "kind": kind, "metadata": {"name": "bad"}, "spec": spec}
    with pytest.raises(Refused, match=words):
        world.api.call("POST", world.api.path(kind), body, dryRun="All")


def test_a_class_limits_its_tenants_at_apply_and_again_at_each_start(hub, new_world):
    world, stranger = new_world(), new_world()
    name = world.namespace
    early = Host(hub, stranger, className=name)
    early.reason("ClassNotFound")
    limits = {
        "allowedRanges": ["10.20.0.0/16"],
        "allowedSizes": ["t3.medium"],
        "extraSubnets": ["second"],
        "maxHosts": 1,
    }
    hub.api.create("AgentHostClass", name, spec={"allowedNamespaces": [name], "local": {}, **limits})
    try:
        hub.api.wait("AgentHostClass", name, "Usable")
        early.reason("NotAllowed")
        assert "network" not in early.status
        fine = {"className": name, "ranges": ["10.20.8.0/24"], "size": "t3.medium", "subnet": "second"}
        refused(403, "allowedNamespaces", stranger.api.create, "AgentHost", "new", spec=fine)
        for change, words in (
            ({"ranges": ["10.0.0.0/8"]}, "the range 10.0.0.0/8"),
            ({"ranges": []}, "the range 127.0.0.0/8"),
            ({"size": None}, "spec.size process"),
            ({"subnet": "third"}, "spec.subnet third"),
        ):
            refused(403, words, world.api.create, "AgentHost", "shop", spec=fine | change)
        host = Host(hub, world, **fine)
        assert host.phase("Online")["network"]["subnet"] == "second"
        refused(403, "maxHosts of 1", world.api.create, "AgentHost", "second", spec=fine)
        refused(422, "className cannot be", host.edit, className=None, size=None, subnet=None)

        warned = world.kubectl("patch", "agenthost", "shop", "--type=merge", "-p", '{"spec": {"maxConcurrentRuns": 4}}')
        assert "t3.medium has 4 GiB" in warned.stderr
        assert not world.kubectl(
            "patch", "agenthost", "shop", "--type=merge", "-p", '{"spec": {"maxConcurrentRuns": 3}}'
        ).stderr
    finally:
        hub.api.delete("AgentHostClass", name)
    instance = host.status["instanceID"]
    host.delete()
    assert host.process(instance) is None


def test_whoever_names_a_cloud_or_registry_secret_must_be_able_to_read_it(hub, world):
    name = world.namespace
    world.kubectl("create", "clusterrole", name, "--verb=create,patch", "--resource=agenthostclasses,agenttrusts")
    world.kubectl("create", "clusterrolebinding", name, f"--clusterrole={name}", f"--user={name}")
    user = hub.api.as_user(name)
    eventually(lambda: user.annotate("AgentTrust", "default", "note", "free"))
    refused(403, "legation-system/none", user.create, "AgentHostClass", name, spec={**CLASS, "aws": AWS})
    refused(
        403,
        "legation-system/pull",
        user.patch,
        "AgentTrust",
        "default",
        {"spec": {"registryCredentialsRef": {"name": "pull"}}},
    )


def test_only_the_revoked_value_is_taken_and_the_operator_need_not_be_up_for_it(hub, world):
    host = Host(hub, world)
    with hub.operator_down():
        refused(422, 'must be "revoked"', host.revoke, "true")
        host.revoke()
        host.order("stop")
        world.api.delete("AgentHost", "shop")
    host.gone()


def test_the_chart_cannot_switch_the_local_class_on(hub, world):
    command, env = hub.processes.find("operator").cmdline(), hub.processes.find("operator").environ()
    assert "sandbox" not in hub.hub.helm("template", "x", str(bundled.CHARTS / "legation"))
    hub.stop("operator")
    hub.processes.start("operator", [argument for argument in command if not argument.startswith("--sandbox-dir")], env)
    try:
        hub.start_operator()
        refused(
            400,
            "spec.local is not offered by this operator",
            hub.api.create,
            "AgentHostClass",
            "mine",
            spec={"allowedNamespaces": ["*"], "local": {}},
        )
        hub.api.wait("AgentHostClass", "local", "NotAllowed")
    finally:
        with hub.operator_down():
            pass
    hub.api.wait("AgentHostClass", "local", "Usable")


def test_the_chart_offers_the_gateway_through_a_service_or_an_ingress(hub):
    def rendered(values):
        text = hub.hub.helm("template", "x", str(bundled.CHARTS / "legation"), "--namespace=default", f"--set={values}")
        return {(body["kind"], body["metadata"]["name"]): body for body in yaml.safe_load_all(text) if body}

    objects = rendered(
        "gateway.url=https://gw.example.com:8444,gateway.service.type=LoadBalancer,serviceAccount.annotations.role=r"
    )
    service = objects["Service", "x-gateway"]
    assert (service["spec"]["type"], service["spec"]["ports"][0]["port"]) == ("LoadBalancer", 8444)
    assert objects["ServiceAccount", "x"]["metadata"]["annotations"] == {"role": "r"}
    ingress = rendered("gateway.url=https://gw.example.com,gateway.ingress.enabled=true")["Ingress", "x-gateway"]
    assert ingress["spec"]["rules"][0]["host"] == "gw.example.com"
    hub.hub.kubectl("create", "--dry-run=server", "--filename=-", stdin=yaml.safe_dump_all([service, ingress]))
    verbs = {
        role: set(objects["ClusterRole", f"x-host-{role}"]["rules"][0]["verbs"]) - {"get", "list", "watch"}
        for role in ("reader", "writer", "deleter")
    }
    assert verbs == {"reader": set(), "writer": {"create", "update", "patch"}, "deleter": {"delete"}}
    with pytest.raises(Failure, match="gateway/url"):
        rendered("gateway.url=http://gw.example.com")
