import json

import pytest

from tests.rig.api import GROUP, Refused, eventually, refused
from tests.rig.hub import OPERATOR
from tests.rig.world import ANNOTATED

EDIT = "get create update patch delete"
SPEC = {"componentVersionRef": {"name": "app"}}
VERB = "inject-target-credential"


def test_the_verb_guards_annotated_releases(world):
    developer = world.user("developer", (EDIT, "releases"))
    refused(403, VERB, developer.create, "Release", "agent", ANNOTATED, spec=SPEC)
    developer.create("Release", "plain", spec={**SPEC, "values": {"nested": {"free": 1}}})
    refused(403, VERB, developer.annotate, "Release", "plain", "target-credential", "true")

    world.api.create("Release", "agent", ANNOTATED, spec={**SPEC, "values": {"flag": 1}})
    for change in ({"priority": 1}, {"values": {"flag": True}}, {"values": None}, {"targetNamespace": "mine"}):
        refused(403, VERB, developer.patch, "Release", "agent", {"spec": change})
    developer.patch("Release", "agent", {"metadata": {"labels": {"a": "b"}, "annotations": {"c": "d"}}})
    developer.annotate("Release", "agent", "target-credential", None)
    developer.patch("Release", "agent", {"spec": {"priority": 1}})


def test_the_shipped_role_holds_that_verb_alone_and_is_bound_to_nobody(hub, world):
    name = "solar-target-credential-injector"
    assert hub.api.get("ClusterRole", name)["rules"] == [
        {"apiGroups": [GROUP], "resources": ["releases"], "verbs": [VERB]}
    ]
    assert name not in [binding["roleRef"]["name"] for binding in hub.api.list("ClusterRoleBinding")]
    developer = world.user("developer", (EDIT, "releases"))
    world.kubectl("create", "rolebinding", "inject", f"--clusterrole={name}", "--user=developer")
    eventually(lambda: developer.create("Release", "agent", ANNOTATED, spec=SPEC))
    developer.patch("Release", "agent", {"spec": {"priority": 1}})


def test_the_verb_may_be_given_for_one_release(world):
    developer = world.user("developer", (EDIT, "releases"), (VERB, "releases", "agent"))
    developer.create("Release", "agent", ANNOTATED, spec=SPEC)
    refused(403, VERB, developer.create, "Release", "another", ANNOTATED, spec=SPEC)


@pytest.mark.parametrize("value", ["false", "True", "yes", ""])
def test_any_value_but_true_is_a_bad_request(world, value):
    metadata = {"annotations": {f"{GROUP}/target-credential": value}}
    refused(400, 'must be "true"', world.api.create, "Release", "agent", metadata, spec=SPEC)
    world.api.create("Release", "agent", ANNOTATED, spec=SPEC)
    done = world.kubectl(
        "annotate", "--overwrite", "release", "agent", f"{GROUP}/target-credential={value}", check=False
    )
    assert "(BadRequest)" in done.stderr


def test_the_verb_guards_the_chart_of_an_annotated_release(world):
    developer = world.user("developer", (EDIT, "componentversions"))
    world.component("unused", api=developer)
    world.release("agent", annotated=True, everywhere=False)
    refused(403, VERB, world.component, api=developer)
    world.component()
    refused(403, VERB, developer.patch, "ComponentVersion", "app", {"spec": {"resources": {"chart": {"tag": "6.6.6"}}}})
    developer.annotate("ComponentVersion", "app", "note", "free")
    developer.patch("ComponentVersion", "unused", {"spec": {"tag": "2"}})


def test_a_grant_is_no_way_round_it_and_a_stranger_locks_nothing(new_world):
    world, catalogue = new_world(), new_world()
    curator = catalogue.user("curator", (EDIT, "componentversions referencegrants"))
    world.api.create(
        "Release", "agent", ANNOTATED, spec={"componentVersionRef": {"name": "app", "namespace": catalogue.namespace}}
    )
    catalogue.component(api=curator)
    spec = {
        "from": [{"group": GROUP, "kind": "Release", "namespace": world.namespace}],
        "to": [{"group": GROUP, "kind": "ComponentVersion"}],
    }
    refused(403, VERB, curator.create, "ReferenceGrant", "grant", spec=spec)
    catalogue.api.create("ReferenceGrant", "grant", spec=spec)
    refused(403, VERB, curator.patch, "ComponentVersion", "app", {"spec": {"tag": "2"}})


