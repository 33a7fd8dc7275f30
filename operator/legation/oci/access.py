"""How a registry is reached: its address, a login and a CA."""

import base64
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from legation.errors import Waiting
from legation.reasons import Reason

_DOCKER_HUB = frozenset({"docker.io", "index.docker.io", "registry-1.docker.io"})


@dataclass(frozen=True)
class Login:
    username: str
    password: str = field(repr=False)
    identity_token: str = field(default="", repr=False)
    """An OAuth refresh token, which `docker login` saves in the password's place if the registry gives it one."""

    @property
    def header(self) -> str:
        return "Basic " + base64.b64encode(f"{self.username}:{self.password}".encode()).decode()


class CloudLogin(Protocol):
    """A login from a cloud, which expires, and what the registry there needs done through the cloud's API."""

    def covers(self, repository: str) -> bool:
        """Whether the login may be used for this repository."""

    async def current(self) -> Login: ...

    def rejected(self, login: Login) -> None:
        """The registry did not accept this login, so `current` soon fetches another."""

    async def create_repository(self, repository: str) -> bool:
        """Make a repository that the registry says is missing. False where this cloud has no such step."""


@dataclass(frozen=True)
class Access:
    host: str
    plain_http: bool = False
    login: Login | None = None
    ca: str | None = field(default=None, repr=False)
    cloud: CloudLogin | None = None
    """In the place of `login`."""

    @property
    def origin(self) -> str:
        return f"{'http' if self.plain_http else 'https'}://{_canonical(self.host)}"


def login_from_secret(data: Mapping[str, bytes], host: str) -> Login:
    """The login in a basic-auth or dockerconfigjson Secret. A ValueError says what is wrong and quotes nothing."""
    if ".dockerconfigjson" in data:
        if login := login_from_docker_config(data[".dockerconfigjson"], host):
            return login
        raise ValueError(f"its .dockerconfigjson has no login for {host}")
    if not {"username", "password"} <= data.keys():
        raise ValueError("it needs the keys username and password, or .dockerconfigjson")
    try:
        # `--from-file` and `echo | base64` leave a line ending that is never part of the value.
        return Login(*(data[key].decode("utf-8-sig").rstrip("\r\n") for key in ("username", "password")))
    except UnicodeDecodeError:
        raise ValueError("its username or password is not UTF-8 text") from None


def login_from_docker_config(content: bytes, host: str) -> Login | None:
    try:
        for address, entry in (json.loads(content).get("auths") or {}).items():
            if not same_host(address, host):
                continue
            if not isinstance(token := entry.get("identitytoken") or "", str):
                raise TypeError
            if entry.get("auth"):
                username, _, password = base64.b64decode(entry["auth"]).decode().partition(":")
                return Login(username, password.rstrip("\r\n"), token)
            if token:
                return Login(entry.get("username") or "", entry.get("password") or "", token)
            if entry.get("username"):
                return Login(entry["username"], entry["password"])
    except (ValueError, AttributeError, KeyError, TypeError):
        raise ValueError("it is not a Docker configuration in JSON, with an `auths` object") from None
    return None


def same_host(address: str, host: str) -> bool:
    """`address` is a key in a Docker configuration, which may have a scheme and a path."""
    return _canonical(address.split("://")[-1].split("/")[0]) == _canonical(host)


def is_docker_hub(host: str) -> bool:
    return host.lower() in _DOCKER_HUB


def check_path(host: str, repository: str) -> None:
    """Docker Hub itself answers only that the login is not allowed."""
    if is_docker_hub(host) and repository.count("/") > 1:
        raise Waiting(
            Reason.REGISTRY_REFUSED,
            f"Docker Hub takes only paths of two parts, ACCOUNT/NAME, and {repository} has more; "
            "use a registry that takes nested paths.",
        )


def _canonical(host: str) -> str:
    return "registry-1.docker.io" if is_docker_hub(host) else host.lower()
