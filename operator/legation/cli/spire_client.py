"""Calls the gateway as a person: with a short-lived token that the API server gives only if RBAC allows it."""

from collections.abc import AsyncIterator
from datetime import timedelta
from urllib.parse import urlsplit

import aiohttp

from legation import tls
from legation.api import trust
from legation.api.base import Json
from legation.api.trust import AgentTrust
from legation.errors import Failure
from legation.hub.resources import resource_of
from legation.kube.client import ApiError, Client
from legation.net import proxy_for
from legation.protocol import spire_admin
from legation.protocol.spire_admin import AdminAction, AdminRequest

_SHORTEST_TOKEN = timedelta(minutes=10)


async def ask(
    client: Client, topic: AdminAction, question: AdminRequest, via: str | None = None
) -> AsyncIterator[Json]:
    """Each page of the answer. `via` is another way to the same gateway, such as a forwarded port."""
    role = spire_admin.role_for(topic)
    try:
        body = await client.get(resource_of(AgentTrust), trust.DEFAULT)
        if body is None or (gateway := AgentTrust.model_validate(body).status.gateway) is None:
            raise Failure("this needs the gateway; set the chart value gateway.url, and see `kubectl get agenttrust`")
        account = gateway.namespace, spire_admin.account(gateway.release, role)
        token = await client.request_token(account, _SHORTEST_TOKEN, audience=spire_admin.AUDIENCE)
    except ApiError as error:
        if error.status != 403:
            raise
        raise Failure(f"{error}; an administrator can bind the chart's spire-{role} ClusterRole") from None
    url = (via or gateway.url).rstrip("/")
    if not url.startswith("https://"):
        raise Failure("--via must begin with https://")
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=tls.client_context(gateway.ca_bundle)),
        headers={"Authorization": f"Bearer {token}"},
        proxy=proxy_for(url),
        timeout=aiohttp.ClientTimeout(total=60, sock_connect=10),
    ) as session:
        while True:
            try:
                async with session.post(
                    url + spire_admin.path(topic),
                    json=question.wire(),
                    server_hostname=urlsplit(gateway.url).hostname,
                    allow_redirects=False,
                ) as answer:
                    page = await answer.json()
            except (aiohttp.ClientError, OSError) as error:
                cause = str(error) or "timed out"
                raise Failure(
                    f"no answer from the gateway at {url} ({cause}); forward its port and use --via"
                ) from None
            if answer.status != 200:
                raise Failure(page.get("error", f"the gateway answered with HTTP {answer.status}"))
            yield page
            if not page.get("next"):
                return
            question = question.model_copy(update={"page": page["next"]})
