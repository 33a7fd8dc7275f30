"""The connections to one API server: `kubernetes.aio`'s REST client, with a kubeconfig's TLS settings and proxy."""

import base64
import ssl
from collections.abc import Mapping
from functools import partial
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import aiohttp
from kubernetes.aio.client import Configuration
from kubernetes.aio.client.rest import RESTClientObject
from multidict import CIMultiDict

from legation import pki, tls
from legation.errors import Failure
from legation.kube.config import ClientConfig
from legation.net import proxy_for


class Transport:
    """A client certificate belongs to a connection, so another certificate needs another Transport."""

    def __init__(self, config: ClientConfig, certificate: pki.Pair | None) -> None:
        self.certificate = certificate
        cluster = config.cluster
        proxy = cluster.proxy_url or proxy_for(cluster.server) or ""
        is_socks = proxy.lower().startswith("socks5")
        configuration = Configuration()
        # With trust_env, aiohttp would look for a .netrc file on every request.
        configuration.client_session_kwargs = {"trust_env": False}
        configuration.connection_pool_maxsize = 0  # the work queues set the bounds, and a revocation never queues here
        configuration.proxy = None if is_socks else proxy
        configuration.ca_cert_data = config.authorities or None
        configuration.verify_ssl = not cluster.insecure_skip_tls_verify
        configuration.tls_server_name = cluster.tls_server_name
        self._rest = RESTClientObject(configuration)
        context = tls.relaxed(self._rest.ssl_context)
        if certificate:
            _present(certificate, context)
        self._socks_errors: tuple[type[Exception], ...] = ()
        if is_socks:
            self._use_socks(proxy, context, cluster.tls_server_name)
        self._headers = [("Accept-Encoding", "identity")] if cluster.disable_compression else []
        self._identity = _identity_headers(config)

    async def send(
        self,
        method: str,
        url: str,
        own: Mapping[str, str],
        body: object,
        timeout: aiohttp.ClientTimeout,
        *,
        as_user: bool,
    ) -> aiohttp.ClientResponse:
        """Without `as_user`, the only identity is the one in the headers `own`."""
        headers = CIMultiDict([*self._headers, *(self._identity if as_user else ()), *own.items()])
        try:
            answer = await self._rest.request(method, url, headers, body, _request_timeout=timeout)
        except self._socks_errors as error:
            raise aiohttp.ClientConnectionError(f"the SOCKS proxy: {error}") from None
        except aiohttp.ClientHttpProxyError as error:  # its own message could have the proxy's password
            raise aiohttp.ClientConnectionError(f"the proxy answered HTTP {error.status}") from None
        response: aiohttp.ClientResponse = answer.response
        return response

    async def close(self) -> None:
        await self._rest.close()

    def _use_socks(self, proxy: str, context: ssl.SSLContext, server_name: str) -> None:
        import aiohttp_socks as socks

        if server_name:  # this connector passes on no name but the server's own
            wrap = context.wrap_bio

            def named(incoming: ssl.MemoryBIO, outgoing: ssl.MemoryBIO, **_: Any) -> ssl.SSLObject:
                return wrap(incoming, outgoing, server_hostname=server_name)

            context.wrap_bio = named  # type: ignore[method-assign, assignment]
        address = urlsplit(proxy)
        self._socks_errors = socks.ProxyError, socks.ProxyConnectionError, socks.ProxyTimeoutError, EOFError
        self._rest._create_connector = partial(  # the library's hook for another connector
            socks.ProxyConnector,
            host=address.hostname or "",
            port=address.port or 1080,
            username=address.username and unquote(address.username),
            password=address.password and unquote(address.password),
            rdns=True,
            ssl=context,
            limit=0,
        )


def _present(certificate: pki.Pair, context: ssl.SSLContext) -> None:
    if b"ENCRYPTED" in certificate.key:  # OpenSSL would ask for its password on the terminal
        raise Failure("the user's client key is encrypted, which kubectl does not take either")
    try:
        certificate.load_into(context)
    except ssl.SSLError:
        raise Failure("the user's client certificate and key are not a matching pair in PEM") from None


def _identity_headers(config: ClientConfig) -> list[tuple[str, str]]:
    user = config.user
    headers = [("Impersonate-User", user.as_user)] if user.as_user else []
    headers += [("Impersonate-Uid", user.as_uid)] if user.as_uid else []
    headers += [("Impersonate-Group", group) for group in user.as_groups]
    for key, values in user.as_user_extra.items():
        headers += [("Impersonate-Extra-" + quote(key, safe="!#$&'*+^`|"), value) for value in values or ()]
    if any(character in value for _, value in headers for character in "\r\n\0"):
        raise Failure("a name to impersonate has a line break in it")
    if user.username:
        headers.append(
            ("Authorization", "Basic " + base64.b64encode(f"{user.username}:{user.password}".encode()).decode())
        )
    return headers
