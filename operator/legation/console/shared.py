"""Serves the pages to a team. It has no rights of its own: each request to the hub carries the token of a session."""

import re
import secrets
from dataclasses import astuple
from functools import partial
from typing import Any

import orjson
from aiohttp import web
from aiohttp.typedefs import Handler
from yarl import URL

from legation.api.base import LABEL
from legation.api.target import Target
from legation.console import pages
from legation.console.forms import sentence
from legation.console.oidc import Attempt, Provider, Tokens
from legation.console.sessions import EVERYWHERE, Session, Sessions
from legation.console.view import Ask
from legation.errors import Failure
from legation.hub.resources import resource_of
from legation.kube.client import ApiError

_SCOPE = f"{EVERYWHERE}|[a-z0-9][-a-z0-9]{{0,62}}"
_OWN_PAGE = re.compile(rf"/({_SCOPE})/[a-z]+(\?[!-~]{{0,1000}})?")
_ATTEMPT_SECONDS = 600


class SharedConsole:
    def __init__(self, url: str, sessions: Sessions, provider: Provider | None, ask: Ask, *, token_login: bool) -> None:
        self._origin = str(URL(url).origin())
        self._sessions = sessions
        self._provider = provider
        self._ask = ask
        self._token_login = token_login
        is_secure = url.startswith("https://")
        # With this prefix, a browser takes the cookie from no sibling domain.
        self._session_cookie, self._attempt_cookie = (
            f"{'__Host-' * is_secure}legation-{n}" for n in ("session", "login")
        )
        self._cookie: dict[str, Any] = {"secure": is_secure, "httponly": True, "samesite": "Lax"}

    async def serve(self, host: str, port: int) -> None:
        runner = web.AppRunner(self._application(), access_log=None, shutdown_timeout=1)
        await runner.setup()
        try:
            try:
                await web.TCPSite(runner, host or None, port).start()
            except OSError as error:
                raise Failure(f"cannot listen on port {port}: {error.strerror}") from None
            await self._sessions.expire()
        finally:
            await runner.cleanup()

    def _application(self) -> web.Application:
        @web.middleware
        async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
            if pages.is_cross_site(request, self._origin):
                raise web.HTTPForbidden(text=f"The console answers only its own pages, at {self._origin}.")
            return await handler(request)

        async def healthy(_: web.Request) -> web.Response:
            return web.Response(text="ok\n")

        async def file(request: web.Request) -> web.Response:
            return pages.file(request.path.lstrip("/"))

        app, page = pages.application(guard), f"/{{scope:{_SCOPE}}}/{{page}}"
        app.add_routes([web.get("/healthz", healthy), *(web.get(f"/{name}", file) for name in pages.FILES)])
        app.add_routes([web.get("/login", self._login_page), web.post("/logout", self._log_out)])
        app.add_routes([web.post("/login", self._log_in_with_token)] if self._token_login else [])
        if self._provider:
            app.router.add_get("/oidc", partial(self._begin, self._provider))
            app.router.add_get("/callback", partial(self._finish, self._provider))
        app.add_routes([web.get("/", self._home), web.get(page, self._page), web.post(page, self._page)])
        return app

    async def _page(self, request: web.Request) -> web.Response:
        found = await (await self._session(request)).pages(request.match_info["scope"], self._ask)
        await found.view.check()
        if found.view.standing.is_refused:
            await self._sessions.end(request.cookies[self._session_cookie])
            raise _to_login(request)
        return await found.answer(request)

    async def _home(self, request: web.Request) -> web.Response:
        """To the namespace that was chosen, or to all of them for whoever may see that. Others are asked for one."""
        session, chosen = await self._session(request), request.query.get("namespace", "").strip()
        if len(chosen) <= 63 and re.fullmatch(LABEL, chosen):
            raise web.HTTPSeeOther(f"/{chosen}/fleet")
        error = "A namespace's name has only lower-case letters, digits and dashes." if chosen else None
        try:
            await session.client.request("GET", resource_of(Target).path(), query={"limit": "1"})
            if not chosen:
                raise web.HTTPSeeOther(f"/{EVERYWHERE}/fleet")
        except ApiError as refusal:
            error = error if refusal.status == 403 else sentence(refusal)
        return await pages.render("namespace", user=session.user, error=error)

    async def _session(self, request: web.Request) -> Session:
        if (session := await self._sessions.find(request.cookies.get(self._session_cookie, ""))) is None:
            raise _to_login(request)
        return session

    async def _login_page(self, request: web.Request, error: Failure | None = None) -> web.Response:
        ways = {"has_oidc": self._provider is not None, "token_login": self._token_login}
        problem = error and sentence(error)
        return await pages.render("login", 400 if error else 200, next=_next(request), error=problem, **ways)

    async def _log_in_with_token(self, request: web.Request) -> web.Response:
        token = re.sub(r"(?i)^\s*bearer\s|\s", "", str((await request.post()).get("token", "")))
        if not re.fullmatch(r"[!-~]{1,16384}", token):
            return await self._login_page(request, Failure("that is not a token"))
        return await self._log_in(request, Tokens(token), _next(request), "it may have expired, or be for another hub")

    async def _begin(self, provider: Provider, request: web.Request) -> web.Response:
        try:
            url, attempt = await provider.begin()
        except Failure as error:
            return await self._login_page(request, error)
        response, kept = _redirect(url), orjson.dumps([*astuple(attempt), _next(request)]).hex()
        response.set_cookie(self._attempt_cookie, kept, max_age=_ATTEMPT_SECONDS, **self._cookie)
        return response

    async def _finish(self, provider: Provider, request: web.Request) -> web.Response:
        """The state must be this browser's own, or another site could log it in as somebody else."""
        try:
            *parts, after = map(str, orjson.loads(bytes.fromhex(request.cookies.get(self._attempt_cookie, ""))))
            attempt = Attempt(*parts)
            is_own = secrets.compare_digest(attempt.state, request.query.get("state", ""))
        except (ValueError, TypeError):
            is_own = False
        try:
            if not is_own:
                raise Failure("this login was not begun in this browser, or took too long; try again")
            if "code" not in request.query:
                raise Failure(f"the provider refused the login: {request.query.get('error', 'it gave no code')[:200]}")
            tokens = await provider.finish(attempt, request.query["code"])
        except Failure as error:
            return await self._login_page(request, error)
        remedy = "its API server must trust this issuer, with the console's client ID as an audience"
        response = await self._log_in(request, tokens, after if _OWN_PAGE.fullmatch(after) else "/", remedy)
        response.del_cookie(self._attempt_cookie, secure=self._cookie["secure"])
        return response

    async def _log_in(self, request: web.Request, tokens: Tokens, after: str, remedy: str) -> web.Response:
        try:
            id = await self._sessions.start(tokens)
        except Failure as error:
            is_refused = isinstance(error, ApiError) and error.status == 401
            return await self._login_page(
                request, Failure(f"the hub refused the token; {remedy}") if is_refused else error
            )
        await self._sessions.end(request.cookies.get(self._session_cookie, ""))
        response = _redirect(after)
        response.set_cookie(self._session_cookie, id, **self._cookie)
        return response

    async def _log_out(self, request: web.Request) -> web.Response:
        await self._sessions.end(request.cookies.get(self._session_cookie, ""))
        response = _redirect("/login")
        response.del_cookie(self._session_cookie, secure=self._cookie["secure"])
        return response


def _next(request: web.Request) -> str:
    """Where to go after logging in. It is only ever a page of ours."""
    return wanted if _OWN_PAGE.fullmatch(wanted := request.query.get("next", "")) else "/"


def _to_login(request: web.Request) -> web.HTTPException:
    return web.HTTPSeeOther(URL("/login").with_query(next=request.raw_path))


def _redirect(location: str) -> web.Response:
    return web.Response(status=303, headers={"Location": location})
