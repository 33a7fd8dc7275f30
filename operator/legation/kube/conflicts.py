"""Optimistic concurrency: a write that lost to another is worked out again from the newer object."""

from collections.abc import Awaitable, Callable, Container
from typing import TypeVar

from legation.kube.client import ApiError

T = TypeVar("T")
_ATTEMPTS = 5


async def retry_on_conflict(
    write: Callable[[], Awaitable[T]],
    refresh: Callable[[], Awaitable[object]] | None = None,
    statuses: Container[int] = (409,),
) -> T:
    """Call `write`, and after each refusal with one of `statuses`, `refresh` and `write` again. The last one raises."""
    for _ in range(_ATTEMPTS - 1):
        try:
            return await write()
        except ApiError as error:
            if error.status not in statuses:
                raise
        if refresh:
            await refresh()
    return await write()
