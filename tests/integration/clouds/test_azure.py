"""What only Azure does."""

import contextlib
import time
from datetime import UTC, datetime

import pytest

from legation.api import times
from legation.api.hostclass import Azure
from legation.hosts.clouds.azure import limits
from legation.hosts.clouds.provider import BadCredentialsError, CloudBusyError, CloudRefusedError, Launch
from tests.integration.clouds.test_contract import CA, SERVER, log_in
from tests.rig import clouds
from tests.rig.clouds.azure import arm, server

pytestmark = pytest.mark.xdist_group("azure")


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    with clouds.start("azure", tmp_path_factory.mktemp("azure")) as cloud:
        yield cloud


@pytest.fixture
def cloud(started, monkeypatch):
    started.reset()
    monkeypatch.setenv("SSL_CERT_FILE", started.env["SSL_CERT_FILE"])
    return started


@pytest.fixture
def provider(cloud):
    return connect(cloud, cloud.credentials)


@pytest.fixture
def network(cloud, provider):
    return provider.describe(cloud.subnet)


def connect(cloud, credentials, **changes):
    from legation.hosts.clouds.azure import (
        hosts as azure,
    )  # the SDKs take seconds to import, which collection should not pay

    secret = credentials and {key: f" {value}\n".encode() for key, value in credentials.items()}
    return azure.connect(Azure.model_validate({**cloud.section, **changes}), secret, "0123456789abcdef", times.now)


def settle(call, *arguments):
    for _ in range(30):
        with contextlib.suppress(CloudBusyError):
            if result := call(*arguments):
                return result
    raise AssertionError("never finished")


def launched(cloud, provider, state="running", name="legation-shop-1"):
    image, network = provider.image_for(cloud.size), provider.describe(cloud.subnet)
    settle(provider.launch, Launch(name, "a" * 24, "shop/a", datetime.now(UTC), cloud.size, image, network, "#"))
    return settle(lambda: (found := provider.find(name)).state == state and found)


def sweep(provider):
    settle(lambda: not [provider.remove(owned) for owned in provider.list_owned()])


def our_rules(cloud):
    return [rule for rule in cloud.arm.all("securityRules") if rule["name"].startswith("legation-")]


def test_attaching_the_nat_keeps_the_rest_of_the_subnet(cloud, provider, network):
    before = cloud.arm.get(cloud.subnet)["properties"]
    settle(provider.ensure_egress, network, ())
    after = cloud.arm.get(cloud.subnet)["properties"]
    assert after.pop("natGateway") and after == before
    assert {"networkSecurityGroup", "routeTable", "settingFromTheFuture"} <= after.keys()


def test_a_scale_set_shares_the_subnet_and_a_private_endpoint_does_not(cloud, provider, network):
    cloud.add_neighbour(cloud.subnet, "networkInterfaces/registry", privateEndpoint={"id": "endpoint"})
    assert provider.nat_sharers(network, ()) == ["Databases/REGISTRY"]  # for all that our role can tell
    cloud.widen_role()
    assert provider.nat_sharers(network, ()) == []
    cloud.add_neighbour(cloud.subnet, "virtualMachineScaleSets/pool/virtualMachines/0/networkInterfaces/nic")
    assert provider.nat_sharers(network, ()) == ["Databases/pool/0/NIC"]


def test_a_change_between_our_read_and_our_write_is_kept(cloud, provider, network, monkeypatch):
    put = cloud.arm.put

    def overtaken(resource_id, body, headers):
        if resource_id == cloud.subnet:
            cloud.arm.seed(cloud.subnet, addressPrefix="10.20.1.0/24", settingFromTheFuture="theirs")
            cloud.arm.put = put
        return put(resource_id, body, headers)

    monkeypatch.setattr(cloud.arm, "put", overtaken)
    with pytest.raises(CloudBusyError, match="PreconditionFailed"):
        for _ in range(30):
            provider.ensure_egress(network, ())
    settle(provider.ensure_egress, network, ())
    assert cloud.has_egress(cloud.subnet)
    assert cloud.arm.get(cloud.subnet)["properties"]["settingFromTheFuture"] == "theirs"


