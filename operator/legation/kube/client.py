"""The Kubernetes client, with plain dicts for objects, explicit timeouts and one kind of error."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from decimal import Decimal
from email.utils import parsedate_to_datetime, unquote
from pathlib import Path
from time import time
from typing import Self
from urllib.parse import urlencode

import aiohttp
import orjson
from prometheus_client import Counter

from legation import __version__
from legation.errors import Failure
from legation.kube import answers, config
from legation.kube.auth.authenticator import Authenticator
from legation.kube.auth.credential import Credential
from legation.kube.resources import Json, Key, Resource, key_of
from legation.kube.transport import Transport

FIELD_MANAGER = "legation"
_TIMEOUT = aiohttp.ClientTimeout(total=30, sock_connect=5)
WATCH_GRACE = 10  # a watch that outlives its end by this much has stalled
_PAGE = 200  # every kind is listed at once at start-up, and a parsed page is about 10 kB an object
METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"

_REQUESTS = Counter("legation_api_requests_total", "Requests to the Kubernetes API server.", ["method", "code"])


class ApiError(Failure):
    """The API server refused a request, or gave no answer (`status` 0)."""

    def __init__(self, status: int, message: str, causes: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.causes = causes or {}
        """For an object that is invalid, what is wrong with each field."""

    @property
    def is_refusal(self) -> bool:
        """Whether RBAC, a quota, a policy or a webhook said no, which a retry alone is unlikely to change."""
        return self.status in (400, 403, 413, 422, 500)


class AuthenticationError(ApiError):
    """The user's credential cannot be had, or may not impersonate whom it is to. No request can succeed."""

    def __init__(self, message: str) -> None:
        super().__init__(0, message)


