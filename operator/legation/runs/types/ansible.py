"""Runs of a playbook against machines."""

import re
from typing import cast

from legation.admission.refusals import BadRequestError, need_secret
from legation.api.base import Json
from legation.api.run import AgentRun, Ansible
from legation.errors import Stalled
from legation.hub.author import Author
from legation.hub.context import Hub
from legation.hub.run_records import Cluster, RunRecord
from legation.protocol import work
from legation.protocol.work import Credentials, Inventory
from legation.reasons import Reason
from legation.runs import routing
from legation.runs.types.base import RunType

_PORTS = {"ssh": 22, "winrm": 5986}
_FIELDS = {
    "username": "username",
    "ssh-privatekey": "private_key",
    "password": "password",
    "becomePassword": "become_password",
    "known_hosts": "known_hosts",
    "ca.crt": "ca",
}
_MAX_SIZE = 256 * 1024


class AnsibleRuns(RunType):
    def __init__(self, hub: Hub) -> None:
        super().__init__(hub)
        self._routes_in = hub.cache.routes.index(lambda route: route.metadata.namespace)

    def matches(self, run: AgentRun) -> bool:
        return run.spec.ansible is not None

    async def admit(self, author: Author, run: AgentRun) -> None:
        _check_groups(ansible := _section(run))
        await need_secret(author, "ansible.credentialsSecretRef", run.key[0], ansible.credentials_secret_ref)

    def choose_agent(self, run: AgentRun) -> tuple[str | None, str]:
        ansible, ref = _section(run), run.spec.agent_host_ref
        name = ref.name if ref else routing.route(ansible.hosts, ansible.location, self._routes_in[run.key[0]])
        return name, "No AgentRoute matches the hosts; add one, or give agentHostRef."

    async def book(self, run: AgentRun) -> Cluster | None:
        await self._credentials(run)
        return None

    async def job(self, run: AgentRun, record: RunRecord) -> tuple[Json, Credentials]:
        ansible = _section(run)
        shared = ansible.model_dump(include={"hosts", "groups", "connection", "host_key_checking"})
        inventory = Inventory(**shared, port=ansible.port or _PORTS[ansible.connection])
        return {"type": work.ANSIBLE, "inventory": inventory}, await self._credentials(run)

    async def _credentials(self, run: AgentRun) -> Credentials:
        if (ref := _section(run).credentials_secret_ref) is None:
            return Credentials()
        data = {key: value for key, value in (await self._secret(run, ref.name)).items() if key in _FIELDS}
        if not data.get("username") or not (data.get("ssh-privatekey") or data.get("password")):
            raise Stalled(Reason.SECRET_INVALID, f"Secret {ref.name} needs username, and ssh-privatekey or password")
        if sum(map(len, data.values())) > _MAX_SIZE:
            raise Stalled(Reason.SECRET_INVALID, f"Secret {ref.name} is over {_MAX_SIZE // 1024} KiB")
        try:
            # `--from-file` and `echo | base64` leave a line ending that is never part of the value.
            return Credentials(
                **{_FIELDS[key]: value.decode("utf-8-sig").rstrip("\r\n") for key, value in data.items()}
            )
        except UnicodeDecodeError:
            raise Stalled(Reason.SECRET_INVALID, f"Secret {ref.name} has a value that is not UTF-8 text") from None


def _section(run: AgentRun) -> Ansible:
    return cast(Ansible, run.spec.ansible)


def _check_groups(ansible: Ansible) -> None:
    for group, members in ansible.groups.items():
        if not re.fullmatch(r"[a-zA-Z_][a-zA-Z0-9_]{0,62}", group) or group in ("all", "ungrouped"):
            raise BadRequestError(
                f"the group {group[:80]!r} needs a name of letters, digits and underscores, and its own"
            )
        if strangers := set(members) - set(ansible.hosts):
            raise BadRequestError(f"the group {group} has {min(strangers)}, which ansible.hosts does not list")
