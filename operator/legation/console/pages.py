"""Answers a request for a page, for whoever has been let in. The servers in `local.py` and `shared.py` decide that."""

import asyncio
import re
import secrets
from dataclasses import dataclass
from datetime import datetime
from importlib import resources
from time import monotonic
from typing import Any

import jinja2
from aiohttp import web
from aiohttp.typedefs import Middleware
from markupsafe import Markup
from yarl import URL

from legation.api import text
from legation.api.base import Json
from legation.client.overview import UNDER_WAY
from legation.client.remedies import remedy
from legation.client.standing import LEADER_UNKNOWN
from legation.console import (
    audit,
    booking,
    changes,
    deploy,
    fleet,
    hosts,
    identity,
    pods,
    proposal,
    releases,
    runs,
    target,
)
from legation.console.forms import FieldError, Form, sentence
from legation.console.page import Act, Done, Page, address
from legation.console.view import View
from legation.errors import Failure

_MODULES = (fleet, target, pods, releases, hosts, deploy, runs, booking, changes, proposal, identity, audit)
_PAGES: dict[str, Page] = {name: page for module in _MODULES for name, page in module.PAGES.items()}
FILES = {"console.css": "text/css", "console.js": "text/javascript"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_DOUBLE_CLICK_SECONDS = 2


def _shown(value: object) -> object:
    """Jinja escapes markup. Control characters and those that turn text around are shown for what they are."""
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M}"
    return text.printable(value, "\n\t\r") if type(value) is str else "" if value is None else value


def _labelled(cells: Markup, headings: list[str]) -> Markup:
    """Gives each cell of a row its column's heading, which a phone shows in place of the table's head."""
    labels = iter(headings)
    return Markup(re.sub("<td", lambda _: Markup('<td data-label="{}"').format(next(labels)), cells))


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__), autoescape=True, finalize=_shown, trim_blocks=True, enable_async=True
)
_TEMPLATES.globals |= {"under_way": UNDER_WAY, "remedy": remedy, "address": address, "leader_unknown": LEADER_UNKNOWN}
_TEMPLATES.filters["labelled"] = _labelled


def application(guard: Middleware) -> web.Application:
    async def mark(_: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(_HEADERS)

    app = web.Application(middlewares=[guard])
    app.on_response_prepare.append(mark)
    return app


def is_cross_site(request: web.Request, origin: str) -> bool:
    """A browser names the origin of every POST, and no page can make it name another."""
    return request.headers.get("Origin", None if request.method == "POST" else origin) != origin


def file(name: str) -> web.Response:
    return web.Response(
        body=resources.files(__package__).joinpath("static", name).read_bytes(), content_type=FILES[name]
    )


async def render(template: str, status: int = 200, **values: Any) -> web.Response:
    html = await _TEMPLATES.get_template(f"{template}.html").render_async(**values)
    return web.Response(text=html, content_type="text/html", status=status)


@dataclass
class _Posted:
    what: tuple[str, Form]
    outcome: asyncio.Future[Done | Json]
    ended_at: float = float("inf")


class Pages:
    def __init__(self, view: View, *, is_shared: bool = False) -> None:
        self.view = view
        self._is_shared = is_shared
        self._said: tuple[str, Done] | None = None
        self._posted: _Posted | None = None

    async def answer(self, request: web.Request) -> web.Response:
        if (name := request.match_info["page"]) in FILES:
            return file(name)
        if (page := _PAGES.get(name)) is None:
            raise web.HTTPNotFound
        query = {key: value for key, value in request.query.items() if key != "said"}
        form = query | {key: value for key, value in (await request.post()).items() if isinstance(value, str)}
        here, values = URL(name).with_query(query), Json()
        if self._said and self._said[0] == request.query.get("said"):
            values["said"], self._said = self._said[1], None
        await self.view.check()
        try:
            if request.method == "POST" and page.act:
                if isinstance(outcome := await self._act_once(name, page.act, form), Done):
                    self._said = (note := secrets.token_hex(4)), outcome
                    there = URL(outcome.go_to) if outcome.go_to else here
                    raise web.HTTPSeeOther(there.update_query(said=note))
                values |= outcome
        except Failure as error:
            values |= {"error": sentence(error), "wrong_field": error.field if isinstance(error, FieldError) else None}
        try:
            values |= await page.show(self.view, form)
        except Failure as error:
            values["error"], name = sentence(error), "layout"
        values["is_snapshot"] = page.is_snapshot
        status = 400 if "error" in values else 200
        return await render(name, status, view=self.view, form=form, here=here, is_shared=self._is_shared, **values)

    async def _act_once(self, name: str, act: Act, form: Form) -> Done | Json:
        """The same form again, while it is under way or just after it has worked, gets the same answer."""
        last = self._posted
        if last is None or last.what != (name, form) or monotonic() - last.ended_at > _DOUBLE_CLICK_SECONDS:
            last = self._posted = _Posted((name, form), asyncio.ensure_future(act(self.view, form)))
        try:
            outcome = await asyncio.shield(last.outcome)
        except Failure:
            self._posted = None
            raise
        last.ended_at = min(last.ended_at, monotonic())
        return outcome
