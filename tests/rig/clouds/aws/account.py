"""An account in moto, reached through its models: the network that it starts with, and what moto leaves undone."""

import itertools

from moto.ec2.models import ec2_backends
from moto.ec2.models.route_tables import Route
from moto.iam.models import iam_backends

REGION = "eu-central-1"
ANYWHERE = "0.0.0.0/0"

_IDS = itertools.count(100_000_000_001)  # moto's state is the process's, so each rig has an account of its own


class _Route(Route):
    @property
    def state(self):
        return "blackhole" if self.nat_gateway and self.nat_gateway.state != "available" else "active"


class Account:
    def __init__(self):
        self.id = str(next(_IDS))
        self.ec2 = ec2 = ec2_backends[self.id][REGION]
        self.vpc = ec2.create_vpc("10.20.0.0/16").id
        internet = ec2.create_internet_gateway().id
        ec2.attach_internet_gateway(internet, self.vpc)
        self.public_subnet = self._subnet("10.20.0.0/24", gateway_id=internet)
        self.subnet = self._subnet("10.20.1.0/24")
        self.open_subnet = self._subnet("10.20.2.0/24", nat_gateway_id=self._foreign_nat().id)
        dead = self._foreign_nat()
        self.blackhole_subnet = self._subnet("10.20.3.0/24", nat_gateway_id=dead.id)
        self.end_nat(dead, "deleted")
        self.other_zone_subnet = self._subnet("10.20.5.0/24", zone="b")
        self.main_table_subnet = ec2.create_subnet(self.vpc, "10.20.4.0/24").id

        self.group = ec2.create_security_group("hosts", "No way in", self.vpc).id
        self.open_group = ec2.create_security_group("ssh", "A way in", self.vpc).id
        ec2.authorize_security_group_ingress(self.open_group, "tcp", "22", "22", [{"CidrIp": "10.0.0.0/8"}])
        self.distant_group = ec2.create_security_group("hosts", "Elsewhere", ec2.create_vpc("10.30.0.0/16").id).id
        self.profile = iam_backends[self.id]["aws"].create_instance_profile("hosts", "/", []).name

        self.repair_routes()
        stores = [ec2.reservations, ec2.volumes, ec2.enis, ec2.nat_gateways, ec2.iam_instance_profile_associations]
        stores += [table._routes for table in ec2.route_tables.values()]
        stores += [table._associations for table in ec2.route_tables.values()]
        self._stores = [(store, dict(store)) for store in stores]
        self._neighbours = set()
        self._addresses = list(ec2.addresses)
        self.outbound_rules = ec2.get_security_group_from_id(self.group).egress_rules
        self._outbound_rules = list(self.outbound_rules)
        self._start = self._lines()

    def _subnet(self, cidr, zone="a", **default_route):
        subnet = self.ec2.create_subnet(self.vpc, cidr, availability_zone=REGION + zone)
        table = self.ec2.create_route_table(self.vpc)
        subnet.map_public_ip_on_launch = True  # so that a launch has to decline
        self.ec2.associate_route_table(table.id, subnet_id=subnet.id)
        if default_route:
            self.ec2.create_route(table.id, ANYWHERE, **default_route)
        return subnet.id

    def _foreign_nat(self):
        return self.ec2.create_nat_gateway(self.public_subnet, self.ec2.allocate_address("vpc").allocation_id)

    def add_interface(self, subnet, kind="interface"):
        """Whatever has an address in a subnet has one of these: an instance, a function, a database."""
        made = self.ec2.create_network_interface(subnet, None)
        made.interface_type = kind
        self._neighbours.add(made.id)
        return made

    def share_table(self, subnet, other):
        (table,) = (table for table in self.ec2.route_tables.values() if subnet in table._associations.values())
        self.ec2.associate_route_table(table.id, subnet_id=other)

    def reset(self):
        """Quicker than moto's own, and the IDs stay."""
        for instance in self.instances():
            instance.terminate()
        for store, start in self._stores:
            store.clear()
            store.update(start)
        self.ec2.addresses[:] = self._addresses
        self.outbound_rules[:] = self._outbound_rules

    def made(self):
        now = self._lines()
        return sorted([*(now - self._start), *(f"removed {line}" for line in self._start - now)])

    def _lines(self):
        ec2 = self.ec2
        return {
            *(f"instance {instance.id}" for instance in self.instances()),
            *(f"volume {volume}" for volume in ec2.volumes),
            *(f"nic {nic}" for nic in ec2.enis if nic not in self._neighbours),
            *(f"address {address.allocation_id}" for address in ec2.addresses),
            *(f"nat {nat.id}" for nat in ec2.nat_gateways.values() if nat.state not in ("deleted", "failed")),
            *(f"route {route.id} to {route.nat_gateway_id or route.gateway_id}" for route in self._routes()),
        }

    def _routes(self):
        return [route for table in self.ec2.route_tables.values() for route in table._routes.values()]

    def instances(self):
        return [instance for instance in self.ec2.all_instances() if instance.state != "terminated"]

    def our_nats(self):
        return [nat for nat in self.ec2.nat_gateways.values() if nat.get_tags()]

    def default_route(self, subnet):
        tables = [table for table in self.ec2.route_tables.values() if table.vpc_id == self.vpc]
        own = [table for table in tables if subnet in table._associations.values()]
        (table,) = own or [table for table in tables if table.main_association_id]
        return next((route for route in table._routes.values() if route.destination_cidr_block == ANYWHERE), None)

    def repair_routes(self):
        """In moto a route is active whatever has become of its target."""
        for route in self._routes():
            route.__class__ = _Route

    def end_nat(self, nat, state, failure=None):
        """In moto a deleted gateway keeps its address and its interface."""
        nat.state, nat.failure_code, nat.failure_message = state, failure, failure and "The gateway could not be made"
        for address in self.ec2.addresses:
            if address.eni is nat._eni:
                self.ec2.disassociate_address(address=address.public_ip)
        nat._eni.delete()
