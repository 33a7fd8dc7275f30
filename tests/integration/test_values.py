"""Values for each Target, dependencies, and the warning of an uninstall."""

from tests.rig.api import eventually, refused
from tests.rig.rollouts import Shop

SMALL = {"targetSelector": {"matchLabels": {"size": "small"}}, "values": {"replicas": 1, "limits": {"cpu": None}}}
FROM_TARGET = [
    {"path": "ingress.host", "fieldPath": "spec.userdata.domain"},
    {"path": "clusterName", "fieldPath": "metadata.name"},
    {"path": "labels['example.com/size']", "fieldPath": "metadata.labels['size']", "optional": True},
]


def test_each_target_gets_its_own_values_and_a_missing_field_holds_it_alone(hub, world):
    shop = Shop(
        world, annotated=True, values={"replicas": 2, "limits": {"cpu": 1, "memory": 2}}, a={"size": "small"}, b={}
    )
    world.api.patch("Target", "a", {"spec": {"userdata": {"domain": ["{{ .Values.x }}", 755, False]}}})
    untouched = shop.entry("b")["revision"]
    # A merge patch would drop the null.
    world.api.call(
        "PATCH",
        world.api.path("Release", "shop"),
        [{"op": "add", "path": "/spec/overrides", "value": [SMALL]}],
        "application/json-patch+json",
    )
    assert shop.gets("b", 2)["revision"] == untouched

    shop.change(valuesFromTarget=FROM_TARGET, valuesFrom=[{"kind": "Secret", "name": "db"}])
    shop.gets("a", 3)
    values = {
        "replicas": 1,
        "limits": {"cpu": None, "memory": 2},
        "ingress": {"host": ["{{ .Values.x }}", 755, False]},
        "clusterName": "a",
        "labels": {"example.com/size": "small"},
    }
    install = world.wrapper(world.status("a")["delivery"], "shop")["HelmRelease"]["spec"]
    assert (install["values"], [one["name"] for one in install["valuesFrom"]]) == (values, ["db", "shop-agent"])
    printed = shop.json("values", "--target=a")
    assert (printed["values"], printed["sources"]) == (
        values,
        {
            "replicas": "overrides[0]",
            "limits.cpu": "overrides[0]",
            "limits.memory": "values",
            "ingress.host": "valuesFromTarget[0] (spec.userdata.domain)",
            "clusterName": "valuesFromTarget[1] (metadata.name)",
            "labels['example.com/size']": "valuesFromTarget[2] (metadata.labels['size'])",
        },
    )
    missing = f"Target {world.namespace}/b has no spec.userdata.domain"
    assert missing in world.api.wait("Target", "b", "TargetFieldMissing", "ReleasesRendered")["message"]
    assert (
        missing in shop.says("TargetFieldMissing") and missing in shop.cli("values", "--target=b", check=False).stderr
    )
    assert (shop.entry("b")["revision"], shop.entry("b")["releaseRevision"]) == (untouched, 2)

    # A Target that loses the field keeps its values, and still gets new tokens.
    world.api.patch("Target", "a", {"spec": {"userdata": None}})
    world.api.wait("Target", "a", "TargetFieldMissing", "ReleasesRendered")
    token = world.rotate(2, "a")
    eventually(lambda: world.delivered_token(world.status("a")["delivery"], "shop") == token)
    assert shop.values("a") == values


def test_values_from_a_secret_that_may_hold_a_credential_need_the_verb(world):
    editor = world.user("editor", ("create", "releases"))

    def create(name, metadata=(), api=editor, **spec):
        return api.create("Release", name, metadata, spec={"componentVersionRef": {"name": "x"}, **spec})

    for secret in ("solar-agent-agent", "legation.delivery-key"):
        refused(403, "inject-target-credential", create, "a", valuesFrom=[{"kind": "Secret", "name": secret}])
    create("a", valuesFrom=[{"kind": "Secret", "name": "shop-db"}])
    refused(400, 'overrides.0..values has the key "<<"', create, "b", overrides=[SMALL | {"values": {"<<": 1}}])
    refused(400, "spec.overrides is", create, "b", overrides=[SMALL | {"values": {"a": "x" * 150_000}}] * 2)
    refused(422, "fieldPath", create, "b", valuesFromTarget=[{"path": "a", "fieldPath": "status.agentCredential"}])


def test_a_missing_dependency_and_a_cycle_are_named(world):
    shop = Shop(world, edge={})
    shop.change(dependsOn=["db"])
    assert "it depends on db" in shop.says("DependencyNotFound")
    world.component("db")
    world.release("db", "db", dependsOn=["shop"])
    assert "db -> shop -> db" in world.api.wait("Target", "edge", "DependencyCycle", "ReleasesRendered")["message"]
    assert "db -> shop -> db" in shop.says("DependencyCycle")
    assert shop.entry("edge")["releaseRevision"] == 1

    world.api.patch("Release", "db", {"spec": {"dependsOn": None}})
    delivery = world.delivery("db", "shop")
    needed, needing = (world.wrapper(delivery, name)["HelmRelease"]["spec"] for name in ("db", "shop"))
    assert (needing["dependsOn"], "disableWait" in needed["install"]) == ([{"name": "db"}], False)
    refused(400, "cannot have dependsOn", world.api.annotate, "Release", "shop", "target-credential", "true")


def test_a_change_that_would_uninstall_warns(world):
    world.component("shop")
    world.component("other")
    world.release("shop", "shop", everywhere=False)

    def warning(kind, spec):
        return world.kubectl("patch", kind, "shop", "--type=merge", f'--patch={{"spec": {spec}}}').stderr

    assert "changing targetNamespace makes Flux uninstall" in warning("release", '{"targetNamespace": "a"}')
    assert warning("release", '{"uniqueName": "shop", "helm": {"releaseName": "shop"}, "values": {"a": [1]}}') == ""
    assert "changing helm.releaseName" in warning("release", '{"helm": {"releaseName": "b"}}')
    assert warning("componentversion", '{"resources": {"chart": {"tag": "2.0.0"}}}') == ""
    assert "changing the chart's name" in warning("componentversion", '{"resources": {"chart": {"repository": "a/b"}}}')
    assert "changing the chart's name" in warning("release", '{"componentVersionRef": {"name": "other"}}')
