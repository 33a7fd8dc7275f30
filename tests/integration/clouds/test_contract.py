"""One contract, for every cloud's adapter, through its real SDK."""

import importlib
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from legation import pki
from legation.api import times
from legation.api.hostclass import Account, ManagedCluster
from legation.hosts.clouds import provider as tags
from legation.hosts.clouds.provider import (
    BadCredentialsError,
    CloudBusyError,
    CloudRefusedError,
    CloudThrottledError,
    Launch,
    NoEgressError,
)
from tests.rig.clouds import schemas

INSTALLATION = "0123456789abcdef"
CREATED_AT = datetime(2027, 1, 4, 9, tzinfo=UTC)
USER_DATA = '#cloud-config\n{"runcmd": [["true", "é $HOME"]]}\n'
SERVER = "https://127.0.0.1:6443"
CA = pki.new_authority("cluster", now=CREATED_AT, lifetime=timedelta(days=1)).certificate.decode()


@pytest.fixture
def connect(started, cloud):
    def connected(installation=INSTALLATION, credentials=None, clock=times.now, **changes):
        section = getattr(Account.model_validate({started[0]: cloud.section | changes}), started[0])
        secret = {
            key: value.encode() for key, value in (cloud.credentials if credentials is None else credentials).items()
        }
        return importlib.import_module(f"legation.hosts.clouds.{started[0]}.hosts").connect(
            section, secret, installation, clock
        )

    return connected


@pytest.fixture
def provider(connect):
    return connect()


def settle(call, *arguments):
    """Call again, as a reconciler would, until there is a result. The fakes move on per request, not by time."""
    for _ in range(30):
        try:
            if result := call(*arguments):
                return result
        except CloudBusyError:
            pass
    raise AssertionError(f"{call} never finished")


def request_for(cloud, provider, name="legation-shop-1a2b3c"):
    network = provider.describe(cloud.subnet)
    owner_name = f"{'n' * 63}/{'a.' * 126}a"
    return Launch(
        name, "a" * 24, owner_name, CREATED_AT, cloud.size, provider.image_for(cloud.size), network, USER_DATA
    )


def log_in(provider, name="prod", origin=None, **where):
    cluster = ManagedCluster.model_validate({"name": name, "allowedNamespaces": ["*"], **where})
    return provider.cluster_login(cluster, origin)


def running(provider, request):
    settle(provider.launch, request)
    return settle(lambda: (found := provider.find(request.name)) and found.state == "running" and found)


def test_a_subnet_is_described_without_a_write(started, cloud, provider):
    network = provider.describe(cloud.subnet)
    assert (network.subnet, network.subnet_ranges) == (cloud.subnet, ("10.20.1.0/24",))
    assert network.network_ranges == (() if started[0] == "gcp" else ("10.20.0.0/16",))
    other = provider.describe(cloud.open_subnet)
    assert other.id == network.id and other.egress_scope != network.egress_scope
    assert cloud.made() == []


def test_a_missing_subnet_is_refused_by_name(cloud, provider):
    with pytest.raises(CloudRefusedError, match=cloud.missing_subnet.rpartition("/")[2]) as refusal:
        provider.describe(cloud.missing_subnet)
    assert not isinstance(refusal.value, BadCredentialsError)


def test_bad_credentials_are_told_apart_and_never_quoted(cloud, connect):
    with pytest.raises(BadCredentialsError, match=next(iter(cloud.credentials))):
        connect(credentials={"unrelated": "x"}).describe(cloud.subnet)
    cloud.reject_credentials()
    with pytest.raises(BadCredentialsError) as refusal:
        connect().describe(cloud.subnet)
    assert list(cloud.credentials.values())[-1] not in str(refusal.value)


def test_a_subnet_with_no_way_out_is_named_unless_the_class_builds_one(started, cloud, connect):
    building, plain = connect(), connect(nat=None)
    network = plain.describe(cloud.subnet)
    building.check_egress(network)
    plain.check_egress(plain.describe(cloud.open_subnet))
    assert cloud.made() == []
    for _ in ("before", "while another class's NAT is there, which goes with that class's hosts"):
        with pytest.raises(NoEgressError, match=rf"set {started[0]}\.nat in the class"):
            plain.check_egress(network)
        settle(building.ensure_egress, network, ())


def test_a_filter_that_lets_nothing_out_is_named(cloud, provider):
    cloud.block_outbound(cloud.open_subnet)
    with pytest.raises(NoEgressError, match=r"outbound|denies all egress"):
        provider.check_egress(provider.describe(cloud.open_subnet))


def test_a_size_that_cannot_be_had_there_is_named(cloud, provider):
    found = provider.unavailable_sizes(provider.describe(cloud.subnet), [cloud.size, cloud.unavailable_size, "none"])
    assert {size: size in cause for size, cause in found.items()} == {cloud.unavailable_size: True, "none": True}


