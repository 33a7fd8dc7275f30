"""Serves the pages on loopback, to whoever has this launch's address and to no other site."""

import asyncio
import secrets
import socket
from collections.abc import Callable

from aiohttp import web
from aiohttp.typedefs import Handler

from legation.client.standing import user_of
from legation.console import pages
from legation.console.pages import Pages
from legation.console.view import View
from legation.errors import Failure

_OPENING_SECONDS = 60


def _application(view: View, port: int, token: str) -> web.Application:
    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        is_own = request.host in (f"127.0.0.1:{port}", f"localhost:{port}")
        if not is_own or pages.is_cross_site(request, f"http://{request.host}"):
            raise web.HTTPForbidden(text="The console answers only its own pages.")
        if not secrets.compare_digest(request.raw_path.split("/")[1].encode(errors="replace"), token.encode()):
            raise web.HTTPForbidden(text="Open the whole address that `legation console` printed.")
        return await handler(request)

    app, answer = pages.application(guard), Pages(view).answer
    app.add_routes([web.get("/{token}/{page}", answer), web.post("/{token}/{page}", answer)])
    return app


async def serve(view: View, port: int, announce: Callable[[str], None]) -> None:
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise Failure(f"cannot listen on port {port}: {error.strerror}; choose another with --port") from None
    with listener:
        # The token is in the path, since a cookie would go to every other port of this machine too.
        port, token = listener.getsockname()[1], secrets.token_urlsafe(32)
        runner = web.AppRunner(_application(view, port, token), access_log=None, shutdown_timeout=1)
        await runner.setup()
        try:
            await user_of(view.client)  # a hub or a login that does not work ends the command
            await view.open(_OPENING_SECONDS)
            await web.SockSite(runner, listener).start()
            announce(f"http://127.0.0.1:{port}/{token}/fleet")
            await asyncio.Future()
        finally:
            await runner.cleanup()
            await view.close()
