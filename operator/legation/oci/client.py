"""The part of the OCI distribution API that charts need, with anonymous, basic and bearer authentication.

The address is a tenant's choice. So every connection, also after a redirect, is checked against `net.is_off_limits`,
a login goes only to the registry and its token service, and no answer's text is passed on but its error codes.
"""

import asyncio
import re
from collections.abc import Mapping
from dataclasses import dataclass
from time import monotonic
from typing import Any, Self
from urllib.request import parse_http_list, parse_keqv_list

import aiohttp
import orjson
from yarl import URL

from legation import __version__, tls
from legation.errors import Blocked
from legation.net import checked_socket, is_off_limits, proxy_for
from legation.oci.access import Access
from legation.oci.chart import MANIFEST_TYPE, Chart, digest_of

_TIMEOUT = aiohttp.ClientTimeout(total=20, sock_connect=5)
_IMAGE_TYPES = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
    MANIFEST_TYPE,
)
_MAX_ANSWER = 1 << 20
_MAX_TAG_PAGES = 100
_MAX_TOKENS = 1024
_ASK_AGAIN_SECONDS = 3600


@dataclass(frozen=True)
class _Answer:
    status: int
    headers: Mapping[str, str]
    body: bytes
    next_page: URL | None

    def json(self) -> dict[str, Any]:
        try:
            parsed = orjson.loads(self.body)
        except orjson.JSONDecodeError:
            return {}
        return parsed if isinstance(parsed, dict) else {}


def _forbidden() -> Blocked:
    return Blocked(
        "ForbiddenAddress", "The registry leads to a link-local or metadata address, which is never contacted."
    )


