"""Previews and carries out a ClusterChange with a login that only this machine has, under this agent's own policy."""

import asyncio
import logging
import secrets
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlsplit

from pydantic import ValidationError

from legation.agent import files
from legation.agent.execution import addresses
from legation.agent.gateway import GatewayClient, with_retries
from legation.api.login import Login
from legation.changeset import apply, validation
from legation.errors import Blocked, Failure, Stalled
from legation.protocol import changes, sealing
from legation.protocol.changes import ChangeMessage, Journal, Task
from legation.protocol.policy import Policy
from legation.protocol.settings import POLICY_FILE
from legation.protocol.signing import PrivateKeys
from legation.reasons import Reason

log = logging.getLogger(__name__)


def lasting_key(home: Path) -> str:
    """Made once, and kept through every rotation and enrolment, since logins are sealed to it."""
    path = home / changes.KEY_FILE
    try:
        if not path.exists():
            files.write(path, sealing.new_key())
        sealing.recipient_of(key := path.read_text().strip())
    except (OSError, ValueError):
        raise Failure(f"{path} cannot be read; restore it, or delete it and seal each login again") from None
    return key


class ChangeTask:
    def __init__(
        self,
        change_id: str,
        home: Path,
        gateway: GatewayClient,
        keys: Callable[[], PrivateKeys],
        *,
        allow_loopback: bool,
    ) -> None:
        self._word = ChangeMessage(id=change_id, claim=secrets.token_hex(16))
        self._home = home
        self._gateway = gateway
        self._keys = keys
        self._allow_loopback = allow_loopback

    async def run(self) -> None:
        try:
            answer, keys = await self._say()
            try:
                await self._do(Task.model_validate_json(answer), keys)
            except ValidationError:
                await self._record(
                    Journal(reason=Reason.POLICY_DENIED, message="The agent cannot read this change; upgrade it")
                )
            except Blocked as error:
                await self._record(Journal(reason=error.reason, message=str(error)[:2000]))
        except Failure as error:
            log.warning("Letting go of change %s: %s", self._word.id, error)
            await asyncio.sleep(1)  # it may be offered again

    async def _do(self, task: Task, keys: PrivateKeys) -> None:
        try:
            policy = Policy.read(self._home / "config" / POLICY_FILE)
            if changes.JOB_TYPE not in policy.job_types or policy.changes is None:
                raise Failure(f"its policy needs the job type {changes.JOB_TYPE} and a `changes` block")
            validation.validate(task.steps, [name for name in task.namespaces if name in policy.changes.namespaces])
            await self._check_server(login := self._login(task, keys), policy)
        except Failure as error:
            raise Stalled(Reason.POLICY_DENIED, f"The agent refuses it: {error}") from None
        if task.stage == "Preview":
            await self._say(previews=await apply.preview(login, task.steps, self._word.id))
        elif login.server != task.server or len(task.previews) != len(task.steps):
            raise Stalled(
                Reason.CLUSTER_CHANGED, f"The preview is of {task.server}, and the login is for another server"
            )
        else:
            await apply.execute(login, task.steps, task.previews, self._word.id, self._record)

    def _login(self, task: Task, keys: PrivateKeys) -> Login:
        agent_id, sealed = self._gateway.agent_id, task.sealed_login or ""
        if task.stage == "Preview":
            content = sealing.unseal(sealed, keys.sealing, changes.reading_purpose(agent_id, self._word.id))
            return Login.read(content, "the read-only login")
        if task.login_name is None:
            try:
                content = sealing.unseal(sealed, lasting_key(self._home), changes.login_purpose(agent_id, task.target))
            except Failure as error:
                raise Failure(f"sealedLogin does not open: {error}") from None
            return Login.read(content, "sealedLogin")
        path = self._home / changes.LOGINS / task.login_name
        try:
            return Login.read(path.read_bytes(), str(path))
        except OSError as error:
            raise Failure(f"cannot read {path}: {error.strerror}") from None

    async def _check_server(self, login: Login, policy: Policy) -> None:
        server = urlsplit(login.server)
        found = await addresses.resolve(server.hostname or "", allow_loopback=self._allow_loopback)
        inside = all(any(address in entry for entry in policy.ranges) for address in found)
        if not inside or (server.port or 443) not in policy.ports:
            raise Failure(f"{login.server} is outside its policy's ranges or ports")

    async def _record(self, journal: Journal) -> None:
        await self._say(journal=journal)

    async def _say(self, **more: object) -> tuple[bytes, PrivateKeys]:
        word = self._word.model_copy(update=more)
        return await with_retries(lambda keys: self._gateway.call("change", word, keys), self._keys)
