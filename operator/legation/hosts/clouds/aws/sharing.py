"""Who else a default route in the hosts' route table would serve."""

from collections.abc import Collection

from legation.api.hostclass import Network
from legation.hosts.clouds.aws.inventory import Inventory
from legation.hosts.clouds.aws.session import Item, Session
from legation.hosts.clouds.provider import INSTALLATION


def others(session: Session, inventory: Inventory, network: Network, host_subnets: Collection[str]) -> list[str]:
    table_id = network.egress_scope
    tables = session.listing("ec2:DescribeRouteTables", "RouteTables", {"route-table-id": table_id})
    associations = [association for table in tables for association in table.get("Associations", ())]
    if any(association.get("Main") for association in associations):
        return [f"every subnet that has no route table of its own, since {table_id} is the VPC's main one"]
    subnets = {association["SubnetId"] for association in associations if "SubnetId" in association} | {network.subnet}
    if foreign := sorted(subnets - {network.subnet, *host_subnets}):
        return [f"{subnet}, which also uses {table_id}" for subnet in foreign]
    return sorted(
        {
            nic.get("Attachment", {}).get("InstanceId") or nic["NetworkInterfaceId"]
            for subnet in subnets
            for nic in session.listing("ec2:DescribeNetworkInterfaces", "NetworkInterfaces", {"subnet-id": subnet})
            if _is_anothers(nic, inventory.installation)
        }
    )


def _is_anothers(nic: Item, installation: str) -> bool:
    """An endpoint of an AWS service, such as ECR's, only answers, and so gains nothing."""
    ours = {"Key": INSTALLATION, "Value": installation} in nic.get("TagSet", ())
    return not ours and nic.get("InterfaceType") != "vpc_endpoint"
