"""The cluster agent's own validation of a ClusterChange, whatever the hub has checked."""

from legation.agent.abilities.account import Account
from legation.api.login import Login
from legation.changeset import validation
from legation.errors import Failure, Stalled
from legation.kube.client import ApiError
from legation.protocol.changes import Task
from legation.protocol.signing import PrivateKeys
from legation.reasons import Reason


class Changes:
    def __init__(self, account: Account, *, restart_and_scale_only: bool) -> None:
        self.account = account
        self._restart_and_scale_only = restart_and_scale_only

    async def login_for(self, change_id: str, task: Task, keys: PrivateKeys) -> Login:
        try:
            validation.validate(task.steps, self.account.namespaces)
        except Failure as error:
            raise _refusal(str(error)) from None
        subjects = [step.subject for step in task.steps]
        # RBAC cannot tell these two from any other patch.
        for subject in subjects if self._restart_and_scale_only else ():
            if subject.verb not in ("restart", "scale") or subject.kind not in ("Deployment", "StatefulSet"):
                raise _refusal(f"{subject}: it may only restart and scale Deployments and StatefulSets")
        self.account.forget_token()
        try:
            for namespace in sorted({subject.namespace for subject in subjects}):
                if unbound := await self.account.why_unbound(namespace):
                    raise _refusal(unbound)
            return await self.account.login()
        except ApiError as error:
            raise Stalled(Reason.CLUSTER_UNREACHABLE, f"The agent cannot use its ServiceAccount: {error}") from None


def _refusal(cause: str) -> Stalled:
    return Stalled(Reason.POLICY_DENIED, f"The agent refuses it: {cause}")
