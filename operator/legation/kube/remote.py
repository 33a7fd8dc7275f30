"""Requests to a cluster whose address and answers a tenant controls: bounded, and never to a metadata service."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Self

import aiohttp
import orjson

from legation import net, tls
from legation.kube.client import ApiError, refusal
from legation.kube.resources import SELF_ACCESS_REVIEWS, Json

_MAX_ANSWER = 3 << 20
_TIMEOUT = aiohttp.ClientTimeout(total=20, sock_connect=8)


async def _send_once(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    """Otherwise aiohttp repeats a DELETE or a PUT, and the repeat's refusal would hide that the first worked."""
    try:
        return await send(request)
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        if request.method == "GET":
            raise
        raise aiohttp.ClientConnectionError(str(error)) from None


class Remote:
    def __init__(self, server: str, ca: str, token: str, *, direct: bool = False) -> None:
        """`direct` ignores the environment's proxy."""
        self._server = server
        context = tls.empty_context()
        context.load_verify_locations(cadata=ca)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=context, socket_factory=net.checked_socket),
            # Never compressed, so a login's disable-compression always holds.
            headers={"Authorization": f"Bearer {token}", "Accept": "application/json", "Accept-Encoding": "identity"},
            proxy=None if direct else net.proxy_for(server),
            timeout=_TIMEOUT,
            middlewares=[_send_once],
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    @asynccontextmanager
    async def streaming(
        self, path: str, query: Mapping[str, str], accept: str
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """A GET, whatever its status. The caller bounds what it keeps."""
        try:
            async with self._session.get(
                self._server + path, params=query, headers={"Accept": accept}, allow_redirects=False
            ) as response:
                yield response
        except (aiohttp.ClientError, OSError) as error:
            raise self._no_answer(error) from None

    async def request(
        self,
        method: str,
        path: str,
        body: Json | bytes | None = None,
        content_type: str = "application/json",
        query: Mapping[str, str] | None = None,
    ) -> Json:
        """Raises ApiError, whose status is 0 if there was no answer."""
        data, headers = orjson.dumps(body) if isinstance(body, dict) else body, {"Content-Type": content_type}
        try:
            async with self._session.request(
                method, self._server + path, data=data, headers=headers, params=query, allow_redirects=False
            ) as response:
                content = bytearray()
                async for chunk in response.content.iter_any():
                    content += chunk
                    if len(content) > _MAX_ANSWER:
                        raise ValueError("its answer is too long")
            if response.status >= 300:
                raise refusal(response.status, bytes(content))
            if not isinstance(answer := orjson.loads(content), dict):
                raise ValueError("its answer is not an object")
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise self._no_answer(error) from None
        return answer

    async def may(self, verb: str, group: str, resource: str, namespace: str) -> bool:
        """Whether the cluster says that this token may do that."""
        plural, _, subresource = resource.partition("/")
        asked = {"verb": verb, "group": group, "resource": plural, "subresource": subresource, "namespace": namespace}
        body = SELF_ACCESS_REVIEWS.typed({"spec": {"resourceAttributes": asked}})
        review = await self.request("POST", SELF_ACCESS_REVIEWS.path(), body)
        return review.get("status", {}).get("allowed") is True

    def _no_answer(self, error: Exception) -> ApiError:
        return ApiError(0, f"no answer from the API server at {self._server}: {str(error) or 'timed out'}")
