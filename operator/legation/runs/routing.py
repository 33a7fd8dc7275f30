"""Which agent reaches a run's hosts. No I/O."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from ipaddress import ip_address

from legation.api.route import AgentRoute, Location
from legation.api.run import Ansible, SuggestedLimit
from legation.errors import Stalled
from legation.protocol.work import Listing
from legation.reasons import Reason
from legation.runs.route_table import RouteTable, place_of

_SHOWN = 5
_SHOWN_LIMIT = 200


class SplitError(Stalled):
    def __init__(self, message: str, limits: tuple[SuggestedLimit, ...] = ()) -> None:
        super().__init__(Reason.ROUTES_SPLIT, message)
        self.limits = limits


def route(hosts: Sequence[str], location: Location | None, routes: Iterable[AgentRoute]) -> str | None:
    """The AgentHost's name, or None if no route matches."""
    split = _split([(host, host) for host in hosts], location, routes)
    if len(split) > 1:
        parts = (f"{_some([hosts[index] for index in some])} to {_executor(name)}" for name, some in split.items())
        raise SplitError(f"the hosts are routed apart: {'; '.join(parts)}. Make a run for each")
    return next(iter(split))


def route_listing(listing: Listing, ansible: Ansible, routes: Iterable[AgentRoute]) -> str | None:
    """Likewise for an inventory that has at least one host besides the runner itself."""
    remote = [index for index, host in enumerate(listing.hosts) if host.address]
    hosts = [listing.hosts[index] for index in remote]
    split = _split([(host.resolved or host.address or "", str(host)) for host in hosts], ansible.location, routes)
    if len(split) == 1:
        return next(iter(split))
    parts, limits = list[str](), []
    for name, some in split.items():
        shown = _some([str(hosts[index]) for index in some])
        if name is None:
            parts.insert(0, f"no AgentRoute matches {shown}")
            continue
        limit = _limit_for({remote[index] for index in some}, listing, ansible.limit)
        limits.append(SuggestedLimit(agent_host=name, limit=limit))
        hint = f"the limit '{limit}'" if len(limit) <= _SHOWN_LIMIT else "the limit in status.suggestedLimits"
        parts.append(f"AgentHost {name} reaches {shown}, with {hint}")
    raise SplitError(f"The hosts are routed apart: {'; '.join(parts)}. Make a run for each agent", tuple(limits))


def unrouted(hosts: Sequence[object]) -> str:
    return f"No AgentRoute matches {_some(list(map(str, hosts)))}; add one, or give agentHostRef."


def agents(location: Location | None, routes: Iterable[AgentRoute]) -> set[str]:
    """Those that a run could be routed to."""
    return {found.spec.agent_host_ref.name for found in routes if _admits(found.spec.location, location)}


def _split(
    hosts: Sequence[tuple[str, str]], location: Location | None, routes: Iterable[AgentRoute]
) -> dict[str | None, list[int]]:
    """Takes each host's address and its name for messages. Returns their indexes, by agent."""
    table = RouteTable(location, (found for found in routes if _admits(found.spec.location, location)))
    split: defaultdict[str | None, list[int]] = defaultdict(list)
    for index, (host, shown) in enumerate(hosts):
        try:
            winners = table.winners(ip_address(host))
        except ValueError:  # a name, which only its own network can resolve
            winners = {}
        if len(winners) > 1:
            rivals = _some(sorted(name for names in winners.values() for name in names))
            raise Stalled(
                Reason.ROUTE_AMBIGUOUS, f"{shown} matches the AgentRoutes {rivals} alike; give location or agentHostRef"
            )
        split[next(iter(winners), None)].append(index)
    return split


def _limit_for(wanted: set[int], listing: Listing, given: str | None) -> str:
    """In groups where they fit. The hosts that are the runner itself go with every agent, as their plays must."""
    local = {index for index, host in enumerate(listing.hosts) if not host.address}
    fitting = {name: set(members) for name, members in listing.groups.items() if set(members) <= wanted | local}
    if given:  # a group may have more hosts outside it, so it can only be narrowed by one
        whole = next((name for name, members in fitting.items() if members == wanted | local), None)
        if whole and not re.search(r"[\s\[]|::", given):
            return f"{given}{':' if ':' in given and ',' not in given else ','}&{whole}"
        fitting = {}
    parts, left = [], wanted | local
    for name, members in sorted(fitting.items(), key=lambda group: -len(group[1])):
        if members & left:
            parts.append(name)
            left -= members
    return ",".join([*parts, *(listing.hosts[index].name for index in sorted(left))])


def _executor(name: str | None) -> str:
    return f"AgentHost {name}" if name else "no agent"


def _admits(place: Location | None, asked: Location | None) -> bool:
    """What either leaves out matches anything, but a cloud is never on-premises."""
    if place is None or asked is None:
        return asked is None
    return all(None in pair or pair[0] == pair[1] for pair in zip(place_of(place), place_of(asked), strict=True))


def _some(items: Sequence[str]) -> str:
    return ", ".join(items[:_SHOWN]) + (f" and {len(items) - _SHOWN} more" if len(items) > _SHOWN else "")
