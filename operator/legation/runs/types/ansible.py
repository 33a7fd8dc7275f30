"""Runs of a playbook against machines."""

import re
from typing import cast

from legation.admission.refusals import BadRequestError
from legation.api.base import Json
from legation.api.run import AgentRun, Ansible
from legation.errors import Stalled
from legation.hub.author import Author
from legation.hub.run_records import Cluster, RunRecord
from legation.protocol import work
from legation.protocol.work import Credentials, Inventory
from legation.reasons import Reason
from legation.runs import routing, secrets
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


class AnsibleRuns(RunType):
    def matches(self, run: AgentRun) -> bool:
        return run.spec.ansible is not None

    async def admit(self, author: Author, run: AgentRun) -> None:
        _check_groups(_section(run))

    def choose_agent(self, run: AgentRun) -> tuple[str | None, str]:
        ansible, ref = _section(run), run.spec.agent_host_ref
        routes = self._hub.cache.routes_in[run.key[0]]
        return ref.name if ref else routing.route(ansible.hosts, ansible.location, routes), routing.unrouted(
            ansible.hosts
        )

    async def book(self, run: AgentRun) -> Cluster | None:
        await self._credentials(run)
        return None

    async def job(self, run: AgentRun, record: RunRecord) -> tuple[Json, Credentials]:
        ansible = _section(run)
        shared = ansible.model_dump(include={"groups", "connection", "host_key_checking"})
        listed, port = record.listing.hosts if record.listing else None, ansible.port or _PORTS[ansible.connection]
        inventory = Inventory(**shared, hosts=ansible.hosts, port=port, source=ansible.inventory, listed=listed)
        login = Credentials() if record.stage == "inventory" else await self._credentials(run)
        return {"type": work.ANSIBLE, "inventory": inventory}, login

    async def _credentials(self, run: AgentRun) -> Credentials:
        if (ref := _section(run).credentials_secret_ref) is None:
            return Credentials()
        stored = await secrets.read(self._hub.client, run, ref.name)
        data = secrets.as_text(ref.name, {key: value for key, value in stored.items() if key in _FIELDS})
        if run.spec.has_inventory:  # which may have its own users and passwords
            if not data:
                raise Stalled(Reason.SECRET_INVALID, f"Secret {ref.name} has none of the keys {', '.join(_FIELDS)}")
        elif not data.get("username") or not (data.get("ssh-privatekey") or data.get("password")):
            raise Stalled(Reason.SECRET_INVALID, f"Secret {ref.name} needs username, and ssh-privatekey or password")
        return Credentials.model_validate({_FIELDS[key]: value.rstrip("\r\n") for key, value in data.items()})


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
