import json
from functools import reduce

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from legation.api.change import Step
from legation.changeset import validation
from legation.changeset.apply import merged
from legation.errors import Blocked

IN_A_CONTAINER = [
    {"securityContext": context}
    for context in (
        {"privileged": True},
        {"allowPrivilegeEscalation": True},
        {"capabilities": {"add": ["NET_ADMIN"]}},
        {"runAsUser": 0},
        {"runAsNonRoot": False},
        {"procMount": "Unmasked"},
        {"seccompProfile": {"type": "Unconfined"}},
        {"appArmorProfile": {"type": "Unconfined"}},
        {"seLinuxOptions": {"type": "spc_t"}},
        {"windowsOptions": {"hostProcess": True}},
    )
] + [{"ports": [{"containerPort": 80, "hostPort": 80}]}, {"livenessProbe": {"httpGet": {"host": "127.0.0.1"}}}]
IN_A_POD = [
    *({field: True} for field in ("hostNetwork", "hostPID", "hostIPC")),
    *({field: "admin"} for field in ("serviceAccountName", "serviceAccount")),
    {"volumes": [{"name": "labels", "hostPath": {"path": "/"}}]},
    {"securityContext": {"sysctls": [{"name": "a", "value": "1"}]}},
    *(
        {each: [{"name": "ok"}, more]}
        for more in IN_A_CONTAINER
        for each in ("containers", "initContainers", "ephemeralContainers")
    ),
]
NESTING = {
    "Pod": ("v1", lambda pod: pod),
    "Deployment": ("apps/v1", lambda pod: {"template": {"spec": pod}}),
    "CronJob": ("batch/v1", lambda pod: {"jobTemplate": {"spec": {"template": {"spec": pod}}}}),
}
NAMED = {"namespace": "shop", "name": "a"}


def screen(**step):
    validation.validate([Step.model_validate(step)], ["shop"])


@given(st.sampled_from(IN_A_POD), st.sampled_from(list(NESTING)))
def test_no_nesting_hides_a_privilege_from_a_patch_a_manifest_or_the_servers_result(asked, kind):
    version, nest = NESTING[kind]
    harmless = {
        "containers": [{"name": "ok", "securityContext": {"privileged": False, "capabilities": {"drop": ["ALL"]}}}]
    }
    before, after = (
        {"apiVersion": version, "kind": kind, "metadata": NAMED, "spec": nest(pod)}
        for pod in (harmless, harmless | asked)
    )
    screen(create={"manifest": before})
    validation.validate_result(after, after)
    for refused in (
        lambda: screen(create={"manifest": after}),
        lambda: screen(patch={"kind": kind, **NAMED, "patch": {"spec": nest(asked)}}),
        lambda: validation.validate_result(before, after),
    ):
        with pytest.raises(Blocked):
            refused()


def anything(words, leaves):
    return st.recursive(
        leaves,
        lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(words), inner, max_size=3),
        max_leaves=8,
    )


LEAVES = st.sampled_from([None, True, False, 0, 21, 1.5, 2**63 - 1, "", "a", "Unconfined"])
HARMLESS = ["spec", "template", "containers", "name", "image", "env", "value", "labels", "annotations", "metadata"]
FIELDS = [*HARMLESS, "capabilities", "add", "type", "seccompProfile", "httpGet", "host", "replicas", "serviceAccount"]
FIELDS += ["secretName", "secretRef", "imagePullSecrets", "runAsUser", "procMount", "kind", "namespace"]


