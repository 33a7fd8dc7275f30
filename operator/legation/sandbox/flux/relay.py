"""A relay on loopback between Helm and the API server, for what helm-controller does and Helm's CLI has no flag for.

It moves a release's records to the storage namespace, and gives Helm's writes helm-controller's field manager. Each
run of Helm gets a token of its own, which says which release it is and which ServiceAccount it acts as.
"""

import base64
import contextlib
import json
import secrets
import ssl
import tempfile
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import aiohttp
from aiohttp import web
from yarl import URL

from legation import pki
from legation.api import times
from legation.errors import Failure
from legation.kube.resources import SECRETS, Json
from legation.sandbox import programs

FIELD_MANAGER = "helm-controller"
_TIMEOUT = aiohttp.ClientTimeout(total=30)
_PASSED_ON = ("Accept", "Content-Type")


@dataclass(frozen=True)
class Location:
    """Where a Helm release is, and who acts on it."""

    name: str
    namespace: str
    storage_namespace: str
    user: str | None
    """None for the controller's own identity."""

    @property
    def record_prefix(self) -> str:
        return f"sh.helm.release.v1.{self.name}.v"


class Relay:
    def __init__(self, session: aiohttp.ClientSession, server: str) -> None:
        self.server = server
        self.url = ""
        self._session = session
        self._authority = pki.new_authority("relay", now=times.now(), lifetime=timedelta(days=3650))
        self._locations: dict[str, Location] = {}

    @classmethod
    @contextlib.asynccontextmanager
    async def serving(cls, kubeconfig: Path) -> AsyncIterator["Relay"]:
        server, context, headers = _read_kubeconfig(kubeconfig)
        connector, timeout = aiohttp.TCPConnector(ssl=context, limit=0), aiohttp.ClientTimeout(sock_connect=5)
        async with aiohttp.ClientSession(connector=connector, headers=headers, timeout=timeout) as session:
            relay = cls(session, server)
            application = web.Application(client_max_size=16 << 20)
            application.router.add_route("*", "/{path:.*}", relay._forward)
            runner = web.AppRunner(application, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
            await runner.setup()
            try:
                await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=relay._tls()).start()
                relay.url = f"https://127.0.0.1:{runner.addresses[0][1]}"
                yield relay
            finally:
                await runner.cleanup()

    @contextlib.contextmanager
    def kubeconfig(self, location: Location) -> Iterator[str]:
        """The text of a kubeconfig that works until the block ends."""
        token = secrets.token_hex(16)
        ca = base64.b64encode(self._authority.certificate).decode()
        context = {"cluster": "relay", "user": "relay", "namespace": location.namespace}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "relay",
            "clusters": [{"name": "relay", "cluster": {"server": self.url, "certificate-authority-data": ca}}],
            "users": [{"name": "relay", "user": {"token": token}}],
            "contexts": [{"name": "relay", "context": context}],
        }
        self._locations[token] = location
        try:
            yield json.dumps(config)
        finally:
            del self._locations[token]

    async def request(self, location: Location, method: str, path: str, body: Json | None = None) -> Json:
        """One call of the stand-in's own, with the same rights as Helm has."""
        try:
            async with self._session.request(
                method, self.server + path, json=body, headers=_impersonation(location), timeout=_TIMEOUT
            ) as response:
                answer: Json = await response.json()
        except (aiohttp.ClientError, OSError) as error:
            raise Failure(f"no answer from the API server at {self.server}: {error}") from None
        if not response.ok:
            raise Failure(answer["message"])
        return answer

    def _tls(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        pair = pki.issue(self._authority, "relay", hosts=["127.0.0.1"], now=times.now(), lifetime=timedelta(days=3650))
        pair.load_into(context)
        return context

    async def _forward(self, request: web.Request) -> web.StreamResponse:
        if (location := self._locations.get(request.headers.get("Authorization", "").removeprefix("Bearer "))) is None:
            raise web.HTTPUnauthorized
        body, path, query = await request.read(), request.rel_url.raw_path, request.rel_url.query
        if _is_for_a_record(request, body, location):
            path = path.replace(SECRETS.path(location.namespace), SECRETS.path(location.storage_namespace), 1)
        url = URL(self.server + path, encoded=True).with_query(query)
        if "fieldManager" in query:
            url = url.update_query(fieldManager=FIELD_MANAGER)
        headers = {name: request.headers[name] for name in _PASSED_ON if name in request.headers}
        headers |= {"User-Agent": FIELD_MANAGER, "Accept-Encoding": "identity", **_impersonation(location)}
        response = web.StreamResponse(status=web.HTTPBadGateway.status_code)
        with contextlib.suppress(aiohttp.ClientError, OSError):  # Helm sees the status, or an answer that is cut short
            async with self._session.request(request.method, url, data=body or None, headers=headers) as upstream:
                response.set_status(upstream.status)
                response.headers.update(
                    {name: upstream.headers[name] for name in _PASSED_ON if name in upstream.headers}
                )
                await response.prepare(request)
                async for chunk in upstream.content.iter_any():
                    await response.write(chunk)
        return response


def _impersonation(location: Location) -> dict[str, str]:
    return {"Impersonate-User": location.user} if location.user else {}


def _is_for_a_record(request: web.Request, body: bytes, location: Location) -> bool:
    collection = SECRETS.path(location.namespace)
    if request.path != collection:
        return request.path.startswith(f"{collection}/{location.record_prefix}")
    is_query = "owner=helm" in request.query.get("labelSelector", "").split(",")
    return is_query or location.record_prefix.encode() in body


def _read_kubeconfig(path: Path) -> tuple[str, ssl.SSLContext, dict[str, str]]:
    view = ["config", "view", "--minify", "--flatten", "--raw", "--output=json"]
    config = json.loads(programs.run([programs.ensure() / "kubectl", f"--kubeconfig={path}", *view]))
    cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
    ca = base64.b64decode(cluster.get("certificate-authority-data", "")).decode()
    context = ssl.create_default_context(cadata=ca or None)
    if "token" in user:
        return cluster["server"], context, {"Authorization": f"Bearer {user['token']}"}
    if "client-key-data" not in user:
        raise Failure(f"the stand-in for Flux needs a token or a client certificate, and {path} has neither")
    with tempfile.NamedTemporaryFile() as file:
        file.write(b"\n".join(base64.b64decode(user[f"client-{part}-data"]) for part in ("certificate", "key")))
        file.flush()
        context.load_cert_chain(file.name)
    return cluster["server"], context, {}