@pytest.mark.parametrize(
    ("access", "changes", "priorities"),
    [
        pytest.param("Allow", {}, [], id="already allowed"),
        pytest.param("Allow", {"destinationPortRange": "443"}, [3998], id="only HTTPS is allowed"),
        pytest.param("Allow", {"sourceAddressPrefix": "10.20.1.0/28"}, [3998], id="only some hosts are allowed"),
        pytest.param("Deny", {"destinationAddressPrefix": "203.0.113.0/24"}, [3998], id="a narrow denial stays ahead"),
        pytest.param("Deny", {"destinationPortRange": "1-1024"}, [199], id="an earlier denial of a port range"),
        pytest.param("Deny", {"direction": "Inbound"}, [3998], id="inbound rules do not count"),
    ],
)
def test_the_allow_goes_just_ahead_of_what_blocks(cloud, provider, network, access, changes, priorities):
    cloud.arm.seed_rule("theirs", 200, access, **changes)
    before = cloud.made()
    settle(provider.ensure_egress, network, ())
    assert [rule["properties"]["priority"] for rule in our_rules(cloud)] == priorities
    assert cloud.has_egress(cloud.subnet)
    settle(provider.release_egress, network)
    assert cloud.made() == before


def test_the_allow_follows_the_subnet_to_another_security_group(cloud, provider, network):
    settle(provider.ensure_egress, network, ())
    other = f"{arm.SECURITY_GROUP}-2"
    cloud.arm.seed(other)
    cloud.arm.seed_rule("no-internet", 500, "Deny", group=other)
    cloud.arm.find(cloud.subnet)["properties"]["networkSecurityGroup"] = {"id": other}
    settle(provider.ensure_egress, network, ())
    assert [rule["id"].startswith(other) for rule in our_rules(cloud)] == [True]
    sweep(provider)
    assert our_rules(cloud) == []


@pytest.mark.parametrize(
    ("obstruct", "words"),
    [
        pytest.param(lambda state: state.seed_rule("first", 100, "Deny"), "no priority", id="no free priority"),
        pytest.param(lambda state: state.seed_route("0.0.0.0/0", "None"), "drops traffic", id="a black hole"),
    ],
)
def test_a_nat_that_could_not_help_is_not_built(cloud, provider, network, obstruct, words):
    obstruct(cloud.arm)
    with pytest.raises(CloudRefusedError, match=words):
        provider.ensure_egress(network, ())
    assert provider.list_owned() == []


@pytest.mark.parametrize("hop", ["VirtualAppliance", "VirtualNetworkGateway"])
def test_a_default_route_is_a_way_out(cloud, provider, network, hop):
    cloud.arm.seed_route("0.0.0.0/0", hop)
    before = cloud.made()
    assert provider.ensure_egress(network, ()) and cloud.made() == before


def test_our_nat_is_not_taken_from_a_subnet_that_somebody_gave_it_to(cloud, provider, network):
    settle(provider.ensure_egress, network, ())
    nat = cloud.arm.get(cloud.subnet)["properties"]["natGateway"]
    cloud.arm.seed(cloud.open_subnet, addressPrefix="10.20.2.0/24", natGateway=nat)
    with pytest.raises(CloudRefusedError, match="subnets/open"):
        provider.release_egress(network)
    assert cloud.has_egress(cloud.open_subnet)


@pytest.mark.parametrize(
    ("size", "sku"),
    [("Standard_B2s", "server"), ("Standard_NP10s", "server"), ("Standard_B2pts_v2", "server-arm64")],
)
def test_the_image_is_the_newest_for_the_architecture(provider, size, sku):
    assert provider.image_for(size) == f"Canonical:ubuntu-24_04-lts:{sku}:24.04.202611200"


def test_a_create_that_fails_later_says_why(cloud, provider):
    cloud.fail_allocation()
    assert launched(cloud, provider, "failed").detail == "AllocationFailed: No capacity for this size"
    settle(provider.terminate, "legation-shop-1")
    assert cloud.made() == []


