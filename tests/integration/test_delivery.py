import base64
import json

import pytest
import yaml

from legation.api import names
from tests.rig.api import GROUP, eventually
from tests.rig.registries import Gate, serving
from tests.rig.world import run

RENDERED = "ReleasesRendered"


def grant(world, origin, sources, kind, name=None):
    spec = {
        "from": [{"group": GROUP, "kind": source, "namespace": origin.namespace} for source in sources],
        "to": [{"group": GROUP, "kind": kind, **({"name": name} if name else {})}],
    }
    world.api.create("ReferenceGrant", "grant", spec=spec)


def bound(world):
    return sorted(binding["spec"]["targetRef"]["name"] for binding in world.api.list("ReleaseBinding"))


def test_the_charts_are_valid_flux_and_the_token_is_in_one_place_only(hub, world):
    world.with_agent(targetPullSecretName="regcred", targetCASecretName="regca")
    world.component("app")
    world.release("app", targetNamespace="apps", values={"replicas": 2})
    token = world.target(delivered=True, userdata={"region": "eu", "zones": [1, 2]})
    delivery = world.delivery("agent", "app")
    assert delivery["repository"] == f"oci://{world.registry}/{world.namespace}/bootstrap-edge"
    assert all(
        release["repository"].startswith(f"oci://{world.registry}/{world.namespace}/")
        for release in delivery["releases"]
    )

    bootstrap, agent, app = (
        world.pull(delivery["repository"], delivery["version"]),
        world.wrapper(delivery),
        world.wrapper(delivery, "app"),
    )
    joined = world.legation("target", "join", "edge", "-n", world.namespace).stdout
    assert "Secret regcred" in joined and "Secret regca" in joined
    assert "type must be kubernetes.io/dockerconfigjson" in joined
    everything = [*bootstrap, *agent.values(), *app.values(), *yaml.safe_load_all(joined)]
    hub.target.kubectl(
        "apply", "--dry-run=server", "--validate=strict", "--filename=-", stdin=yaml.safe_dump_all(everything)
    )
    sources = [body["spec"] for body in everything if body["kind"] == "OCIRepository"]
    assert [(source["secretRef"], source["certSecretRef"]) for source in sources] == [
        ({"name": "regcred"}, {"name": "regca"})
    ] * 5
    (userdata,) = (body["data"] for body in bootstrap if body["metadata"]["name"] == "legation-userdata")
    assert userdata == {"region": "eu", "userdata.json": '{"region": "eu", "zones": [1, 2]}'}
    assert (
        app["HelmRelease"]["spec"]["targetNamespace"],
        app["HelmRelease"]["spec"]["install"]["createNamespace"],
    ) == ("apps", True)

    assert (
        agent["Secret"]["metadata"]["name"]
        == agent["HelmRelease"]["spec"]["valuesFrom"][0]["name"]
        == "solar-agent-agent"
    )
    assert world.delivered_token(delivery) == token
    secrets = [body["metadata"]["name"] for body in everything if body["kind"] == "Secret"]
    assert secrets == ["solar-agent-agent", "legation.delivery-key"]
    hub_objects = world.kubectl(
        "get", "legation,events,configmaps,serviceaccounts,roles,rolebindings", "-A", "-o=json"
    ).stdout
    elsewhere = hub_objects + json.dumps([body for body in everything if body["kind"] != "Secret"]) + str(hub.metrics())
    assert token[-40:] not in elsewhere
    assert base64.b64encode(token.encode()).decode()[-60:-4] not in elsewhere


def test_unchanged_input_pushes_nothing_even_after_a_restart(hub, world):
    gate = Gate(hub.ports["registry"])
    with serving(gate) as port:
        world.with_agent(hostname=f"127.0.0.1:{port}")
        world.target(delivered=True)
        world.delivery("agent")
        world.rotate(2)
        hub.wait_until_idle()
        before, writes = world.status(), hub.writes(world.namespace)
        assert b"PUT /v2/" in gate.sent
        gate.sent.clear()
        world.api.annotate("Release", "solar-agent", "note", "nothing to render")
        world.api.patch("Target", "edge", {"metadata": {"labels": {"new": "label"}}})
        hub.wait_until_idle()
        with hub.operator_down():
            pass
        hub.wait_until_idle()
        assert b"/manifests/" in gate.sent
        assert not any(method in gate.sent for method in (b"PUT /", b"POST /", b"DELETE /"))
        assert (world.status(), hub.writes(world.namespace)) == (before, writes)


