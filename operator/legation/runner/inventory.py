"""Turns the hosts that a run lists, and their login, into an inventory with the files that it names."""

import shlex
import sys
from pathlib import Path
from typing import Any

from legation.runner import login
from legation.runner.plan import Machines

_WINRM_HTTP = 5985


def build(machines: Machines | None, folder: Path) -> dict[str, Any]:
    if machines is None:
        local = {"ansible_connection": "local", "ansible_python_interpreter": sys.executable}
        return {"all": {"hosts": {"localhost": local}}}
    hosts = {host: {"ansible_host": address} for host, address in machines["addresses"].items()}
    shared = {
        "ansible_port": machines["port"],
        "ansible_user": login.username(machines),
        "ansible_password": machines["password"],
        "ansible_become_password": machines["become_password"],
        **(_winrm(machines, folder) if machines["connection"] == "winrm" else _ssh(machines, hosts, folder)),
    }
    groups = {name: {"hosts": dict.fromkeys(members)} for name, members in machines["groups"].items() if name != "all"}
    given = {name: value for name, value in shared.items() if value}
    return {"all": {"hosts": hosts, "vars": given, "children": groups}}


def _ssh(machines: Machines, hosts: dict[str, dict[str, str]], folder: Path) -> dict[str, str]:
    checking, known = machines["host_key_checking"], login.save(folder / "known_hosts", machines["known_hosts"])
    for host, variables in hosts.items():
        if checking and host != variables["ansible_host"] and (alias := _known_as(host, machines["port"], known)):
            variables["ansible_ssh_extra_args"] = shlex.join(["-o", f"HostKeyAlias={alias}"])
    return {
        "ansible_ssh_args": shlex.join(["-C", "-F", "/dev/null", *login.ssh_options(machines, known)]),
        "ansible_ssh_private_key_file": machines["private_key"] and login.save(folder / "key", machines["private_key"]),
    }


def _known_as(host: str, port: int, known_hosts: str) -> str | None:
    """ssh is given the address, so it must be told if known_hosts has the name."""
    return next((name.lower() for name in (f"[{host}]:{port}", host) if login.known_keys(name, known_hosts)), None)


def _winrm(machines: Machines, folder: Path) -> dict[str, str]:
    return {
        "ansible_connection": "winrm",
        "ansible_winrm_transport": "ntlm",  # which encrypts its messages over HTTP too
        "ansible_winrm_scheme": "http" if machines["port"] == _WINRM_HTTP else "https",
        **login.winrm_trust(machines, folder),
    }
