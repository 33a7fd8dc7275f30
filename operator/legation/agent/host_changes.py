"""A host agent's part in a ClusterChange: a login that only this machine has, under this agent's own policy."""

from pathlib import Path
from urllib.parse import urlsplit

from legation.agent import files
from legation.agent.execution import addresses
from legation.api.login import Login
from legation.changeset import validation
from legation.errors import Failure, Stalled
from legation.protocol import changes, sealing
from legation.protocol.changes import Task
from legation.protocol.policy import Policy
from legation.protocol.settings import POLICY_FILE
from legation.protocol.signing import PrivateKeys
from legation.reasons import Reason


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


class HostLogins:
    def __init__(self, home: Path, agent_id: str, *, allow_loopback: bool) -> None:
        self._home = home
        self._agent_id = agent_id
        self._allow_loopback = allow_loopback

    async def login_for(self, change_id: str, task: Task, keys: PrivateKeys) -> Login:
        try:
            policy = Policy.read(self._home / "config" / POLICY_FILE)
            if changes.JOB_TYPE not in policy.job_types or policy.changes is None:
                raise Failure(f"its policy needs the job type {changes.JOB_TYPE} and a `changes` block")
            validation.validate(task.steps, [name for name in task.namespaces if name in policy.changes.namespaces])
            await self._check_server(login := self._login(change_id, task, keys), policy)
        except Failure as error:
            raise Stalled(Reason.POLICY_DENIED, f"The agent refuses it: {error}") from None
        if task.stage == "Apply" and login.server != task.server:
            raise Stalled(
                Reason.CLUSTER_CHANGED, f"The preview is of {task.server}, and the login is for another server"
            )
        return login

    def _login(self, change_id: str, task: Task, keys: PrivateKeys) -> Login:
        agent_id, sealed = self._agent_id, task.sealed_login or ""
        if task.stage == "Preview":
            content = sealing.unseal(sealed, keys.sealing, changes.reading_purpose(agent_id, change_id))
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