def test_a_chart_that_is_altered_or_removed_is_pushed_again_under_a_higher_version(hub, world):
    world.with_agent()
    token = world.target(delivered=True)
    before = world.delivery("agent")
    hub.wait_until_idle()
    bootstrap, wrapper = (entry["repository"].removeprefix("oci://") for entry in (before, before["releases"][0]))
    with hub.operator_down():
        run(
            "crane",
            "copy",
            f"{bootstrap}:{before['version']}",
            f"{wrapper}:{before['releases'][0]['revision']}",
            env=world.env,
        )
        run("crane", "delete", f"{bootstrap}:{before['version']}", env=world.env)
    after = world.delivery("agent", after=before)
    assert after["version"] > before["version"]
    assert world.delivered_token(after) == token


def test_a_profile_keeps_its_bindings_in_step(world):
    world.add_registry()
    world.component()
    world.release("app", everywhere=False)
    selector = {"matchLabels": {"env": "prod"}, "matchExpressions": [{"key": "frozen", "operator": "DoesNotExist"}]}
    world.api.create("Profile", "prod", spec={"releaseRef": {"name": "app"}, "targetSelector": selector})
    world.target(delivered=True, metadata={"labels": {"env": "prod"}})
    world.target("lab", metadata={"labels": {"env": "lab"}})
    eventually(lambda: bound(world) == ["edge"])
    installed = world.delivery("app")

    (name,) = world.api.names("ReleaseBinding")
    world.api.wait("ReleaseBinding", name, "Bound")
    world.api.patch("ReleaseBinding", name, {"spec": {"targetRef": {"name": "lab"}}})
    eventually(lambda: bound(world) == ["edge"])
    world.api.delete("ReleaseBinding", name)
    eventually(lambda: bound(world) == ["edge"])
    assert world.status()["delivery"] == installed

    world.api.patch("Target", "lab", {"metadata": {"labels": {"env": "prod"}}})
    eventually(lambda: world.api.get("Profile", "prod")["status"]["matchedTargets"] == 2)
    world.api.wait("Target", "lab", "NoRegistry", RENDERED)
    assert world.api.condition("Target", "lab")["status"] == "True"
    world.api.patch("Target", "edge", {"metadata": {"labels": {"frozen": ""}}})
    eventually(lambda: bound(world) == ["lab"])
    world.delivery()
    eventually(lambda: world.tags(installed["releases"][0]["repository"]) == [])
    world.api.delete("Profile", "prod")
    eventually(lambda: bound(world) == [])


def test_a_profile_or_binding_reaches_another_namespace_only_while_granted(new_world):
    tenant, provider = new_world(), new_world()
    tenant.add_registry()
    tenant.target(delivered=True)
    tenant.target("private", delivered=True)
    for name in ("app", "extra"):
        provider.component(name)
        provider.release(name, name, everywhere=name == "app")
    spec = {"releaseRef": {"name": "extra"}, "targetRef": {"name": "edge", "namespace": tenant.namespace}}
    provider.api.create("ReleaseBinding", "by-hand", spec=spec)
    assert "add a ReferenceGrant" in provider.api.wait("ReleaseBinding", "by-hand", "NotGranted")["message"]
    tenant.delivery()

    grant(tenant, provider, ["Profile", "ReleaseBinding"], "Target", "edge")
    tenant.delivery("app", "extra")
    tenant.delivery(name="private")
    provider.api.wait("ReleaseBinding", "by-hand", "Bound")
    eventually(lambda: bound(provider) == ["edge", "edge"])

    tenant.api.delete("ReferenceGrant", "grant")
    tenant.delivery()
    provider.api.wait("ReleaseBinding", "by-hand", "NotGranted")
    eventually(lambda: provider.api.names("ReleaseBinding") == ["by-hand"])


