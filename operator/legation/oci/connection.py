"""HTTP to one registry and to wherever it points: bounded, and no faster than the registry asks for.

The address is a tenant's choice. So every connection, also after a redirect, is checked against `net.is_off_limits`,
and no answer's text is passed on but its error codes.
"""

import re
from asyncio import sleep
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from functools import lru_cache
from time import monotonic, time
from typing import Any

import aiohttp
import orjson
from yarl import URL

from legation import __version__, tls
from legation.errors import Stalled, Waiting
from legation.net import checked_socket, is_off_limits, proxy_for
from legation.oci.access import Access
from legation.reasons import Reason

_TIMEOUT = aiohttp.ClientTimeout(total=20, sock_connect=5)
_MAX_ANSWER = 1 << 20
_MAX_PAUSE = 3600.0


@dataclass(frozen=True)
class Answer:
    url: URL
    """Who answered, after any redirects."""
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

    @property
    def codes(self) -> list[str]:
        return sorted({code.decode() for code in re.findall(rb'"code"\s*:\s*"([A-Z_]{1,40})"', self.body)})[:3]


def pause_after(status: int, headers: Mapping[str, str], attempt: int, now: float) -> float | None:
    """How many seconds an answer asks us to send nothing, if it does. `attempt` counts from 0."""
    asked = headers.get("Retry-After", "").strip()
    if status != 429 and not (status == 503 and asked):
        return None
    try:
        if re.fullmatch(r"[0-9]+", asked):
            seconds = float(asked)
        else:  # a date, by the registry's own clock
            sent = parsedate_to_datetime(headers["Date"]).timestamp() if "Date" in headers else now
            seconds = parsedate_to_datetime(asked).timestamp() - sent
    except (ValueError, OverflowError):
        seconds = 2.0**attempt
    return min(max(seconds, 1.0), _MAX_PAUSE)


def _proxy_to(origin: URL) -> URL | None:
    """By origin, since NO_PROXY may name the registry and not its token service or its storage, or the reverse."""
    if is_off_limits(origin.host or ""):  # behind a proxy, no socket of ours sees the address
        raise Stalled(
            Reason.FORBIDDEN_ADDRESS,
            "The registry leads to a link-local or metadata address, which is never contacted.",
        )
    return URL(proxy) if (proxy := proxy_for(str(origin))) else None


class Connection:
    def __init__(self, access: Access, patience: float) -> None:
        """A request waits up to `patience` seconds for a registry that throttles, and otherwise fails at once."""
        self._access = access
        self._patience = patience
        self._paused_until = 0.0
        self._paused_by = 429
        context, proxy_to = tls.client_context(access.ca, system=True), lru_cache(16)(_proxy_to)

        async def checked(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
            request.update_proxy(proxy_to(request.url.origin()), None, None)
            return await send(request)

        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=context, socket_factory=checked_socket),
            middlewares=(checked,),
            timeout=_TIMEOUT,
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"User-Agent": f"legation/{__version__}"},
        )

    async def close(self) -> None:
        await self._session.close()

    async def send(self, method: str, url: URL, body: bytes | None, headers: Mapping[str, str]) -> Answer:
        """A pause that one request is asked for holds for all, or the other Targets would keep the limit exceeded."""
        deadline, attempt = monotonic() + self._patience, 0
        while True:
            while (pause := self._paused_until - monotonic()) > 0:
                if self._paused_until > deadline:
                    raise Waiting(
                        Reason.REGISTRY_REFUSED,
                        f"Registry {self._access.host} is throttling requests (HTTP {self._paused_by}); they resume "
                        "when its Retry-After has passed. If this lasts, have its rate limit raised.",
                    )
                await sleep(pause)
            answer = await self._send_once(method, url, body, headers)
            if (asked := pause_after(answer.status, answer.headers, attempt, time())) is None:
                return answer
            self._paused_until, self._paused_by = max(self._paused_until, monotonic() + asked), answer.status
            attempt += 1

    def expect(self, answer: Answer, status: int, action: str) -> None:
        if answer.status == status:
            return
        said = " ".join([str(answer.status), *answer.codes])
        detail = f"Registry {self._access.host} would not {action} (HTTP {said})"
        if answer.status in (401, 403):
            remedy = "let the operator's cloud identity" if self._access.cloud else "give a login that may"
            raise Waiting(Reason.REGISTRY_UNAUTHORIZED, f"{detail}; {remedy} pull and push there.")
        remedy = "see the registry's log"
        if "NAME_UNKNOWN" in answer.codes:
            remedy = "the repository does not exist, and a push does not create it there. Create it first"
        elif "NAME_INVALID" in answer.codes:
            remedy = "it does not take this path, which may have too many or too few parts for it"
        raise Waiting(Reason.REGISTRY_REFUSED, f"{detail}; {remedy}.")

    async def _send_once(self, method: str, url: URL, body: bytes | None, headers: Mapping[str, str]) -> Answer:
        host = self._access.host
        if url.scheme != "https" and not self._access.plain_http:
            raise Waiting(
                Reason.REGISTRY_REFUSED, f"Registry {host} points to an address without TLS; correct its external URL."
            )
        try:
            # A redirected upload would carry a token to wherever the answer says, so only reads follow one.
            async with self._session.request(
                method, url, data=body, headers=headers, allow_redirects=method == "GET"
            ) as response:
                content = b""
                async for chunk in response.content.iter_any():
                    if len(content := content + chunk) > _MAX_ANSWER:
                        raise Waiting(Reason.REGISTRY_REFUSED, f"Registry {host} sent an answer of over 1 MiB.")
                following = response.links.get("next") if "Link" in response.headers else None
                next_page = URL(following["url"]) if following else None
                return Answer(response.url, response.status, response.headers, content, next_page)
        except aiohttp.ClientConnectorCertificateError as error:
            cause = getattr(error.certificate_error, "verify_message", "it does not verify")
            raise Waiting(
                Reason.REGISTRY_UNTRUSTED, f"The certificate of {host} is not trusted ({cause}); give its CA."
            ) from None
        except aiohttp.ClientSSLError:
            raise Waiting(
                Reason.REGISTRY_UNREACHABLE, f"Registry {host} does not speak TLS; is it plain HTTP?"
            ) from None
        except (aiohttp.ClientError, OSError):
            raise Waiting(
                Reason.REGISTRY_UNREACHABLE, f"Registry {host} does not answer; check its address and the network."
            ) from None
