"""Answers a registry's challenges, with basic or bearer authentication.

A login goes only to the registry and to the token service that the registry itself names.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from urllib.parse import urlencode
from urllib.request import parse_http_list, parse_keqv_list

from yarl import URL

from legation.errors import Waiting
from legation.oci.access import Access, Login
from legation.oci.connection import Answer, Connection
from legation.reasons import Reason

_MAX_TOKENS = 1024


@dataclass(frozen=True)
class Scope:
    """What a request needs, as far as we can tell before the registry has said so."""

    repository: str = ""
    actions: frozenset[str] = frozenset()

    def __str__(self) -> str:
        order = {"pull": 0, "push": 1}
        actions = ",".join(sorted(self.actions, key=lambda action: (order.get(action, 2), action)))
        return f"repository:{self.repository}:{actions}" if self.repository else ""


@dataclass(frozen=True)
class _Challenge:
    scheme: str
    realm: str
    service: str
    scopes: tuple[str, ...]

    @classmethod
    def parse(cls, header: str) -> "_Challenge":
        scheme, _, rest = header.partition(" ")
        pairs = parse_keqv_list([pair for pair in parse_http_list(rest) if pair.partition("=")[2]])
        named = {name.lower(): value for name, value in pairs.items()}
        scopes = tuple(named.get("scope", "").split())
        return cls(scheme.lower(), named.get("realm", ""), named.get("service", ""), scopes)

    def actions_on(self, repository: str) -> frozenset[str]:
        own = (found[1] for scope in self.scopes if (found := re.fullmatch(_pattern(repository), scope)))
        return frozenset(action for actions in own for action in actions.split(",") if action)

    def others(self, repository: str) -> tuple[str, ...]:
        return tuple(scope for scope in self.scopes if not re.fullmatch(_pattern(repository), scope))


def _pattern(repository: str) -> str:
    return rf"repository:{re.escape(repository)}:([^:]*)"


class Authenticator:
    def __init__(self, access: Access, connection: Connection) -> None:
        self._access = access
        self._connection = connection
        self._origin = URL(access.origin)
        self._challenge: _Challenge | None = None
        self._tokens: dict[Scope, str] = {}
        self._demanded: dict[tuple[str, bool], frozenset[str]] = {}
        """The actions that the last challenge to each kind of request named, such as ACR's metadata_read for tags."""
        self._knows_delete = True

    async def send(
        self, method: str, url: URL, scope: Scope, body: bytes | None = None, headers: Mapping[str, str] | None = None
    ) -> Answer:
        headers = dict(headers or {})
        if not self._is_registry(url):
            return await self._connection.send(method, url, body, headers)
        kind = method, url.path.endswith("/tags/list")
        login = await cloud.current() if (cloud := self._access.cloud) else self._access.login
        wanted = replace(scope, actions=scope.actions | self._demanded.get(kind, frozenset()))
        answer = await self._connection.send(method, url, body, headers | await self._authorization(login, wanted))
        if answer.status == 401 and self._is_registry(answer.url) and "WWW-Authenticate" in answer.headers:
            self._challenge = challenge = _Challenge.parse(answer.headers["WWW-Authenticate"])
            self._tokens.pop(wanted, None)
            if demanded := challenge.actions_on(scope.repository):
                self._demanded[kind] = demanded
                wanted = replace(scope, actions=scope.actions | demanded)
                self._tokens.pop(wanted, None)
            authorization = await self._authorization(login, wanted, challenge.others(scope.repository))
            answer = await self._connection.send(method, url, body, headers | authorization)
        self._note(answer, login)
        return answer

    def _is_registry(self, url: URL) -> bool:
        return (url.scheme, url.host, url.port) == (self._origin.scheme, self._origin.host, self._origin.port)

    def _note(self, answer: Answer, login: Login | None) -> None:
        if answer.status in (401, 403) and self._access.cloud and login:  # ECR answers 403 to an expired password
            self._access.cloud.rejected(login)

    async def _authorization(self, login: Login | None, scope: Scope, others: tuple[str, ...] = ()) -> dict[str, str]:
        if (challenge := self._challenge) is None:
            return {}
        if challenge.scheme != "bearer":
            return {"Authorization": login.header} if login else {}
        if (token := self._tokens.get(scope)) is None:
            deleting, without = "delete" in scope.actions, replace(scope, actions=scope.actions - {"delete"})
            answer = await self._ask(challenge, login, scope if self._knows_delete else without, others)
            if answer.status == 400 and deleting and self._knows_delete:
                # Quay knows no such action, and lets whoever may push delete.
                answer = await self._ask(challenge, login, without, others)
                self._knows_delete = answer.status != 200
            if answer.status in (401, 403) and deleting:
                return {}
            self._note(answer, login)
            subject = f" for {scope.repository}" if scope.repository else ""
            self._connection.expect(answer, 200, f"give out a token{subject}")
            token = answer.json().get("token") or answer.json().get("access_token")
            if not (isinstance(token, str) and re.fullmatch(r"[ -~]+", token)):
                raise Waiting(
                    Reason.REGISTRY_REFUSED, f"The token service of {self._access.host} sent no token; see its log."
                )
            if len(self._tokens) >= _MAX_TOKENS:
                self._tokens.clear()
            self._tokens[scope] = token
        return {"Authorization": f"Bearer {token}"}

    async def _ask(self, challenge: _Challenge, login: Login | None, scope: Scope, others: tuple[str, ...]) -> Answer:
        scopes, service = [text for text in (str(scope), *others) if text], challenge.service
        try:
            realm = URL(challenge.realm)
        except ValueError:
            raise Waiting(
                Reason.REGISTRY_REFUSED,
                f"Registry {self._access.host} names no usable token service; correct its realm.",
            ) from None
        if login and login.identity_token:
            form = {"grant_type": "refresh_token", "refresh_token": login.identity_token, "client_id": "legation"}
            form |= {name: value for name, value in (("service", service), ("scope", " ".join(scopes))) if value}
            content_type = {"Content-Type": "application/x-www-form-urlencoded"}
            return await self._connection.send("POST", realm, urlencode(form).encode(), content_type)
        query = [*([("service", service)] if service else []), *(("scope", text) for text in scopes)]
        headers = {"Authorization": login.header} if login else {}
        return await self._connection.send("GET", realm.update_query(query), None, headers)
