"""What starts a runner."""

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any, Protocol, Self

from legation.runner.plan import Network

Sink = Callable[[bytes], None]
READ_SIZE = 64 * 1024


@dataclass(frozen=True)
class Launch:
    run_id: str
    plan: bytes = field(repr=False)
    """One line."""
    network: Network
    image: str | None
    """In place of the engine's own."""


class Engine(Protocol):
    async def __aenter__(self) -> Self: ...

    async def __aexit__(self, *details: object) -> None: ...

    async def check(self) -> None:
        """Raise Failure unless a runner can be started here, and confined as far as this engine confines one."""

    async def run(self, launch: Launch, stdout: Sink, stderr: Sink) -> None:
        """Run one runner to its end, or raise Failure. However this ends, nothing of the runner is left."""


async def uninterrupted(cleaning: Coroutine[Any, Any, None]) -> None:
    """Finish cleaning up, and only then pass a cancellation on."""
    task, cancelled = asyncio.ensure_future(cleaning), None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancelled = error
    task.result()
    if cancelled:
        raise cancelled
