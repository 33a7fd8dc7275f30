"""An Ansible inventory plugin. As the last source, it finds the run's hosts in the project's own inventory.

The other hosts stay there, as under `--limit`, so that `groups` and `hostvars` are whole. Nothing connects to them.
"""

import contextlib
import ipaddress
import json
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ansible.errors import AnsibleError
from ansible.inventory.helpers import get_group_vars, sort_groups
from ansible.inventory.manager import split_host_pattern
from ansible.plugins.inventory import BaseInventoryPlugin
from ansible.template import Templar
from ansible.vars.plugins import get_vars_from_inventory_sources

DOCUMENTATION = """
name: run_hosts
short_description: Finds a run's hosts in the project's inventory
description: Reads the file that Legation's runner writes.
"""

# Ansible takes the last of these names that is set, so the project could outrank the run under another name.
_OTHER_NAMES = {
    "ansible_host": ("ansible_ssh_host", "ansible_winrm_host"),
    "ansible_port": ("ansible_ssh_port", "ansible_winrm_port"),
    "ansible_user": ("ansible_ssh_user", "ansible_winrm_user"),
    "ansible_password": ("ansible_ssh_pass", "ansible_ssh_password", "ansible_winrm_pass", "ansible_winrm_password"),
    "ansible_become_password": ("ansible_become_pass", "ansible_sudo_pass", "ansible_su_pass", "ansible_runas_pass"),
}
# These can name a jump host, or another address than the one that was checked.
_SSH_ARGUMENTS = (
    "ansible_ssh_common_args",
    "ansible_ssh_extra_args",
    "ansible_scp_extra_args",
    "ansible_sftp_extra_args",
)
_IMPLICIT_GROUPS = {"all", "ungrouped"}
_ELSEWHERE = {"ansible_connection": "legation.runner.refused"}


class AmbiguousHostError(Exception):
    """It cannot be told which variables are those of one of the run's hosts."""


@dataclass(frozen=True)
class Listed:
    """A host of the project's inventory."""

    name: str
    address: str
    port: str
    is_local: bool
    variables: dict[str, Any]