def test_requests_and_replies_fit_the_clouds_published_schemas(started, cloud, provider, monkeypatch):
    monkeypatch.setattr(cloud, "exchanges", seen := [])
    request = request_for(cloud, provider)
    provider.check_egress(request.network)
    provider.unavailable_sizes(request.network, [cloud.size])
    provider.nat_sharers(request.network, ())
    settle(provider.ensure_egress, request.network, (8443,))
    running(provider, request)
    provider.console(request.name)
    provider.list_owned()
    cloud.add_cluster("prod", SERVER, CA)
    log_in(provider)
    settle(provider.terminate, request.name)
    settle(provider.release_egress, request.network)
    misfits = getattr(schemas, started[0])
    on_purpose = {"Subnet.properties.settingFromTheFuture"} if started[0] == "azure" else set()
    assert set(misfits(seen)) == on_purpose

    *head, reply = next(exchange for exchange in seen if "10.20.1.0/24" in str(exchange))
    misspelt = reply.replace(b"cidrBlock>", b"misspelt>") if started[0] == "aws" else reply | {"misspelt": ""}
    assert any(place.endswith(".misspelt") for place in misfits([(*head, misspelt)]))


def test_a_vm_is_private_encrypted_tagged_and_leaves_nothing(cloud, provider):
    request = request_for(cloud, provider)
    assert provider.find(request.name) is None
    assert running(provider, request).id
    (machine,) = cloud.machines()
    assert (machine["name"], machine["size"], machine["subnet"]) == (request.name, cloud.size, cloud.subnet)
    assert (machine["public_address"], machine["open_inbound"], machine["encrypted"]) == (False, False, True)
    assert machine["user_data"] == USER_DATA
    assert (machine["tags"][tags.INSTALLATION], machine["tags"][tags.OWNER]) == (INSTALLATION, request.owner)
    settle(provider.terminate, request.name)
    assert cloud.made() == []
    assert provider.terminate(request.name) and provider.terminate("legation-never-made")


def test_a_lost_reply_a_blind_cloud_and_a_restart_make_one_vm(cloud, connect):
    request = request_for(cloud, connect())
    cloud.lose_create_reply()
    cloud.hide()
    for _ in range(6):
        try:
            connect().launch(request)
        except CloudBusyError:
            continue
    assert len(cloud.machines()) == 1
    cloud.heal()
    assert running(connect(), request).id == settle(connect().launch, request).id
    assert len(cloud.machines()) == 1


def test_throttling_is_never_a_failure(cloud, provider):
    request = request_for(cloud, provider)
    for call, argument in (
        (provider.describe, cloud.subnet),
        (provider.launch, request),
        (provider.terminate, request.name),
    ):
        cloud.throttle.owed = 1000
        with pytest.raises(CloudThrottledError):
            call(argument)
        cloud.throttle.owed = 2
        settle(call, argument)
    assert cloud.made() == []


def test_a_create_that_fails_on_quota_says_so_and_leaves_nothing(started, cloud, provider):
    request = request_for(cloud, provider)
    cloud.refuse_create()
    try:
        settle(provider.launch, request)
        cause = settle(lambda: (found := provider.find(request.name)) and found.state == "failed" and found).detail
    except CloudRefusedError as refusal:
        cause = str(refusal)
    assert "quota" in cause.lower() or "limit" in cause.lower()
    if started[0] == "azure":
        with pytest.raises(AssertionError, match="never finished"):
            settle(provider.terminate, request.name)
    cloud.heal()
    settle(provider.terminate, request.name)
    assert cloud.made() == []


def test_the_console_is_read_and_a_vm_that_was_deleted_is_not_running(cloud, provider):
    request = request_for(cloud, provider)
    assert provider.console(request.name) == ""
    running(provider, request)
    cloud.set_console("booting\nlegation: cannot pull é\n")
    assert provider.console(request.name).endswith("legation: cannot pull é\n")
    cloud.kill(request.name)
    found = provider.find(request.name)
    assert found is None or found.state == "stopped"
    settle(provider.terminate, request.name)
    assert cloud.made() == []


def test_egress_is_built_once_and_removed_whole(cloud, connect):
    network = connect().describe(cloud.subnet)
    assert not cloud.has_egress(cloud.subnet)
    settle(lambda: connect().ensure_egress(network, ()))
    built = cloud.made()
    assert cloud.has_egress(cloud.subnet)
    assert connect().ensure_egress(network, ()) and cloud.made() == built
    assert connect().describe(cloud.subnet) == network
    settle(lambda: connect().release_egress(network))
    assert cloud.made() == []
    assert connect().release_egress(network)


@pytest.mark.parametrize(
    "started", [pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in ("aws", "azure")], indirect=True
)
def test_a_nat_is_dated_by_the_clock_with_which_the_sweep_judges_its_age(cloud, connect):
    """Google dates its own."""
    provider = connect(clock=lambda: CREATED_AT)
    settle(provider.ensure_egress, provider.describe(cloud.subnet), ())
    assert {owned.created_at for owned in provider.list_owned()} == {CREATED_AT}


def test_a_nat_that_fails_is_replaced(cloud, provider):
    network = provider.describe(cloud.subnet)
    settle(provider.ensure_egress, network, ())
    parts = len(cloud.made())
    cloud.fail_nat()
    assert not cloud.has_egress(cloud.subnet)
    settle(provider.ensure_egress, network, ())
    assert cloud.has_egress(cloud.subnet) and len(cloud.made()) == parts
    settle(provider.release_egress, network)
    assert cloud.made() == []


