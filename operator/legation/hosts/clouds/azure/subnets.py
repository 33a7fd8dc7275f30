"""Reading a subnet, and whether a host could go there."""

import re

from legation.api.hostclass import Network
from legation.hosts.clouds.azure import resources
from legation.hosts.clouds.azure.resources import Resource
from legation.hosts.clouds.azure.session import Session
from legation.hosts.clouds.provider import CloudRefusedError

_SUBNET_ID = re.compile(
    r"(?i)(/subscriptions/[^/]+/resourceGroups/[^/]+/providers/Microsoft\.Network/virtualNetworks/[^/]+)/subnets/[^/]+"
)


def describe(session: Session, subnet_id: str) -> Network:
    section = session.section
    if not (parsed := _SUBNET_ID.fullmatch(subnet_id)):
        raise CloudRefusedError(f"{subnet_id} is not a subnet's full resource ID.")
    if not resources.same(resources.subscription_of(subnet_id), section.subscription_id):
        raise CloudRefusedError(f"{subnet_id} is not in the class's subscription, and a NIC cannot join it from there.")
    subnet = read(session, subnet_id)
    if subnet["properties"].get("delegations"):
        raise CloudRefusedError(f"{subnet_id} is delegated to a service, so it takes no VMs; choose another subnet.")
    network = read(session, parsed[1])
    if not resources.same(network["location"].replace(" ", ""), section.location):
        raise CloudRefusedError(
            f"{subnet_id} is in {network['location']}, not {section.location}; correct the class's location."
        )
    session.list_all(resources.NAT)  # the shortest list that shows the resource group to be there and open to us
    return Network(
        subnet=subnet_id,
        id=parsed[1],
        subnet_ranges=tuple(ranges_of(subnet)),
        network_ranges=tuple(network["properties"].get("addressSpace", {}).get("addressPrefixes", ())),
        egress_scope=subnet_id,
    )


def read(session: Session, resource_id: str) -> Resource:
    if (found := session.get(resource_id)) is None:
        raise CloudRefusedError(f"Azure has no {resource_id}; check the class's subnetID and extraSubnets.")
    return found


def ranges_of(subnet: Resource) -> list[str]:
    return list(dict.fromkeys(resources.values(subnet["properties"], "addressPrefix", "addressPrefixes")))
