"""Carries out each upgrade once. Every step is written down before it is taken, and may be taken again."""

import asyncio
import logging
import re
import time
from pathlib import Path
from typing import Literal, Protocol

from legation.agent import files
from legation.agent.updater import cosign
from legation.api import times
from legation.api.base import Model
from legation.errors import Failure
from legation.protocol.cosign import cause
from legation.protocol.policy import Policy
from legation.protocol.settings import POLICY_FILE
from legation.protocol.upgrades import ONLINE_FILE, OUTCOME_FILE, REQUEST_FILE, Online, Outcome, Upgrade

log = logging.getLogger(__name__)

_JOURNAL_FILE = "updater/journal.v1.json"
_POLL, _RETRY = 0.25, 5.0
_LONGEST_WAIT = 24 * 3600
_REMEMBERED = 256


class Swap(Protocol):
    """How this machine runs its agent. Each method may be cut off at any point, and is then called again."""

    async def fetch(self, image: str) -> None: ...

    async def replace(self, upgrade: Upgrade) -> None:
        """Stops the old agent, keeps it, and starts the new one."""

    async def keep(self, upgrade: Upgrade) -> None:
        """Leaves the new agent running, and nothing of the old one."""

    async def undo(self, upgrade: Upgrade) -> None:
        """Leaves the old agent running, however far `replace` got."""


class _Journal(Model):
    upgrade: Upgrade = Upgrade()
    step: Literal["check", "replace", "keep", "undo", "rest"] = "rest"
    deadline: float | None = None
    """By the clock, so that a new agent that keeps bringing the machine down is still rolled back."""
    error: str = ""
    earlier: tuple[str, ...] = ()


class Upgrader:
    def __init__(self, home: Path, swap: Swap) -> None:
        self._home, self._swap = home, swap
        self._journal = files.read(home / _JOURNAL_FILE, _Journal)

    async def run(self) -> None:
        while True:
            try:
                await self.catch_up()
            except Failure as error:
                log.error("The upgrade is held up, and goes on in %d s: %s", _RETRY, cause(error))
                await asyncio.sleep(_RETRY)
            await asyncio.sleep(_POLL)

    async def catch_up(self) -> None:
        """Finishes the upgrade that is under way, or else the one that is asked for."""
        if self._journal.step == "rest":
            wanted, last = files.read(self._home / REQUEST_FILE, Upgrade), self._journal.upgrade.id
            if wanted.id in ("", last):
                return
            earlier = (*self._journal.earlier, last)[-_REMEMBERED:]
            self._note(upgrade=wanted, step="check", deadline=None, error="", earlier=earlier)
        upgrade = self._journal.upgrade
        if self._journal.step == "check":
            self._tell("Working")
            try:
                await self._prepare(upgrade)
            except Failure as error:
                self._note(step="undo", error=cause(error))
            else:
                self._note(step="replace")
        if self._journal.step == "replace":
            try:
                await self._try_out(upgrade)
            except Failure as error:
                self._note(step="undo", error=cause(error))
            else:
                self._note(step="keep")
        if self._journal.step == "keep":
            self._tell("Done")
            await self._swap.keep(upgrade)
        else:
            await self._swap.undo(upgrade)
            self._tell("Failed")
        self._note(step="rest")

    async def _prepare(self, upgrade: Upgrade) -> None:
        if upgrade.id in self._journal.earlier:
            raise Failure("This upgrade was tried before; order a new one.")
        if (allowed := Policy.read(self._home / "config" / POLICY_FILE).upgrades) is None:
            raise Failure(f"This machine's {POLICY_FILE} has no `upgrades` block; add one, or recreate the agent.")
        _check(upgrade.agent, allowed.repository, "repository")
        if upgrade.runner:
            _check(upgrade.runner, allowed.runner_repository, "runnerRepository")
        images = dict.fromkeys(filter(None, (upgrade.agent, upgrade.runner)))
        for image in images:
            if not (verdict := await cosign.verify(self._home, image, allowed.signer)).passed:
                raise Failure(f"{image} is not verified: {verdict.error}")
        for image in images:
            await self._swap.fetch(image)
        if upgrade.not_after is not None and times.now() >= upgrade.not_after:
            raise Failure("The order has lapsed, and the agent may be at work again; order a new one.")

    async def _try_out(self, upgrade: Upgrade) -> None:
        await self._swap.replace(upgrade)
        patience = min(max(upgrade.timeout, 0), _LONGEST_WAIT)
        if (deadline := self._journal.deadline) is None:
            self._note(deadline=(deadline := time.time() + patience))
        until = time.monotonic() + min(patience, deadline - time.time())
        while files.read(self._home / ONLINE_FILE, Online).upgrade != upgrade.id:
            if time.monotonic() >= until:
                raise Failure(f"The new agent was not online within {patience} s, so the earlier one was put back.")
            await asyncio.sleep(_POLL)

    def _note(self, **changes: object) -> None:
        changed = self._journal.model_copy(update=changes)
        files.write(self._home / _JOURNAL_FILE, changed)
        self._journal = changed

    def _tell(self, state: Literal["Working", "Done", "Failed"]) -> None:
        upgrade, error = self._journal.upgrade, self._journal.error
        files.write(self._home / OUTCOME_FILE, Outcome(id=upgrade.id, state=state, error=error), 0o644)
        log.log(logging.ERROR if error else logging.INFO, "Upgrade to %r: %s. %s", upgrade.agent, state, error)


def _check(image: str, repository: str, field: str) -> None:
    name, _, digest = image.partition("@")
    if not re.fullmatch("sha256:[0-9a-f]{64}", digest):
        raise Failure(f"{image} is not named by its digest, and a tag could be moved after it was verified.")
    if not repository or name != repository:
        allows = f"only {repository}" if repository else "none"
        raise Failure(f"{name} is refused: upgrades.{field} in this machine's {POLICY_FILE} allows {allows}.")
