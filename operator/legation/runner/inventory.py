"""Turns the machines and their credentials into an inventory, with the files that it names."""

import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any

from legation.runner.plan import Machines, RunError

_WINRM_HTTP = 5985


def build(machines: Machines | None, folder: Path) -> dict[str, Any]:
    if machines is None:
        local = {"ansible_connection": "local", "ansible_python_interpreter": sys.executable}
        return {"all": {"hosts": {"localhost": local}}}
    hosts = {host: {"ansible_host": address} for host, address in machines["addresses"].items()}
    shared = {
        "ansible_port": machines["port"],
        "ansible_user": _tidy(machines["username"]).strip(),
        "ansible_password": machines["password"],
        "ansible_become_password": machines["become_password"],
        **(_winrm if machines["connection"] == "winrm" else _ssh)(machines, hosts, folder),
    }
    groups = {name: {"hosts": dict.fromkeys(members)} for name, members in machines["groups"].items() if name != "all"}
    given = {name: value for name, value in shared.items() if value}
    return {"all": {"hosts": hosts, "vars": given, "children": groups}}


def _tidy(text: str) -> str:
    """Undoes what editors do: a byte order mark, CRLF, indentation, no final newline."""
    return "".join(f"{line.strip()}\n" for line in text.lstrip("\ufeff").strip().splitlines())


def _save(path: Path, text: str) -> str:
    path.touch(0o600)
    path.write_text(_tidy(text), "utf-8")
    return str(path)


def _ssh(machines: Machines, hosts: dict[str, dict[str, str]], folder: Path) -> dict[str, str]:
    if '"' in machines["username"] or not _tidy(machines["username"]).strip().isprintable():
        raise RunError("The Secret's username holds a quote or a control character, which SSH cannot take.")
    checking, known = machines["host_key_checking"], _save(folder / "known_hosts", machines["known_hosts"])
    options = {
        "StrictHostKeyChecking": "yes" if checking else "no",
        "UserKnownHostsFile": f'"{known}"' if checking else "/dev/null",
        "GlobalKnownHostsFile": "/dev/null",
        "IdentitiesOnly": "yes",
        "ControlMaster": "auto",
        "ControlPersist": "60s",
        "ServerAliveInterval": "30",
    }
    if not machines["private_key"]:
        options["IdentityFile"] = "none"  # and not the keys of whoever runs the agent
    for host, variables in hosts.items():
        if checking and host != variables["ansible_host"] and (alias := _known_as(host, machines["port"], known)):
            variables["ansible_ssh_extra_args"] = shlex.join(["-o", f"HostKeyAlias={alias}"])
    flags = [part for name, value in options.items() for part in ("-o", f"{name}={value}")]
    return {
        "ansible_ssh_args": shlex.join(["-C", "-F", "/dev/null", *flags]),
        "ansible_ssh_private_key_file": machines["private_key"] and _save(folder / "key", machines["private_key"]),
    }


def _known_as(host: str, port: int, known_hosts: str) -> str | None:
    """ssh is given the address, so it must be told if known_hosts has the name."""
    for name in (f"[{host}]:{port}".lower(), host.lower()):
        if subprocess.run(["ssh-keygen", "-F", name, "-f", known_hosts], capture_output=True, check=False).stdout:
            return name
    return None


def _winrm(machines: Machines, hosts: dict[str, dict[str, str]], folder: Path) -> dict[str, str]:
    return {
        "ansible_connection": "winrm",
        "ansible_winrm_transport": "ntlm",  # which encrypts its messages over HTTP too
        "ansible_winrm_scheme": "http" if machines["port"] == _WINRM_HTTP else "https",
        "ansible_winrm_server_cert_validation": "validate" if machines["host_key_checking"] else "ignore",
        "ansible_winrm_ca_trust_path": machines["ca"] and _save(folder / "ca.crt", machines["ca"]),
    }
