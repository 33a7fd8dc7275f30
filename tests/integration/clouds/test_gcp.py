"""What only Google Cloud does. The rest is in the contract."""

import json
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from legation import pki
from legation.api import times
from legation.api.hostclass import Gcp
from legation.hosts.clouds.provider import BadCredentialsError, CloudRefusedError, Launch, NoEgressError
from tests.integration.clouds.test_contract import CA, INSTALLATION, SERVER, USER_DATA, log_in, running, settle
from tests.rig import clouds
from tests.rig.authorities import answering, chain
from tests.rig.clouds import schemas
from tests.rig.clouds.gcp import CLOUD_SCOPE, EMAIL_SCOPE, account
from tests.rig.clouds.gcp.account import HOST_PROJECT, NETWORK, PROJECT, REGION, SHARED_SUBNET, ZONE

pytestmark = pytest.mark.xdist_group("gcp")

NAME = "legation-shop-1a2b3c"
MACHINE = f"projects/{PROJECT}/zones/{ZONE}/instances/{NAME}"
THEIR_ROUTER = f"projects/{PROJECT}/regions/{REGION}/routers/theirs"


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    with clouds.start("gcp", tmp_path_factory.mktemp("gcp")) as cloud:
        yield cloud


@pytest.fixture
def cloud(started):
    started.reset()
    return started


def connect(cloud, key=None, **section):
    from legation.hosts.clouds.gcp import hosts as gcp  # the SDK takes seconds to import, so not while collecting

    secret = {"credentials.json": (key or cloud.credentials["credentials.json"]).encode()}
    return gcp.connect(Gcp.model_validate(cloud.section | section), secret, INSTALLATION, times.now)


def request_for(provider, subnet="hosts", size="e2-medium"):
    image, network = provider.image_for(size), provider.describe(subnet)
    return Launch(NAME, "a" * 24, "shop/web", datetime.now(UTC), size, image, network, USER_DATA)


def route(name, **fields):
    path = f"projects/{PROJECT}/global/routes/{name}"
    return account.resource(path, network=account.link(NETWORK), destRange="0.0.0.0/0", nextHopIp="10.20.2.9", **fields)


def router(nat):
    return account.resource(THEIR_ROUTER, network=account.link(NETWORK), nats=[nat])


@pytest.mark.parametrize(
    ("theirs", "builds"),
    [
        pytest.param(router(account.nat()), False, id="a NAT for all subnetworks is a way out"),
        pytest.param(router(account.nat(type="PRIVATE")), True, id="a private NAT is not"),
        pytest.param(route("appliance", priority=999), False, id="a custom default route is"),
        pytest.param(route("standby", priority=1001), True, id="one that the internet gateway beats is not"),
        pytest.param(route("tagged", priority=1, tags=["other"]), True, id="nor is one for other VMs"),
    ],
)
def test_a_nat_is_built_only_where_there_is_no_way_out(cloud, theirs, builds):
    cloud.compute.resources |= theirs
    before, provider = cloud.made(), connect(cloud)
    settle(provider.ensure_egress, provider.describe(cloud.subnet), ())
    assert (cloud.made() != before) == builds


def test_a_network_without_a_default_route_is_refused_a_nat(cloud):
    del cloud.compute.resources[f"projects/{PROJECT}/global/routes/default"]
    provider = connect(cloud)
    with pytest.raises(CloudRefusedError, match="no static route"):
        provider.ensure_egress(provider.describe(cloud.subnet), ())


def test_a_router_that_fails_says_why_and_is_tried_again_later(cloud):
    provider = connect(cloud)
    network = provider.describe(cloud.subnet)
    cloud.compute.failing["routers"] = ("QUOTA_EXCEEDED", "Quota 'ROUTERS' exceeded.")
    with pytest.raises(CloudRefusedError, match="ROUTERS"):
        settle(provider.ensure_egress, network, ())
    cloud.heal()
    cloud.compute.operations[-1]["endTime"] = "2020-01-01T00:00:00.000-08:00"
    settle(provider.ensure_egress, network, ())