class Client:
    def __init__(self, authenticator: Authenticator) -> None:
        self.authenticator = authenticator
        self.config = authenticator.config
        self.server = self.config.cluster.server
        self.context: Json = self.config.context.model_dump(mode="json", exclude_defaults=True)
        """The kubeconfig context in use, if there is one."""
        self._transports: list[Transport] = []
        self._date: tuple[str, float] | None = None

    @classmethod
    def in_cluster(cls, directory: Path) -> Self:
        """Use a pod's ServiceAccount, whose token is read again as it is rotated."""
        return cls(Authenticator(config.in_cluster(directory)))

    @classmethod
    async def from_file(cls, path: Path | None = None, context: str | None = None) -> Self:
        return cls(Authenticator(config.from_files(path, context)))

    @classmethod
    async def from_bytes(cls, kubeconfig: bytes, file: Path | None = None) -> Self:
        return cls(Authenticator(config.from_bytes(kubeconfig, file)))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        for transport in self._transports:
            await transport.close()

    async def token(self) -> str | None:
        with _authenticating():
            return (await self.authenticator.credential()).token or None

    def clock_offset(self) -> timedelta:
        """How far the server's clock was ahead of ours at its last answer."""
        if self._date is None:
            return timedelta()
        return timedelta(seconds=parsedate_to_datetime(self._date[0]).timestamp() - self._date[1])

    async def get(self, resource: Resource, key: Key) -> Json | None:
        try:
            return await self.request("GET", resource.path(*key))
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def pages(
        self, resource: Resource, namespace: str = "", accept: str = "application/json", **selectors: str
    ) -> AsyncIterator[Json]:
        query = {**selectors, "limit": str(_PAGE)}
        while True:
            page = await self.request("GET", resource.path(namespace), query=query, accept=accept)
            yield page
            if not (more := page["metadata"].get("continue")):
                return
            query["continue"] = more

    async def list(self, resource: Resource, namespace: str = "", **selectors: str) -> list[Json]:
        return [item async for page in self.pages(resource, namespace, **selectors) for item in page["items"]]

    async def create(self, resource: Resource, body: Json) -> Json:
        return await self.request("POST", resource.path(body["metadata"].get("namespace", "")), resource.typed(body))

    async def replace(self, resource: Resource, body: Json) -> Json:
        return await self.request("PUT", resource.path(*key_of(body)), resource.typed(body))

    async def patch(self, resource: Resource, key: Key, patch: Json, subresource: str = "") -> Json:
        return await self.request("PATCH", resource.path(*key, subresource), patch, "application/merge-patch+json")

    async def apply(self, resource: Resource, body: Json) -> Json:
        query = {"fieldManager": FIELD_MANAGER, "force": "true"}
        path = resource.path(*key_of(body))
        return await self.request("PATCH", path, resource.typed(body), "application/apply-patch+yaml", query)

    async def replace_status(self, resource: Resource, key: Key, uid: str, status: Json) -> Json:
        """Write the whole status. It cannot conflict with a user's edit, nor land on a recreated object."""
        patch = [
            {"op": "test", "path": "/metadata/uid", "value": uid},
            {"op": "add", "path": "/status", "value": status},
        ]
        return await self.request("PATCH", resource.path(*key, "status"), patch, "application/json-patch+json")

    async def delete(self, resource: Resource, key: Key, uid: str) -> Json | None:
        """Delete the object with this UID. Returns it if a finalizer holds it, and None once it is gone."""
        try:
            options = {"preconditions": {"uid": uid}, "propagationPolicy": "Background"}  # a Job would leave its pod
            answer = await self.request("DELETE", resource.path(*key), options)
        except ApiError as error:
            if error.status in (404, 409):
                return None
            raise
        return answer if answer.get("metadata", {}).get("finalizers") else None

    async def request_token(
        self, account: Key, lifetime: timedelta, secret: tuple[str, str] | None = None, *, audience: str = ""
    ) -> str:
        """A token for a ServiceAccount. Bound to a Secret's name and UID, it dies with that Secret."""
        spec: Json = {"expirationSeconds": int(lifetime.total_seconds())}
        if audience:
            spec["audiences"] = [audience]
        if secret:
            spec["boundObjectRef"] = {"apiVersion": "v1", "kind": "Secret", "name": secret[0], "uid": secret[1]}
        path = f"/api/v1/namespaces/{account[0]}/serviceaccounts/{account[1]}/token"
        answer = await self.request(
            "POST", path, {"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": spec}
        )
        return str(answer["status"]["token"])

    async def accepts(self, token: str) -> bool:
        """Whether the API server takes `token` for an identity. Unlike a TokenReview, this is a read."""
        with self._reaching():
            response = await self._send("GET", "/version", token=token)
            body = await response.read()
        if response.status not in (200, 401, 403):
            raise refusal(response.status, body)
        return response.status != 401

    async def watch(
        self, resource: Resource, namespace: str, since: str, seconds: int, **selectors: str
    ) -> AsyncGenerator[Json, None]:
        """Events after the resourceVersion `since`, until the server ends the watch after `seconds`."""
        timeout = aiohttp.ClientTimeout(total=seconds + WATCH_GRACE, sock_connect=5)
        query = {**selectors, "watch": "true", "resourceVersion": since}
        query |= {"allowWatchBookmarks": "true", "timeoutSeconds": str(seconds)}
        with self._reaching():
            async with await self._send("GET", resource.path(namespace), query=query, timeout=timeout) as stream:
                if stream.status != 200:
                    raise refusal(stream.status, await stream.read())
                async for line in answers.lines(stream.content.iter_any()):
                    event = answers.parse(line)
                    if event["type"] == "ERROR":
                        raise ApiError(event["object"]["code"], event["object"].get("message", ""))
                    yield event

    async def request(
        self,
        method: str,
        path: str,
        body: object = None,
        content_type: str = "application/json",
        query: Mapping[str, str] | None = None,
        accept: str = "application/json",
        warn: Callable[[str], None] | None = None,
    ) -> Json:
        """`warn` gets what kubectl would print as warnings."""
        with self._reaching():
            response = await self._send(method, path, body, content_type, query, accept=accept)
            if warn is not None:
                for header in response.headers.getall("Warning", ()):
                    warn(unquote(header.split(" ", 2)[-1]))
            content = await response.read()
            if response.status == 401:  # for which the server gives no cause
                whose = f"the kubeconfig's user {user!r}" if (user := self.config.context.user) else "this login"
                remedy = "it has expired or been revoked, so log in again"
                raise ApiError(401, f"Unauthorized: {self.server} refused the credential of {whose}; {remedy}")
            if response.status >= 300:
                raise refusal(response.status, content)
            answer: Json = answers.parse(content)
        return answer

    async def _send(
        self,
        method: str,
        path: str,
        body: object = None,
        content_type: str = "application/json",
        query: Mapping[str, str] | None = None,
        timeout: aiohttp.ClientTimeout = _TIMEOUT,
        token: str | None = None,
        accept: str = "application/json",
    ) -> aiohttp.ClientResponse:
        url = f"{self.server}{path}?{urlencode(query)}" if query else self.server + path
        usual = {"Content-Type": content_type, "Accept": accept, "User-Agent": f"legation/{__version__}"}

        async def attempt(credential: Credential) -> aiohttp.ClientResponse:
            transport, code = await self._transport_for(credential), "error"
            headers = usual | ({"Authorization": f"Bearer {bearer}"} if (bearer := token or credential.token) else {})
            try:
                response = await transport.send(method, url, headers, body, timeout, as_user=token is None)
                code = str(response.status)
            finally:
                _REQUESTS.labels(method, code).inc()
            if date := response.headers.get("Date"):
                self._date = date, time()
            return response

        with _authenticating():
            credential = await self.authenticator.credential()
        response = await attempt(credential)
        if response.status == 401 and token is None:  # the server did nothing, so a write can be repeated too
            await response.read()
            with _authenticating():
                renewed = await self.authenticator.credential(refused=credential)
            if renewed != credential:
                response = await attempt(renewed)
        if response.status == 403 and self.config.user.as_user:
            refused = str(refusal(403, await response.read()))
            if " cannot impersonate resource " in refused:  # which is not to be taken for one forbidden kind
                raise AuthenticationError(refused)
        return response

    async def _transport_for(self, credential: Credential) -> Transport:
        """The one before is left open until the next change, so that its requests can finish."""
        if self._transports and self._transports[-1].certificate == credential.certificate:
            return self._transports[-1]
        with _authenticating():
            self._transports.append(new := Transport(self.config, credential.certificate))
        if len(self._transports) > 2:
            await self._transports.pop(0).close()
        return new

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except (aiohttp.ClientError, OSError, orjson.JSONDecodeError) as error:
            raise ApiError(0, f"no answer from the API server at {self.server}: {str(error) or 'timed out'}") from None


def quantity(text: str) -> Decimal:
    from kubernetes.utils.quantity import parse_quantity  # brings in the synchronous client; only the agent needs it

    return Decimal(parse_quantity(text))


def refusal(status: int, body: bytes) -> ApiError:
    try:
        answer = orjson.loads(body)
        causes = {one.get("field", ""): one.get("message", "") for one in answer.get("details", {}).get("causes", ())}
        return ApiError(status, f"{answer.get('reason') or status}: {answer['message']}", causes)
    except (orjson.JSONDecodeError, KeyError, AttributeError, TypeError):
        return ApiError(status, f"the API server answered HTTP {status}")


@contextmanager
def _authenticating() -> Iterator[None]:
    try:
        yield
    except Failure as error:
        raise AuthenticationError(str(error)) from None
