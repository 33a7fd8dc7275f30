"""A way out for a subnetwork: a router of our own with one NAT, made and deleted whole.

A NAT is an item in its router's list, and nothing guards that list against a second writer, so no router is edited.
"""

import math
from typing import Any

from legation.api.hostclass import Network
from legation.api.names import digest
from legation.hosts.clouds.gcp import marks, sharing
from legation.hosts.clouds.gcp.errors import translated
from legation.hosts.clouds.gcp.resources import LIMITS, Resources, path_of
from legation.hosts.clouds.gcp.session import Session, project_of
from legation.hosts.clouds.provider import EGRESS, INSTALLATION, CloudRefusedError, NoEgressError, egress_tag

_NAT = "legation"
_MOST_ROUTERS = 5  # in one network and region, whatever the project's quota
_EVERY_SUBNET = ("ALL_SUBNETWORKS_ALL_IP_RANGES", "ALL_SUBNETWORKS_ALL_PRIMARY_IP_RANGES")
_PRIMARY = {"ALL_IP_RANGES", "PRIMARY_IP_RANGE"}


def check(session: Session, network: Network) -> None:
    _check_firewall(session, network)
    if _has_own_way_out(session, network):
        return
    if session.section.nat is None:
        raise NoEgressError(
            f"No Cloud NAT or default route to an appliance serves subnetwork {network.subnet}. "
            "Give it one, or set gcp.nat in the class."
        )
    _check_room_for_router(session, network)


def sharers(session: Session, network: Network) -> list[str] | None:
    return None if _has_own_way_out(session, network) else sharing.others(session, network)


def ensure(session: Session, network: Network) -> bool:
    if _has_own_way_out(session, network):
        return True
    _check_room_for_router(session, network)
    routers, name = session.routers(project_of(network.id)), _name(session, network)
    if (ours := routers.ensure(_router(session, network))) is None:
        return False
    if _serves(ours, network):
        return True
    remove(routers, name)
    return False


def release(session: Session, network: Network) -> bool:
    return remove(session.routers(project_of(network.id)), _name(session, network))


def remove(routers: Resources, name: str) -> bool:
    return routers.remove(name, _only_ours)


def _only_ours(router: Any) -> bool:
    if router.interfaces or router.bgp_peers or any(nat.name != _NAT for nat in router.nats):
        raise CloudRefusedError(
            f"Router {router.name} cannot be deleted: somebody added a NAT, interface or peer to it. "
            "Move that to another router."
        )
    return True


def _check_room_for_router(session: Session, network: Network) -> None:
    routers = session.routers(project_of(network.id)).every()
    present = {router.name for router in routers if path_of(router.network) == network.id}
    if len(present - {_name(session, network)}) >= _MOST_ROUTERS:
        raise NoEgressError(
            f"Network {network.id} has {_MOST_ROUTERS} Cloud Routers in {session.region}, which is Google's limit, so "
            f"none can be made for a NAT. Add a NAT for subnetwork {network.subnet} to one of them, or delete one."
        )


def _check_firewall(session: Session, network: Network) -> None:
    """Only a rule that denies everything counts, and only if no allow comes before it. A deny wins a tie."""
    outbound = [
        rule
        for rule in session.firewalls(project_of(network.id)).every()
        if path_of(rule.network) == network.id and rule.direction == "EGRESS"
        if not (rule.disabled or rule.target_tags)
    ]
    first_allow = min((rule.priority for rule in outbound if rule.allowed), default=math.inf)
    for rule in outbound:
        everything = any(entry.I_p_protocol in ("all", "tcp") and not entry.ports for entry in rule.denied)
        everywhere = "0.0.0.0/0" in (rule.destination_ranges or ["0.0.0.0/0"])
        everyone = not (rule.target_service_accounts or rule.source_ranges)
        if everything and everywhere and everyone and rule.priority <= first_allow:
            raise NoEgressError(f"The firewall rule {rule.name} denies all egress. Allow the hosts' ahead of it.")


def _has_own_way_out(session: Session, network: Network) -> bool:
    if _has_custom_route(session, network):
        return True
    routers, name = session.routers(project_of(network.id)), _name(session, network)
    return any(router.name != name and _serves(router, network) for router in routers.every())


def _has_custom_route(session: Session, network: Network) -> bool:
    """Whether the default route leads to an appliance, a tunnel or a peer. A NAT serves only the internet gateway."""
    with translated(f"list the routes of {network.id}"):
        defaults = [
            route
            for route in session.routes.list(project=project_of(network.id), **LIMITS)
            if path_of(route.network) == network.id and route.dest_range == "0.0.0.0/0" and not route.tags
        ]
    if not defaults:
        raise NoEgressError(
            f"Network {network.id} has no static route for 0.0.0.0/0, so a NAT would lead nowhere. "
            "Add one to the default internet gateway, or leave nat out of the class."
        )
    best = min(route.priority for route in defaults)
    return any(not route.next_hop_gateway for route in defaults if route.priority == best)


def _serves(router: Any, network: Network) -> bool:
    return path_of(router.network) == network.id and any(_translates(nat, network) for nat in router.nats)


def _translates(nat: Any, network: Network) -> bool:
    if nat.type_ == "PRIVATE" or (nat.endpoint_types and "ENDPOINT_TYPE_VM" not in nat.endpoint_types):
        return False
    return nat.source_subnetwork_ip_ranges_to_nat in _EVERY_SUBNET or any(
        path_of(entry.name) == network.egress_scope and _PRIMARY & set(entry.source_ip_ranges_to_nat or _PRIMARY)
        for entry in nat.subnetworks
    )


def _name(session: Session, network: Network) -> str:
    return f"legation-nat-{digest(session.installation, egress_tag(network), length=20)}"


def _router(session: Session, network: Network) -> dict[str, Any]:
    return {
        "name": _name(session, network),
        "description": marks.description({INSTALLATION: session.installation, EGRESS: egress_tag(network)}),
        "network": network.id,
        "nats": [
            {
                "name": _NAT,
                "nat_ip_allocate_option": "AUTO_ONLY",
                "source_subnetwork_ip_ranges_to_nat": "LIST_OF_SUBNETWORKS",
                "subnetworks": [{"name": network.egress_scope, "source_ip_ranges_to_nat": ["PRIMARY_IP_RANGE"]}],
            }
        ],
    }
