"""The run's login, as the files and options that SSH and WinRM take."""

import subprocess
from pathlib import Path

from legation.runner.plan import Machines, RunError


def _tidy(text: str) -> str:
    """Undoes what editors do: a byte order mark, CRLF, indentation, no final newline."""
    return "".join(f"{line.strip()}\n" for line in text.lstrip("\ufeff").strip().splitlines())


def save(path: Path, text: str) -> str:
    path.touch(0o600)
    path.write_text(_tidy(text), "utf-8")
    return str(path)


def username(machines: Machines) -> str:
    name = _tidy(machines["username"]).strip()
    if machines["connection"] == "ssh" and ('"' in name or not name.isprintable()):
        raise RunError("The Secret's username holds a quote or a control character, which SSH cannot take.")
    return name


def ssh_options(machines: Machines, known_hosts: str) -> list[str]:
    checking = machines["host_key_checking"]
    options = {
        "StrictHostKeyChecking": "yes" if checking else "no",
        "UserKnownHostsFile": f'"{known_hosts}"' if checking else "/dev/null",
        "GlobalKnownHostsFile": "/dev/null",
        "IdentitiesOnly": "yes",
        "ControlMaster": "auto",
        "ControlPersist": "60s",
        "ServerAliveInterval": "30",
    }
    if not machines["private_key"]:
        options["IdentityFile"] = "none"  # and not the keys of whoever runs the agent
    return [part for name, value in options.items() for part in ("-o", f"{name}={value}")]


def known_keys(name: str, known_hosts: str) -> list[str]:
    """Its lines, whether or not they are hashed."""
    done = subprocess.run(["ssh-keygen", "-F", name.lower(), "-f", known_hosts], capture_output=True, check=False)
    return [line for line in done.stdout.decode().splitlines() if not line.startswith("#")]


def winrm_trust(machines: Machines, folder: Path) -> dict[str, str]:
    return {
        "ansible_winrm_server_cert_validation": "validate" if machines["host_key_checking"] else "ignore",
        **({"ansible_winrm_ca_trust_path": save(folder / "ca.crt", machines["ca"])} if machines["ca"] else {}),
    }
