"""A script that loads an inventory as ansible-playbook does, and runs no task: `ansible_listing.py FILE ARGUMENT...`.

It writes the hosts, after the limit, to FILE. The project's plugins and templates run here, so only a runner starts it.
"""

import json
import os
import re
import sys
from pathlib import Path
from typing import Any

from ansible import constants, context
from ansible.cli import CLI
from ansible.cli.playbook import PlaybookCLI
from ansible.errors import AnsibleError
from ansible.inventory.manager import InventoryManager
from ansible.module_utils.parsing.convert_bool import boolean
from ansible.plugins.loader import add_all_plugin_dirs
from ansible.template import Templar
from ansible.utils.collection_loader import AnsibleCollectionConfig
from ansible.vars.hostvars import HostVars

_MAX_HOSTS, _MAX_MEMBERSHIPS = 1000, 20_000
_PORTS = {"winrm": 5986, "psrp": 5986, "httpapi": 443, "netconf": 830}
_SSH_ARGUMENTS = re.compile(r"ansible_(ssh_args|ssh_common_args|(ssh|scp|sftp)_extra_args)")
_KEY_FILES = ("ansible_private_key_file", "ansible_ssh_private_key_file")
_HOST_KEY_CHECKING = ("ansible_ssh_host_key_checking", "ansible_host_key_checking")
_unparsed: list[Path] = []


def _noting_failures(parse: Any) -> Any:
    def parse_source(manager: Any, source: str, *arguments: Any, **options: Any) -> Any:
        if not (parsed := parse(manager, source, *arguments, **options)) and Path(source).is_file():
            _unparsed.append(Path(source))
        return parsed

    return parse_source


def _is_dynamic(source: Path) -> bool:
    """It may work elsewhere, so going on without it would leave hosts out. Ansible only warns, as of a stray file."""
    content = source.read_bytes()
    return content.startswith(b"#!") or re.search(rb"""(?m)^\W*plugin["']?\s*:""", content) is not None


class Lister(PlaybookCLI):  # type: ignore[misc]
    def listing(self) -> dict[str, Any]:
        CLI.run(self)
        beside = Path(context.CLIARGS["args"][0]).parent
        add_all_plugin_dirs(os.fsencode(beside))
        AnsibleCollectionConfig.playbook_paths = [os.fsencode(beside)]
        loader, inventory, manager = self._play_prereqs()
        if _unparsed and (lost := next(filter(_is_dynamic, _unparsed), None if inventory.hosts else _unparsed[0])):
            hint = ", and a dynamic inventory has no network here" if _is_dynamic(lost) else ""
            raise AnsibleError(f"{lost.name} could not be parsed; the output says why{hint}.")
        loader.set_basedir(str(beside))
        HostVars(inventory, manager, loader)
        if len(hosts := CLI.get_host_list(inventory, context.CLIARGS["subset"])) > _MAX_HOSTS:
            raise AnsibleError(f"It yields {len(hosts)} hosts, and a run takes {_MAX_HOSTS}; give a limit.")
        described = [_describe(host.name, Templar(loader, manager.get_vars(host=host))) for host in hosts]
        return {"hosts": described, "groups": _groups(hosts)}


def _describe(name: str, templar: Any) -> dict[str, Any]:
    variables = templar.available_variables

    def value(*names: str) -> str:
        """Ansible takes the last of the names that is set."""
        if (found := next((one for one in reversed(names) if one in variables), None)) is None:
            return ""
        try:
            return str(templar.template(variables[found]) or "")
        except AnsibleError as error:
            raise AnsibleError(f"{found} of {name} cannot be evaluated before a play: {error}") from None

    connection = (value("ansible_connection") or context.CLIARGS["connection"]).rpartition(".")[2]
    address = (value("ansible_host", f"ansible_{connection}_host") or name).rpartition("@")[2]  # ssh takes USER@HOST
    checking = next((variables[key] for key in _HOST_KEY_CHECKING if key in variables), None)
    port = value("ansible_port", f"ansible_{connection}_port") or str(constants.DEFAULT_REMOTE_PORT or "")
    return {
        "name": name,
        "address": None if connection == "local" or address == "localhost" else address,
        "port": port or _PORTS.get(connection, 22),
        "connection": connection,
        "ssh_arguments": {key: str(variables[key]) for key in variables if _SSH_ARGUMENTS.fullmatch(key)},
        "host_key_checking": None if checking is None else boolean(templar.template(checking), strict=False),
        "key_file": value(*_KEY_FILES),
    }


def _groups(hosts: list[Any]) -> dict[str, list[int]]:
    """The largest, as far as they fit a message to the hub. They only serve to suggest a short limit."""
    members: dict[str, list[int]] = {}
    for index, host in enumerate(hosts):
        for group in host.get_groups():
            members.setdefault(group.name, []).append(index)
    kept, room = {}, _MAX_MEMBERSHIPS
    for name, indexes in sorted(members.items(), key=lambda group: (-len(group[1]), group[0])):
        if (
            len(indexes) < len(hosts)
            and re.fullmatch(r"[-\w]+", name)
            and (room := room - len(indexes) - len(name)) > 0
        ):
            kept[name] = indexes
    return kept


def main(file: str, *arguments: str) -> None:
    InventoryManager.parse_source = _noting_failures(InventoryManager.parse_source)
    try:
        found = Lister(["ansible-playbook", *arguments]).listing()
    except AnsibleError as error:
        found = {"error": str(error)}
    Path(file).write_text(json.dumps(found), "utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
