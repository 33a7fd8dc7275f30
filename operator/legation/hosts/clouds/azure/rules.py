"""Whether a subnet's security group lets hosts reach the web, and the rule that would. There is no I/O here."""

import ipaddress
from collections.abc import Sequence

from legation.hosts.clouds.azure import resources
from legation.hosts.clouds.azure.resources import Resource
from legation.hosts.clouds.provider import CloudRefusedError

_PORTS = (80, 443)  # Ubuntu's archive is plain HTTP
_FIRST_PRIORITY = 100
_INTERNET = {"*", "internet", "0.0.0.0/0"}


def needed_allow(group: Resource, ranges: Sequence[str]) -> Resource | None:
    """The properties of a rule that lets `ranges` out, or None if the group does already."""
    sources = [network for text in ranges if (network := _ipv4(text))]
    rules = group["properties"].get("securityRules") or ()
    outbound = sorted((rule for rule in rules if rule["properties"]["direction"].lower() == "outbound"), key=_priority)
    denials = [rule for source in sources for port in _PORTS if (rule := _denial(outbound, source, port))]
    if not denials:
        return None
    first = min(denials, key=_priority)
    taken = {_priority(rule) for rule in outbound}
    # As late as possible, so that narrower denials ahead of it still hold.
    free = next((n for n in range(_priority(first) - 1, _FIRST_PRIORITY - 1, -1) if n not in taken), None)
    if free is None:
        raise CloudRefusedError(
            f"The rule {first['name']} in {group['id']} blocks the way out, and no priority ahead of it is free; "
            "give it a higher number, or allow outbound TCP 80 and 443 yourself."
        )
    return {
        "priority": free,
        "direction": "Outbound",
        "access": "Allow",
        "protocol": "Tcp",
        "sourceAddressPrefixes": [str(source) for source in sources],
        "sourcePortRange": "*",
        "destinationAddressPrefix": "Internet",
        "destinationPortRanges": [str(port) for port in _PORTS],
    }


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