def test_a_component_or_registry_of_another_namespace_works_only_while_granted(new_world):
    world, catalogue, shared = new_world(), new_world(), new_world()
    catalogue.component()
    shared.add_registry()
    world.api.create("Release", "app", spec={"componentVersionRef": {"name": "app", "namespace": catalogue.namespace}})
    world.api.create("ReleaseBinding", "app", spec={"releaseRef": {"name": "app"}, "targetRef": {"name": "edge"}})
    world.target(renderRegistryRef={"name": "deploy", "namespace": shared.namespace})
    assert "Registry" in world.api.wait("Target", "edge", "NotGranted", RENDERED)["message"]
    grant(shared, world, ["Target"], "Registry")
    world.api.wait("Release", "app", "NotGranted")
    grant(catalogue, world, ["Release"], "ComponentVersion")
    assert f"/{world.namespace}/" in world.delivery("app")["repository"]
    catalogue.api.delete("ReferenceGrant", "grant")
    eventually(lambda: world.status()["delivery"]["releases"] == [])
    shared.api.delete("ReferenceGrant", "grant")
    eventually(lambda: "Registry" in world.api.condition("Target", "edge", RENDERED)["message"])


def test_the_higher_priority_wins_a_unique_name_but_never_against_an_annotated_release(world):
    world.with_agent()
    world.component("app")
    world.release("impostor", uniqueName="agent", priority=1000)
    world.release("a-low", priority=1)
    world.release("b-high", priority=2)
    token = world.target(delivered=True)
    delivery = world.delivery("agent", "app")
    assert [release["release"].split("/")[1] for release in delivery["releases"]] == ["solar-agent", "b-high"]
    assert world.delivered_token(delivery) == token
    (lost,) = eventually(lambda: [name for name in world.api.names("ReleaseBinding") if "impostor" in name])
    assert "solar-agent" in world.api.wait("ReleaseBinding", lost, "Superseded")["message"]


def test_references_may_be_applied_in_any_order(world):
    world.api.create("ReleaseBinding", "app", spec={"releaseRef": {"name": "app"}, "targetRef": {"name": "edge"}})
    world.api.wait("ReleaseBinding", "app", "TargetNotFound")
    world.target(delivered=True)
    world.api.wait("Target", "edge", "RegistryNotFound")
    world.api.wait("ReleaseBinding", "app", "ReleaseNotFound")
    world.release("app", everywhere=False)
    world.add_registry(solarSecretRef={"name": "push"})
    world.api.wait("Target", "edge", "SecretNotFound")
    world.api.create("Secret", "push", stringData={"user": "x"})
    world.api.wait("Registry", "deploy", "SecretInvalid")
    world.api.patch("Secret", "push", {"stringData": {"username": "x", "password": "y"}})
    world.api.wait("Target", "edge", "ComponentVersionNotFound")
    world.component()
    world.delivery("app")
    for kind, name in (("Target", "edge"), ("Registry", "deploy"), ("Release", "app"), ("ReleaseBinding", "app")):
        world.kubectl("wait", "--for=condition=Ready", f"{kind}/{name}")


def test_a_broken_release_stays_installed_and_holds_up_no_other(world):
    world.with_agent()
    world.component()
    world.release("app")
    world.target(delivered=True)
    before = world.delivery("agent", "app")
    world.api.patch("Release", "app", {"spec": {"componentVersionRef": {"name": "typo"}}})
    world.api.wait("Target", "edge", "ComponentVersionNotFound", RENDERED)
    token = world.rotate(2)
    after = eventually(lambda: (found := world.status()["delivery"]) != before and found)
    assert world.delivered_token(after) == token
    assert after["releases"][1] == before["releases"][1]
    assert world.wrapper(after, "app")["HelmRelease"]


