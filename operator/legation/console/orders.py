"""The orders that Targets and hosts take, from a list's row or from their own page."""

import asyncio
from collections.abc import Callable
from time import monotonic
from typing import Any, TypeVar

from legation.api import conditions, keys
from legation.api.agent import WithAgent
from legation.api.host import AgentHost
from legation.client import actions
from legation.client.actions import fetch
from legation.client.commands import COMMANDS, Command
from legation.client.overview import UNDER_WAY
from legation.console.forms import Form
from legation.console.page import Done, same
from legation.console.tables import by_key
from legation.console.view import View
from legation.errors import Failure

Agent = TypeVar("Agent", bound=WithAgent)
_START_SECONDS = 10


async def direct(view: View, form: Form) -> Done:
    verb = form.get("do", "")
    command: Command[Any] | None = COMMANDS.get((verb, form.get("noun", "")))
    if command is None:
        raise Failure(f"there is no such order as {verb!r}")
    one = await same(view, command.kind, form)
    if not command.needs(one):
        raise Failure(f"cannot {verb} {by_key(one)}: {command.lacking}")
    one = await command.give(view.client, one)
    if verb == "revoke":
        return await _revoked(view, one)
    return await _started(view, one) if verb == "start" else Done(f"The order to {verb} {by_key(one)} is given.")


async def _revoked(view: View, told: WithAgent) -> Done:
    try:
        now = await _confirmed(view, told, actions.is_cut_off, actions.REVOCATION_SECONDS)
    except Failure as error:
        by_hand = actions.revocation_by_hand(view.client, told)
        raise Failure(f"the order to revoke {by_key(told)} stands, but {error}. {by_hand}") from None
    return Done(f"{by_key(told)} is revoked. {actions.revoked_so_far(now)}", tone="good")


async def _started(view: View, told: AgentHost) -> Done:
    def is_handled(host: AgentHost) -> bool:
        return host.status.last_handled_start == told.metadata.annotations[keys.START]

    try:
        now = await _confirmed(view, told, is_handled, _START_SECONDS)
    except Failure as error:
        return Done(f"The order to start {by_key(told)} stands, but {error}.", tone="warn")
    if (ready := now.status.condition(conditions.READY)) and not ready.holds and ready.reason not in UNDER_WAY:
        raise Failure(f"{by_key(told)} cannot start. {ready.message}")
    return Done(f"The order to start {by_key(told)} is given.")


async def _confirmed(view: View, told: Agent, is_done: Callable[[Agent], bool], seconds: int) -> Agent:
    deadline = monotonic() + seconds
    while (now := await fetch(view.client, type(told), told.key)).metadata.uid == told.metadata.uid:
        if is_done(now):
            return now
        if monotonic() > deadline:
            break
        await asyncio.sleep(0.25)
    raise Failure("the operator has not confirmed it")