async def _checked_request(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    if is_off_limits(request.url.host or ""):  # behind a proxy, no socket of ours sees the address
        raise _forbidden()
    return await send(request)


class RegistryClient:
    def __init__(self, access: Access) -> None:
        self.access = access
        self._origin = URL(access.origin)
        context = tls.client_context(access.ca, system=True)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=context, socket_factory=checked_socket),
            middlewares=(_checked_request,),
            timeout=_TIMEOUT,
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"User-Agent": f"legation/{__version__}"},
        )
        self._proxy = proxy_for(access.origin)
        self._challenge: tuple[str, dict[str, str]] | None = None
        self._tokens: dict[str, str] = {}
        self._no_deletes_until = 0.0

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._session.close()

    async def ping(self) -> None:
        self._expect(await self._call("GET", self._origin / "v2/", ""), 200, "answer at /v2/")

    async def tags(self, repository: str) -> list[str]:
        url, tags = self._url(repository, "tags/list"), list[str]()
        for _ in range(_MAX_TAG_PAGES):
            answer = await self._call("GET", url, _scope(repository))
            if answer.status == 404:
                break
            self._expect(answer, 200, f"list {repository}")
            tags += (tag for tag in answer.json().get("tags") or () if isinstance(tag, str))
            if answer.next_page is None:
                break
            url = answer.next_page
        return tags

    async def digest(self, repository: str, tag: str) -> str | None:
        url = self._url(repository, f"manifests/{tag}")
        answer = await self._call("GET", url, _scope(repository), headers={"Accept": MANIFEST_TYPE})
        if answer.status == 404:
            return None
        self._expect(answer, 200, f"read {repository}")
        return digest_of(answer.body)

    async def image_digest(self, repository: str, tag: str) -> str | None:
        """Of an image or of its index, with no more than the right to pull."""
        url, accepted = self._url(repository, f"manifests/{tag}"), {"Accept": ", ".join(_IMAGE_TYPES)}
        answer = await self._call("GET", url, _scope(repository, "pull"), headers=accepted)
        if answer.status == 404:
            return None
        self._expect(answer, 200, f"read {repository}")
        return digest_of(answer.body)

    async def push(self, repository: str, chart: Chart) -> None:
        for outcome in await asyncio.gather(
            *(self._upload(repository, blob) for blob in chart.blobs), return_exceptions=True
        ):
            if outcome is not None:
                raise outcome
        url = self._url(repository, f"manifests/{chart.version}")
        answer = await self._call("PUT", url, _scope(repository), chart.manifest, {"Content-Type": MANIFEST_TYPE})
        self._expect(answer, 201, f"push to {repository}")

    async def remove(self, repository: str, tag: str) -> bool:
        """False if the registry does not allow it, in which case it is not asked again for an hour."""
        if monotonic() < self._no_deletes_until:
            return False
        if (digest := await self.digest(repository, tag)) is None:
            return True
        # Some registries delete by tag only, some by digest only, and some keep each until it is deleted too.
        scope = _scope(repository, "pull,push,delete")
        answers = [
            await self._call("DELETE", self._url(repository, f"manifests/{ref}"), scope) for ref in (tag, digest)
        ]
        if any(answer.status in (200, 202, 204) for answer in answers) or answers[1].status == 404:
            return True
        if answers[1].status >= 500 or answers[1].status == 429:
            self._expect(answers[1], 202, f"delete from {repository}")
        self._no_deletes_until = monotonic() + _ASK_AGAIN_SECONDS
        return False

    async def _upload(self, repository: str, blob: bytes) -> None:
        start, scope = self._url(repository, "blobs/uploads/"), _scope(repository)
        answer = await self._call("POST", start, scope, b"")
        self._expect(answer, 202, f"push to {repository}")
        url = start.join(URL(answer.headers.get("Location", ""), encoded=True)).extend_query(digest=digest_of(blob))
        answer = await self._call("PUT", url, scope, blob, {"Content-Type": "application/octet-stream"})
        self._expect(answer, 201, f"push to {repository}")

    def _url(self, repository: str, rest: str) -> URL:
        return self._origin / f"v2/{repository}/{rest}"

    async def _call(
        self, method: str, url: URL, scope: str, body: bytes | None = None, headers: Mapping[str, str] | None = None
    ) -> _Answer:
        headers = dict(headers or {})
        if (url.scheme, url.host, url.port) != (self._origin.scheme, self._origin.host, self._origin.port):
            return await self._send(method, url, body, headers)
        answer = await self._send(method, url, body, headers | await self._authorization(scope))
        if answer.status == 401 and (challenge := answer.headers.get("WWW-Authenticate")):
            scheme, _, parameters = challenge.partition(" ")
            pairs = [pair for pair in parse_http_list(parameters) if pair.partition("=")[2]]
            self._challenge = scheme.lower(), parse_keqv_list(pairs)
            self._tokens.pop(scope, None)
            answer = await self._send(method, url, body, headers | await self._authorization(scope))
        return answer

    async def _authorization(self, scope: str) -> dict[str, str]:
        basic = {"Authorization": self.access.login.header} if self.access.login else {}
        if self._challenge is None:
            return {}
        scheme, parameters = self._challenge
        if scheme != "bearer":
            return basic
        if (token := self._tokens.get(scope)) is None:
            query = {name: value for name, value in (("service", parameters.get("service")), ("scope", scope)) if value}
            answer = await self._send("GET", URL(parameters.get("realm", "")).update_query(query), None, basic)
            if answer.status in (401, 403) and scope.endswith("delete"):
                return {}
            self._expect(answer, 200, "give out a token")
            if len(self._tokens) >= _MAX_TOKENS:
                self._tokens.clear()
            token = self._tokens[scope] = str(answer.json().get("token") or answer.json().get("access_token"))
        return {"Authorization": f"Bearer {token}"}

    async def _send(self, method: str, url: URL, body: bytes | None, headers: Mapping[str, str]) -> _Answer:
        host = self.access.host
        if url.scheme != "https" and not self.access.plain_http:
            raise Blocked(
                "RegistryRefused", f"Registry {host} points to an address without TLS; correct its external URL."
            )
        try:
            # A redirected upload would carry a token to wherever the answer says, so only reads follow one.
            async with self._session.request(
                method, url, data=body, headers=headers, proxy=self._proxy, allow_redirects=method == "GET"
            ) as response:
                content = b""
                async for chunk in response.content.iter_any():
                    if len(content := content + chunk) > _MAX_ANSWER:
                        raise Blocked("RegistryRefused", f"Registry {host} sent an answer of over 1 MiB.")
                following = response.links.get("next")
                return _Answer(response.status, response.headers, content, URL(following["url"]) if following else None)
        except aiohttp.ClientConnectorCertificateError as error:
            cause = getattr(error.certificate_error, "verify_message", "it does not verify")
            raise Blocked(
                "RegistryUntrusted", f"The certificate of {host} is not trusted ({cause}); give its CA."
            ) from None
        except aiohttp.ClientSSLError:
            raise Blocked("RegistryUnreachable", f"Registry {host} does not speak TLS; is it plain HTTP?") from None
        except (aiohttp.ClientError, OSError):
            raise Blocked(
                "RegistryUnreachable", f"Registry {host} does not answer; check its address and the network."
            ) from None

    def _expect(self, answer: _Answer, status: int, action: str) -> None:
        if answer.status == status:
            return
        codes = sorted({code.decode() for code in re.findall(rb'"code"\s*:\s*"([A-Z_]{1,40})"', answer.body)})[:3]
        detail = f"Registry {self.access.host} would not {action} (HTTP {' '.join([str(answer.status), *codes])})"
        if answer.status in (401, 403):
            raise Blocked("RegistryUnauthorized", f"{detail}; give a login that may pull and push there.")
        raise Blocked("RegistryRefused", f"{detail}; see the registry's log.")


def _scope(repository: str, actions: str = "pull,push") -> str:
    return f"repository:{repository}:{actions}"
