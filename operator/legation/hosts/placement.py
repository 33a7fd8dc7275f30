"""Where a host's VM goes, and where next if the cloud has no capacity for it. Pure decisions."""

from typing import NamedTuple

from legation.api.hostclass import AgentHostClass, Network
from legation.hosts import clouds

# Each try takes seconds, and in another zone minutes if a NAT must be built there.
MOST_SIZES, MOST_ZONES = 4, 3


class Placement(NamedTuple):
    network: Network
    size: str

    @property
    def key(self) -> tuple[str, str]:
        return self.network.subnet, self.size


def in_order(host_class: AgentHostClass, wanted: Placement) -> list[Placement]:
    """`wanted`, then the class's other sizes there, and then the same in other zones of its network."""
    cloud, status = clouds.named(host_class.spec.cloud), host_class.status
    others = (size for size in host_class.spec.allowed_sizes if cloud.may_replace(wanted.size, size))
    sizes = list(dict.fromkeys([wanted.size, *others]))[:MOST_SIZES]
    zones = {wanted.network.zone: wanted.network}
    for network in status.networks:
        if network.id == wanted.network.id and status.problem_for(network.subnet, "") is None:
            zones.setdefault(network.zone, network)
    return [Placement(network, size) for network in list(zones.values())[:MOST_ZONES] for size in sizes]
