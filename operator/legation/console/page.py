"""What pages have in common: their shape, searching and paging, and the orders that agents take."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from time import monotonic
from typing import Any

from legation.api.agent import WithAgent
from legation.api.base import Json
from legation.client import actions
from legation.client.actions import Kind, fetch
from legation.client.commands import COMMANDS, Command
from legation.console.view import View
from legation.errors import Failure

Form = Mapping[str, str]
"""The query, and over it whatever was posted."""
PAGE_SIZE = 50


@dataclass(frozen=True)
class Done:
    words: str
    go_to: str = ""


@dataclass(frozen=True)
class Page:
    show: Callable[[View, Form], Awaitable[Json]]
    act: Callable[[View, Form], Awaitable[Done | Json]] | None = None
    """Raises Failure. Anything but Done is shown on the page itself, beside what was typed."""


@dataclass(frozen=True)
class Slice:
    name: str
    rows: Sequence[Any]
    number: int
    last: int
    total: int


def paged(name: str, rows: Sequence[Any], form: Form, text: Callable[[Any], str] | None = None) -> Slice:
    """With `text`, only the rows in whose text the search is found."""
    if text and (wanted := form.get("q", "").strip().lower()):
        rows = [row for row in rows if wanted in text(row).lower()]
    last, asked = max(1, -(-len(rows) // PAGE_SIZE)), form.get(name, "")
    number = min(max(int(asked), 1), last) if re.fullmatch("[0-9]{1,9}", asked) else 1
    return Slice(name, rows[(number - 1) * PAGE_SIZE : number * PAGE_SIZE], number, last, len(rows))


def with_warnings(words: str, warnings: Sequence[str]) -> str:
    return " ".join([words, *(f"Warning: {warning}." for warning in warnings)])


def by_key(one: Any) -> str:
    return "/".join(one.key)


def given(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value}


def metadata(view: View, form: Form) -> Json:
    if not (name := form.get("name", "").strip()):
        raise Failure("give it a name")
    return {"name": name, "namespace": form.get("namespace", "").strip() or view.home}


async def named(view: View, kind: type[Kind], form: Form) -> Kind:
    """From the API server, since it is about to be shown in full or acted on."""
    return await fetch(view.client, kind, (form.get("namespace", ""), form.get("name", "")))


async def direct(view: View, form: Form) -> Done:
    verb = form.get("do", "")
    command: Command[Any] | None = COMMANDS.get((verb, form.get("noun", "")))
    if command is None:
        raise Failure(f"there is no such order as {verb!r}")
    one = await named(view, command.kind, form)
    if not command.needs(one):
        raise Failure(f"cannot {verb} {by_key(one)}: {command.lacking}")
    one = await command.give(view.client, one)
    if verb == "revoke":
        return Done(f"{by_key(one)} is revoked. {actions.revoked_so_far(await _cut_off(view, one))}")
    return Done(f"The order to {verb} {by_key(one)} is given.")


async def _cut_off(view: View, told: WithAgent) -> WithAgent:
    deadline, cause = monotonic() + actions.REVOCATION_SECONDS, "the operator has not confirmed it"
    try:
        while (now := await fetch(view.client, type(told), told.key)).metadata.uid == told.metadata.uid:
            if actions.is_cut_off(now):
                return now
            if monotonic() > deadline:
                break
            await asyncio.sleep(0.25)
    except Failure as error:
        cause = str(error)
    by_hand = actions.revocation_by_hand(view.client, told)
    raise Failure(f"the order to revoke {by_key(told)} stands, but {cause}. {by_hand}")
