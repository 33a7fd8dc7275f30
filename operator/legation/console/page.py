"""What pages have in common."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Literal
from urllib.parse import urlencode

from legation.api.base import Json, Key
from legation.client.actions import Kind, fetch
from legation.console.forms import Form
from legation.console.view import View
from legation.errors import Failure


@dataclass(frozen=True)
class Done:
    words: str
    go_to: str = ""
    tone: Literal["", "good", "warn"] = ""
    """Only what the operator has confirmed is good. A request that was merely taken can still fail."""


Act = Callable[[View, Form], Awaitable[Done | Json]]
"""Raises Failure. Anything but Done is shown on the page itself, beside what was typed."""


@dataclass(frozen=True)
class Page:
    show: Callable[[View, Form], Awaitable[Json]]
    act: Act | None = None
    is_snapshot: bool = False
    """It is not refreshed, since each look at it is a request to a cluster, and an audit record."""


def with_warnings(words: str, warnings: Sequence[str], go_to: str) -> Done:
    return Done(" ".join([words, *(f"Warning: {one}." for one in warnings)]), go_to, "warn" if warnings else "")


def address(page: str, key: Key) -> str:
    return f"{page}?{urlencode({'namespace': key[0], 'name': key[1]})}"


async def named(view: View, kind: type[Kind], form: Form) -> Kind:
    """From the API server, since it is about to be shown in full or acted on."""
    if view.standing.hub_trouble:  # so that the page says why at once, and not after the client's own timeout
        raise Failure(view.standing.hub_trouble)
    return await fetch(view.client, kind, (form.get("namespace", ""), form.get("name", "")))


async def same(view: View, kind: type[Kind], form: Form) -> Kind:
    """The object that the page showed, and never one that has taken its name since."""
    one = await named(view, kind, form)
    if form.get("uid", one.metadata.uid) != one.metadata.uid:
        raise Failure(f"the {kind.__name__} was replaced after you opened the page, so nothing was done to it")
    return one