def test_the_limit_of_five_routers_is_named_and_ours_does_not_count_against_itself(cloud):
    def add_router(number):
        cloud.compute.resources |= account.resource(f"{THEIR_ROUTER}-{number}", network=account.link(NETWORK))

    provider = connect(cloud)
    network = provider.describe(cloud.subnet)
    for number in range(3):
        add_router(number)
    settle(provider.ensure_egress, network, ())
    provider.check_egress(network)
    settle(provider.release_egress, network)
    add_router(3)
    for call in (provider.check_egress, lambda network: provider.ensure_egress(network, ())):
        with pytest.raises(NoEgressError, match=f"5 Cloud Routers in {REGION}"):
            call(network)


def test_an_allow_ahead_of_a_denial_of_all_egress_is_a_way_out(cloud):
    cloud.block_outbound(cloud.subnet)
    allow = {"direction": "EGRESS", "priority": 999, "allowed": [{"IPProtocol": "tcp", "ports": ["443"]}]}
    path = f"projects/{PROJECT}/global/firewalls/web"
    cloud.compute.resources |= account.resource(path, network=account.link(NETWORK), **allow)
    provider = connect(cloud)
    assert provider.check_egress(provider.describe(cloud.subnet)) is None


def test_our_router_is_kept_while_it_carries_somebody_elses_nat(cloud):
    provider = connect(cloud)
    network = provider.describe(cloud.subnet)
    settle(provider.ensure_egress, network, ())
    (ours,) = cloud.made()
    cloud.compute.resources[ours]["nats"].append(account.nat(SHARED_SUBNET))
    with pytest.raises(CloudRefusedError, match="another router"):
        provider.release_egress(network)


def test_in_a_shared_vpc_the_rule_and_the_router_go_in_the_host_project(cloud):
    provider = connect(cloud, subnetwork=SHARED_SUBNET)
    request = request_for(provider, SHARED_SUBNET)
    assert f"shared VPC of {HOST_PROJECT}" in provider.nat_sharers(request.network, ())[0]
    running(provider, request)
    settle(provider.ensure_egress, request.network, ())
    (machine,) = cloud.machines()
    assert (machine["subnet"], machine["open_inbound"], cloud.has_egress(SHARED_SUBNET)) == (SHARED_SUBNET, False, True)
    projects = {owned.kind: owned.id.split("/")[1] for owned in provider.list_owned()}
    assert projects == {"instance": PROJECT, "disk": PROJECT, "firewall": HOST_PROJECT, "nat": HOST_PROJECT}
    settle(provider.terminate, NAME)
    settle(provider.release_egress, request.network)
    assert cloud.made() == []


@pytest.mark.parametrize(
    ("subnet", "section", "words"),
    [
        pytest.param(SHARED_SUBNET, {}, "a class of its own", id="a project that the sweep would miss"),
        pytest.param(f"projects/{PROJECT}/regions/us-east1/subnetworks/a", {}, "region", id="another region"),
        pytest.param("subnetworks/hosts", {}, "as a name", id="half a path"),
        pytest.param("hosts", {"zone": f"{REGION}-z"}, f"{REGION}-z", id="no such zone"),
    ],
)
def test_a_place_that_cannot_work_is_refused(cloud, subnet, section, words):
    with pytest.raises(CloudRefusedError, match=words):
        connect(cloud, **section).describe(subnet)


def test_an_arm_size_boots_the_arm_image_shielded_and_without_project_keys(cloud):
    provider = connect(cloud)
    request = request_for(provider, size="c4a-standard-1")
    assert request.image == "projects/ubuntu-os-cloud/global/images/ubuntu-2404-noble-arm64-v1"
    running(provider, request)
    machine = cloud.compute.resources[MACHINE]
    assert machine["shieldedInstanceConfig"]["enableSecureBoot"] and "serviceAccounts" not in machine
    assert {"key": "block-project-ssh-keys", "value": "TRUE"} in machine["metadata"]["items"]


def test_an_insert_that_fails_later_shows_after_a_restart(cloud):
    cloud.refuse_create()
    settle(connect(cloud).launch, request_for(connect(cloud)))
    cloud.heal()
    found = connect(cloud).find(NAME)
    assert found.state == "failed" and "QUOTA_EXCEEDED" in found.detail