def test_a_deallocated_vm_is_stopped(cloud, provider):
    launched(cloud, provider)
    cloud.arm.guests["legation-shop-1"] = ("deallocated",)
    assert provider.find("legation-shop-1").state == "stopped"


@pytest.mark.parametrize(("power", "state"), [("running", "running"), ("starting", "starting"), ("stopped", "failed")])
def test_the_power_state_decides_of_a_vm_whose_provisioning_failed(cloud, provider, power, state):
    cloud.arm.find(launched(cloud, provider).id)["properties"]["provisioningState"] = "Failed"
    cloud.arm.guests["legation-shop-1"] = power, "OSProvisioningTimedOut"
    assert provider.find("legation-shop-1").state == state


def test_a_size_is_unavailable_only_if_the_whole_location_is_closed_to_it(cloud, provider, network):
    found = provider.unavailable_sizes(network, ["standard_b2s", "Standard_D2s_v5"])
    assert list(found) == ["standard_b2s"] and "NotAvailableForSubscription" in found["standard_b2s"]


def test_the_allow_opens_the_ports_that_hosts_dial_and_keeps_its_place_when_one_is_added(cloud, provider, network):
    cloud.arm.seed_rule("theirs", 200, "Deny", destinationPortRange="443")
    settle(provider.ensure_egress, network, {8081})
    assert cloud.has_egress(cloud.subnet, (80, 443, 8081)) and not cloud.has_egress(cloud.subnet, (5000,))
    provider.ensure_egress(network, {8081, 5000})
    assert [rule["properties"]["priority"] for rule in our_rules(cloud)] == [199]
    settle(provider.ensure_egress, network, {8081, 5000})
    assert cloud.has_egress(cloud.subnet, (80, 443, 8081, 5000))


def test_a_throttled_request_waits_for_its_retry_after_and_holds_up_no_other(cloud, provider, monkeypatch):
    launched(cloud, provider)
    cloud.server.retry_after, cloud.throttle.owed = 30, 1
    before = cloud.server.requests
    for _ in range(3):
        with pytest.raises(CloudBusyError):
            provider.find("legation-shop-1")
    assert cloud.server.requests == before + 1 and provider.list_owned()
    monkeypatch.setattr(limits, "monotonic", lambda: time.monotonic() + 30)
    assert provider.find("legation-shop-1").state == "running"


def test_a_vm_that_is_slow_to_go_is_read_a_few_times_and_then_five_times_a_minute(cloud, provider, monkeypatch):
    launched(cloud, provider)
    monkeypatch.setattr(cloud.arm, "tick", lambda: None)
    (reads := cloud.server.machine_reads["legation-shop-1"]).clear()
    for second in range(120):
        monkeypatch.setattr(limits, "monotonic", lambda second=second: second)
        assert not provider.terminate("legation-shop-1")
        assert len(reads) == min(second + 1, 4 + second // 12)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        pytest.param({"location": "northeurope"}, "is in westeurope", id="location"),
        pytest.param({"resourceGroup": "absent"}, "ResourceGroupNotFound", id="resource group"),
        pytest.param({"subscriptionID": "0" * 36}, "not in the class's subscription", id="subscription"),
        pytest.param({"endpointURL": "http://127.0.0.1:1"}, "only over HTTPS", id="plain HTTP"),
    ],
)
def test_a_class_that_cannot_work_is_refused(cloud, changes, words):
    with pytest.raises(CloudRefusedError, match=words):
        connect(cloud, cloud.credentials, **changes).describe(cloud.subnet)


@pytest.mark.parametrize("key", ["AZURE_TENANT_ID", "AZURE_CLIENT_SECRET"])
def test_entras_refusal_is_quoted_without_its_trace(cloud, key):
    with pytest.raises(BadCredentialsError) as refusal:
        connect(cloud, {**cloud.credentials, key: "wrong"}).describe(cloud.subnet)
    assert "Trace ID" not in str(refusal.value)