def test_whoever_names_a_secret_must_be_able_to_read_it(world):
    developer = world.user("developer", (EDIT, "registries"), ("get", "secrets", "mine"))
    for field in ("solarSecretRef", "caSecretRef"):
        refused(403, f"{field} names Secret", world.add_registry, api=developer, **{field: {"name": "theirs"}})
    world.add_registry("own", api=developer, solarSecretRef={"name": "mine"})
    world.add_registry("theirs", solarSecretRef={"name": "theirs"})
    refused(403, "needs `get`", developer.patch, "Registry", "theirs", {"spec": {"targetPullSecretName": "any-change"}})
    developer.annotate("Registry", "theirs", "note", "free")


def test_changing_where_a_token_goes_needs_get_on_its_secret(world):
    world.add_registry()
    world.target(delivered=True)
    developer = world.user("developer", (EDIT, "registries targets"))
    trusted = world.user("trusted", (EDIT, "registries targets"), ("get", "secrets", "solar-agent-edge-1"))
    changes = [
        ("Registry", "deploy", {"hostname": "127.0.0.1:1"}),
        ("Registry", "deploy", {"plainHTTP": False}),
        ("Registry", "deploy", {"repositoryPrefix": "public"}),
        ("Target", "edge", {"renderRegistryRef": {"name": "missing"}}),
    ]
    developer.patch("Target", "edge", {"spec": {"userdata": {"free": ["to", "change"]}}})
    developer.patch("Registry", "deploy", {"spec": {"targetPullSecretName": "free"}})
    for kind, name, spec in changes:
        refused(403, "solar-agent-edge-1", developer.patch, kind, name, {"spec": spec})
        trusted.patch(kind, name, {"spec": spec})
    world.api.wait("Target", "edge", "RegistryNotFound")
    refused(403, "solar-agent-edge-1", world.add_registry, "missing", api=developer)


@pytest.mark.parametrize(
    "hostname", ["169.254.0.7", "169.254.0.7:5000", "0xa9fe0007", "[fe80::7]:5000", "[::ffff:169.254.0.7]"]
)
def test_a_link_local_registry_is_refused(world, hostname):
    body = {
        "apiVersion": f"{GROUP}/v1alpha1",
        "kind": "Registry",
        "metadata": {"name": "r"},
        "spec": {"hostname": hostname},
    }
    refused(400, "link-local", world.api.call, "POST", world.api.path("Registry"), body, dryRun="All")


ECR = {"hostname": "127.0.0.1:1", "hubProvider": "aws"}
CHART = {"chart": {"repository": "registry.example.com/app", "tag": "1"}}
COMPONENT = {"componentRef": {"name": "app"}, "tag": "1", "resources": CHART, "entrypoint": {"resourceName": "chart"}}


