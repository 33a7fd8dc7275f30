"""The deny list, which holds whatever a policy says, and the addresses that a host stands for."""

import asyncio
import ipaddress
import socket
from ipaddress import IPv4Network, IPv6Network

from legation import net
from legation.errors import Blocked, Stalled
from legation.reasons import Reason

Range = IPv4Network | IPv6Network
DENIED: tuple[Range, ...] = (*net.FORBIDDEN_RANGES, *net.LOOPBACK_RANGES)


class UnresolvedError(Stalled):
    def __init__(self, host: str) -> None:
        super().__init__(Reason.HOSTS_UNREACHABLE, f"{host} does not resolve where the run is carried out.")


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
    return Stalled(
        Reason.POLICY_DENIED,
        f"{what} is a metadata service, or a link-local, loopback or unspecified address, which no run may reach.",
    )
