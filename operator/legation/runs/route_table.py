"""Finds the AgentRoutes that win for an address. No I/O.

The longest prefix wins, and then the narrower place. Routes for different places never compete, so several may win.
"""

from collections import defaultdict
from collections.abc import Iterable
from ipaddress import IPv4Address, IPv6Address, ip_network
from itertools import product

from legation.api.route import AgentRoute, Location

Place = tuple[str | None, str | None, str | None]
"""A cloud, a region and a network. All are None for on-premises."""
_Range = tuple[int, int, int]
"""The IP version, the number of bits after the prefix, and the prefix."""
_ANY = ""  # which no region or network is named


def place_of(location: Location | None) -> Place:
    if location is None:
        return None, None, None
    return location.cloud, location.region, location.network and location.network.lower()


class RouteTable:
    """The winners are worked out once for each range that is some address's narrowest, in one pass over its routes."""

    def __init__(self, asked: Location | None, routes: Iterable[AgentRoute]) -> None:
        self._prefers_on_premises = asked is None
        self._routes: defaultdict[_Range, list[tuple[Place, AgentRoute]]] = defaultdict(list)
        for route in routes:
            network = ip_network(route.spec.range)
            rest = network.max_prefixlen - network.prefixlen
            key = network.version, rest, int(network.network_address) >> rest
            self._routes[key].append((place_of(route.spec.location), route))
        self._sizes = sorted({key[:2] for key in self._routes})
        self._known: dict[tuple[_Range, ...], dict[str, list[str]]] = {}

    def winners(self, address: IPv4Address | IPv6Address) -> dict[str, list[str]]:
        """The names of the winning routes, by their AgentHost."""
        number, version = int(address), address.version
        around = ((version, rest, number >> rest) for its_version, rest in self._sizes if its_version == version)
        if (ranges := tuple(key for key in around if key in self._routes)) not in self._known:
            self._known[ranges] = self._decide(ranges)
        return self._known[ranges]

    def _decide(self, ranges: tuple[_Range, ...]) -> dict[str, list[str]]:
        matches = [(key[1], place, route) for key in ranges for place, route in self._routes[key]]
        if self._prefers_on_premises:
            matches = [match for match in matches if match[1][0] is None] or matches
        by_rank: defaultdict[tuple[int, int], list[tuple[Place, AgentRoute]]] = defaultdict(list)
        for rest, place, route in matches:
            by_rank[rest, place.count(None)].append((place, route))
        winners, higher = defaultdict(list), set[Place]()
        for _, alike in sorted(by_rank.items()):
            for place, route in alike:
                if higher.isdisjoint(_overlapping(place)):
                    winners[route.spec.agent_host_ref.name].append(route.metadata.name)
            for (cloud, region, network), _ in alike:
                higher.update(product([cloud], (region, _ANY), (network, _ANY)))
        return winners


def _overlapping(place: Place) -> Iterable[Place]:
    """The entries in `higher` of any place that may be this one. What either leaves out matches anything."""
    cloud, region, network = place
    return product([cloud], (region, None) if region else [_ANY], (network, None) if network else [_ANY])