@pytest.mark.parametrize(
    ("kind", "spec", "words"),
    [
        ("Registry", {"hostname": "https://registry.example.com"}, "spec.hostname"),
        ("Registry", {"hostname": "127.0.0.1:99999"}, "spec.hostname"),
        ("Registry", {}, "spec.hostname: Required"),
        ("Registry", {**ECR, "solarSecretRef": {"name": "push"}}, "hubProvider or solarSecretRef"),
        ("Registry", {**ECR, "plainHTTP": True}, "neither plainHTTP nor caSecretRef"),
        ("Registry", {**ECR, "caSecretRef": {"name": "ca"}}, "neither plainHTTP nor caSecretRef"),
        ("Registry", ECR, "registryIdentities has no aws entry for 127.0.0.1:1 with no repositoryPrefix"),
        ("Registry", {"hostname": "127.0.0.1:1", "targetProvider": "ecr"}, "spec.targetProvider"),
        ("Release", {**SPEC, "values": {"<<": "small and flat"}}, 'spec.values has the key "<<"'),
        ("Release", {**SPEC, "values": {"a": [{"b": {"<<": {"c": 1}}}]}}, r'spec.values.a\[0\].b has the key "<<"'),
        ("Target", {"renderRegistryRef": {"name": "Deploy"}}, "spec.renderRegistryRef.name"),
        ("Target", {"registry": "deploy"}, "spec.registry"),
        ("Target", {"userdata": {"big": "x" * 70_000}}, "spec.userdata is 70010 bytes"),
        ("Release", {**SPEC, "targetNamespace": "a.b"}, "spec.targetNamespace"),
        ("Release", {**SPEC, "values": ["a"]}, "spec.values"),
        ("Release", {**SPEC, "values": {"a": "next line\x85"}}, r"spec.values holds the character U\+0085"),
        ("Release", {**SPEC, "values": {"big": ["x" * 1_000_000]}}, "the limit is 262144"),
        ("ComponentVersion", {**COMPONENT, "entrypoint": {"resourceName": "other"}}, "entrypoint.resourceName"),
        (
            "ComponentVersion",
            {**COMPONENT, "entrypoint": {"resourceName": "chart", "type": "kro"}},
            "spec.entrypoint.type",
        ),
        (
            "ComponentVersion",
            {**COMPONENT, "resources": {"chart": {"repository": "file:///etc", "tag": "1"}}},
            "repository",
        ),
        ("Profile", {"releaseRef": {"name": "a"}}, "spec.targetSelector: Required"),
        (
            "Profile",
            {"releaseRef": {"name": "a"}, "targetSelector": {"matchExpressions": [{"key": "a", "operator": "In"}]}},
            "values is required",
        ),
        ("ReferenceGrant", {"from": [], "to": [{"group": GROUP, "kind": "Secret"}]}, r"spec.to\[0\].kind"),
        ("TargetReport", {"releases": [{"name": "a"}] * 501}, "spec.releases"),
        ("TargetReport", {"lastReportTime": f"2027-01-01T00:00:00.{'0' * 50}Z"}, "lastReportTime: Too long"),
        ("Profile", {"releaseRef": {"name": "a"}, "targetSelector": {"matchLabels": {"a" * 318: ""}}}, "at most 317"),
        ("Release", {**SPEC, "values": json.loads('{"a":' * 300 + "1" + "}" * 300)}, "nested more than 64 deep"),
        ("TargetReport", {"lastReportTime": "0001-01-01T00:00:00Z"}, "spec.lastReportTime"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_refused_naming_the_field(world, kind, spec, words):
    with pytest.raises(Refused, match=words):
        world.api.create(kind, "bad", spec=spec)


@pytest.mark.parametrize("depth", [900, 5000])
def test_values_too_deep_for_the_json_libraries_are_refused_with_the_cause(world, depth):
    body = {"apiVersion": f"{GROUP}/v1alpha1", "kind": "Release", "metadata": {"name": "deep"}}
    text = json.dumps(body | {"spec": {**SPEC, "values": "DEEP"}}).replace(
        '"DEEP"', '{"a":' * depth + "1" + "}" * depth
    )
    done = world.kubectl("create", "--raw", world.api.path("Release"), "--filename=-", stdin=text, check=False)
    assert "nested more than 64 deep" in done.stderr


def test_only_a_key_of_helm_values_is_taken_for_a_merge(world):
    world.api.create("Release", "text", spec={**SPEC, "values": {"a": ["<<"], "<<<": {"b": '"<<":'}}})
    world.api.create("Target", "text", spec={"userdata": {"<<": {"travels": "as a JSON string"}}})
    assert world.api.get("Release", "text")["spec"]["values"]["a"] == ["<<"]


def test_a_dead_operator_fails_closed_and_blocks_no_revocation_or_deletion(hub, world):
    world.with_agent()
    world.target(delivered=True)
    with hub.operator_down():
        refused(500, "failed calling webhook", world.api.create, "Release", "another", ANNOTATED, spec=SPEC)
        refused(500, "failed calling webhook", world.api.patch, "ComponentVersion", "agent", {"spec": {"tag": "2"}})
        world.api.create("Target", "new", spec={"renderRegistryRef": {"name": "deploy"}, "userdata": {"region": "eu"}})
        world.revoke()
        for finalizers in (["example.com/hold"], None):
            world.api.patch("Release", "solar-agent", {"metadata": {"finalizers": finalizers}})
        hub.api.delete("Namespace", world.namespace)
        eventually(lambda: not hub.api.exists("Namespace", world.namespace))


def test_the_operators_own_writes_are_confined(hub, world):
    operator = world.api.as_user(OPERATOR)
    world.api.create("ServiceAccount", "powerful")
    world.api.create("Secret", "theirs")
    request = {"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": {}}
    refused(
        403,
        "only what is named",
        operator.call,
        "POST",
        world.api.path("ServiceAccount", "powerful") + "/token",
        request,
    )
    refused(403, "only what is named", operator.delete, "Secret", "theirs")
    metadata = {"annotations": {"kubernetes.io/service-account.name": "powerful"}}
    refused(
        403,
        "another ServiceAccount",
        operator.create,
        "Secret",
        "solar-agent-x-1",
        metadata,
        type="kubernetes.io/service-account-token",
    )
    refused(403, "forbidden", operator.create, "Release", "agent", spec=SPEC)
