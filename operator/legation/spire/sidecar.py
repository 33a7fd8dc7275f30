"""Runs beside our SPIRE server, and keeps the operator's admin identity and the hub's trust bundle current."""

import asyncio
import logging
from datetime import timedelta

from legation import pki
from legation.api import spiffe, times
from legation.api.base import Key
from legation.errors import Failure
from legation.kube import resources, secrets
from legation.kube.client import ApiError, Client
from legation.spire.server import Bundle, Server

log = logging.getLogger(__name__)

_LIFETIME = timedelta(hours=1)
_LOOK_SECONDS = 10


async def run(client: Client, socket: str, secret: Key, config_map: Key | None) -> None:
    server, complaint = Server("", socket), ""
    try:
        while True:
            try:
                bundle = await server.bundle()
                await _keep_identity(client, server, bundle, secret)
                if config_map is not None:
                    await _keep_bundle(client, bundle, config_map)
                complaint = ""
            except Failure as error:
                if str(error) != complaint:
                    log.warning("%s", complaint := str(error))
            await asyncio.sleep(1 if complaint else _LOOK_SECONDS)
    finally:
        await server.aclose()


async def _keep_identity(client: Client, server: Server, bundle: Bundle, key: Key) -> None:
    if (secret := await client.get(resources.SECRETS, key)) is None:
        raise Failure(f"Secret {'/'.join(key)} does not exist; install the chart again")
    data, authorities = secrets.decode(secret), bundle.certificates.encode()
    held = pki.pair_in(data, "tls")
    # Another bundle may be another server's, after its volume was lost.
    if held is None or held.is_due(times.now()) or data.get("ca.crt") != authorities:
        private_key, request = pki.signing_request(spiffe.uri(bundle.trust_domain, spiffe.OPERATOR))
        fresh = {"tls.crt": await server.mint(request, _LIFETIME), "tls.key": private_key, "ca.crt": authorities}
        await client.patch(resources.SECRETS, key, {"data": secrets.encode(fresh)})
        log.info("Renewed the operator's identity in Secret %s/%s", *key)


async def _keep_bundle(client: Client, bundle: Bundle, key: Key) -> None:
    try:
        found = await client.get(resources.CONFIG_MAPS, key)
    except ApiError as error:
        if error.status == 403:  # the agents' chart brings both the ConfigMap and the right to it
            return
        raise
    if found is not None and found.get("data", {}).get("bundle.crt") != bundle.certificates:
        await client.patch(resources.CONFIG_MAPS, key, {"data": {"bundle.crt": bundle.certificates}})
