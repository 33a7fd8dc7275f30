"""A route table's way out: an elastic address, a NAT gateway and a default route, made in that order.

An address serves one gateway only, ever. So its ID can be the gateway's client token, and a failure that AWS still
lists from before the last release is not held against a new start.
"""

import threading
from collections.abc import Callable, Collection
from datetime import datetime

from legation.api.hostclass import Aws, Network
from legation.api.names import digest
from legation.hosts.clouds.aws import networks, sharing
from legation.hosts.clouds.aws.inventory import Inventory, Part
from legation.hosts.clouds.aws.session import Item, Session
from legation.hosts.clouds.provider import CREATED, EGRESS, CloudRefusedError, NoEgressError, created_tag, egress_tag

_TABLE = "legation-route-table"
_ADDRESS = "legation-address"
"""On a gateway: the address that it was made for."""
_GATEWAY = "legation-nat"
"""On an address: the gateway that the route goes to. A route has no tags, and AWS forgets a deleted gateway."""

_WORTH_ANOTHER_TRY = ("InternalError", "InvalidAllocationID.NotFound", "Resource.AlreadyAssociated")
_MAX_FAILURES = 3

# AllocateAddress has no client token, and hosts that start together would use up the account's five addresses.
_ALLOCATING = threading.Lock()


class Egress:
    def __init__(self, section: Aws, session: Session, inventory: Inventory, clock: Callable[[], datetime]) -> None:
        self._section = section
        self._session = session
        self._inventory = inventory
        self._now = clock

    def check(self, network: Network) -> None:
        networks.check_outbound_rules(self._session, self._section)
        if route := self._foreign_route(network):
            _check_foreign(route, network)
        elif self._section.nat is None:
            raise _no_way_out(network)

    def sharers(self, network: Network, host_subnets: Collection[str]) -> list[str] | None:
        if self._foreign_route(network):
            return None
        return sharing.others(self._session, self._inventory, network, host_subnets)

    def ensure(self, network: Network) -> bool:
        # The route is read first: whatever of ours it leads to was tagged before it was made.
        route = networks.default_route(self._session, network.egress_scope)
        gateways, addresses = self._find("nat", network), self._find("address", network)
        live = [gateway for gateway in gateways if gateway.state in ("pending", "available")]
        if route is None:
            if live:
                self._route(network, min(live, key=lambda gateway: gateway.state != "available"), addresses)
            elif all(gateway.gone for gateway in gateways):
                self._build(network, gateways, addresses)
            return False
        if not _is_ours(route, gateways, addresses):
            _check_foreign(route, network)
            return True
        used = next((gateway for gateway in gateways if gateway.id == route["NatGatewayId"]), None)
        if route["State"] != "active" or (used and used not in live):
            self._delete_route(network.egress_scope)
            return False
        if used:
            # A list that lagged can have made us build twice.
            for part in (*live, *addresses):
                if part.id not in (used.id, used.tags.get(_ADDRESS)):
                    self.remove(part)
        return True

    def release(self, network: Network) -> bool:
        route = networks.default_route(self._session, network.egress_scope)
        gateways, addresses = self._find("nat", network), self._find("address", network)
        if route and _is_ours(route, gateways, addresses):
            self._delete_route(network.egress_scope)
            return False
        left = [gateway for gateway in gateways if not gateway.gone] or addresses
        for part in left:
            self.remove(part)
        return not left

    def remove(self, part: Part) -> None:
        """Take a gateway or an address one step towards deletion. The route goes first, while it is known as ours."""
        if part.state == "deleting" or part.item.get("AssociationId"):
            return
        gateway_id = part.id if part.kind == "nat" else part.tags.get(_GATEWAY)
        if gateway_id and (table_id := part.tags.get(_TABLE)):
            route = networks.default_route(self._session, table_id)
            if route and route.get("NatGatewayId") == gateway_id:
                self._delete_route(table_id)
        if part.kind == "nat":
            self._session.call("ec2:DeleteNatGateway", NatGatewayId=part.id, tolerate={"NatGatewayNotFound"})
        else:
            # AuthFailure is AWS's answer while a deleted gateway has not quite let go of its address.
            tolerate = {"InvalidAllocationID.NotFound", "InvalidIPAddress.InUse", "AuthFailure"}
            self._session.call("ec2:ReleaseAddress", AllocationId=part.id, tolerate=tolerate)

    def _foreign_route(self, network: Network) -> Item | None:
        route = networks.default_route(self._session, network.egress_scope)
        ours = route and _is_ours(route, self._find("nat", network), self._find("address", network))
        return None if ours else route

    def _find(self, kind: str, network: Network) -> list[Part]:
        return self._inventory.find(kind, {EGRESS: egress_tag(network)})

    def _build(self, network: Network, dead: list[Part], addresses: list[Part]) -> None:
        if self._section.nat is None:
            raise _no_way_out(network)
        public_subnet = self._section.nat.public_subnet_id
        networks.check_public(self._session, public_subnet, network.id)
        if not addresses:
            self._allocate(network)
            return
        address = addresses[0]
        last = next((gateway for gateway in dead if gateway.tags.get(_ADDRESS) == address.id), None)
        if last and last.state == "failed":
            _check_failure(last, failures=sum(gateway.state == "failed" for gateway in dead))
        if last or _GATEWAY in address.tags:
            self.remove(address)
            return
        # A repeat must be the same request, so the time is the address's.
        tags = {**_tags(network), CREATED: address.tags.get(CREATED, ""), _ADDRESS: address.id}
        reply = self._session.call(
            "ec2:CreateNatGateway",
            ClientToken=digest(address.id, public_subnet, length=64),
            AllocationId=address.id,
            SubnetId=public_subnet,
            TagSpecifications=self._inventory.tag_specifications(tags, "natgateway"),
            tolerate={"InvalidAllocationID.NotFound", "InvalidElasticIpID.NotFound"},
        )
        if reply and reply["NatGateway"].get("State") in ("failed", "deleted"):
            self.remove(address)  # the token is that of a gateway which is no longer listed

    def _allocate(self, network: Network) -> None:
        if not _ALLOCATING.acquire(blocking=False):
            return
        try:
            if not self._find("address", network):
                tags = {**_tags(network), CREATED: created_tag(self._now())}
                specifications = self._inventory.tag_specifications(tags, "elastic-ip")
                self._session.call("ec2:AllocateAddress", Domain="vpc", TagSpecifications=specifications)
        finally:
            _ALLOCATING.release()

    def _route(self, network: Network, gateway: Part, addresses: list[Part]) -> None:
        if gateway.state != "available":
            return
        for address in addresses:
            if address.id == gateway.tags.get(_ADDRESS):
                tags = [{"Key": _GATEWAY, "Value": gateway.id}]
                self._session.call("ec2:CreateTags", Resources=[address.id], Tags=tags)
                self._session.call(
                    "ec2:CreateRoute",
                    RouteTableId=network.egress_scope,
                    DestinationCidrBlock=networks.ANYWHERE,
                    NatGatewayId=gateway.id,
                    tolerate={"RouteAlreadyExists", "InvalidNatGatewayID.NotFound", "NatGatewayNotFound"},
                )

    def _delete_route(self, table_id: str) -> None:
        self._session.call(
            "ec2:DeleteRoute",
            RouteTableId=table_id,
            DestinationCidrBlock=networks.ANYWHERE,
            tolerate={"InvalidRoute.NotFound", "InvalidRouteTableID.NotFound"},
        )