def test_trouble_on_the_way_to_entra_is_not_bad_credentials(cloud, provider, monkeypatch):
    cloud.throttle.owed = 1
    with pytest.raises(CloudBusyError, match="429"):
        provider.describe(cloud.subnet)
    monkeypatch.delenv("SSL_CERT_FILE")
    with pytest.raises(CloudBusyError, match="not trusted"):
        connect(cloud, cloud.credentials).describe(cloud.subnet)


def test_workload_identity_is_used_only_without_a_secret(cloud, monkeypatch, tmp_path):
    monkeypatch.delenv("AZURE_FEDERATED_TOKEN_FILE", raising=False)
    with pytest.raises(BadCredentialsError, match="podLabels"):
        connect(cloud, None)
    (tmp_path / "token").write_text(server.ASSERTION)
    monkeypatch.setenv("AZURE_FEDERATED_TOKEN_FILE", str(tmp_path / "token"))
    monkeypatch.setenv("AZURE_TENANT_ID", server.TENANT)
    monkeypatch.setenv("AZURE_CLIENT_ID", server.CLIENT)
    assert connect(cloud, None).describe(cloud.subnet)
    with pytest.raises(BadCredentialsError, match="AZURE_CLIENT_SECRET"):
        connect(cloud, {})


def test_the_documented_role_is_minimal_and_covers_sweeping_a_leaked_disk(cloud, network):
    cloud.permissions.clear()
    provider = connect(cloud, cloud.credentials, identityID=arm.IDENTITY)
    settle(provider.ensure_egress, network, ())
    for name in ("legation-kept", "legation-leaky"):
        launched(cloud, provider, name=name)
    provider.console("legation-kept")
    provider.unavailable_sizes(network, [cloud.size])
    cloud.kill("legation-leaky", cascade=False)
    leaked = {owned.kind for owned in provider.list_owned() if owned.launch == "legation-leaky"}
    assert leaked == {"disk", "nic", "security group"}
    sweep(provider)
    assert cloud.made() == []
    cloud.add_cluster("prod", SERVER, CA)
    log_in(provider)
    assert cloud.permissions == cloud.documented_permissions()


@pytest.mark.parametrize(
    ("properties", "remedy"),
    [
        pytest.param({"aadProfile": None}, "--enable-aad", id="only local accounts"),
        pytest.param({"aadProfile": {"serverAppID": "theirs"}}, "--enable-aad", id="the legacy integration"),
        pytest.param({"powerState": {"code": "Stopped"}}, "az aks start", id="stopped"),
    ],
)
def test_a_cluster_that_takes_no_token_is_refused_before_its_kubeconfig_is_read(cloud, provider, properties, remedy):
    cloud.add_cluster("prod", SERVER, CA, **properties)
    cloud.permissions.clear()
    with pytest.raises(CloudRefusedError, match=remedy):
        log_in(provider)
    assert cloud.permissions == {"Microsoft.ContainerService/managedClusters/read"}


def test_a_cluster_may_be_in_another_group_and_each_login_has_a_new_token(cloud, provider):
    cloud.add_cluster("prod", SERVER, CA, group="shared-network")
    with pytest.raises(CloudRefusedError, match="resource group nowhere"):
        log_in(provider, resourceGroup="nowhere")
    assert len({log_in(provider, resourceGroup="shared-network").token for _ in range(2)}) == 2


def test_a_reply_reads_the_same_when_the_sdk_fails_to_build_its_model(cloud, provider, monkeypatch):
    """It does so when two threads first use a model at once, as after a restart with several accounts."""
    from azure.mgmt.compute import models as compute
    from azure.mgmt.network import models as network

    def lose_the_race(*_):
        raise RuntimeError("dictionary changed size during iteration")

    def read():
        return provider.describe(cloud.subnet), provider.find("legation-shop-1"), provider.list_owned()

    launched(cloud, provider)
    expected = read()
    for model in (network.Subnet, network.NetworkInterface, compute.VirtualMachine):
        monkeypatch.setattr(model, "__init__", lose_the_race)
    assert read() == expected
