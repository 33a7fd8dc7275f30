"""Whether a subnet's security group lets hosts dial out, and the rule that would. There is no I/O here."""

import ipaddress
from collections.abc import Collection, Sequence

from legation.hosts.clouds.azure import resources
from legation.hosts.clouds.azure.resources import Resource
from legation.hosts.clouds.provider import NoEgressError

_PORTS = (80, 443)  # Ubuntu's archive is plain HTTP
_FIRST_PRIORITY = 100
_INTERNET = {"*", "internet", "0.0.0.0/0"}


def first_denial(group: Resource, ranges: Sequence[str], ports: Collection[int], but: str = "") -> Resource | None:
    """The rule that keeps `ranges` from one of the ports, if the rule named `but` is left out."""
    outbound = _outbound(group, but)
    denials = (_denial(outbound, source, port) for source in _sources(ranges) for port in {*_PORTS, *ports})
    return min(filter(None, denials), key=_priority, default=None)


def needed_allow(group: Resource, ranges: Sequence[str], ports: Collection[int], own: str) -> Resource | None:
    """The properties for our rule, named `own`, that let `ranges` out. None if the group does already."""
    if not first_denial(group, ranges, ports) or not (first := first_denial(group, ranges, ports, but=own)):
        return None
    taken, opened = {_priority(rule) for rule in _outbound(group, own)}, [str(n) for n in sorted({*_PORTS, *ports})]
    # As late as possible, so that narrower denials ahead of it still hold.
    free = next((n for n in range(_priority(first) - 1, _FIRST_PRIORITY - 1, -1) if n not in taken), None)
    if free is None:
        raise NoEgressError(
            f"The rule {first['name']} in {group['id']} blocks the way out, and no priority ahead of it is free; "
            f"give it a higher number, or allow outbound TCP {', '.join(opened)} yourself."
        )
    return {
        "priority": free,
        "direction": "Outbound",
        "access": "Allow",
        "protocol": "Tcp",
        "sourceAddressPrefixes": [str(source) for source in _sources(ranges)],
        "sourcePortRange": "*",
        "destinationAddressPrefix": "Internet",
        "destinationPortRanges": opened,
    }


def _sources(ranges: Sequence[str]) -> list[ipaddress.IPv4Network]:
    return [network for text in ranges if (network := _ipv4(text))]


def _outbound(group: Resource, but: str) -> list[Resource]:
    rules = (rule for rule in group["properties"].get("securityRules") or () if rule["name"] != but)
    return sorted((rule for rule in rules if rule["properties"]["direction"].lower() == "outbound"), key=_priority)


def _priority(rule: Resource) -> int:
    return int(rule["properties"]["priority"])


def _denial(outbound: Sequence[Resource], source: ipaddress.IPv4Network, port: int) -> Resource | None:
    """A host may get any address of its subnet, so a denial counts if it touches one, and an allow if it covers all."""
    for rule in outbound:
        properties = rule["properties"]
        if not _concerns(properties, port):
            continue
        prefixes = resources.values(properties, "sourceAddressPrefix", "sourceAddressPrefixes")
        named = [source if prefix.lower() in ("*", "virtualnetwork") else _ipv4(prefix) for prefix in prefixes]
        if properties["access"].lower() == "deny":
            if any(network and source.overlaps(network) for network in named):
                return rule
        elif any(network and source.subnet_of(network) for network in named):
            return None
    return None


def _concerns(properties: Resource, port: int) -> bool:
    destinations = resources.values(properties, "destinationAddressPrefix", "destinationAddressPrefixes")
    spans = resources.values(properties, "destinationPortRange", "destinationPortRanges")
    return (
        properties["protocol"].lower() in ("*", "tcp")
        and any(destination.lower() in _INTERNET for destination in destinations)
        and any(span == "*" or int(span.split("-")[0]) <= port <= int(span.split("-")[-1]) for span in spans)
    )


def _ipv4(text: str) -> ipaddress.IPv4Network | None:
    try:
        return ipaddress.IPv4Network(text, strict=False)
    except ValueError:
        return None
