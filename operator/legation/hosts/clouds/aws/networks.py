"""Reading the subnets, route tables and security groups that a class names."""

from legation.api.hostclass import Aws, Network
from legation.hosts.clouds.aws.session import Item, Session
from legation.hosts.clouds.provider import CloudBusyError, CloudRefusedError, NoEgressError

ANYWHERE = "0.0.0.0/0"


def describe(session: Session, section: Aws, subnet_id: str) -> Network:
    subnet = _subnet(session, subnet_id)
    vpc_id = subnet["VpcId"]
    if not subnet.get("CidrBlock"):
        raise CloudRefusedError(f"Subnet {subnet_id} has no IPv4 range. Choose one that has.")
    _check_groups(session, section, vpc_id)
    if section.nat:
        check_public(session, section.nat.public_subnet_id, vpc_id)
    return Network(
        subnet=subnet_id,
        id=vpc_id,
        subnet_ranges=(subnet["CidrBlock"],),
        network_ranges=tuple(
            block["CidrBlock"]
            for vpc in session.listing("ec2:DescribeVpcs", "Vpcs", {"vpc-id": vpc_id})
            for block in vpc["CidrBlockAssociationSet"]
            if block["CidrBlockState"]["State"] == "associated"
        ),
        egress_scope=_table_of(session, subnet)["RouteTableId"],
        zone=subnet["AvailabilityZone"],
    )


def check_public(session: Session, subnet_id: str, vpc_id: str) -> None:
    """AWS would build a NAT gateway in a subnet with no way out, and call it available."""
    subnet = _subnet(session, subnet_id)
    if subnet["VpcId"] != vpc_id:
        raise CloudRefusedError(
            f"Subnet {subnet_id} is not in the hosts' VPC, {vpc_id}. Correct aws.nat.publicSubnetID."
        )
    route = _default_of(_table_of(session, subnet))
    if not (route and route["State"] == "active" and is_direct(route)):
        raise CloudRefusedError(
            f"Subnet {subnet_id} has no default route to an internet gateway. Correct aws.nat.publicSubnetID."
        )


def check_outbound_rules(session: Session, section: Aws) -> None:
    if not any(_group(session, group_id).get("IpPermissionsEgress") for group_id in section.security_group_ids):
        named = ", ".join(section.security_group_ids)
        raise NoEgressError(f"No security group of the class ({named}) has an outbound rule. Add one.")


def default_route(session: Session, table_id: str) -> Item | None:
    tables = session.listing("ec2:DescribeRouteTables", "RouteTables", {"route-table-id": table_id})
    return _default_of(tables[0]) if tables else None


def is_direct(route: Item) -> bool:
    return str(route.get("GatewayId", "")).startswith("igw-")


def _default_of(table: Item) -> Item | None:
    return next((route for route in table["Routes"] if route.get("DestinationCidrBlock") == ANYWHERE), None)


def _subnet(session: Session, subnet_id: str) -> Item:
    for subnet in session.listing("ec2:DescribeSubnets", "Subnets", {"subnet-id": subnet_id}):
        return subnet
    raise CloudRefusedError(f"There is no subnet {subnet_id}. Check the ID, aws.region and the credentials' account.")


def _table_of(session: Session, subnet: Item) -> Item:
    """A subnet that is associated with no table uses the VPC's main one."""
    own = {"association.subnet-id": subnet["SubnetId"]}
    main = {"vpc-id": subnet["VpcId"], "association.main": "true"}
    for filters in (own, main):
        for table in session.listing("ec2:DescribeRouteTables", "RouteTables", filters):
            return table
    raise CloudBusyError(f"AWS shows no route table for subnet {subnet['SubnetId']} yet.")


def _group(session: Session, group_id: str) -> Item:
    for group in session.listing("ec2:DescribeSecurityGroups", "SecurityGroups", {"group-id": group_id}):
        return group
    raise CloudRefusedError(f"There is no security group {group_id}. Correct aws.securityGroupIDs.")


def _check_groups(session: Session, section: Aws, vpc_id: str) -> None:
    for group_id in section.security_group_ids:
        group = _group(session, group_id)
        if group.get("VpcId") != vpc_id:
            raise CloudRefusedError(
                f"Security group {group_id} is not in the subnet's VPC, {vpc_id}. Name one that is."
            )
        if group.get("IpPermissions"):
            raise CloudRefusedError(
                f"Security group {group_id} has an inbound rule. Hosts need none; name a group without."
            )
