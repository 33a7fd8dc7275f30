"""Serves the pages on loopback, to whoever has this launch's address and to no other site."""

import asyncio
import secrets
import socket
from collections.abc import Callable
from datetime import datetime
from importlib import resources

import jinja2
from aiohttp import web
from aiohttp.typedefs import Handler
from yarl import URL

from legation.api import text
from legation.api.base import Json
from legation.client.overview import UNDER_WAY
from legation.console import booking, changes, fleet, hosts, identity, releases, runs
from legation.console.page import Done
from legation.console.view import View
from legation.errors import Failure

_PAGES = fleet.PAGES | releases.PAGES | hosts.PAGES | runs.PAGES | booking.PAGES | changes.PAGES | identity.PAGES
_FILES = {"console.css": "text/css", "console.js": "text/javascript"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def _shown(value: object) -> object:
    """Jinja escapes markup. Control characters and those that turn text around are shown for what they are."""
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M}"
    return text.printable(value, "\n\t\r") if type(value) is str else "" if value is None else value


class Console:
    def __init__(self, view: View, port: int) -> None:
        # The token is in the path, since a cookie would go to every other port of this machine too.
        self.token = secrets.token_urlsafe(32)
        self._view = view
        self._hosts = {f"127.0.0.1:{port}", f"localhost:{port}"}
        self._said: dict[str, str] = {}
        self._templates = jinja2.Environment(
            loader=jinja2.PackageLoader(__package__), autoescape=True, finalize=_shown, trim_blocks=True
        )
        self._templates.globals["under_way"] = UNDER_WAY

    def app(self) -> web.Application:
        @web.middleware
        async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
            origin = request.headers.get("Origin", None if request.method == "POST" else f"http://{request.host}")
            if request.host not in self._hosts or origin != f"http://{request.host}":
                raise web.HTTPForbidden(text="The console answers only its own pages.")
            if not secrets.compare_digest(request.raw_path.split("/")[1].encode(errors="replace"), self.token.encode()):
                raise web.HTTPForbidden(text="Open the whole address that `legation console` printed.")
            return await handler(request)

        async def mark(_: web.Request, response: web.StreamResponse) -> None:
            response.headers.update(_HEADERS)

        app = web.Application(middlewares=[guard])
        app.on_response_prepare.append(mark)
        app.add_routes([web.get("/{token}/{page}", self._answer), web.post("/{token}/{page}", self._answer)])
        return app

    async def _answer(self, request: web.Request) -> web.Response:
        name = request.match_info["page"]
        if name in _FILES:
            content = resources.files(__package__).joinpath("static", name).read_bytes()
            return web.Response(body=content, content_type=_FILES[name])
        if (page := _PAGES.get(name)) is None:
            raise web.HTTPNotFound
        query = {key: value for key, value in request.query.items() if key != "said"}
        form = query | {key: value for key, value in (await request.post()).items() if isinstance(value, str)}
        values: Json = {"said": self._said.pop(request.query.get("said", ""), None)}
        try:
            if request.method == "POST" and page.act:
                if isinstance(outcome := await page.act(self._view, form), Done):
                    self._said[note := secrets.token_hex(4)] = outcome.words
                    there = URL(outcome.go_to) if outcome.go_to else URL(name).with_query(query)
                    raise web.HTTPSeeOther(there.update_query(said=note))
                values |= outcome
        except Failure as error:
            values["error"] = str(error)
        try:
            values |= await page.show(self._view, form)
        except Failure as error:
            values["error"], name = str(error), "layout"
        here = URL(request.match_info["page"]).with_query(query)
        html = self._templates.get_template(f"{name}.html").render(view=self._view, form=form, here=here, **values)
        return web.Response(text=html, content_type="text/html", status=400 if "error" in values else 200)


async def serve(view: View, port: int, announce: Callable[[str], None]) -> None:
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise Failure(f"cannot listen on port {port}: {error.strerror}; choose another with --port") from None
    with listener:
        console = Console(view, port := listener.getsockname()[1])
        runner = web.AppRunner(console.app(), access_log=None, shutdown_timeout=1)
        await runner.setup()
        try:
            async with asyncio.TaskGroup() as tasks:
                await view.open(tasks.create_task)
                await web.SockSite(runner, listener).start()
                announce(f"http://127.0.0.1:{port}/{console.token}/fleet")
                await asyncio.Future()
        finally:
            await runner.cleanup()
