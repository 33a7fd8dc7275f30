"""The deny list, which holds whatever a policy says, and the addresses that a host stands for."""

import asyncio
import ipaddress
import socket
from collections.abc import AsyncIterator, Sequence
from ipaddress import IPv4Network, IPv6Network

from legation import net
from legation.errors import Blocked, Stalled
from legation.reasons import Reason

Range = IPv4Network | IPv6Network
DENIED: tuple[Range, ...] = (*net.FORBIDDEN_RANGES, *net.LOOPBACK_RANGES)
_LOOKUPS = 8


class UnresolvedError(Stalled):
    def __init__(self, hosts: Sequence[str]) -> None:
        super().__init__(Reason.HOSTS_UNREACHABLE, f"{hosts[0]} does not resolve where the run is carried out.")
        self.hosts = hosts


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
        raise UnresolvedError([host]) from None
    spelled = [ipaddress.ip_address(str(entry[4][0]).partition("%")[0]) for entry in found]
    addresses: list[net.Address] = [getattr(address, "ipv4_mapped", None) or address for address in spelled]
    for address in addresses:
        if any(address in entry for entry in DENIED) and not (allow_loopback and address.is_loopback):
            raise _denied(describe(host, address))
    return addresses


async def resolve_each(hosts: Sequence[str], *, allow_loopback: bool) -> AsyncIterator[tuple[str, list[net.Address]]]:
    """Leaves out those that do not resolve."""

    async def look_up(host: str) -> list[net.Address]:
        try:
            return await resolve(host, allow_loopback=allow_loopback)
        except UnresolvedError:
            return []

    for start in range(0, len(hosts), _LOOKUPS):
        some = hosts[start : start + _LOOKUPS]
        for host, found in zip(some, await asyncio.gather(*map(look_up, some)), strict=True):
            if found:
                yield host, found


def preferred(found: Sequence[net.Address]) -> str:
    """Docker's default network has no IPv6."""
    return str(min(found, key=lambda address: address.version))


def describe(host: str, address: net.Address) -> str:
    return host if host == str(address) else f"{host} ({address})"


def _denied(what: str) -> Blocked:
    return Stalled(
        Reason.POLICY_DENIED,
        f"{what} is a metadata service, or a link-local, loopback or unspecified address, which no run may reach.",
    )
