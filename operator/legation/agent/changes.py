"""Previews or carries out one ClusterChange. A host's agent and a cluster's differ only in how they get the login."""

import asyncio
import logging
import secrets
from collections.abc import Awaitable, Callable
from functools import partial

from pydantic import ValidationError

from legation.agent.gateway import with_retries
from legation.api import times
from legation.api.login import Login
from legation.changeset import apply
from legation.errors import Blocked, Failure, Stalled
from legation.protocol.changes import ChangeMessage, Journal, Task
from legation.protocol.signing import PrivateKeys
from legation.reasons import Reason

log = logging.getLogger(__name__)

LoginFor = Callable[[str, Task, PrivateKeys], Awaitable[Login]]
"""Given the change's ID, its task and the keys that asked for it. Raises Blocked if the agent refuses the task."""


class ChangeTask:
    def __init__(
        self,
        change_id: str,
        call: Callable[[ChangeMessage, PrivateKeys], Awaitable[bytes]],
        keys: Callable[[], PrivateKeys],
        login_for: LoginFor,
    ) -> None:
        self._message = ChangeMessage(id=change_id, claim=secrets.token_hex(16))
        self._call = call
        self._keys = keys
        self._login_for = login_for

    async def run(self) -> None:
        try:
            answer, keys = await self._send()
            try:
                await self._do(Task.model_validate_json(answer), keys)
            except ValidationError:
                await self._record(
                    Journal(reason=Reason.POLICY_DENIED, message="The agent cannot read this change; upgrade it")
                )
            except Blocked as error:
                await self._record(Journal(reason=error.reason, message=str(error)[:2000]))
        except Failure as error:
            log.warning("Letting go of change %s: %s", self._message.id, error)
            await asyncio.sleep(1)  # it may be offered again

    async def _do(self, task: Task, keys: PrivateKeys) -> None:
        login = await self._login_for(change_id := self._message.id, task, keys)
        if task.stage == "Preview":
            await self._send(previews=await apply.preview(login, task.steps, change_id))
        elif len(task.previews) != len(task.steps):
            raise Stalled(Reason.PREVIEW_CHANGED, "The preview is not of these steps")
        else:
            await apply.execute(login, task.steps, task.previews, change_id, self._record, times.now())

    async def _record(self, journal: Journal) -> None:
        await self._send(journal=journal)

    async def _send(self, **more: object) -> tuple[bytes, PrivateKeys]:
        return await with_retries(partial(self._call, self._message.model_copy(update=more)), self._keys)
