"""A subnet's way out: a public address, a NAT gateway, and if need be a rule in the subnet's security group.

A rule has no tags, and its group may be in any resource group. So the address, which is made first and deleted last,
names that group in a tag, and the rule goes when the address does.
"""

from collections.abc import Collection

from legation.api.hostclass import Network
from legation.api.names import digest
from legation.hosts.clouds.azure import resources, rules, sharing, subnets
from legation.hosts.clouds.azure.resources import Resource
from legation.hosts.clouds.azure.session import Session
from legation.hosts.clouds.provider import (
    CREATED,
    EGRESS,
    INSTALLATION,
    CloudRefusedError,
    NoEgressError,
    created_tag,
    egress_tag,
)

_GROUP_TAG = "legation-security-group"
"""`resource group/name`, since a whole ID may be too long for a tag."""


def check(session: Session, network: Network) -> None:
    subnet, tag = subnets.read(session, network.subnet), egress_tag(network)
    has_own = _has_own_way_out(session, subnet, _parts(session, tag)[1])
    group, ranges, own_rule = _group_of(session, subnet), subnets.ranges_of(subnet), _name(session, tag)
    if session.section.nat is not None and not has_own:
        if group:
            rules.needed_allow(group, ranges, (), own_rule)  # raises if no priority is free for it
    elif not has_own and subnet["properties"].get("defaultOutboundAccess") is False:
        raise NoEgressError(
            f"{network.subnet} has no default outbound access, NAT gateway or route to an appliance. "
            "Give it one, or set azure.nat in the class."
        )
    elif group and (denial := rules.first_denial(group, ranges, (), but=own_rule)):
        raise NoEgressError(
            f"The rule {denial['name']} in {group['id']} blocks the way out. Allow outbound TCP 80 and 443 ahead of it."
        )


def sharers(session: Session, network: Network) -> list[str] | None:
    subnet, (_, nat_id) = subnets.read(session, network.subnet), _parts(session, egress_tag(network))
    return None if _has_own_way_out(session, subnet, nat_id) else sharing.others(session, subnet)


def ensure(session: Session, network: Network, ports: Collection[int]) -> bool:
    tag = egress_tag(network)
    address_id, nat_id = _parts(session, tag)
    subnet = subnets.read(session, network.subnet)
    if _has_own_way_out(session, subnet, nat_id):
        return True
    group = _group_of(session, subnet)
    allow = rules.needed_allow(group, subnets.ranges_of(subnet), ports, _name(session, tag)) if group else None

    tags = {INSTALLATION: session.installation, CREATED: created_tag(session.now()), EGRESS: tag}
    common = {"location": session.section.location, "tags": tags, "sku": {"name": "Standard"}}
    address, nat = session.claim(address_id), session.claim(nat_id)
    if any(resources.is_busy(part) for part in (address, nat, subnet, group) if part):
        return False
    if nat and (resources.state_of(nat) == "Failed" or not nat["properties"].get("publicIpAddresses")):
        remove_nat(session, nat_id)
    elif address is None:
        session.put(address_id, {**common, "properties": {"publicIPAllocationMethod": "Static"}})
    elif resources.state_of(address) == "Failed":
        release(session, network)
    elif nat is None:
        session.put(nat_id, {**common, "properties": {"publicIpAddresses": [{"id": address_id}]}})
    elif not resources.reference(subnet, "natGateway") or resources.state_of(subnet) == "Failed":
        session.change(subnet, properties={**subnet["properties"], "natGateway": {"id": nat_id}})
    else:
        return group is None or _ensure_rule(session, address, group, allow)
    return False


def release(session: Session, network: Network) -> bool:
    address_id, nat_id = _parts(session, egress_tag(network))
    return remove_nat(session, nat_id) and remove_address(session, address_id)


def remove_nat(session: Session, nat_id: str) -> bool:
    if (nat := session.get_ours(nat_id)) is None:
        return True
    users = [user["id"] for user in nat["properties"].get("subnets") or ()]
    for subnet_id in users:
        served = Network(subnet=subnet_id, id="", subnet_ranges=(), egress_scope=subnet_id)
        if egress_tag(served) != nat["tags"].get(EGRESS):
            raise CloudRefusedError(
                f"Somebody attached {nat_id} to {subnet_id}; detach it there, so that it can be removed."
            )
    for subnet_id in users:
        subnet = session.get(subnet_id)
        if subnet and not resources.is_busy(subnet):
            properties = dict(subnet["properties"])
            if resources.same(resources.reference(subnet, "natGateway"), nat_id):
                del properties["natGateway"]
                session.change(subnet, properties=properties)
            elif resources.state_of(subnet) == "Failed":
                session.change(subnet)  # our detach went wrong halfway
    if not users:
        session.delete(nat)
    return False


def remove_address(session: Session, address_id: str) -> bool:
    if (address := session.get_ours(address_id)) is None:
        return True
    if _remove_rule(session, address):
        session.delete(address)
    return False


def _name(session: Session, tag: str) -> str:
    return f"legation-{digest(session.installation, tag, length=20)}"


def _parts(session: Session, tag: str) -> tuple[str, str]:
    name = _name(session, tag)
    return session.id_of(resources.ADDRESS, f"{name}-ip"), session.id_of(resources.NAT, f"{name}-nat")


def _group_of(session: Session, subnet: Resource) -> Resource | None:
    group_id = resources.reference(subnet, "networkSecurityGroup")
    return session.get(group_id) if group_id else None


def _has_own_way_out(session: Session, subnet: Resource, our_nat: str) -> bool:
    attached = resources.reference(subnet, "natGateway")
    return _is_routed_out(session, subnet) or bool(attached and not resources.same(attached, our_nat))


def _is_routed_out(session: Session, subnet: Resource) -> bool:
    table_id = resources.reference(subnet, "routeTable")
    table = session.get(table_id) if table_id else None
    routes = [route["properties"] for route in table["properties"].get("routes") or ()] if table else []
    hops = {route["nextHopType"].lower() for route in routes if route.get("addressPrefix") == "0.0.0.0/0"}
    if hops & {"none", "vnetlocal"}:
        raise NoEgressError(
            f"{table_id} drops traffic to 0.0.0.0/0, so a NAT gateway would not help; change that route."
        )
    return bool(hops & {"virtualappliance", "virtualnetworkgateway"})


def _rule_id(session: Session, address: Resource) -> str | None:
    resource_group, _, name = address["tags"].get(_GROUP_TAG, "").partition("/")
    if not name:
        return None
    group_id = session.id_of(resources.SECURITY_GROUP, name, resource_group)
    return f"{group_id}/securityRules/{_name(session, address['tags'].get(EGRESS, ''))}"


def _ensure_rule(session: Session, address: Resource, group: Resource, allow: Resource | None) -> bool:
    if allow is None:
        return True
    place = "/".join(resources.names_of(group["id"]))
    if resources.same(address["tags"].get(_GROUP_TAG), place) and (rule_id := _rule_id(session, address)):
        description = f"Added by Legation ({INSTALLATION}={session.installation}), and removed after its last host."
        session.put(rule_id, {"properties": {**allow, "description": description}})
    elif _remove_rule(session, address):  # from a group that the subnet had before
        session.change(address, tags={**address["tags"], _GROUP_TAG: place})
    return False


def _remove_rule(session: Session, address: Resource) -> bool:
    rule_id = _rule_id(session, address)
    rule = session.get(rule_id) if rule_id else None
    if rule:
        session.delete(rule)
    return rule is None