@pytest.mark.parametrize("mishap", ["moved", "purged", "purged, with no status", "purged, with no record"])
def test_a_release_that_waits_stays_in_the_bootstrap_when_its_wrapper_is_gone(hub, world, mishap):
    world.with_agent()
    world.add_registry("second", repositoryPrefix="second")
    world.target(delivered=True)
    before = world.delivery("agent")
    world.api.patch("Release", "solar-agent", {"spec": {"componentVersionRef": {"name": "typo"}}})
    world.api.wait("Target", "edge", "ComponentVersionNotFound", RENDERED)
    # With its last revision it could still be rendered.
    hub.system.delete("Secret", f"legation-rollout-{names.digest(world.namespace, 'solar-agent', length=32)}")
    if mishap == "moved":
        world.api.patch("Target", "edge", {"spec": {"renderRegistryRef": {"name": "second"}}})
    else:
        for repository in (before["repository"], before["releases"][0]["repository"]):
            for tag in world.tags(repository):
                run("crane", "delete", f"{repository.removeprefix('oci://')}:{tag}", env=world.env)
        if "status" in mishap:
            world.api.patch("Target", "edge", {"status": None}, "status")
        if "record" in mishap:
            hub.system.delete("ConfigMap", f"legation-delivery-{names.digest(world.namespace, 'edge', length=32)}")
        world.api.annotate("Target", "edge", "note", "look again")

    def bootstrap():
        found = world.status()["delivery"]
        return found != before and world.tags(found["repository"]) and world.pull(found["repository"], found["version"])

    assert [body["metadata"]["name"] for body in eventually(bootstrap) if body["kind"] == "HelmRelease"] == [
        "agent.wrapper"
    ]
    world.api.patch("Release", "solar-agent", {"spec": {"componentVersionRef": {"name": "agent"}}})
    eventually(lambda: world.delivered_token(world.delivery("agent")) == world.token())


def test_a_target_that_is_made_again_keeps_its_agent_in_the_bootstrap_while_it_has_no_token(world):
    world.with_agent()
    world.target(delivered=True)
    before = world.delivery("agent")
    world.api.delete("Target", "edge")
    eventually(
        lambda: not world.tags(before["repository"]) and "solar-agent-edge" not in world.api.names("ServiceAccount")
    )
    world.api.create("ServiceAccount", "solar-agent-edge")  # so that none can be minted
    world.api.create("Target", "edge", spec={"renderRegistryRef": {"name": "deploy"}})
    world.api.wait("Target", "edge", "AwaitingCredential", RENDERED)
    assert [release["name"] for release in world.status()["delivery"]["releases"]] == ["agent"]


def test_a_target_that_takes_over_a_cluster_offers_no_chart_that_would_uninstall_a_release(world):
    def name_component(name):
        world.api.patch("Release", "solar-agent", {"spec": {"componentVersionRef": {"name": name}}})

    world.with_agent()
    world.target(delivered=True)
    before = world.delivery("agent")
    name_component("typo")
    world.api.wait("Target", "edge", "ComponentVersionNotFound", RENDERED)
    world.api.patch("Target", "edge", {"spec": {"formerName": "old"}})
    eventually(lambda: "nothing is pushed" in world.api.condition("Target", "edge", RENDERED)["message"])
    assert "not complete" in world.legation("target", "join", "edge", "-n", world.namespace).stderr
    assert world.status()["delivery"] == before
    name_component("agent")
    (wrapper,) = world.delivery("agent", after=before)["releases"]
    chart = run("helm", "show", "chart", wrapper["repository"], "--plain-http", env=world.env).stdout
    assert "name: release-old-agent-" in chart and wrapper["repository"] != before["releases"][0]["repository"]


def test_charts_are_removed_when_their_target_moves_or_goes_and_versions_go_on(hub, world):
    world.with_agent()
    world.add_registry("second", repositoryPrefix="team/charts")
    world.target(delivered=True)
    first = world.delivery("agent")
    world.api.patch("Target", "edge", {"spec": {"renderRegistryRef": {"name": "second"}}})
    moved = eventually(lambda: "/team/charts/" in (found := world.delivery("agent"))["repository"] and found)

    def emptied(delivery):
        return not any(world.tags(entry["repository"]) for entry in (delivery, *delivery["releases"]))

    eventually(lambda: emptied(first))
    assert not emptied(moved)
    with hub.operator_down():
        world.api.delete("Target", "edge")
    eventually(lambda: emptied(moved))
    world.target(renderRegistryRef={"name": "second"})
    assert world.delivery("agent")["version"] > moved["version"]


