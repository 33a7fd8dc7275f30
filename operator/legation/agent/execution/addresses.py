"""The deny list, which holds whatever a policy says, and the addresses that a host stands for."""

import asyncio
import ipaddress
import socket
from ipaddress import IPv4Network, IPv6Network

from legation import net
from legation.errors import Blocked

Range = IPv4Network | IPv6Network
_LOOPBACK = (IPv4Network("127.0.0.0/8"), IPv6Network("::1"))
_NEVER: tuple[Range, ...] = (
    *map(ipaddress.ip_network, ("0.0.0.0/8", "169.254.0.0/16", "::", "fe80::/10")),
    *net.METADATA_RANGES,
)
# A NAT64 gateway would carry these to the IPv4 address within.
_TRANSLATED = tuple(
    IPv6Network(f"64:ff9b::{entry.network_address}/{96 + entry.prefixlen}")
    for entry in (*_NEVER, *_LOOPBACK)
    if entry.version == 4
)
DENIED: tuple[Range, ...] = (*_NEVER, *_TRANSLATED, *_LOOPBACK)


class UnresolvedError(Blocked):
    def __init__(self, host: str) -> None:
        super().__init__("HostsUnreachable", f"{host} does not resolve where the run is carried out.")


async def resolve(host: str, *, allow_loopback: bool) -> list[net.Address]:
    """Every address of `host`, best first, if none is on the deny list."""
    if net.is_off_limits(host):
        raise _denied(host)
    try:
        try:
            found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM, flags=socket.AI_NUMERICHOST)
        except socket.gaierror:
            found = await asyncio.to_thread(socket.getaddrinfo, host, None, type=socket.SOCK_STREAM)
    except (OSError, ValueError):
        raise UnresolvedError(host) from None
    spelled = [ipaddress.ip_address(str(entry[4][0]).partition("%")[0]) for entry in found]
    addresses: list[net.Address] = [getattr(address, "ipv4_mapped", None) or address for address in spelled]
    for address in addresses:
        if any(address in entry for entry in DENIED) and not (allow_loopback and address.is_loopback):
            raise _denied(describe(host, address))
    return addresses


def describe(host: str, address: net.Address) -> str:
    return host if host == str(address) else f"{host} ({address})"


def _denied(what: str) -> Blocked:
    return Blocked(
        "PolicyDenied",
        f"{what} is a metadata service, or a link-local, loopback or unspecified address, which no run may reach.",
    )
