"""The floor for admission: a webhook that allows everything at once, in a process of its own."""

import asyncio
import base64
import multiprocessing
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from aiohttp import web

from legation.api import keys
from legation.kube.client import Client
from legation.kube.resources import Resource
from legation.sandbox.hub import Sandbox
from legation.sandbox.ports import free_port

_GROUP = "bare.example.com"
RELEASES = Resource(f"{_GROUP}/{keys.VERSION}", "Release", "releases")
"""It is called for these, which have the schema of ours. So the API server has as much work of its own with either."""
_DEFINITIONS = Resource("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions")
_CONFIGURATIONS = Resource(
    "admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "validatingwebhookconfigurations"
)


def _serve(files: Path, port: int) -> None:
    async def allow(request: web.Request) -> web.Response:
        review = await request.json()
        response = {"uid": review.pop("request")["uid"], "allowed": True}
        return web.json_response(review | {"response": response})

    tls, app = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH), web.Application()
    tls.load_cert_chain(files / "tls.crt", files / "tls.key")
    app.router.add_post("/", allow)
    web.run_app(app, host="127.0.0.1", port=port, ssl_context=tls, print=None)


@asynccontextmanager
async def serving(sandbox: Sandbox, client: Client) -> AsyncIterator[None]:
    port, ca = free_port(), base64.b64encode(sandbox.hub.ca.read_bytes()).decode()
    process = multiprocessing.get_context("spawn").Process(target=_serve, args=(sandbox.hub.files, port))
    process.start()
    hook = {
        "name": _GROUP,
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {"url": f"https://127.0.0.1:{port}/", "caBundle": ca},
        "rules": [{"apiGroups": [_GROUP], "apiVersions": ["*"], "operations": ["*"], "resources": ["*"]}],
    }
    try:
        ours = await client.get(_DEFINITIONS, ("", f"releases.{keys.GROUP}")) or {}
        spec = ours["spec"] | {"group": _GROUP}
        await client.create(_DEFINITIONS, {"metadata": {"name": f"releases.{_GROUP}"}, "spec": spec})
        await client.create(_CONFIGURATIONS, {"metadata": {"name": "bare"}, "webhooks": [hook]})
        await asyncio.sleep(5)  # for the process to start, and the API server to take up the configuration
        yield
    finally:
        process.kill()
