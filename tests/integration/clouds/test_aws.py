"""What only AWS has, beyond the contract."""

from dataclasses import replace

import pytest

from legation.api import times
from legation.api.hostclass import Aws
from legation.hosts.clouds.aws import hosts as aws
from legation.hosts.clouds.provider import BadCredentialsError, CloudRefusedError, NoCapacityError, NoEgressError
from tests.integration.clouds.test_contract import CA, INSTALLATION, SERVER, log_in, request_for, running, settle
from tests.rig import clouds
from tests.rig.clouds.aws import iam

pytestmark = pytest.mark.xdist_group("aws")


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    with clouds.start("aws", tmp_path_factory.mktemp("aws")) as cloud:
        yield cloud


@pytest.fixture
def cloud(started):
    started.reset()
    return started


def connect(cloud, secret=(), **section):
    credentials = {key: value.encode() for key, value in {**cloud.credentials, **dict(secret)}.items()}
    return aws.connect(Aws.model_validate({**cloud.section, **section}), credentials, INSTALLATION, times.now)


def test_containers_cannot_reach_the_metadata_service_and_every_part_is_tagged(cloud):
    provider = connect(cloud)
    request = request_for(cloud, provider)
    running(provider, request)
    (instance,) = cloud.account.instances()
    options = instance.metadata_options
    assert (options.http_tokens, options.http_put_response_hop_limit) == ("required", 1)
    assert [volume.volume_type for volume in cloud.account.ec2.volumes.values()] == ["gp3"]
    assert [(part.kind, part.launch) for part in provider.list_owned()] == [
        (kind, request.name) for kind in ("instance", "disk", "nic")
    ]


@pytest.mark.parametrize(("size", "architecture"), [("t3.medium", "x86_64"), ("t4g.medium", "arm64")])
def test_the_image_suits_the_size(cloud, size, architecture):
    image = cloud.account.ec2.amis[connect(cloud).image_for(size)]
    assert image.architecture == architecture and image.name.startswith("al2023-ami-ecs")


def test_an_unknown_size_or_image_is_refused_by_name(cloud):
    provider = connect(cloud)
    with pytest.raises(CloudRefusedError, match=r"t0\.none"):
        provider.image_for("t0.none")
    with pytest.raises(CloudRefusedError, match="ami-00000000"):
        provider.launch(replace(request_for(cloud, provider), image="ami-00000000"))


@pytest.mark.parametrize(("group", "problem"), [("open_group", "has an inbound rule"), ("distant_group", "is not in")])
def test_an_unfit_security_group_is_refused(cloud, group, problem):
    group = getattr(cloud.account, group)
    with pytest.raises(CloudRefusedError, match=f"{group} {problem}"):
        connect(cloud, securityGroupIDs=[cloud.account.group, group]).describe(cloud.subnet)


def test_a_nat_needs_a_public_subnet(cloud):
    with pytest.raises(CloudRefusedError, match="no default route to an internet gateway"):
        connect(cloud, nat={"publicSubnetID": cloud.open_subnet}).describe(cloud.subnet)


def test_a_secrets_values_are_trimmed_and_checked(cloud):
    padded = {key: f" {value}\n" for key, value in cloud.credentials.items()}
    assert connect(cloud, {**padded, "AWS_SESSION_TOKEN": "dummy\n"}).describe(cloud.subnet)
    with pytest.raises(BadCredentialsError, match="lacks AWS_SECRET_ACCESS_KEY"):
        connect(cloud, {"AWS_SECRET_ACCESS_KEY": "\n"})
    with pytest.raises(BadCredentialsError, match="AWS_SESSION_TOKEN must be"):
        connect(cloud, {"AWS_SESSION_TOKEN": "two\nlines"})


def test_a_class_that_changes_during_a_launch_makes_no_second_vm(cloud):
    request = request_for(cloud, connect(cloud))
    cloud.hide()
    assert connect(cloud).launch(request)
    assert connect(cloud, instanceProfile=cloud.account.profile).launch(request) is None
    assert len(cloud.machines()) == 1


@pytest.mark.parametrize(
    ("subnet", "problem"), [("public_subnet", "straight to an internet gateway"), ("blackhole_subnet", "blackhole")]
)
def test_somebody_elses_useless_route_is_refused_and_kept(cloud, subnet, problem):
    provider = connect(cloud)
    network = provider.describe(getattr(cloud.account, subnet))
    with pytest.raises(CloudRefusedError, match=problem):
        provider.ensure_egress(network, ())
    with pytest.raises(NoEgressError, match=problem):
        provider.check_egress(network)
    assert provider.release_egress(network) and cloud.made() == []


def test_each_service_has_an_endpoint_of_its_own(cloud):
    url = cloud.section["endpointURL"]
    own = Aws.model_validate(cloud.section | {"endpointURLs": {}})
    paths = own.endpoint_urls.model_copy(update={"ssm": f"{url}/ssm", "eks": f"{url}/eks"})  # the fake has one port
    secret = {key: value.encode() for key, value in cloud.credentials.items()}
    provider = aws.connect(own.model_copy(update={"endpoint_urls": paths}), secret, INSTALLATION, times.now)
    cloud.proxy.addressed.clear()
    cloud.add_cluster("prod", SERVER, CA)
    assert provider.image_for(cloud.size) and log_in(provider)
    assert cloud.proxy.addressed == {("ec2", ""), ("ssm", "ssm"), ("eks", "eks")}


