"""Runs a Kopf registry as one task of this process, with the operator's own connection settings."""

import asyncio
import inspect
import logging
import signal
from collections.abc import AsyncIterator, Callable
from types import CodeType
from typing import Any, cast

import aiohttp
import kopf
from kopf._core.reactor.inventory import ResourceMemories, ResourceMemory

from legation import loop_errors, net, tls
from legation.kube import answers
from legation.kube.client import Client

_IDENTITY: Any = "legation"  # for peering, which is off. Without one Kopf looks up a user name, which a pod may lack
_BATCHED = "/targetreports"
_BATCH_SECONDS = 0.25
_BACKLOG_BYTES = 1 << 16  # after a chunk of this size, more is waiting


class _Stream:
    """A watch's body, with each event pruned for Python's JSON parser, which is slow and limits the depth."""

    def __init__(self, reader: aiohttp.StreamReader, batched: asyncio.Transport | None) -> None:
        """`batched` is its connection, if that is to be read only at intervals."""
        self._reader = reader
        self._batched = batched

    def __getattr__(self, name: str) -> Any:
        return getattr(self._reader, name)

    async def iter_chunked(self, size: int) -> AsyncIterator[bytes]:
        async for line in answers.lines(self._chunks()):
            pruned = answers.pruned(line)
            if len(line) > _BACKLOG_BYTES:
                await asyncio.sleep(0.001)  # parsing it twice in a row would hold up the event loop
            yield pruned + b"\n"

    async def _chunks(self) -> AsyncIterator[bytes]:
        """Waking up for each heartbeat of a large fleet costs far more than handling several at a time."""
        async for chunk in self._reader.iter_any():
            yield chunk
            if self._batched and len(chunk) < _BACKLOG_BYTES and not self._batched.is_closing():
                self._batched.pause_reading()
                try:
                    await asyncio.sleep(_BATCH_SECONDS)
                finally:
                    if not self._batched.is_closing():
                        self._batched.resume_reading()


class _Response(aiohttp.ClientResponse):
    """Whoever may write an object, even an agent, can nest its managedFields so deep that Kopf's watch would end."""

    async def start(self, connection: Any) -> aiohttp.ClientResponse:
        await super().start(connection)
        batched = connection.transport if self.url.path.endswith(_BATCHED) else None
        self.content = _Stream(self.content, batched)  # type: ignore[assignment]
        return self

    async def json(self, **_: Any) -> Any:
        await super().json(loads=len)  # for its check of the content type, which Kopf relies on
        answer = answers.parse(await self.read())
        # Kopf watches only once it has handled its whole list, which for a large fleet keeps a revocation waiting for a
        # minute. So its list ends after the first page, and the informer makes up the rest.
        answer.get("metadata", {}).pop("continue", None)
        return answer


class _NoDiffBase(kopf.AnnotationsDiffBaseStorage):
    """Only change handlers need the copy of each object that Kopf would make at every event, and we have none."""

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}

    def fetch(self, **_: Any) -> None:
        return None


class _NoMemories(ResourceMemories):
    """Likewise for what Kopf would remember of each object between its events."""

    async def recall(self, raw_body: kopf.RawBody, **options: Any) -> ResourceMemory:
        options["ephemeral"] = True
        return await super().recall(raw_body, **options)


def _report(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """Stopped in the midst of its work, Kopf leaves tasks and generators behind, which complain when collected."""
    code = _left_behind(context)
    if code is None or not code.co_filename.startswith(kopf.__path__[0]):
        loop_errors.report(loop, context)


def _left_behind(context: dict[str, Any]) -> CodeType | None:
    """The code of a task that is collected unfinished, or of a generator that fails to close."""
    if generator := context.get("asyncgen"):
        return cast(CodeType, generator.ag_code)
    if (error := context.get("exception")) is None:
        return getattr(task.get_coro(), "cr_code", None) if (task := context.get("task")) else None
    outermost = error.__traceback__ and error.__traceback__.tb_frame.f_code
    return outermost if outermost and outermost.co_flags & inspect.CO_ASYNC_GENERATOR else None


def session_for(client: Client) -> aiohttp.ClientSession:
    """It reads the token for each request, so Kopf need not log in again when the pod's token is rotated."""

    async def authorize(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
        request.headers["Authorization"] = f"Bearer {await client.token()}"
        return await send(request)

    context = tls.client_context(client.config.authorities)
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=context),
        proxy=net.proxy_for(client.server),
        middlewares=[authorize],
        response_class=_Response,
    )


def new_settings() -> kopf.OperatorSettings:
    """With these, Kopf writes nothing to the API server."""
    settings = kopf.OperatorSettings()
    settings.posting.enabled = False
    settings.scanning.disabled = True
    settings.process.ultimate_exiting_timeout = None
    settings.persistence.finalizer = "solar.opendefense.cloud/kopf"  # never added; Kopf removes the one of this name
    settings.persistence.diffbase_storage = _NoDiffBase()
    settings.persistence.progress_storage = kopf.MultiProgressStorage([])  # likewise only for change handlers
    settings.networking.error_backoffs = (1,) * 60
    settings.networking.connect_timeout = 5
    return settings


async def run(
    registry: kopf.OperatorRegistry, settings: kopf.OperatorSettings, client: Client, on_signal: Callable[[], object]
) -> None:
    """Run until cancelled, or until Kopf fails. Kopf takes over SIGTERM and SIGINT, which go to `on_signal` instead."""
    logging.getLogger("kopf").setLevel(logging.CRITICAL)  # it logs each refusal and each reconnection as an error
    asyncio.get_running_loop().set_exception_handler(_report)
    async with session_for(client) as session:

        @kopf.on.login(registry=registry)
        async def login(**_: Any) -> kopf.AiohttpSession:
            return kopf.AiohttpSession(server=client.server, aiohttp_session=session)

        # `kopf.operator` would wait at the end for every task in the process, and hold up the handover of the Lease.
        tasks = await kopf.spawn_tasks(
            registry=registry,
            settings=settings,
            memories=_NoMemories(),
            identity=_IDENTITY,
            standalone=True,
            clusterwide=True,
        )
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, on_signal)
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            done, _ = await asyncio.wait(tasks, timeout=3)
            errors = [error for task in done if not task.cancelled() and (error := task.exception())]
        if errors:
            raise errors[0]