@pytest.mark.parametrize("steps", [1, 2, 3])
def test_egress_can_turn_round_at_any_step(cloud, provider, steps):
    network = provider.describe(cloud.subnet)

    def partly(call, *more):
        for _ in range(steps):
            try:
                call(network, *more)
            except CloudBusyError:
                continue

    partly(provider.ensure_egress, ())
    settle(provider.release_egress, network)
    assert cloud.made() == []
    settle(provider.ensure_egress, network, ())
    partly(provider.release_egress)
    settle(provider.ensure_egress, network, ())
    assert cloud.has_egress(cloud.subnet)


def test_somebody_elses_nat_is_used_and_never_touched(cloud, provider):
    network = provider.describe(cloud.open_subnet)
    assert provider.ensure_egress(network, ()) and provider.release_egress(network)
    assert cloud.made() == [] and cloud.has_egress(cloud.open_subnet)


def test_whoever_else_would_use_our_nat_is_named_and_our_own_hosts_are_not(cloud, provider):
    request, elsewhere = request_for(cloud, provider), provider.describe(cloud.open_subnet)
    cloud.add_neighbour(cloud.open_subnet)
    assert provider.nat_sharers(elsewhere, ()) is None
    assert provider.nat_sharers(request.network, ()) == [] and cloud.made() == []
    running(provider, request)
    settle(provider.ensure_egress, request.network, ())
    assert provider.nat_sharers(request.network, ()) == []
    neighbour = cloud.add_neighbour(cloud.subnet)
    (named,) = provider.nat_sharers(request.network, ())
    assert neighbour in named.lower()
    settle(provider.release_egress, request.network)
    assert not cloud.has_egress(cloud.subnet)


def test_another_installations_host_is_a_neighbour(cloud, connect):
    theirs = connect("fedcba9876543210")
    running(theirs, request := request_for(cloud, theirs))
    assert len(connect().nat_sharers(request.network, ())) == 1


def test_another_installations_resources_are_neither_listed_nor_removed(cloud, connect):
    ours, theirs = connect(), connect("fedcba9876543210")
    request = request_for(cloud, theirs)
    running(theirs, request)
    settle(theirs.ensure_egress, request.network, ())
    before = cloud.made()
    assert ours.list_owned() == []
    assert ours.terminate(request.name) and ours.release_egress(request.network)
    assert cloud.made() == before


def test_what_is_listed_can_be_removed_until_nothing_is_left(cloud, provider):
    requests = [request_for(cloud, provider, f"legation-shop-{number}") for number in range(3)]
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(lambda request: running(provider, request), requests))
    settle(provider.ensure_egress, requests[0].network, ())
    owned = provider.list_owned()
    assert {(entry.launch, entry.egress) for entry in owned} == {
        *((request.name, None) for request in requests),
        (None, tags.egress_tag(requests[0].network)),
    }
    assert all(entry.created_at is not None for entry in owned)

    def sweep():
        found = provider.list_owned()
        for entry in found:
            provider.remove(entry)
        return not found

    settle(sweep)
    assert cloud.made() == []


def test_a_list_is_whole_or_an_error(cloud, provider):
    running(provider, request_for(cloud, provider))
    cloud.fail_lists()
    with pytest.raises((CloudBusyError, CloudRefusedError)):
        provider.list_owned()


def test_a_login_has_the_clouds_endpoint_and_a_token_for_kubernetes_alone(cloud, provider):
    cloud.add_cluster("prod", SERVER, CA)
    cloud.add_cluster("lab", "https://127.0.0.1:7443", CA)
    provider.describe(cloud.subnet)  # the token that builds VMs is now at hand, and must not be the one given
    login = log_in(provider)
    assert (login.server, login.ca) == (SERVER, CA)
    assert cloud.admits(login.token, "prod") and not cloud.opens_api(login.token)
    assert not cloud.admits(f"{login.token[:-8]}AAAAAAAA", "prod")
    other = log_in(provider, "lab")
    assert other.server == "https://127.0.0.1:7443" and other.token != login.token and cloud.admits(other.token, "lab")
    assert provider.describe(cloud.subnet) and cloud.made() == []


def test_a_login_waits_for_what_passes_and_refuses_what_does_not(cloud, provider):
    with pytest.raises(CloudRefusedError, match=r"There is no \w+ cluster prod .* Check"):
        log_in(provider)
    cloud.add_cluster("prod", SERVER, CA, ready=False)
    with pytest.raises(CloudBusyError, match="prod is still"):
        log_in(provider)
    cloud.add_cluster("prod", SERVER, "not a certificate")
    with pytest.raises(CloudRefusedError, match="endpoint and CA"):
        log_in(provider)
    cloud.add_cluster("prod", SERVER, CA)
    cloud.throttle.owed = 1
    with pytest.raises(CloudBusyError):
        log_in(provider)
    assert log_in(provider)
    cloud.reject_credentials()
    with pytest.raises(BadCredentialsError):
        log_in(provider)