def test_a_lack_of_capacity_is_no_outage_whenever_it_shows(cloud):
    provider = connect(cloud)
    cloud.run_out(lambda *_: True)
    with pytest.raises(NoCapacityError, match=r"sufficient t3\.medium capacity"):
        provider.launch(request := request_for(cloud, provider))
    cloud.run_out(lambda *_: True, later=True)
    provider.launch(request)
    assert ((found := provider.find(request.name)).state, found.lacked_capacity) == ("failed", True)


def test_the_policy_filled_in_for_a_class_allows_its_hosts_and_nothing_of_anybody_elses(cloud):
    provider, account = connect(cloud), cloud.account
    request, elsewhere = request_for(cloud, provider), provider.describe(account.other_zone_subnet)
    cloud.proxy.policy = iam.policy(
        **{
            "subnet-HOSTS": cloud.subnet,
            "sg-HOSTS": account.group,
            "rtb-HOSTS": request.network.egress_scope,
            "subnet-PUBLIC": account.public_subnet,
        }
    )
    settle(provider.ensure_egress, request.network, ())
    running(provider, request)
    with pytest.raises(CloudRefusedError, match=f"RunInstances on subnet {elsewhere.subnet}"):
        provider.launch(replace(request, name="legation-other", network=elsewhere))

    their_nat = account.default_route(cloud.open_subnet).nat_gateway_id
    untagged = {"ImageId": request.image, "SubnetId": cloud.subnet, "SecurityGroupId.1": account.group}
    for action, form in {
        "RunInstances": untagged,
        "AllocateAddress": {},
        "TerminateInstances": {"InstanceId.1": "i-0123"},
        "DeleteNatGateway": {"NatGatewayId": their_nat},
        "DeleteRoute": {"RouteTableId": elsewhere.egress_scope},
        "CreateTags": {"ResourceId.1": their_nat, "Tag.1.Key": "legation-installation", "Tag.1.Value": "x"},
    }.items():
        needs = iam.needed_by({"Action": action, **form}, account.ec2)
        assert not all(iam.allows(cloud.proxy.policy, need) for need in needs), action


def test_our_route_is_still_ours_when_aws_has_forgotten_its_gateway(cloud):
    provider, subnet = connect(cloud), cloud.account.main_table_subnet
    network = provider.describe(subnet)
    settle(provider.ensure_egress, network, ())
    (nat,) = cloud.account.our_nats()
    cloud.account.end_nat(nat, "deleted")
    del cloud.account.ec2.nat_gateways[nat.id]
    settle(provider.ensure_egress, network, ())
    assert cloud.has_egress(subnet)


@pytest.mark.parametrize(("code", "tries"), [("InsufficientFreeAddressesInSubnet", 1), ("InternalError", 3)])
def test_a_nat_that_keeps_failing_is_refused_until_the_next_start(cloud, code, tries):
    provider = connect(cloud)
    network = provider.describe(cloud.subnet)
    cloud.fail_new_nats(code)
    with pytest.raises(CloudRefusedError, match=code):
        settle(provider.ensure_egress, network, ())
    assert len(cloud.account.our_nats()) == tries
    settle(provider.release_egress, network)
    assert cloud.made() == []
    cloud.heal()
    assert settle(provider.ensure_egress, network, ())


def test_a_route_table_is_shared_if_it_is_the_main_one_or_serves_a_subnet_that_no_class_names(cloud):
    provider, account = connect(cloud), cloud.account
    (named,) = provider.nat_sharers(provider.describe(other := account.main_table_subnet), ())
    assert "the VPC's main one" in named

    network = provider.describe(cloud.subnet)
    account.share_table(cloud.subnet, other)
    assert provider.nat_sharers(network, ()) == [f"{other}, which also uses {network.egress_scope}"]
    account.add_interface(other, "vpc_endpoint")
    assert provider.nat_sharers(network, {other}) == []
    neighbour = cloud.add_neighbour(other)
    assert provider.nat_sharers(network, {other}) == [neighbour]


def test_every_documented_permission_is_used(cloud):
    cloud.permissions.clear()
    provider = connect(cloud, instanceProfile=cloud.account.profile)
    request = request_for(cloud, provider)
    settle(provider.ensure_egress, request.network, ())
    running(provider, request)
    provider.console(request.name)
    provider.unavailable_sizes(request.network, [cloud.size])
    # Somebody tells the disk and the interface to outlive the instance.
    (instance,) = cloud.account.instances()
    for part in (instance.nics[0], *instance.block_device_mapping.values()):
        part.delete_on_termination = False
    instance.nics[0].status = "available"  # moto would leave it in use
    settle(provider.terminate, request.name)
    settle(provider.release_egress, request.network)
    assert cloud.made() == []
    cloud.add_cluster("prod", SERVER, CA)
    log_in(provider)
    assert cloud.permissions == cloud.documented_permissions()


def test_a_token_opens_only_the_cluster_that_it_names(cloud):
    cloud.add_cluster("prod", SERVER, CA)
    cloud.add_cluster("outpost", SERVER, CA, id="its-id", outpostConfig={"outpostArns": []})
    provider = connect(cloud, {"AWS_SESSION_TOKEN": "dummy/session+token"})
    token = log_in(provider).token
    assert cloud.admits(token, "prod") and not cloud.admits(token, "lab")
    assert cloud.admits(log_in(provider, "outpost").token, "its-id")
