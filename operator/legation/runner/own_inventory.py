"""A run whose hosts are those of the project's inventory.

The inventory applies as it is, and the run's login stands where ansible-playbook's flags would: a host's variables win
over it. What keeps SSH to the addresses that were checked is a configuration file of ssh's, so `ansible_host` keeps
the project's value.
"""

import json
import os
import shlex
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

from legation.reasons import Reason
from legation.runner import config, login, sockets
from legation.runner.invocation import Invocation
from legation.runner.plan import Machines, Report, RunError, Source

Host = dict[str, Any]
"""As `ansible_listing` describes it."""


def select(call: Invocation, source: Source, machines: Machines, limit: str) -> None:
    """All that decides which hosts there are, and where."""
    project = call.config.project
    call.directory = call.config.file.parent if call.config.file else project
    if source["text"]:
        (call.folder / "inline").mkdir()
        call.sources = [call.save("inline/inventory", source["text"])]
    else:
        paths = [project / path for path in source["paths"]] or call.config.inventory
        require_in_tree(paths, project, "The run" if source["paths"] else "ansible.cfg")
        call.sources = list(map(str, paths))
    call.flags += [f"--limit={limit}"] if limit else []
    call.flags += ["--connection=winrm"] if machines["connection"] == "winrm" else []
    if machines["port"] != 22:
        call.environment["ANSIBLE_REMOTE_PORT"] = str(machines["port"])


def require_in_tree(sources: list[Path], project: Path, named_by: str) -> None:
    for source in sources:
        if not (source.exists() and source.resolve().is_relative_to(project.resolve())):
            shown = source.relative_to(project) if source.is_relative_to(project) else source
            message = f"{named_by} names the inventory {shown}, which is not among the run's files. Correct that."
            raise RunError(message, Reason.INVENTORY_INVALID)


def read(call: Invocation) -> Report:
    """For the hub, which routes the run by it. Nobody may have approved the project's code yet."""
    sockets.forbid()
    listing = _listing(call, quietly=False)
    return Report(reason=Reason.SUCCEEDED, message="The inventory was read.", listing=listing)


def connect(call: Invocation, machines: Machines, expected: dict[str, str | None]) -> None:
    hosts: list[Host] = _listing(call, quietly=True)["hosts"]
    if changed := {(host["name"], host["address"]) for host in hosts} ^ set(expected.items()):
        message = f"The inventory now yields other hosts than when the run was routed, such as {min(dict(changed))}."
        raise RunError(f"{message} Nothing was run; make another run.", Reason.INVENTORY_INVALID)
    if user := login.username(machines):
        call.environment["ANSIBLE_REMOTE_USER"] = user
    for flag, password in (("connection", machines["password"]), ("become", machines["become_password"])):
        if password:
            call.flags.append(f"--{flag}-password-file={call.save(f'{flag}-password', password)}")
    remote = [host for host in hosts if host["address"]]
    others = [host for host in remote if host["connection"] != "ssh"]
    call.add_text_vars(
        "connection", _ssh(call, machines, remote) | (login.winrm_trust(machines, call.folder) if others else {})
    )
    named = [host for host in others if machines["addresses"].get(host["address"], host["address"]) != host["address"]]
    if named:  # the runner has no DNS
        pinned = {host["name"]: {_address_variable(host): machines["addresses"][host["address"]]} for host in named}
        call.sources.append(call.save_as_text("addresses", {"all": {"hosts": pinned}}))
        call.environment["ANSIBLE_INVENTORY_ENABLED"] = ",".join(
            dict.fromkeys([*call.config.inventory_plugins, "yaml"])
        )
        config.say_overridden(f"the address of {named[0]['name']} and any like it", "the runner has no DNS")


def _address_variable(host: Host) -> str:
    return f"ansible_{host['connection']}_host" if host["connection"] in ("winrm", "psrp") else "ansible_host"