def test_an_insert_that_fails_for_a_passing_reason_is_made_again(cloud):
    provider = connect(cloud)
    request = request_for(provider)
    cloud.compute.failing["instances"] = ("RESOURCE_NOT_READY", "The subnetwork is not ready")
    assert [provider.launch(request) for _ in range(8)] == [None] * 8
    cloud.heal()
    running(provider, request)


def test_the_firewall_rule_outlives_its_vm_even_an_unseen_one(cloud):
    provider = connect(cloud)
    running(provider, request_for(provider))
    (rule,) = (owned for owned in provider.list_owned() if owned.kind == "firewall")
    assert connect(cloud, zone=f"{REGION}-c").list_owned() == []
    assert not any(provider.remove(rule) for _ in range(3))
    cloud.compute.hidden = {"instances"}
    assert not any(provider.terminate(NAME) or provider.remove(rule) for _ in range(3))
    assert not cloud.machines()[0]["open_inbound"]


@pytest.mark.parametrize(
    "change",
    [
        pytest.param({"type": "external_account"}, id="another type"),
        pytest.param({"client_email": None}, id="a field missing"),
        pytest.param({"private_key": "hunter2"}, id="not a key"),
    ],
)
def test_only_a_whole_service_account_key_is_accepted(cloud, change):
    with pytest.raises(BadCredentialsError, match=rf"credentials\.json.*{next(iter(change))}") as refusal:
        connect(cloud, json.dumps(json.loads(cloud.credentials["credentials.json"]) | change))
    assert "hunter2" not in str(refusal.value)


def test_every_documented_permission_is_used(cloud):
    cloud.permissions.clear()
    provider = connect(cloud, serviceAccount=account.SERVICE_ACCOUNT)
    request = request_for(provider)
    settle(provider.ensure_egress, request.network, ())
    running(provider, request)
    provider.console(NAME)
    provider.list_owned()
    cloud.compute.resources[MACHINE]["disks"][0]["autoDelete"] = False
    settle(provider.terminate, NAME)
    settle(provider.release_egress, request.network)
    assert cloud.made() == []
    cloud.add_cluster("prod", SERVER, CA)
    log_in(provider)
    assert cloud.permissions == cloud.documented_permissions()


def test_a_cluster_is_found_by_its_location_and_needs_a_permission_and_an_endpoint_for_tokens(cloud):
    cloud.add_cluster("prod", SERVER, CA, location=ZONE)
    assert log_in(connect(cloud), location=ZONE).server == SERVER
    with pytest.raises(CloudRefusedError, match=r"PERMISSION_DENIED.*identity has container\.clusters\.get"):
        log_in(connect(cloud, project=HOST_PROJECT))
    cloud.add_cluster("prod", SERVER, CA, controlPlaneEndpointsConfig={"ipEndpointsConfig": {"enabled": False}})
    with pytest.raises(CloudRefusedError, match="--enable-ip-access"):
        log_in(connect(cloud))


PUBLIC, PRIVATE, DNS = SERVER, "https://10.0.0.2", "https://gke-1.europe-west1.gke.goog"
OPEN_DNS = {"endpoint": DNS[8:], "allowExternalTraffic": True, "enableK8sTokensViaDns": True}
OFFICE, HOSTS = [{"cidrBlock": "34.1.2.0/24"}], [{"cidrBlock": "10.20.0.0/16"}]
ENFORCED = {"privateEndpointEnforcementEnabled": True}