def test_every_name_that_kubernetes_accepts_works(hub, new_world, cluster):
    world = new_world()
    long = ".".join(["a" * 63] * 3) + "." + "b" * 60
    world.add_registry()
    for name in (f"{long}1", f"{long}2", "1.0", "no"):
        world.component(name)
        world.release(name, name, annotated=True)
    tokens = {name: world.target(name, delivered=True) for name in (f"{long}1", f"{long}2", "0")}
    for name, token in tokens.items():
        delivery = world.delivery(f"{long}1", f"{long}2", "1.0", "no", name=name)
        assert (world.answer_to(token, name), world.delivered_token(delivery, f"{long}2")) == (200, token)
    assert world.answer_to(world.rotate(2, f"{long}1"), f"{long}2") == 403
    assert len(eventually(lambda: world.events(f"{long}1"))) > 0

    hub.cluster.create("Namespace", world.namespace)
    joined = world.legation(
        "target", "join", f"{long}2", "-n", world.namespace, f"--flux-namespace={world.namespace}"
    ).stdout
    hub.target.kubectl("apply", "--filename=-", stdin=joined)
    eventually(lambda: len(hub.cluster.within(world.namespace).list("HelmRelease")) == 1 + 4 + 4)
    world.api.delete("Target", f"{long}1", propagationPolicy="Orphan")
    eventually(lambda: len(world.api.list("Secret", labelSelector=f"{GROUP}/target")) == 2)


@pytest.mark.parametrize("old", ["kept", "deleted"])
def test_a_profile_that_names_a_missing_release_uninstalls_nothing(hub, world, old):
    world.with_agent()
    world.target(delivered=True)
    before = world.delivery("agent")
    world.api.patch("Profile", "solar-agent", {"spec": {"releaseRef": {"name": "renamed"}}})
    world.api.wait("Target", "edge", "ReleaseNotFound", RENDERED)
    if old == "deleted":
        world.api.delete("Release", "solar-agent")
    hub.wait_until_idle()
    assert world.status()["delivery"] == before
    world.release("renamed", "agent", annotated=True, everywhere=False)
    assert world.delivery("agent", after=before)["releases"][0]["release"].endswith("/renamed")
    world.api.delete("Release", "renamed")
    eventually(lambda: world.status()["delivery"]["releases"] == [])


def test_tokens_go_on_arriving_while_the_component_version_is_gone(world):
    world.with_agent()
    world.target(delivered=True)
    before = world.delivery("agent")
    world.api.delete("ComponentVersion", "agent")
    world.api.wait("Target", "edge", "ComponentVersionNotFound", RENDERED)
    token = world.rotate(2)
    assert world.delivered_token(eventually(lambda: (found := world.status()["delivery"]) != before and found)) == token


def test_another_name_for_the_same_registry_loses_no_chart(hub, world):
    world.with_agent()
    targets = [f"edge-{number}" for number in range(12)]
    for name in targets:
        world.target(name, delivered=True)
        world.delivery("agent", name=name)
    world.api.patch("Registry", "deploy", {"spec": {"hostname": f"localhost:{hub.ports['registry']}"}})
    eventually(lambda: all("localhost" in world.status(name)["delivery"]["repository"] for name in targets))
    hub.wait_until_idle()
    for delivery in (world.delivery("agent", name=name) for name in targets):
        assert world.tags(delivery["repository"]) == [delivery["version"]]
        assert world.tags(delivery["releases"][0]["repository"]) == [delivery["releases"][0]["revision"]]


def test_deleting_the_namespace_uninstalls_nothing(hub, world):
    world.with_agent()
    world.target(delivered=True, metadata={"finalizers": ["example.com/last-to-go"]})
    before = world.delivery("agent")
    world.api.patch("Registry", "deploy", {"metadata": {"finalizers": ["example.com/last-to-go"]}})
    hub.api.delete("Namespace", world.namespace)
    eventually(lambda: not world.api.list("Profile") and not world.api.list("Release"))
    hub.wait_until_idle()
    assert [len(world.pull(before["repository"], tag)) for tag in world.tags(before["repository"])] == [4]
    for kind, name in (("Target", "edge"), ("Registry", "deploy")):
        world.api.patch(kind, name, {"metadata": {"finalizers": None}})
