"""Dials an address as an agent would, but from here and with no credential."""

import asyncio
import socket
import ssl
from collections.abc import Awaitable, Callable
from urllib.parse import urlsplit

import aiohttp

from legation import tls
from legation.doctor.findings import Finding, failed, warning
from legation.errors import Blocked
from legation.net import checked_socket, is_off_limits, proxy_for

_SECONDS = 8


def is_internal(url: str) -> bool:
    """Whether the name is one that only the cluster's own DNS has."""
    try:
        host = (urlsplit(url).hostname or "").rstrip(".")
    except ValueError:  # whatever dials it says that it is no address
        return False
    return host.endswith((".svc", ".cluster.local")) or host == "kubernetes.default"


async def dial(url: str, attempt: Callable[[], Awaitable[Finding]], *, setting: str, untrusted: str) -> Finding:
    """What `attempt` finds, or why it got no answer. `untrusted` is the fix for a certificate that does not verify."""
    outside = f"For agents elsewhere, set {setting} to an address that they can resolve."
    if is_internal(url):
        return warning(f"{url} resolves only inside the cluster.", outside)
    unreachable = f"Correct {setting}, or open the way to it: the Service, the load balancer, the firewall."
    try:
        if is_off_limits(urlsplit(url).hostname or ""):
            return failed(f"{url} is a link-local or metadata address.", f"Correct {setting}.")
        async with asyncio.timeout(_SECONDS):
            return await attempt()
    except (aiohttp.ClientConnectorDNSError, socket.gaierror):
        return warning(f"{url} does not resolve from here; it may inside the cluster.", outside)
    except (aiohttp.ClientHttpProxyError, aiohttp.ClientProxyConnectionError):
        return warning(f"Your proxy gives no way to {url}.", "Add the host to NO_PROXY, or try from another network.")
    except (aiohttp.ClientConnectorCertificateError, ssl.SSLCertVerificationError) as error:
        cause = getattr(getattr(error, "certificate_error", error), "verify_message", "it does not verify")
        return failed(f"Agents would refuse the certificate of {url}: {cause.rstrip('.')}.", untrusted)
    except (aiohttp.ClientSSLError, ssl.SSLError):
        return failed(f"{url} does not complete a TLS handshake.", unreachable)
    except (aiohttp.ClientError, OSError, ValueError, Blocked):
        return failed(f"{url} does not answer.", unreachable)


async def status_of(method: str, url: str, ca: str) -> int:
    """An empty `ca` is the system's authorities."""
    connector = aiohttp.TCPConnector(ssl=tls.client_context(ca), socket_factory=checked_socket)
    async with (
        aiohttp.ClientSession(connector=connector) as session,
        session.request(method, url, proxy=proxy_for(url), allow_redirects=False) as answer,
    ):
        return answer.status


async def greet_spire(host: str, port: int, bundle: str) -> None:
    """A handshake. The server's certificate names no host, and without a `bundle` it is not verified at all."""
    context = tls.empty_context()
    context.check_hostname = False
    context.set_alpn_protocols(["h2"])
    if bundle:
        context.load_verify_locations(cadata=bundle)
    else:
        context.verify_mode = ssl.CERT_NONE
    _, writer = await asyncio.open_connection(host, port, ssl=context)
    writer.transport.abort()
