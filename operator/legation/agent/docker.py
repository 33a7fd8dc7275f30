"""Docker's API, and the registry logins to pull with. Podman's compatible socket serves as well."""

import base64
import contextlib
import json
import os
from pathlib import Path
from typing import Any

import aiohttp

from legation import image_names
from legation.agent import overrides
from legation.api.base import Json
from legation.errors import Failure

SOCKET = "/var/run/docker.sock"
_CALL_TIMEOUT, _PULL_TIMEOUT = 60, 900
_DOCKER_HUB = "https://index.docker.io/v1/"


def logins(home: Path) -> dict[str, Json]:
    """The `auths` of a config.json: the hub's, and the machine's own for any other registry."""
    own = None
    with contextlib.suppress(KeyError, OSError, ValueError):
        own = json.loads(Path(os.environ["DOCKER_CONFIG"], "config.json").read_bytes())
    return _by_server(own) | _by_server(overrides.in_force(home).logins)


def _by_server(config: Any) -> dict[str, Json]:
    auths = config.get("auths") if isinstance(config, dict) else None
    entries = auths.items() if isinstance(auths, dict) else ()
    return {_server(address): login for address, login in entries if login and isinstance(login, dict)}


def _server(address: str) -> str:
    host = address.rpartition("://")[2].partition("/")[0]
    return _DOCKER_HUB if host in ("docker.io", "index.docker.io", "registry-1.docker.io") else host


def _authorization(image: str, home: Path | None) -> dict[str, str]:
    server = _server(image_names.registry_of(image))
    if home is None or (login := logins(home).get(server)) is None:
        return {}
    given = {key: login[key] for key in ("username", "password", "identitytoken", "registrytoken") if key in login}
    if login.get("auth"):
        try:
            given["username"], given["password"] = base64.b64decode(login["auth"]).decode().split(":", 1)
        except (TypeError, ValueError):
            raise Failure(f"The login for {server} is damaged: its `auth` is not USER:PASSWORD in base64.") from None
    encoded = base64.urlsafe_b64encode(json.dumps(given | {"serveraddress": server}).encode())
    return {"X-Registry-Auth": encoded.decode()}


class Docker:
    def __init__(self, socket: str = SOCKET, home: Path | None = None) -> None:
        """Without a `home`, it pulls with no login."""
        self.socket, self._home = socket, home

    async def call(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        headers: dict[str, str] | None = None,
        /,
        *,
        timeout: int = _CALL_TIMEOUT,
        **query: str,
    ) -> bytes | None:
        """None if there is no such thing."""
        status, answer = await self._request(method, path, body, headers, timeout, query)
        if status == 404:
            return None
        if status >= 400:
            raise Failure(f"Docker refused {method} {path}: {_field(answer, 'message') or status}")
        return answer

    async def _request(
        self,
        method: str,
        path: str,
        body: Json | None,
        headers: dict[str, str] | None,
        timeout: int,
        query: dict[str, str],
    ) -> tuple[int, bytes]:
        limit = aiohttp.ClientTimeout(total=timeout)
        try:
            async with (
                aiohttp.ClientSession(connector=aiohttp.UnixConnector(self.socket), timeout=limit) as session,
                session.request(method, f"http://docker{path}", json=body, params=query, headers=headers) as response,
            ):
                return response.status, await response.read()
        except (aiohttp.ClientError, OSError) as error:
            why = getattr(error, "strerror", None) or type(error).__name__
            raise Failure(f"Docker does not answer at {self.socket} ({why}); check that it runs.") from None

    async def must(self, method: str, path: str, body: Json | None = None, **query: str) -> None:
        status, answer = await self._request(method, path, body, None, _CALL_TIMEOUT, query)
        if status >= 400:
            raise Failure(f"Docker refused {method} {path}: {_field(answer, 'message') or status}")

    async def inspect(self, kind: str, name: str) -> Json | None:
        answer = await self.call("GET", f"/{kind}/{name}/json")
        return None if answer is None else dict(json.loads(answer))

    async def fetch(self, image: str) -> None:
        """Pulls it, unless it is here."""
        if await self.inspect("images", image) is not None:
            return
        named = image if any(image_names.split(image)[1:]) else f"{image}:latest"  # or every tag is pulled
        login = _authorization(image, self._home)
        status, answer = await self._request("POST", "/images/create", None, login, _PULL_TIMEOUT, {"fromImage": named})
        # Once a pull has begun, its failure is a line among those of its progress.
        errors = [_field(answer, "message") or status] if status >= 400 else map(_error_in, answer.splitlines())
        if why := next(filter(None, errors), None):
            how = "with its registry's login" if login else "without a login"
            raise Failure(f"{image} is not on this machine, and cannot be pulled {how}: {why}")


def _error_in(line: bytes) -> Any:
    return (_field(line, "errorDetail") or {}).get("message") or _field(line, "error")


def _field(answer: bytes, name: str) -> Any:
    with contextlib.suppress(ValueError, AttributeError):
        return json.loads(answer).get(name)
