"""Waiting, timeouts, remediation and retries."""

from tests.rig.api import eventually
from tests.rig.flux import PATIENCE, condition, history, retried

CLAIM = "PersistentVolumeClaim"


def test_an_install_waits_for_its_objects_unless_told_not_to(flux):
    flux.serve()
    flux.release(values={"claim": True})
    flux.release("unawaited", values={"claim": True}, install={"disableWait": True})
    flux.settles("InstallSucceeded", "unawaited")
    eventually(lambda: flux.api.exists(CLAIM, "app"), PATIENCE)
    release = flux.says("Progressing")
    assert (condition(release)["status"], condition(release, "Reconciling")["status"]) == ("Unknown", "True")
    assert (release["status"]["observedGeneration"], history(release)) == (-1, [])
    flux.bind_claim()
    flux.settles("InstallSucceeded")


def test_with_no_retries_a_timeout_stalls_and_leaves_the_objects_until_the_spec_changes(flux):
    flux.serve()
    flux.release(values={"claim": True}, timeout="2s")
    release = flux.settles("InstallFailed")
    assert f"timeout waiting for: [{CLAIM}/{flux.namespace}/app status: " in condition(release)["message"]
    assert (condition(release, "Stalled")["reason"], history(release)) == ("RetriesExceeded", [(1, "failed")])
    flux.bind_claim()
    assert history(flux.reconcile()) == [(1, "failed")]
    flux.change(timeout="5m")
    assert condition(flux.settles("UpgradeSucceeded"), "Stalled") is None


def test_remediating_an_install_deletes_its_claim_and_leaves_observed_generation_behind(flux):
    flux.serve()
    remediated = {"install": {"remediation": {"retries": -1}}, "uninstall": {"disableWait": True}}
    flux.release(values={"claim": True}, timeout="2s", **remediated)
    eventually(lambda: flux.api.get(CLAIM, "app")["metadata"]["deletionTimestamp"], PATIENCE)
    release = flux.until(lambda body: body["status"]["installFailures"] >= 2)
    assert release["status"]["observedGeneration"] == -1


def test_a_chart_that_does_not_render_is_retried_without_counting_and_observed_generation_stays_behind(flux):
    flux.serve()
    flux.release(values={"fail": "the chart's own words"})
    release = flux.until(lambda body: body["status"]["failures"] >= 2 and condition(body)["status"] == "False")
    for type in ("Ready", "Released"):
        found = condition(release, type)
        assert (found["reason"], found["observedGeneration"]) == ("InstallFailed", 1)
        assert found["message"].startswith(
            f"Helm install failed for release {flux.namespace}/app with chart app@1.0.0+"
        )
        assert found["message"].endswith("the chart's own words")
    assert (release["status"]["observedGeneration"], "installFailures" in release["status"]) == (-1, False)
    assert (history(release), flux.records()) == ([], [])


def test_a_failed_upgrade_is_rolled_back_until_the_retries_are_used_up(flux):
    flux.serve()
    flux.release(values={"a": 1}, upgrade={"remediation": {"retries": 1}})
    flux.settles("InstallSucceeded")
    flux.change(values={"a": 2, "invalid": True})
    release = flux.settles("RollbackSucceeded")
    assert (condition(release)["status"], condition(release, "Stalled")["reason"]) == ("False", "RetriesExceeded")
    assert condition(release, "Released")["reason"] == "UpgradeFailed"
    assert "not a key" in condition(release, "Released")["message"]
    assert (release["status"]["upgradeFailures"], history(release)[0], flux.values()) == (2, (5, "deployed"), {"a": 1})
    flux.change(values={"a": 1, "invalid": None})
    assert history(flux.settles("UpgradeSucceeded"))[0] == (5, "deployed")


def test_retry_on_failure_upgrades_a_failed_install_in_place(flux):
    flux.serve()
    flux.release(values={"claim": True}, timeout="2s", **retried())
    release = flux.settles("InstallFailed")
    assert (condition(release, "Reconciling")["reason"], history(release)) == ("ProgressingWithRetry", [(1, "failed")])
    claim = flux.api.get(CLAIM, "app")["metadata"]["uid"]
    assert history(flux.reconcile()) == [(2, "failed"), (1, "failed")]
    flux.bind_claim()
    flux.change(timeout="5m")
    assert "failures" not in flux.settles("UpgradeSucceeded")["status"]
    metadata = flux.api.get(CLAIM, "app")["metadata"]
    assert (metadata["uid"], "deletionTimestamp" in metadata) == (claim, False)


def test_retry_on_failure_never_rolls_back_and_ends_without_a_person(flux):
    flux.serve()
    flux.release(**retried("1s"))
    flux.settles("InstallSucceeded")
    flux.api.patch("ConfigMap", "app", {"immutable": True})
    flux.change(values={"a": 1})
    release = flux.until(lambda body: body["status"]["upgradeFailures"] >= 2)
    assert [state for _, state in history(release)][-3:] == ["failed", "failed", "deployed"]
    assert (condition(release, "Released")["reason"], condition(release, "Remediated")) == ("UpgradeFailed", None)
    flux.api.delete("ConfigMap", "app")
    flux.settles("UpgradeSucceeded")
    assert flux.values() == {"a": 1}


def test_a_release_that_a_dead_controller_left_pending_is_taken_up_again(hub, flux):
    flux.serve()
    flux.release(values={"claim": True}, **retried())
    eventually(lambda: flux.api.exists(CLAIM, "app"), PATIENCE)
    hub.stop_flux(gently=False)
    assert flux.api.names("Secret", labelSelector="status=pending-install") == ["sh.helm.release.v1.app.v1"]
    flux.bind_claim()
    hub.start_flux()
    assert history(flux.settles("UpgradeSucceeded")) == [(2, "deployed")]


def test_four_releases_that_wait_hold_up_a_fifth(flux):
    flux.serve()
    waiting = ["a", "b", "c", "d"]
    for name in waiting:
        flux.release(name, values={"claim": True})
    eventually(lambda: flux.api.names(CLAIM) == waiting, PATIENCE)
    flux.release("fifth")
    flux.reconcile(kind="OCIRepository")  # Flux has been running since the fifth was made
    assert flux.api.get("HelmRelease", "fifth")["status"] == {"observedGeneration": -1}
    flux.bind_claim("a")
    flux.settles("InstallSucceeded", "fifth")
    assert condition(flux.api.get("HelmRelease", "b"))["status"] == "Unknown"
    for name in waiting[1:]:
        flux.bind_claim(name)
