"""HelmReleases that succeed: what starts an upgrade, what the chart gets, and what is left after an uninstall."""

import json

import pytest

from tests.rig.api import eventually
from tests.rig.flux import APP, PATIENCE, condition, history

LOOKUP = """
{{- $found := lookup "v1" "Secret" .Release.Namespace "seen" }}
{apiVersion: v1, kind: ConfigMap, metadata: {name: looked-up}, data: {type: {{ $found.type | default "none" }} }}
"""


def test_the_status_follows_an_install_and_an_upgrade_and_a_tag_pushed_again_is_a_new_chart(flux):
    digest = flux.serve()
    flux.release()
    release = flux.settles("InstallSucceeded")
    status, version = release["status"], f"1.0.0+{digest[7:19]}"
    assert [(entry["type"], entry["status"], entry["observedGeneration"]) for entry in status["conditions"]] == [
        ("Ready", "True", 1),
        ("Released", "True", 1),
    ]
    assert (status["lastAttemptedRevision"], status["storageNamespace"]) == (version, flux.namespace)
    expected = {"name": "app", "namespace": flux.namespace, "chartName": "app", "chartVersion": version}
    assert (expected | {"ociDigest": digest}).items() <= status["history"][0].items()
    made = flux.api.get("ConfigMap", "app")
    assert (made["data"]["chart"], made["metadata"]["labels"]["helm.toolkit.fluxcd.io/name"]) == (version, "app")
    assert [entry["manager"] for entry in made["metadata"]["managedFields"]] == ["helm-controller"]

    flux.change(timeout="4m")
    assert history(flux.settles("InstallSucceeded")) == [(1, "deployed")]
    flux.change(values={"a": 1})
    assert history(flux.settles("UpgradeSucceeded")) == [(2, "deployed"), (1, "superseded")]
    again = flux.push(files={"templates/other.yaml": APP})
    flux.reconcile(kind="OCIRepository")
    release = flux.until(lambda body: history(body) == [(3, "deployed"), (2, "superseded")])
    assert release["status"]["history"][0]["ociDigest"] == again


def test_values_are_merged_in_order_and_a_changed_secret_is_read_at_the_next_reconcile(flux):
    flux.serve()
    flux.api.create("ConfigMap", "first", data={"own": "{a: first, b: first, deep: {a: first}, day: 2030-01-01}"})
    references = [
        {"kind": "ConfigMap", "name": "first", "valuesKey": "own"},
        {"kind": "Secret", "name": "second"},
        {"kind": "Secret", "name": "absent", "optional": True},
    ]
    flux.release(valuesFrom=references, values={"c": "inline", "deep": {"c": "inline"}})
    assert f"'{flux.namespace}/second'" in condition(flux.says("ValuesError"))["message"]
    flux.api.create("Secret", "second", stringData={"values.yaml": "{b: second, c: second}"})
    flux.settles("InstallSucceeded")
    merged = {"a": "first", "b": "second", "c": "inline", "deep": {"a": "first", "c": "inline"}, "day": "2030-01-01"}
    assert flux.values() == merged

    flux.api.patch("Secret", "second", {"stringData": {"values.yaml": "{b: changed}"}})
    flux.release("later")  # it is queued after anything that the Secret might have started
    flux.settles("InstallSucceeded", "later")
    assert flux.values() == merged
    flux.reconcile()
    eventually(lambda: flux.values() == merged | {"b": "changed"}, PATIENCE)


def test_changed_common_metadata_starts_an_upgrade(flux):
    flux.serve()
    flux.release()
    flux.settles("InstallSucceeded")
    flux.change(commonMetadata={"annotations": {"revision": "2"}})
    flux.settles("UpgradeSucceeded")
    assert flux.api.get("ConfigMap", "app")["metadata"]["annotations"]["revision"] == "2"


def test_a_chart_can_look_up_the_cluster_and_can_have_no_objects(flux):
    flux.serve({"templates/lookup.yaml": f"{{{{ if not .Values.empty }}}}{LOOKUP}{{{{ end }}}}"})
    flux.api.create("Secret", "seen", type="example.com/seen")
    flux.release()
    flux.settles("InstallSucceeded")
    assert flux.api.get("ConfigMap", "looked-up")["data"] == {"type": "example.com/seen"}
    flux.change(values={"empty": True})
    flux.settles("UpgradeSucceeded")
    assert not flux.api.exists("ConfigMap", "looked-up")


def test_records_are_kept_beside_the_helmrelease_and_deleting_it_uninstalls(flux):
    flux.serve()
    target = f"{flux.namespace}-made"
    flux.release(targetNamespace=target, install={"createNamespace": True})
    release = flux.settles("InstallSucceeded")
    assert release["metadata"]["finalizers"] == ["finalizers.fluxcd.io"]
    assert (flux.records(), flux.records(target)) == ([f"{target}-app.v1"], [])
    assert flux.values(f"{target}-app", target) == {}
    flux.api.delete("OCIRepository", "app")
    flux.api.delete("HelmRelease", "app")
    eventually(lambda: not flux.api.exists("HelmRelease", "app"), PATIENCE)
    assert (flux.records(), flux.api.within(target).exists("ConfigMap", f"{target}-app")) == ([], False)
    assert "deletionTimestamp" not in flux.api.get("Namespace", target)["metadata"]


