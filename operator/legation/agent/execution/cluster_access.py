"""Exchanges a cloud's token, which opens other clusters too, for one of a single cluster that ends with the run."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable
from time import monotonic

from legation.agent.execution.engine import uninterrupted
from legation.api.login import Login
from legation.errors import Failure, Stalled
from legation.kube.client import ApiError
from legation.kube.remote import Remote
from legation.protocol import run_account
from legation.protocol.work import Job
from legation.reasons import Reason

log = logging.getLogger(__name__)
_EXTENSIONS = 10  # within one lapse, so that the account outlasts a short outage of the API server
_PAUSES = (0.1, 0.2, 0.5, 1, 2, 4, 0)


class ClusterAccess:
    def __init__(self, job: Job, cloud: Login, *, direct: bool, emit: Callable[[str], None]) -> None:
        """`direct` leaves out this process's proxy, for a runner that gets none."""
        self._job, self._cloud, self._direct, self._emit = job, cloud, direct, emit
        self._token = ""
        self.removed = True
        """Whether nothing of it is left on the cluster."""

    @contextlib.asynccontextmanager
    async def token(self) -> AsyncIterator[str]:
        began = monotonic()
        try:
            try:
                # If this were abandoned, an object could appear after its removal.
                await uninterrupted(self._create())
                await self._await_rights(began)
            except Failure as error:
                raise Stalled(Reason.ACCOUNT_REFUSED, _refusal(error)) from None
            keeping = asyncio.create_task(self._keep(began))
            try:
                yield self._token
            finally:
                keeping.cancel()
                await asyncio.gather(keeping, return_exceptions=True)
        finally:
            await uninterrupted(self._remove())

    def _cluster(self) -> Remote:
        """With the run's token once there is one, since the cloud's may expire first."""
        return Remote(self._cloud.server, self._cloud.ca, self._token or self._cloud.token, direct=self._direct)

    async def _create(self) -> None:
        self.removed = False
        async with self._cluster() as cluster:
            self._token = await run_account.create(cluster, self._job.id, self._job.timeout)
            try:
                await run_account.sweep(cluster, self._job.id)
            except Failure as error:
                log.warning("Run %s: cannot remove what earlier runs left: %s", self._job.id, error)

    async def _await_rights(self, began: float) -> None:
        """Each API server learns of a binding through a watch."""
        async with self._cluster() as cluster:
            for pause in _PAUSES:
                try:
                    await run_account.extend(cluster, self._job.id, monotonic() - began)
                    return
                except ApiError as error:
                    if error.status not in (401, 403) or not pause:
                        raise
                await asyncio.sleep(pause)

    async def _keep(self, began: float) -> None:
        while True:
            await asyncio.sleep(run_account.LAPSE_SECONDS / _EXTENSIONS)
            try:
                async with self._cluster() as cluster:
                    await run_account.extend(cluster, self._job.id, monotonic() - began)
            except Failure as error:
                log.warning("Run %s: cannot extend its ServiceAccount: %s", self._job.id, error)

    async def _remove(self) -> None:
        cause = ""
        for token in filter(None, (self._token, self._cloud.token)):  # the work may have taken the first one's rights
            try:
                async with Remote(self._cloud.server, self._cloud.ca, token, direct=self._direct) as cluster:
                    await run_account.remove(cluster, self._job.id)
            except Failure as error:
                cause = str(error)
            else:
                self.removed = True
                return
        log.warning("Run %s: cannot remove its ServiceAccount: %s", self._job.id, cause)
        if self._token:
            lapse = f"The cluster deletes it within {run_account.LAPSE_SECONDS} s"
            self._emit(f"[The run's ServiceAccount could not be removed: {cause}. {lapse}.]\n")


def _refusal(error: Failure) -> str:
    message = f"Nothing was run, since the cluster gave the run no ServiceAccount of its own: {error}."
    if isinstance(error, ApiError) and 400 <= error.status < 500:
        message += (
            " Make the class's identity cluster-admin there, and exempt the namespace"
            f" {run_account.NAMESPACE} from a policy that refuses its objects."
        )
    return message
