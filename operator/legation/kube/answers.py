"""Parses the API server's answers, whatever somebody has stored there."""

import contextlib
import gc
import re
from collections.abc import AsyncIterator, Callable
from typing import Any, TypeVar

import orjson

T = TypeVar("T")

_MARKS = re.compile(rb'"(?:[^"\\]++|\\.)*+"|([\[{])|([\]}])')
_DEEPEST = 200


def parse(content: bytes) -> Any:
    """Whoever may write an object can nest its managedFields deeper than the parser goes, and spoil a whole list."""
    try:
        return orjson.loads(content)
    except orjson.JSONDecodeError:
        return orjson.loads(_cut(content))


def parse_shallow(content: bytes) -> Any:
    """Like `parse`, for a caller that goes through the result by recursion. It is under 255 deep."""
    return _shallow(content, _unchanged)


async def lines(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """A watch's events. aiohttp's own reader limits a line, and JSON's escapes make one several times its object."""
    pending: list[bytes] = []
    async for chunk in chunks:
        *complete, rest = chunk.split(b"\n")
        for end in complete:
            yield b"".join([*pending, end])
            pending.clear()
        pending.append(rest)


def pruned(event: bytes) -> bytes:
    """A watch's event, without what is nested too deep, and without the second copy of a large spec's keys."""
    if event.count(b"{") + event.count(b"[") < _DEEPEST:
        return event
    gc.disable()  # none of the parsed objects outlives this, and collecting them would nearly double its time
    try:
        return _shallow(event, _without_spec_fields)
    finally:
        gc.enable()


def _shallow(content: bytes, finish: Callable[[Any], T]) -> T:
    """`finish` dumps what was parsed. That fails if it is too deep, far sooner than `_cut` could tell."""
    with contextlib.suppress(orjson.JSONDecodeError, orjson.JSONEncodeError):
        return finish(orjson.loads(content))
    return finish(orjson.loads(_cut(content)))


def _unchanged(parsed: Any) -> Any:
    orjson.dumps(parsed)
    return parsed


def _without_spec_fields(parsed: Any) -> bytes:
    for entry in parsed["object"]["metadata"].get("managedFields", ()):
        if isinstance(fields := entry.get("fieldsV1"), dict):
            fields.pop("f:spec", None)
    return orjson.dumps(parsed)


def _cut(content: bytes) -> bytes:
    kept, start, depth = [], 0, 0
    for mark in _MARKS.finditer(content):
        if mark[1] and (depth := depth + 1) == _DEEPEST:
            kept.append(content[start : mark.start()] + b"{}")
            start = len(content)
        elif mark[2] and (depth := depth - 1) == _DEEPEST - 1:
            start = mark.end()
    return b"".join(kept) + content[start:]