def _tags(network: Network) -> dict[str, str]:
    return {"Name": f"legation-{network.egress_scope}", EGRESS: egress_tag(network), _TABLE: network.egress_scope}


def _is_ours(route: Item, gateways: list[Part], addresses: list[Part]) -> bool:
    recorded = {address.tags[_GATEWAY] for address in addresses if _GATEWAY in address.tags}
    return route.get("NatGatewayId") in recorded | {gateway.id for gateway in gateways}


def _no_way_out(network: Network) -> NoEgressError:
    return NoEgressError(f"Subnet {network.subnet} has no default route. Give it one, or set aws.nat in the class.")


def _check_foreign(route: Item, network: Network) -> None:
    which = f"The default route of {network.egress_scope}, which subnet {network.subnet} uses,"
    if route["State"] == "blackhole":
        raise NoEgressError(f"{which} is a blackhole. It is not ours to replace: repair or delete it.")
    if networks.is_direct(route):
        raise NoEgressError(
            f"{which} goes straight to an internet gateway, which is no way out for a VM without a public address. "
            "It is not ours to replace: choose a private subnet."
        )


def _check_failure(gateway: Part, *, failures: int) -> None:
    code, words = gateway.item.get("FailureCode", ""), gateway.item.get("FailureMessage", "")
    if code not in _WORTH_ANOTHER_TRY or failures >= _MAX_FAILURES:
        raise CloudRefusedError(
            f"NAT gateway {gateway.id} failed ({code}: {words}). Check that aws.nat.publicSubnetID has free addresses "
            "and that its VPC has an internet gateway."
        )
