"""Objects and Helm releases that were there first, and whose rights Flux acts with."""

from tests.rig.api import eventually
from tests.rig.flux import PATIENCE, condition, history, retried


def install_by_hand(hub, flux, namespace):
    hub.target.helm("install", "app", flux.url, "--version=1.0.0", "--plain-http", f"--namespace={namespace}")


def grant(flux, account):
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"}
    subject = {"kind": "ServiceAccount", "name": account, "namespace": flux.namespace}
    flux.api.create("RoleBinding", account, roleRef=role, subjects=[subject])


def test_an_object_that_exists_is_overwritten_unless_taking_ownership_is_disabled(flux):
    flux.serve()
    for name in ("app", "careful"):
        flux.api.create("ConfigMap", name, data={"values": '"theirs"'})
    flux.release()
    flux.release("careful", **retried(disableTakeOwnership=True))
    flux.settles("InstallSucceeded")
    refused = flux.settles("InstallFailed", "careful")
    assert f'ConfigMap "careful" in namespace "{flux.namespace}" exists and cannot be' in condition(refused)["message"]
    assert (flux.values(), flux.values("careful"), flux.records()) == ({}, "theirs", ["app.v1"])
    flux.api.delete("HelmRelease", "careful")
    eventually(lambda: not flux.api.exists("HelmRelease", "careful"), PATIENCE)
    assert flux.values("careful") == "theirs"


def test_a_helm_release_stored_elsewhere_gets_a_second_record_even_with_taking_ownership_disabled(hub, flux):
    flux.serve()
    install_by_hand(hub, flux, theirs := flux.new_namespace())
    flux.release(releaseName="app", targetNamespace=theirs, values={"a": 1}, install={"disableTakeOwnership": True})
    flux.settles("InstallSucceeded")
    assert (flux.records(), flux.records(theirs), flux.values(namespace=theirs)) == (["app.v1"], ["app.v1"], {"a": 1})


def test_a_helm_release_in_the_storage_namespace_is_upgraded_in_place(hub, flux):
    flux.serve()
    install_by_hand(hub, flux, theirs := flux.new_namespace())
    flux.release(releaseName="app", targetNamespace=theirs, storageNamespace=theirs, values={"a": 1})
    assert history(flux.settles("UpgradeSucceeded")) == [(2, "deployed")]
    assert (flux.records(), flux.records(theirs), flux.values(namespace=theirs)) == ([], ["app.v1", "app.v2"], {"a": 1})


def test_a_release_has_its_service_accounts_rights_and_stays_installed_once_that_is_gone(flux):
    flux.serve()
    flux.api.create("ServiceAccount", "deployer")
    flux.release(serviceAccountName="deployer")
    assert (
        f'"system:serviceaccount:{flux.namespace}:deployer" cannot list'
        in condition(flux.says("StateError"))["message"]
    )
    grant(flux, "deployer")
    flux.settles("InstallSucceeded")
    flux.release("outside", serviceAccountName="deployer", targetNamespace=flux.new_namespace())
    assert (
        'deployer" cannot get resource "configmaps"' in condition(flux.says("InstallFailed", name="outside"))["message"]
    )
    flux.api.delete("ServiceAccount", "deployer")
    flux.api.delete("HelmRelease", "app")
    eventually(lambda: not flux.api.exists("HelmRelease", "app"), PATIENCE)
    assert (flux.records(), flux.values()) == (["app.v1"], {})


def test_under_multi_tenancy_a_release_that_names_no_account_has_no_rights(hub, flux):
    hub.stop_flux(gently=False)
    try:
        hub.start_flux(["--default-service-account=default"])
        flux.serve()
        flux.release()
        assert f'{flux.namespace}:default" cannot list' in condition(flux.says("StateError"))["message"]
        grant(flux, "deployer")
        flux.change(serviceAccountName="deployer")
        flux.settles("InstallSucceeded")
    finally:
        hub.stop_flux(gently=False)
