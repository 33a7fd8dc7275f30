"""Outbound connections: which proxy they use, and which addresses a tenant may never point them at."""

import ipaddress
import os
import re
import socket
from typing import Any
from urllib.parse import urlsplit

from legation.errors import Stalled
from legation.reasons import Reason

_METADATA_NAMES = frozenset({"metadata", "metadata.google.internal", "metadata.goog", "instance-data"})
_FORBIDDEN = tuple(
    ipaddress.ip_network(network)
    for network in (
        *("0.0.0.0/8", "::", "169.254.0.0/16", "fe80::/10"),
        # Metadata and host services outside the link-local ranges: AWS (IPv6), Google (IPv6), Azure, Alibaba, Oracle.
        *("fd00:ec2::/32", "fd20:ce::254", "168.63.129.16", "100.100.100.200", "192.0.0.192"),
    )
)
LOOPBACK_RANGES = (ipaddress.ip_network("127.0.0.0/8"), ipaddress.ip_network("::1"))
# A NAT64 gateway would carry these to the IPv4 address within, and its loopback is not ours.
_THROUGH_NAT64 = tuple(
    ipaddress.ip_network(f"64:ff9b::{network.network_address}/{96 + network.prefixlen}")
    for network in (*_FORBIDDEN, *LOOPBACK_RANGES)
    if network.version == 4
)
FORBIDDEN_RANGES = (*_FORBIDDEN, *_THROUGH_NAT64)
"""No address that a tenant chose may lie in these. A run may not reach `LOOPBACK_RANGES` either."""
_PORTS = {"http": 80, "https": 443}

Address = ipaddress.IPv4Address | ipaddress.IPv6Address


def _address(host: str) -> Address | None:
    """The address that `host` spells, in any notation that a resolver would take (`0xa9fea9fe` too)."""
    try:
        found = socket.getaddrinfo(host.partition("%")[0], None, flags=socket.AI_NUMERICHOST)
    except (socket.gaierror, UnicodeError):
        return None
    address = ipaddress.ip_address(found[0][4][0])
    return getattr(address, "ipv4_mapped", None) or address


def is_off_limits(host: str) -> bool:
    """Whether `host`, a name or an address, is link-local, unspecified or a cloud's metadata service."""
    address = _address(host)
    if address is None:
        return host.lower().rstrip(".") in _METADATA_NAMES
    return any(address in network for network in FORBIDDEN_RANGES)


def checked_socket(address: tuple[Any, ...]) -> socket.socket:
    """aiohttp's `socket_factory`. It sees each address after name resolution, which a check of the name does not."""
    family, kind, protocol, _, (host, *_) = address
    if is_off_limits(host):
        raise Stalled(Reason.FORBIDDEN_ADDRESS, "The address leads to a link-local or metadata address; name another.")
    return socket.socket(family, kind, protocol)


def is_loopback(host: str) -> bool:
    address = _address(host)
    return host == "localhost" or (address is not None and address.is_loopback)


def proxy_for(url: str) -> str | None:
    """The proxy that the environment names for `url`, by the rules of Go programs. Loopback never uses one."""
    parts = urlsplit(url)
    proxy = _variable(f"{parts.scheme}_proxy") if parts.scheme in _PORTS else ""
    if not proxy or is_loopback(host := parts.hostname or ""):
        return None
    port = str(parts.port or _PORTS[parts.scheme])
    if any(_exempts(entry.strip(), host, port) for entry in _variable("no_proxy").lower().split(",")):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def without_wildcards(no_proxy: str) -> str:
    """The same NO_PROXY for programs such as curl and Ansible, which know `.corp` but not `*.corp`."""
    return re.sub(r"(^|,)\s*\*\.", r"\1.", no_proxy)


def _variable(name: str) -> str:
    return os.environ.get(name.upper()) or os.environ.get(name, "")


def _exempts(entry: str, host: str, port: str) -> bool:
    """Whether one entry of NO_PROXY covers this host and port. No name is resolved."""
    if entry == "*":
        return True
    address = _literal(host)
    if "/" in entry:
        try:
            return address is not None and address in ipaddress.ip_network(entry, strict=False)
        except ValueError:
            return False
    if found := re.fullmatch(r"(?:\[(.*)\]|([^:]*)):(\d*)", entry):
        if found[3] not in ("", port):
            return False
        entry = found[1] or found[2]
    if address is not None or not entry:
        return address is not None and address == _literal(entry)
    domain, name = _ascii(entry.removeprefix("*.").removeprefix(".")), _ascii(host)
    return name.endswith(f".{domain}") or (name == domain and not entry.startswith((".", "*.")))


def _literal(text: str) -> Address | None:
    try:
        address = ipaddress.ip_address(text.partition("%")[0])
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def _ascii(name: str) -> str:
    try:
        return name if name.isascii() else name.encode("idna").decode()
    except UnicodeError:
        return name