def _listing(call: Invocation, *, quietly: bool) -> dict[str, Any]:
    (file := call.folder / "listing.json").unlink(missing_ok=True)
    script, sources = Path(__file__).with_name("ansible_listing.py"), (f"--inventory={one}" for one in call.sources)
    command = [sys.executable, "-P", str(script), str(file), *sources, *call.flags, str(call.playbook)]
    pipes: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    done = subprocess.run(command, cwd=call.directory, env=os.environ | call.environment, check=False, **pipes)
    found: dict[str, Any] = json.loads(file.read_bytes()) if file.exists() else {"error": "The output says why."}
    if not quietly or "error" in found:
        print(done.stdout.decode(errors="replace"), end="", flush=True)
    if "error" in found:
        reason = Reason.NO_HOSTS_MATCHED if "no hosts to target" in found["error"] else Reason.INVENTORY_INVALID
        raise RunError(f"Ansible cannot use the inventory: {found['error']}", reason)
    return found


def _ssh(call: Invocation, machines: Machines, hosts: list[Host]) -> dict[str, str]:
    known, ports = login.save(call.folder / "known_hosts", machines["known_hosts"]), defaultdict(set)
    for host in hosts:
        ports[host["address"]].add(host["port"])
    lines = []
    for name, used in ports.items():
        address = machines["addresses"].get(name, "%h.does-not-resolve.invalid")
        lines += [f"Host {name}", f"HostName {address}"]
        if address != name and machines["host_key_checking"] and _learn_name(name, used, known):
            lines.append(f"HostKeyAlias {name.lower()}")
    key = login.save(call.folder / "key", machines["private_key"]) if machines["private_key"] else "none"
    if machines["private_key"]:  # for the plugins that do not start ssh with that file
        call.environment["ANSIBLE_PRIVATE_KEY_FILE"] = key
    if any(host["host_key_checking"] not in (None, machines["host_key_checking"]) for host in hosts):
        config.say_overridden("ansible_host_key_checking", config.HOST_KEYS)
    lines += ["Host *", "HostName %h.is-not-among-the-runs-hosts.invalid", f'IdentityFile "{key}"']
    own = ["-F", call.save("ssh_config", "".join(f"{line}\n" for line in lines)), *login.ssh_options(machines, known)]
    _check_key_files(call, hosts)
    return {"ansible_ssh_args": f"{shlex.join(own)} {call.config.ssh_args or '-C'}", **_without_detours(hosts)}


def _learn_name(name: str, ports: set[str], known_hosts: str) -> bool:
    """Whether known_hosts has the name. ssh looks an alias up without the port, so its keys are entered like that."""
    keys = [key for port in ports for key in login.known_keys(f"[{name}]:{port}", known_hosts)]
    with Path(known_hosts).open("a", encoding="utf-8") as file:
        for words in map(str.split, keys):
            place = int(words[0].startswith("@"))
            print(*words[:place], name.lower(), *words[place + 1 :], file=file)
    return bool(keys or login.known_keys(name, known_hosts))


def _check_key_files(call: Invocation, hosts: list[Host]) -> None:
    """ssh passes over a key file that is missing, and then tries the Secret's."""
    files = {call.directory / host["key_file"] for host in hosts if host["key_file"]}
    present = {
        file for file in files if file.is_file() and file.resolve().is_relative_to(call.config.project.resolve())
    }
    for file in present:
        file.chmod(0o600)
    if files - present:
        why = "that file is not in the project; the key comes from credentialsSecretRef"
        config.say_overridden("ansible_ssh_private_key_file", why)


def _without_detours(hosts: list[Host]) -> dict[str, str]:
    given: defaultdict[str, set[str]] = defaultdict(set)
    for host in hosts:
        for name, arguments in host["ssh_arguments"].items():
            given[name].add(arguments)
    if given.pop("ansible_ssh_args", None):
        config.say_overridden("ansible_ssh_args", "the run has its own; ansible_ssh_common_args adds to them")
    return {name: "" for name, values in given.items() if not config.keeps_ssh_arguments(name, " ".join(values))}
