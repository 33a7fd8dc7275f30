"""Which agent reaches a run's hosts. No I/O."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from ipaddress import ip_address, ip_network
from itertools import takewhile

from legation.api.route import AgentRoute, Location
from legation.errors import Stalled
from legation.reasons import Reason

_SHOWN = 5


def route(hosts: Sequence[str], location: Location | None, routes: Iterable[AgentRoute]) -> str | None:
    """The AgentHost's name, or None if no route matches."""
    table = [(ip_network(found.spec.range), found) for found in routes if _admits(found.spec.location, location)]
    split: defaultdict[str | None, list[str]] = defaultdict(list)
    for host in hosts:
        try:
            address = ip_address(host)
        except ValueError:  # a name, which only its own network can resolve
            split[None].append(host)
        else:
            split[_best(host, location, [(net.prefixlen, found) for net, found in table if address in net])].append(
                host
            )
    if len(split) > 1:
        parts = (f"{_some(some)} to {f'AgentHost {name}' if name else 'no agent'}" for name, some in split.items())
        raise Stalled(Reason.ROUTES_SPLIT, f"the hosts are routed apart: {'; '.join(parts)}. Make a run for each")
    return next(iter(split))


def _admits(place: Location | None, asked: Location | None) -> bool:
    """What either leaves out matches anything, but a cloud is never on-premises."""
    if place is None or asked is None:
        return asked is None
    return all(None in pair or pair[0] == pair[1] for pair in zip(_parts(place), _parts(asked), strict=True))


def _best(host: str, asked: Location | None, matches: list[tuple[int, AgentRoute]]) -> str | None:
    """The longest prefix wins, and then the narrower place. Routes for different places never compete."""
    if asked is None:
        matches = [match for match in matches if match[1].spec.location is None] or matches

    def rank(match: tuple[int, AgentRoute]) -> tuple[int, int]:
        return match[0], sum(part is not None for part in _parts(match[1].spec.location))

    ranked = sorted(((rank(match), match[1]) for match in matches), key=lambda entry: entry[0], reverse=True)

    def is_beaten(own: tuple[int, int], found: AgentRoute) -> bool:
        higher = takewhile(lambda other: other[0] > own, ranked)
        return any(_admits(other.spec.location, found.spec.location) for _, other in higher)

    winners = [found for own, found in ranked if not is_beaten(own, found)]
    if len({found.spec.agent_host_ref.name for found in winners}) > 1:
        rivals = _some(sorted(found.metadata.name for found in winners))
        raise Stalled(
            Reason.ROUTE_AMBIGUOUS, f"{host} matches the AgentRoutes {rivals} alike; give location or agentHostRef"
        )
    return winners[0].spec.agent_host_ref.name if winners else None


def _parts(place: Location | None) -> tuple[str | None, ...]:
    return (place.cloud, place.region, place.network and place.network.lower()) if place else ()


def _some(items: Sequence[str]) -> str:
    return ", ".join(items[:_SHOWN]) + (f" and {len(items) - _SHOWN} more" if len(items) > _SHOWN else "")
