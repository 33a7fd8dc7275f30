"""HTTP for the gateway: limits, and the status that each refusal gets."""

import asyncio
import logging
import ssl
from typing import cast, get_args

from aiohttp import web
from prometheus_client import Counter
from pydantic import ValidationError

from legation.api.base import Json
from legation.errors import Failure, NotAssignedError
from legation.hub.heartbeats import ReplayedError, RateLimitError
from legation.gateway.ratelimit import RateLimit
from legation.gateway.callers import Call, ForbiddenError, UnauthorizedError
from legation.spire.admin_routes import DeclinedError, AdminRoutes
from legation.gateway.routes import AgentRoutes
from legation.protocol import messages, work
from legation.protocol.spire_admin import AdminAction
from legation.protocol.messages import Action
from legation.protocol.signing import InvalidRequestError
from legation.protocol.work import RunAction

log = logging.getLogger(__name__)

_MAX_HEADER, _MAX_HEADERS = 8190, 64
_READ_SECONDS = 10
_STATUSES = {
    UnauthorizedError: 401,
    InvalidRequestError: 401,
    ReplayedError: 401,
    ForbiddenError: 403,
    DeclinedError: 409,
    NotAssignedError: 410,
    RateLimitError: 429,
}
_REQUESTS = Counter("legation_gateway_requests_total", "Requests from host agents and the CLI.", ["route", "code"])


class Gateway:
    def __init__(self, routes: AgentRoutes, people: AdminRoutes, tls: ssl.SSLContext, address: tuple[str, int]) -> None:
        self._routes = routes
        self._people = people
        self._tls = tls
        self._address = address
        # Every agent may come through one NAT or ingress, so an address never decides whether one is served.
        self._refusals = RateLimit(500)
        self._questions = RateLimit(50, "an address may ask about SPIRE {} times a second")  # each is a TokenReview

    async def run(self) -> None:
        app = web.Application()
        actions = "|".join(get_args(Action))
        app.add_routes([web.post(f"/v1/hosts/{{id:[0-9a-f]{{24}}}}/{{action:{actions}}}", self._answer)])
        app.add_routes([web.post(f"/v1/spire/{{action:{'|'.join(get_args(AdminAction))}}}", self._answer)])
        app.add_routes(
            [web.post(f"/v1/runs/{{run:[0-9a-f]{{24}}}}/{{action:{'|'.join(get_args(RunAction))}}}", self._answer)]
        )
        quiet = logging.getLogger(f"{__name__}.http")
        quiet.disabled = True  # anyone can send a malformed request, and aiohttp would log each with its headers
        runner = web.AppRunner(
            app,
            access_log=None,
            logger=quiet,
            shutdown_timeout=0.5,
            auto_decompress=False,
            keepalive_timeout=75,
            max_line_size=_MAX_HEADER,
            max_field_size=_MAX_HEADER,
            max_headers=_MAX_HEADERS,
        )
        await runner.setup()
        try:
            await web.TCPSite(
                runner, self._address[0] or None, self._address[1], ssl_context=self._tls, backlog=1024
            ).start()
            await asyncio.Future()
        finally:
            await runner.cleanup()

    async def _answer(self, request: web.Request) -> web.Response:
        action = request.match_info["action"]
        limit = work.MAX_BODY if "run" in request.match_info or action == "change" else messages.MAX_BODY
        try:
            async with asyncio.timeout(_READ_SECONDS):
                body = await request.clone(client_max_size=limit).read()
            status, answer = 200, await self._route(request, action, body)
        except web.HTTPRequestEntityTooLarge:
            status, answer = 413, {"error": f"a body may be at most {limit} bytes"}
        except (TimeoutError, ConnectionError):
            status, answer = 408, {"error": f"a body must arrive within {_READ_SECONDS} s"}
        except ValidationError as error:
            first = error.errors(include_input=False)[0]
            status, answer = 400, {"error": f"{'.'.join(map(str, first['loc'])) or 'the body'}: {first['msg']}"}
        except Failure as error:
            status, answer = _STATUSES.get(type(error), 503), {"error": str(error)}
            if status == 503:
                log.warning("Answering %s: %s", request.path, error)
                answer = {"error": "the hub cannot answer now; try again"}
        except Exception:
            log.exception("Answering %s: unexpected error", action)
            raise
        _REQUESTS.labels(action, status).inc()
        if 400 <= status < 500:
            await self._refusals.pace(request.remote or "")  # this slows a caller that asks again at once
        return web.json_response(answer, status=status)

    async def _route(self, request: web.Request, action: str, body: bytes) -> Json:
        token, svid = (
            request.headers.get(name, "").removeprefix("Bearer ").encode("ascii", "replace").decode()
            for name in ("Authorization", messages.SVID_HEADER)
        )
        if agent_id := request.match_info.get("id"):
            return dict(await getattr(self._routes, action)(Call(agent_id, request.path, token, svid, body)))
        if run_id := request.match_info.get("run"):
            return await self._routes.runs.answer(run_id, cast(RunAction, action), token, svid, body)
        self._questions.take(request.remote or "")
        return await self._people.answer(cast(AdminAction, action), token, body)
