"""The credentials for a run, read or minted only when its executor claims it."""

import logging

from legation.api import login
from legation.api.login import Login
from legation.api.run import AgentRun
from legation.errors import Blocked, Failure
from legation.hub.context import Hub
from legation.kube import resources, secrets
from legation.kube.remote import Remote
from legation.protocol import run_account
from legation.protocol.work import Credentials
from legation.hub.run_records import RunRecord, Cluster
from legation.runs.placement import Placement, missing

log = logging.getLogger(__name__)

_FIELDS = {
    "username": "username",
    "ssh-privatekey": "private_key",
    "password": "password",
    "becomePassword": "become_password",
    "known_hosts": "known_hosts",
    "ca.crt": "ca",
}
_MAX_SIZE = 256 * 1024


class Logins:
    def __init__(self, hub: Hub, placement: Placement) -> None:
        self._client = hub.client
        self._placement = placement

    async def for_hosts(self, run: AgentRun) -> Credentials:
        if run.spec.ansible is None or (ref := run.spec.ansible.credentials_secret_ref) is None:
            return Credentials()
        data = {key: value for key, value in (await self._secret(run, ref.name)).items() if key in _FIELDS}
        if not data.get("username") or not (data.get("ssh-privatekey") or data.get("password")):
            raise Blocked("SecretInvalid", f"Secret {ref.name} needs username, and ssh-privatekey or password")
        if sum(map(len, data.values())) > _MAX_SIZE:
            raise Blocked("SecretInvalid", f"Secret {ref.name} is over {_MAX_SIZE // 1024} KiB")
        try:
            # `--from-file` and `echo | base64` leave a line ending that is never part of the value.
            return Credentials(
                **{_FIELDS[key]: value.decode("utf-8-sig").rstrip("\r\n") for key, value in data.items()}
            )
        except UnicodeDecodeError:
            raise Blocked("SecretInvalid", f"Secret {ref.name} has a value that is not UTF-8 text") from None

    async def cluster(self, run: AgentRun) -> Cluster:
        """The one that the Target names now."""
        access = self._placement.access(run)
        if (ref := access.admin_login_secret_ref) is None:
            return Cluster(managed=access.managed)
        return Cluster(secret=ref.name, server=(await self._admin_login(run, ref.name)).server)

    async def for_cluster(self, run: AgentRun, booked: Cluster) -> Login:
        if (present := await self.cluster(run)) == booked and booked.managed:
            return await self._placement.presence.cluster_login(*self._placement.managed(run.key[0], booked.managed))
        if present.secret and (found := await self._admin_login(run, present.secret)).server == booked.server:
            return found
        raise Blocked("ClusterChanged", "The Target's access leads to another cluster than when the run was booked")

    async def remove_account(self, record: RunRecord) -> None:
        """For an executor that did not say that it had. The hub may have no way there, and then the account lapses."""
        if not (record.lease and record.lease.account and record.cluster and record.cluster.managed):
            return
        try:
            where = self._placement.managed(record.run[0], record.cluster.managed)
            found = await self._placement.presence.cluster_login(*where)
            async with Remote(found.server, found.ca, found.token) as cluster:
                await run_account.remove(cluster, record.id)
        except Failure as error:
            log.info("Leaving the ServiceAccount of run %s/%s to lapse: %s", *record.run, error)

    async def _admin_login(self, run: AgentRun, name: str) -> Login:
        found = Login.read((await self._secret(run, name)).get(login.KEY), f"Secret {name}")
        if found.namespace not in ("", "default"):  # an executor is given only the server, the CA and the token
            remedy = "remove namespace from its context, and name it in each manifest"
            raise Blocked("LoginInvalid", f"Secret {name} names a namespace, which a run would not use; {remedy}")
        return found

    async def _secret(self, run: AgentRun, name: str) -> dict[str, bytes]:
        if (secret := await self._client.get(resources.SECRETS, (run.key[0], name))) is None:
            raise missing("Secret", name)
        return secrets.decode(secret)
