"""Stands between our SPIRE server and each Target's API server, on the pod's loopback.

SPIRE joins a Node's UID into the agent's ID as a path, and believes what the cluster says. So a cluster that answered
`../../../../legation/operator` would be given the administrator's identity. Only a UUID gets through here.
"""

import asyncio
import re
from pathlib import Path

from aiohttp import web

from legation.api.base import Json
from legation.errors import Failure
from legation.kube.remote import Remote
from legation.spire import psat

_NAME = "[a-z0-9][-a-z0-9.]*"
_UUID = re.compile("[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


async def serve(folder: Path, port: int) -> None:
    async def answer(request: web.Request) -> web.Response:
        try:
            return web.json_response(await _ask(folder, request))
        except (Failure, OSError, ValueError) as error:
            message = f"the cluster's API server: {str(error) or 'timed out'}"
            status = {"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": 502, "message": message}
            return web.json_response(status, status=502)

    app = web.Application()
    app.add_routes(
        [
            web.post(f"/{{cluster:{_NAME}}}/{{path:apis/authentication.k8s.io/v1/tokenreviews}}", answer),
            web.get(f"/{{cluster:{_NAME}}}/{{path:api/v1/(?:nodes|namespaces/{_NAME}/pods)/{_NAME}}}", answer),
        ]
    )
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.5)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", port).start()
        await asyncio.Future()
    finally:
        await runner.cleanup()


async def _ask(folder: Path, request: web.Request) -> Json:
    login = psat.login_in((folder / f"{request.match_info['cluster']}.kubeconfig").read_bytes())
    path = request.match_info["path"]
    async with Remote(login.server, login.ca, login.token) as cluster:
        body = await cluster.request(request.method, f"/{path}", await request.read() or None, request.content_type)
    return _node(body) if path.startswith("api/v1/nodes/") else body


def _node(body: Json) -> Json:
    """Made anew, so that SPIRE cannot read in it anything but what was checked."""
    meta = body.get("metadata")
    if not isinstance(meta, dict) or not _UUID.fullmatch(str(meta.get("uid"))):
        raise Failure("it gave a Node whose UID is not a UUID")
    return {"apiVersion": "v1", "kind": "Node", "metadata": {key: meta.get(key) for key in ("name", "uid", "labels")}}