@pytest.mark.parametrize(
    ("authorized", "cluster", "for_host", "for_hub"),
    [
        pytest.param({"enabled": False}, {}, PUBLIC, PUBLIC, id="open to all"),
        pytest.param({"cidrBlocks": OFFICE}, {}, PRIVATE, PUBLIC, id="authorised networks"),
        pytest.param({"gcpPublicCidrsAccessEnabled": True}, {}, PUBLIC, PUBLIC, id="open to Google's addresses"),
        pytest.param({"cidrBlocks": HOSTS, **ENFORCED}, {}, PRIVATE, PUBLIC, id="enforced, and the hosts are listed"),
        pytest.param(ENFORCED, {"dns": OPEN_DNS}, DNS, DNS, id="enforced, and they are not"),
        pytest.param({}, {"region": "us-east1", "dns": OPEN_DNS}, DNS, DNS, id="another region"),
        pytest.param({}, {"region": "us-east1", "ip": {"globalAccess": True}}, PRIVATE, PUBLIC, id="global access"),
        pytest.param({"cidrBlocks": OFFICE}, {"network": "other", "dns": OPEN_DNS}, PUBLIC, PUBLIC, id="may be listed"),
        pytest.param({}, {"ip": {"enablePublicEndpoint": False}, "dns": OPEN_DNS}, PRIVATE, DNS, id="not public"),
        pytest.param({}, {"ip": {"enabled": False}, "dns": OPEN_DNS}, DNS, DNS, id="only a DNS endpoint"),
    ],
)
def test_the_endpoint_is_one_that_the_caller_can_reach(cloud, monkeypatch, authorized, cluster, for_host, for_hub):
    ip = {"enabled": True, "privateEndpoint": PRIVATE[8:], "authorizedNetworksConfig": {"enabled": True, **authorized}}
    endpoints = {"ipEndpointsConfig": ip | cluster.get("ip", {}), "dnsEndpointConfig": cluster.get("dns", {})}
    place = {
        "network": NETWORK.replace("main", cluster.get("network", "main")),
        "subnetwork": f"projects/{PROJECT}/regions/{cluster.get('region', REGION)}/subnetworks/nodes",
    }
    cloud.add_cluster("prod", SERVER, CA, controlPlaneEndpointsConfig=endpoints, networkConfig=place)
    provider = connect(cloud)
    origin = provider.describe(cloud.subnet)
    monkeypatch.setattr(cloud, "exchanges", [])
    login = log_in(provider, origin=origin)
    assert (login.server, log_in(provider).server) == (for_host, for_hub)
    names = [root.subject.rfc4514_string() for root in pki.certificates_in(login.ca.encode())]
    assert any("CN=GTS Root R1" in name for name in names) if for_host == DNS else login.ca == CA
    assert not list(schemas.gcp(cloud.exchanges))


@pytest.mark.parametrize("source", ["honours scopes", "ignores scopes", "is unknown to tokeninfo", "has fixed scopes"])
def test_a_workload_identitys_token_is_given_only_if_google_says_that_it_is_narrow(cloud, monkeypatch, source):
    from google.auth import credentials

    from legation.hosts.clouds.gcp import hosts as gcp

    class Fixed(credentials.Credentials):
        def refresh(self, request):
            self.token = cloud.issue(CLOUD_SCOPE, EMAIL_SCOPE)

    class Scoped(Fixed, credentials.Scoped):
        requires_scopes = False

        def with_scopes(self, scopes, default_scopes=None):
            tokens = {
                "honours scopes": cloud.issue(*scopes, "openid"),
                "ignores scopes": cloud.issue(CLOUD_SCOPE, EMAIL_SCOPE),
                "is unknown to tokeninfo": "dummy-federated-token",
            }
            return SimpleNamespace(token=tokens[source], refresh=lambda request: None)

    monkeypatch.setattr("google.auth.default", lambda scopes: (Fixed() if "fixed" in source else Scoped(), None))
    monkeypatch.setattr(gcp.clusters, "TOKEN_INFO", f"{cloud.section['endpointURL']}/tokeninfo")
    cloud.add_cluster("prod", SERVER, CA)
    provider = gcp.connect(Gcp.model_validate(cloud.section), None, INSTALLATION, times.now)
    if source == "honours scopes":
        token = log_in(provider).token
        assert cloud.admits(token, "prod") and not cloud.opens_api(token)
    else:
        with pytest.raises(CloudRefusedError, match=r"userinfo\.email.*credentialsSecretRef"):
            log_in(provider)


@pytest.mark.parametrize("kind", ["as on EKS", "an intermediate"])
def test_a_private_endpoints_ca_is_judged_as_go_would(cloud, kind, tmp_path, monkeypatch):
    from legation.hosts.clouds.gcp.session import Session

    trusted, pair = chain(kind)
    (ca := tmp_path / "ca.crt").write_text(trusted)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(ca))
    secret = {name: value.encode() for name, value in cloud.credentials.items()}
    with answering(pair) as host:
        session = Session(
            Gcp.model_validate(cloud.section | {"endpointURL": f"https://{host}"}), secret, INSTALLATION, times.now
        )
        assert session.instances.every() == []
