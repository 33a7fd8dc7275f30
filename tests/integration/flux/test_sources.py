"""OCIRepositories, and what a HelmRelease makes of one that fails."""

import json

from legation.oci.access import Access, Login
from legation.sandbox import programs
from tests.rig.api import eventually
from tests.rig.flux import PATIENCE, condition, history
from tests.rig.registries import PASSWORD, USER, private_registry


def test_a_range_follows_the_highest_version_and_a_digest_overrules_a_tag(flux):
    first = flux.push("1.0.9")
    flux.source(ref={"semver": ">=0.0.0"}, interval="1s")
    flux.source("pinned", ref={"tag": "no-such-tag", "digest": first})
    assert flux.fetched("Succeeded", "pinned")["status"]["artifact"]["revision"] == first
    status = flux.fetched("Succeeded")["status"]
    assert (status["observedGeneration"], status["artifact"]["revision"]) == (1, f"1.0.9@{first}")
    second = flux.push("1.0.10")
    flux.until(lambda body: body["status"]["artifact"]["revision"] == f"1.0.10@{second}", kind="OCIRepository")


def test_a_release_names_a_missing_source_then_a_missing_tag_and_installs_once_it_is_pushed(flux):
    flux.push("0.9.0")
    flux.release()
    assert '"app" not found' in condition(flux.says("ArtifactFailed"))["message"]
    flux.source()
    source = flux.fetched("OCIArtifactPullFailed")
    assert (condition(source)["status"], source["status"]["observedGeneration"]) == ("False", -1)
    assert "artifact" not in source["status"]
    release = flux.until(lambda body: "manifests/1.0.0: MANIFEST_UNKNOWN" in condition(body)["message"])
    assert (condition(release)["reason"], release["status"]["observedGeneration"]) == ("SourceNotReady", -1)
    flux.push()
    flux.settles("InstallSucceeded")


def test_a_source_changed_to_a_missing_tag_keeps_its_artifact_and_its_release_stays_ready(flux):
    digest = flux.serve()
    flux.release()
    flux.settles("InstallSucceeded")
    flux.api.patch("OCIRepository", "app", {"spec": {"ref": {"tag": "1.0.1"}}})
    flux.fetched("OCIArtifactPullFailed")
    status = flux.reconcile(kind="OCIRepository")["status"]
    assert (status["observedGeneration"], status["artifact"]["revision"]) == (1, f"1.0.0@{digest}")
    assert condition(flux.api.get("HelmRelease", "app"))["status"] == "True"

    flux.change(values={"new": True})
    assert history(flux.says("SourceNotReady")) == [(1, "deployed")]
    assert flux.values() == {}


def test_a_source_that_loses_its_tag_is_still_good_for_its_last_artifact(flux):
    flux.serve()
    programs.run([programs.ensure() / "crane", "delete", f"{flux.url.removeprefix('oci://')}:1.0.0"])
    flux.reconcile(kind="OCIRepository")
    flux.fetched("OCIArtifactPullFailed")
    flux.release()
    flux.settles("InstallSucceeded")


def test_a_pull_secret_counts_only_with_dockers_type_and_a_failure_is_retried(flux, tmp_path):
    with private_registry(tmp_path, "basic") as (host, ca):
        flux.push(access=Access(host, False, Login(USER, PASSWORD), ca.read_text()))
        login = {".dockerconfigjson": json.dumps({"auths": {host: {"username": USER, "password": PASSWORD}}})}
        typed = "kubernetes.io/dockerconfigjson"
        flux.api.create("Secret", "ca", stringData={"ca.crt": ca.read_text()})
        flux.api.create("Secret", "typed", type=typed, stringData=login)
        flux.api.create("Secret", "opaque", stringData=login)
        flux.api.create("Secret", "unreadable", type=typed, stringData={".dockerconfigjson": '{"auths": "sealed"}'})
        private = {"url": f"oci://{host}/{flux.namespace}/app", "insecure": False}
        for name in ("typed", "opaque", "unreadable", "missing"):
            flux.source(name, **private, secretRef={"name": name}, certSecretRef={"name": "ca"})
        flux.source("untrusted", **private, secretRef={"name": "typed"})

        flux.fetched("Succeeded", "typed")
        assert "UNAUTHORIZED" in condition(flux.fetched("OCIArtifactPullFailed", "opaque"))["message"]
        assert "unknown authority" in condition(flux.fetched("OCIArtifactPullFailed", "untrusted"))["message"]
        assert "not found" in condition(flux.fetched("AuthenticationFailed", "missing"))["message"]
        flux.fetched("AuthenticationFailed", "unreadable")
        flux.api.patch("Secret", "unreadable", {"stringData": login})
        flux.fetched("Succeeded", "unreadable")
        flux.clear()
        eventually(lambda: not flux.api.list("OCIRepository"), PATIENCE)