def test_a_suspended_release_is_neither_upgraded_nor_uninstalled(flux):
    flux.serve()
    flux.release()
    flux.settles("InstallSucceeded")
    flux.change(suspend=True, values={"a": 1})
    flux.reconcile()
    flux.api.delete("HelmRelease", "app")
    eventually(lambda: not flux.api.exists("HelmRelease", "app"), PATIENCE)
    assert (flux.records(), flux.values()) == (["app.v1"], {})


@pytest.mark.parametrize("field", ["releaseName", "storageNamespace"])
def test_a_release_that_moves_is_uninstalled_first(flux, field):
    flux.serve()
    flux.release(releaseName="app")
    flux.settles("InstallSucceeded")
    before, other = flux.api.get("ConfigMap", "app")["metadata"]["uid"], flux.new_namespace()
    flux.change(**{field: other})
    assert history(flux.settles("InstallSucceeded")) == [(1, "deployed")]
    now = {"releaseName": "app", "storageNamespace": flux.namespace, field: other}
    assert before not in [body["metadata"]["uid"] for body in flux.api.list("ConfigMap")]
    assert flux.values(now["releaseName"]) == {}
    records = [(namespace, name) for namespace in (flux.namespace, other) for name in flux.records(namespace)]
    assert records == [(now["storageNamespace"], f"{now['releaseName']}.v1")]


def test_a_changed_target_namespace_leaves_behind_the_objects_that_name_no_namespace(flux):
    placed = "{apiVersion: v1, kind: ConfigMap, metadata: {name: placed, namespace: {{ .Release.Namespace }} }}"
    flux.serve({"templates/app.yaml": APP, "templates/placed.yaml": placed})
    flux.release(releaseName="app")
    flux.settles("InstallSucceeded")
    flux.change(targetNamespace=(other := flux.new_namespace()))
    assert history(flux.settles("InstallSucceeded")) == [(1, "deployed")]
    assert (flux.api.names("ConfigMap"), flux.api.within(other).names("ConfigMap")) == (["app"], ["app", "placed"])


def test_a_chart_with_another_name_is_reinstalled_but_not_while_its_values_are_missing(flux):
    flux.serve()
    flux.api.create("ConfigMap", "values", data={"values.yaml": "{}"})
    flux.release(valuesFrom=[{"kind": "ConfigMap", "name": "values"}])
    flux.settles("InstallSucceeded")
    before = flux.api.get("ConfigMap", "app")["metadata"]["uid"]
    flux.api.patch("ConfigMap", "values", {"data": None})
    flux.push(name="renamed")
    flux.reconcile(kind="OCIRepository")
    assert "key not found" in condition(flux.says("ValuesError"))["message"]
    assert flux.api.get("ConfigMap", "app")["metadata"]["uid"] == before

    flux.api.patch("ConfigMap", "values", {"data": {"values.yaml": "{}"}})
    release = flux.settles("InstallSucceeded")
    assert [(entry["chartName"], entry["version"]) for entry in release["status"]["history"]] == [("renamed", 1)]
    assert flux.api.get("ConfigMap", "app")["metadata"]["uid"] != before


def test_drift_detection_restores_what_was_changed_or_deleted(flux):
    flux.serve({"templates/app.yaml": APP, "templates/lookup.yaml": LOOKUP})
    flux.release(driftDetection={"mode": "enabled"})
    flux.settles("InstallSucceeded")
    flux.api.delete("ConfigMap", "looked-up")
    flux.api.patch("ConfigMap", "app", {"data": {"values": "[]"}})
    assert history(flux.reconcile()) == [(1, "deployed")]
    assert flux.values() == {}
    assert flux.api.get("ConfigMap", "looked-up")["metadata"]["annotations"]["meta.helm.sh/release-name"] == "app"


@pytest.mark.parametrize(
    ("policy", "server_side", "expected"),
    [
        pytest.param("Skip", True, "first", id="Skip leaves them"),
        pytest.param("Create", False, "first", id="Create leaves them under client-side apply"),
        pytest.param("Create", True, "second", id="Create updates them under server-side apply"),
        pytest.param("CreateReplace", False, "second", id="CreateReplace updates them"),
    ],
)
def test_an_upgrade_with_changed_crds(flux, policy, server_side, expected):
    name = f"things.{flux.namespace}.example.com"

    def files(description):
        schema = {"openAPIV3Schema": {"type": "object", "description": description}}
        spec = {
            "group": name.partition(".")[2],
            "names": {"kind": "Thing", "plural": "things"},
            "scope": "Namespaced",
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        }
        kind = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
        return {"crds/thing.yaml": json.dumps({**kind, "metadata": {"name": name}, "spec": spec})}

    flux.serve(files("first"))
    flux.release(install={"serverSideApply": server_side}, upgrade={"crds": policy})
    flux.settles("InstallSucceeded")
    flux.push(files=files("second"))
    flux.reconcile(kind="OCIRepository")
    flux.settles("UpgradeSucceeded")
    flux.api.delete("HelmRelease", "app")
    eventually(lambda: not flux.api.exists("HelmRelease", "app"), PATIENCE)
    (version,) = flux.api.get("CustomResourceDefinition", name)["spec"]["versions"]
    flux.api.delete("CustomResourceDefinition", name)
    assert version["schema"]["openAPIV3Schema"]["description"] == expected
