"""Who is logged in to the shared console. A session is in memory only, and holds its user's token and nothing more."""

import asyncio
import math
import secrets
from datetime import timedelta
from pathlib import Path
from time import time

import jwt

from legation.client.standing import user_of
from legation.console.oidc import Provider, Tokens
from legation.console.pages import Pages
from legation.console.view import Ask, View
from legation.errors import Failure
from legation.kube import config
from legation.kube.auth.authenticator import Authenticator
from legation.kube.auth.credential import Credential
from legation.kube.client import ApiError, Client

EVERYWHERE = "-"
"""In a page's path, in the place of a namespace."""
MOST_SESSIONS, MOST_OF_ONE_USER = 500, 5
_MOST_VIEWS = 3
_VIEW_SECONDS = 120
_RENEW_AHEAD_SECONDS = 30
_OPENING_SECONDS = 20


class Session:
    def __init__(self, tokens: Tokens, provider: Provider | None, ca: Path, ends_at: float) -> None:
        self.user = ""
        self.client = Client(Authenticator(config.in_cluster_as(tokens.id_token, ca), self._credential))
        self.ends_at = ends_at
        self._tokens = tokens
        self._provider = provider
        self._views: dict[str, tuple[Pages, float]] = {}  # with when each was last used, the longest ago first

    async def is_valid(self) -> bool:
        try:
            return time() < self.ends_at and bool(await self.client.token())
        except ApiError:
            return False

    async def pages(self, scope: str, ask: Ask) -> Pages:
        if (entry := self._views.pop(scope, None)) is None:
            is_everywhere = scope == EVERYWHERE
            view = View(self.client, "default" if is_everywhere else scope, ask, everywhere=is_everywhere)
        found = entry[0] if entry else Pages(view, is_shared=True)
        self._views[scope] = found, time()
        await self.close_idle_views()
        await found.view.open(0 if entry else _OPENING_SECONDS)
        return found

    async def close_idle_views(self) -> None:
        """Each view watches the hub, and holds a copy of its objects."""
        while self._views:
            scope, (pages, used_at) = next(iter(self._views.items()))
            if len(self._views) <= _MOST_VIEWS and time() - used_at < _VIEW_SECONDS and time() < self.ends_at:
                return
            del self._views[scope]
            await pages.view.close()

    async def close(self) -> None:
        self.ends_at = 0
        await self.close_idle_views()
        await self.client.close()

    async def _credential(self) -> Credential:
        renewable = self._provider and self._tokens.refresh_token
        if self._provider and renewable and time() > _expiry(self._tokens.id_token) - _RENEW_AHEAD_SECONDS:
            self._tokens = await self._provider.renew(renewable)
        if time() >= (expires_at := _expiry(self._tokens.id_token)):
            raise Failure("the token has expired")
        return Credential(self._tokens.id_token, expires_at=expires_at - (2 if renewable else 0))


class Sessions:
    def __init__(self, provider: Provider | None, ca: Path, lifetime: timedelta) -> None:
        self._provider = provider
        self._ca = ca
        self._lifetime = lifetime
        self._sessions: dict[str, Session] = {}

    async def start(self, tokens: Tokens) -> str:
        """Returns the cookie's value. The hub says whose the token is, so the console trusts no claim of its own."""
        session = Session(tokens, self._provider, self._ca, time() + self._lifetime.total_seconds())
        try:
            session.user = await user_of(session.client)
            own = [id for id, other in self._sessions.items() if other.user == session.user]
            for id in own[: max(len(own) + 1 - MOST_OF_ONE_USER, 0)]:
                await self.end(id)
            if len(self._sessions) >= MOST_SESSIONS:
                raise Failure(f"the console has {MOST_SESSIONS} sessions already; try again later")
        except Failure:
            await session.close()
            raise
        self._sessions[id := secrets.token_urlsafe(32)] = session
        return id

    async def find(self, id: str) -> Session | None:
        if (session := self._sessions.get(id)) and await session.is_valid():
            return session
        await self.end(id)
        return None

    async def end(self, id: str) -> None:
        if session := self._sessions.pop(id, None):
            await session.close()

    async def expire(self) -> None:
        """Run for ever."""
        try:
            while True:
                await asyncio.sleep(10)
                for id, session in list(self._sessions.items()):
                    await (self.end(id) if time() >= session.ends_at else session.close_idle_views())
        finally:
            for id in list(self._sessions):
                await self.end(id)


def _expiry(token: str) -> float:
    """Not every token is a JWT. The hub refuses any other once it has expired."""
    try:
        return float(jwt.decode(token, options={"verify_signature": False})["exp"])
    except (jwt.PyJWTError, KeyError, TypeError, ValueError):
        return math.inf
