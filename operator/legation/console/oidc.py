"""Logging in with OpenID Connect: the code flow with PKCE, through Authlib. The result is an ID token for the hub."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from authlib.common.errors import AuthlibBaseError
from authlib.integrations.base_client import BaseApp, FrameworkIntegration, OAuth2Mixin, OpenIDMixin
from authlib.integrations.requests_client import OAuth2Session

from legation.errors import Failure

T = TypeVar("T")
_SECONDS = 10


class _App(OAuth2Mixin[Any], OpenIDMixin, BaseApp[Any]):
    """Authlib's client, without any of the web frameworks that it has one for."""

    client_cls = OAuth2Session


@dataclass(frozen=True)
class Attempt:
    """What the browser keeps while it is at the provider."""

    state: str
    nonce: str
    verifier: str


@dataclass(frozen=True)
class Tokens:
    id_token: str = field(repr=False)
    refresh_token: str | None = field(default=None, repr=False)


class Provider:
    def __init__(self, issuer: str, client_id: str, scopes: Sequence[str], secrets: Path | None, redirect: str) -> None:
        """`secrets` is a folder that may have the files `clientSecret` and `ca.crt`."""
        options: dict[str, Any] = {"code_challenge_method": "S256", "default_timeout": _SECONDS}
        if secrets and (secrets / "ca.crt").exists():
            options["verify"] = str(secrets / "ca.crt")
        self._issuer, self._redirect = issuer, redirect
        self._secret_file = secrets / "clientSecret" if secrets else None
        self._app = _App(
            FrameworkIntegration("legation"),
            client_id=client_id,
            server_metadata_url=f"{issuer.rstrip('/')}/.well-known/openid-configuration",
            client_kwargs={"scope": " ".join(dict.fromkeys(["openid", *scopes])), **options},
        )

    async def begin(self) -> tuple[str, Attempt]:
        """Where to send the browser."""
        found = await self._call(lambda: self._app.create_authorization_url(self._redirect))
        return found["url"], Attempt(found["state"], found["nonce"], found["code_verifier"])

    async def finish(self, attempt: Attempt, code: str) -> Tokens:
        def exchange() -> Tokens:
            answer = self._app.fetch_access_token(self._redirect, code=code, code_verifier=attempt.verifier)
            if self._app.parse_id_token(answer, attempt.nonce) is None:
                raise Failure(f"the provider {self._issuer} gave no ID token")
            return Tokens(answer["id_token"], answer.get("refresh_token"))

        return await self._call(exchange)

    async def renew(self, refresh_token: str) -> Tokens:
        """The new ID token is not checked here, since the hub does that at each request."""
        grant = {"grant_type": "refresh_token", "refresh_token": refresh_token}
        answer = await self._call(lambda: self._app.fetch_access_token(None, **grant))
        if "id_token" not in answer:
            raise Failure(f"the provider {self._issuer} renews no ID token")
        return Tokens(answer["id_token"], answer.get("refresh_token") or refresh_token)

    async def _call(self, work: Callable[[], T]) -> T:
        if self._secret_file and self._secret_file.exists():  # read each time, so that it can be rotated
            self._app.client_secret = self._secret_file.read_text().strip()
        try:
            return await asyncio.to_thread(work)
        except AuthlibBaseError as error:
            raise Failure(f"the login at {self._issuer} failed: {error}") from None
        except (OSError, ValueError) as error:
            raise Failure(f"the provider {self._issuer} gives no usable answer ({type(error).__name__})") from None