@given(st.dictionaries(st.sampled_from(["spec", "metadata", "kind", "apiVersion", "data"]), anything(FIELDS, LEAVES)))
@example({"spec": {"type": ["NodePort"], "": {"": {}}}})
@example({"spec": {"runAsUser": {"spec": None}}})
def test_any_json_is_passed_or_refused_and_what_passes_gives_an_object_no_privilege(patch):
    before = {"apiVersion": "v1", "kind": "Pod", "metadata": NAMED, "spec": {"containers": [{"name": "a"}]}}
    assert all(f'"{name}"' in json.dumps(patch) for name in validation.secrets_in(patch))
    try:
        screen(patch={"kind": "Pod", **NAMED, "patch": patch})
    except Blocked as error:
        assert (error.reason, str(error)[:9]) == ("Refused", "steps[0] ")
        return
    after = merged(before, patch)
    validation.validate_result(before, after)
    assert (after["kind"], after["metadata"]["namespace"], after["metadata"]["name"]) == ("Pod", "shop", "a")


@given(
    st.dictionaries(st.sampled_from(HARMLESS), anything(HARMLESS, LEAVES), max_size=3),
    st.lists(st.sampled_from(["spec", "template", "jobTemplate", "futureField", 0]), max_size=8),
    st.sampled_from(IN_A_POD),
)
def test_harmless_fields_pass_and_hide_no_privilege_at_any_path(noise, path, asked):
    def patch(pod):
        spec = reduce(lambda inner, key: [noise, inner] if key == 0 else noise | {key: inner}, path, pod)
        return {"kind": "Deployment", **NAMED, "patch": {"spec": spec}}

    screen(patch=patch(noise))
    with pytest.raises(Blocked, match=r"asks for|ServiceAccount"):
        screen(patch=patch(noise | asked))


@pytest.mark.parametrize(
    ("kind", "patch", "words"),
    [
        ("Deployment", {"spec": {"template": {"spec": {"serviceAccountName": None}}}}, "ServiceAccount"),
        ("Deployment", {"spec": {"replicas": 21}}, "from 0 to 20"),
        ("Deployment", {"metadata": {"namespace": "kube-system"}}, "keep its name"),
        ("Deployment", {"apiVersion": "example.com/v1"}, "of apps/v1"),
        ("Deployment", {"metadata": None}, "not an object"),
        (
            "Pod",
            {"metadata": {"annotations": {"container.apparmor.security.beta.kubernetes.io/a": "unconfined"}}},
            "asks for",
        ),
        ("Service", {"spec": {"type": "NodePort"}}, "asks for"),
        ("Service", {"spec": {"type": "LoadBalancer"}}, "asks for"),
        ("Service", {"metadata": {"annotations": {validation.LAST_APPLIED: "{}"}}}, "no diff shows"),
        ("Secret", {}, "never changed"),
    ],
)
def test_other_refusals(kind, patch, words):
    with pytest.raises(Blocked, match=words):
        screen(patch={"kind": kind, **NAMED, "patch": patch})


def test_users_own_words_are_not_taken_for_fields():
    words = {"privileged": "true", "hostPath": "/", "serviceAccountName": "x"}
    screen(
        patch={
            "kind": "ConfigMap",
            **NAMED,
            "patch": {"data": words, "metadata": {"labels": words, "annotations": words}},
        }
    )


def test_every_way_of_naming_a_secret_is_found():
    container = {
        "name": "secret-reader",
        "env": [{"name": "SECRET", "valueFrom": {"secretKeyRef": {"name": "a", "key": "k"}}}],
        "envFrom": [{"secretRef": {"name": "b"}}, {"configMapRef": {"name": "no"}}],
    }
    volumes = [
        {"name": "secret", "secret": {"secretName": "c"}},
        {"projected": {"sources": [{"secret": {"name": "d"}}]}},
    ]
    pod = {
        "containers": [container],
        "volumes": volumes,
        "imagePullSecrets": [{"name": "e"}],
        "tls": [{"secretName": "f"}],
    }
    assert validation.secrets_in({"spec": pod}) == set("abcdef")


def test_a_merge_patch_removes_with_null_and_replaces_lists():
    assert merged({"a": {"b": 1, "c": [1, 2]}, "d": 1}, {"a": {"b": None, "c": [3]}, "d": {"e": None}}) == {
        "a": {"c": [3]},
        "d": {},
    }