class InventoryModule(BaseInventoryPlugin):  # type: ignore[misc]
    NAME = "legation.runner.run_hosts"

    def verify_file(self, path: str) -> bool:
        return path.endswith(".run-hosts")

    def parse(self, inventory: Any, loader: Any, path: str, cache: bool = True) -> None:
        super().parse(inventory, loader, path, cache)
        given = json.loads(Path(path).read_bytes())
        inventory.reconcile_inventory()
        self._places = given["places"]
        listed = [self._describe(host) for host in inventory.hosts.values()]
        try:
            chosen = self._choose(given["inventory"]["all"], listed)
        except AmbiguousHostError as error:
            Path(given["problem"]).write_text(str(error), "utf-8")
            raise AnsibleError(str(error)) from None
        self._shut_out(others := [entry for entry in listed if entry.name not in chosen])
        patterns = [*sorted(chosen), "localhost"]
        if given["pattern"]:
            patterns = split_host_pattern(given["pattern"])
            patterns += [f"!{entry.name}" for entry in others if entry.name != "localhost"]
        Path(given["limit"]).write_text("\n".join(patterns), "utf-8")

    def _describe(self, host: Any) -> Listed:
        """With Ansible's precedence. Its VariableManager does not exist until every source has been read."""
        groups = sort_groups(host.get_groups())
        everyone, others = [self.inventory.groups["all"]], [group for group in groups if group.name != "all"]

        def from_files(entities: list[Any]) -> dict[str, Any]:
            found: dict[str, Any] = {}
            for stage in ("inventory", "task"):  # the project says at which of them its files are read
                with contextlib.suppress(AnsibleError):  # Ansible reports it itself, if the run needs that file
                    found |= get_vars_from_inventory_sources(self.loader, self._places, entities, stage)
            return found

        variables = get_group_vars(groups) | from_files(everyone) | from_files(others)
        variables |= host.get_vars() | from_files([host])

        def value(name: str) -> str:
            found = [variables[other] for other in (name, *_OTHER_NAMES.get(name, ())) if other in variables]
            with contextlib.suppress(AnsibleError):
                return str(Templar(self.loader, variables).template(found[-1]) or "") if found else ""
            return "?"

        address = _normal(value("ansible_host") or host.name)
        is_local = value("ansible_connection").removeprefix("ansible.builtin.") == "local"
        return Listed(host.name, address, value("ansible_port"), is_local, variables)

    def _choose(self, run: dict[str, Any], listed: list[Listed]) -> set[str]:
        """The names under which the run's hosts are played."""
        shared, groups = run.get("vars", {}), run.get("children", {})
        matches = _match(run["hosts"], str(shared.get("ansible_port", "")), listed)
        chosen = {entry.name for entries in matches.values() for entry in entries}
        unresolved = [entry for entry in listed if entry.name not in chosen and _is_known_only_by_name(entry)]
        populated = {name for name, group in self.inventory.groups.items() if group.get_hosts()} - _IMPLICIT_GROUPS
        replaced: set[str] = set()
        for host, own in run["hosts"].items():
            memberships = [name for name, group in groups.items() if host in group["hosts"]]
            if not matches[host] and "ansible_host" in own:  # Kubernetes work has only localhost, and no address
                if unresolved and not populated.intersection(memberships):
                    raise AmbiguousHostError(
                        f"The project's inventory does not list {host}, which may be one of the hosts that it knows "
                        f"only by name, such as {unresolved[0].name}. Give that host its address in ansible_host, name "
                        "it in the run as the inventory does, or have the run put it in one of the inventory's groups."
                    )
                self.display.warning(f"The project's inventory does not list {host}.")
            for name in [entry.name for entry in matches[host]] or [host]:
                if name not in self.inventory.hosts:
                    chosen.add(self.inventory.add_host(name, "all"))
                for group in memberships:
                    self.inventory.add_host(name, self.inventory.add_group(group))
                variables = self._describe(self.inventory.hosts[name]).variables
                self.inventory.hosts[name].legation_variables = fixed = _fixed(shared | own, variables)
                replaced |= {key for key, value in fixed.items() if str(variables.get(key, value)) != str(value)}
        if replaced:
            self.display.warning(f"The run's own connection replaces the project's {', '.join(sorted(replaced))}.")
        return chosen

    def _shut_out(self, others: list[Listed]) -> None:
        for entry in others:
            host = self.inventory.hosts[entry.name]
            if entry.name == "localhost":
                self._make_implicit(host, entry.variables)
                continue
            if not entry.is_local:
                host.legation_variables = _ELSEWHERE
            if self.inventory.localhost is host:  # Ansible takes 127.0.0.1 for it too
                self.inventory.localhost = None

    def _make_implicit(self, localhost: Any, variables: dict[str, Any]) -> None:
        """Plays and tasks may name the runner itself, which keeps its variables, but no group leads to it."""
        groups = list(localhost.get_groups())
        self.inventory.remove_host(localhost)
        localhost.groups = groups
        localhost.legation_variables = {"ansible_connection": "local"}
        if "ansible_python_interpreter" not in variables:
            localhost.set_variable("ansible_python_interpreter", sys.executable)
        self.inventory.localhost = localhost


def _match(hosts: dict[str, dict[str, str]], port: str, listed: list[Listed]) -> dict[str, list[Listed]]:
    """A machine may be listed under several names. Each of those stands for at most one of the run's hosts."""
    names = {_normal(host) for host in hosts}
    by_name, by_address = defaultdict(list), defaultdict(list)
    for entry in listed:
        if (name := _normal(entry.name)) in names:
            by_name[name].append(entry)
        else:
            by_address[entry.address].append(entry)
    matches = {host: by_name.pop(_normal(host), []) for host in hosts}
    aliases = {host: by_address.pop(_normal(host), []) for host in hosts}
    for host, own in hosts.items():
        if not (matches[host] or aliases[host]):
            aliases[host] = by_address.pop(own.get("ansible_host", ""), [])
        # Behind a forwarded port, the same address is another machine.
        on_port = [entry for entry in aliases[host] if entry.port in ("", port)]
        if not (matches[host] or on_port) and len(aliases[host]) > 1:
            raise AmbiguousHostError(
                f"The project's inventory has {aliases[host][0].name} and {aliases[host][1].name} at {host}, and "
                f"neither on port {port}. Set the run's port to that of the one that you mean."
            )
        matches[host] = [*matches[host], *on_port] or aliases[host]
    return matches


def _fixed(connection: dict[str, Any], variables: dict[str, Any]) -> dict[str, Any]:
    """The variables that the run decides, under each name that the project has for them."""
    fixed = {name: "" for name in _SSH_ARGUMENTS if name in variables} | connection
    for name, others in _OTHER_NAMES.items():
        fixed |= {other: connection[name] for other in others if name in connection and other in variables}
    return fixed


def _normal(address: str) -> str:
    try:
        return str(ipaddress.ip_address(address))
    except ValueError:
        return address.lower().removesuffix(".")


def _is_known_only_by_name(entry: Listed) -> bool:
    """The runner has no DNS with which to tell its address."""
    try:
        ipaddress.ip_address(entry.address)
    except ValueError:
        return not entry.is_local and entry.name != "localhost"
    return False
