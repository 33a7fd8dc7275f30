"""Runs a playbook with ansible-runner."""

import base64
import json
import os
import shlex
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import yaml

from legation.reasons import Reason
from legation.runner import content, inventory
from legation.runner.plan import Playbook, Report, RunError
from legation.runner.project_inventory import COLLECTIONS, ProjectInventory, find_config

_UNKNOWN_KEY = (
    "its host key is unknown or has changed; put the right one in the Secret's known_hosts, or set hostKeyChecking: "
    "false."
)
# With a password, Ansible counts it as a failed task, in the second words.
_UNKNOWN_KEY_SIGNS = ("Host key verification failed", "not possible because Host Key checking is enabled")


def run(playbook: Playbook, folder: Path) -> Report:
    machines = playbook["machines"]
    needed = ["ansible", "ansible_runner", *(["winrm"] if machines and machines["connection"] == "winrm" else [])]
    if not all(map(find_spec, needed)):
        raise RunError("This needs the extra ansible: install legation[ansible].", Reason.MISSING_EXTRA)
    from ansible_runner import Runner, RunnerConfig

    content.unpack(base64.b64decode(playbook["content"]), project := folder / "project")
    path = project / playbook["path"]
    if not (path.is_file() and path.resolve().is_relative_to(project.resolve())):
        raise RunError(f"There is no playbook {playbook['path']} among the run's files.", Reason.PLAYBOOK_FAILED)
    own, settings = inventory.build(machines, folder), find_config(project, path)
    named = ProjectInventory.named_by(settings, project, folder) if settings else None
    flags = [*_variables(playbook, folder), *(["--check"] if playbook["check"] else [])]
    environment = _environment(folder, project, checking=not machines or machines["host_key_checking"])
    if settings:
        environment["ANSIBLE_CONFIG"] = str(settings)
    if named:
        sources = named.prepare(own, path)
        flags.append(f"--limit=@{named.limit}")
        environment |= named.environment()
    else:
        sources = [str(folder / "inventory.yml")]
        _write_as_text(Path(sources[0]), own)
    config = RunnerConfig(
        str(folder),
        playbook=str(path),
        inventory=sources,
        cmdline=shlex.join(flags),
        envvars=environment,
        fact_cache_type="memory",
    )
    config.prepare()
    # With no terminal and no event stream, output flows as it is written, nothing is polled, and no prompt can hang.
    callbacks = str(Path(__file__).with_name("callbacks"))
    config.env.update(ANSIBLE_STDOUT_CALLBACK="default", ANSIBLE_CALLBACK_PLUGINS=callbacks)
    config.runner_mode, config.subprocess_timeout = "subprocess", None
    config.input_fd, config.output_fd, config.error_fd = subprocess.DEVNULL, sys.stdout, sys.stdout
    status = Runner(config).run()[1]
    return _report(status, folder / "recap.json", named.hosts() if named else list(own["all"]["hosts"]))


def _variables(playbook: Playbook, folder: Path) -> list[str]:
    """Flags for Ansible, under which the later file wins."""
    files = [folder / "extra-vars-text.yml"]
    _write_as_text(files[0], playbook["extra_vars"])
    if evaluated := playbook.get("extra_vars_yaml"):
        files.append(folder / "extra-vars.yml")
        files[1].touch(0o600)
        files[1].write_text(evaluated, "utf-8")
    return [f"--extra-vars=@{file}" for file in files]


def _write_as_text(path: Path, value: dict[str, Any]) -> None:
    """Ansible evaluates no template anywhere below the tag."""
    path.touch(0o600)
    path.write_text(f"--- !unsafe\n{yaml.safe_dump(value, sort_keys=False)}", "utf-8")


def _environment(folder: Path, project: Path, *, checking: bool) -> dict[str, str]:
    def search(kind: str) -> str:
        return f"{project}/.legation/{kind}:{project}/{kind}:/usr/share/ansible/{kind}"

    # Ansible would take the newest Python that pyenv or asdf has a shim for, and such a shim only fails.
    programs = [entry for entry in os.get_exec_path() if Path(entry).name != "shims"]
    return {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), *programs]),
        "PYTHONPATH": str(Path(__file__).with_name("python_path")),
        "PYTHONWARNINGS": "ignore:DSA is deprecated",  # which ansible-core 2.19 would say at every start
        "PYTHONUNBUFFERED": "1",
        "LEGATION_RECAP": str(folder / "recap.json"),
        "ANSIBLE_COLLECTIONS_PATH": f"{COLLECTIONS}:{search('collections')}",
        "ANSIBLE_ROLES_PATH": search("roles"),
        "ANSIBLE_HOST_KEY_CHECKING": str(checking),
        "ANSIBLE_INVENTORY_ENABLED": "yaml",
        "ANSIBLE_INVENTORY_UNPARSED_FAILED": "True",
        "ANSIBLE_LOCAL_TEMP": str(folder / "tmp"),
        "ANSIBLE_SSH_CONTROL_PATH_DIR": str(folder / "cp"),  # short, as a socket's path must be
        "ANSIBLE_NOCOLOR": "True",
        "ANSIBLE_NOCOWS": "True",
    }


def _report(status: int, file: Path, own_hosts: list[str]) -> Report:
    if not file.exists():
        if status == 0:
            return Report(reason=Reason.SUCCEEDED, message="The playbook succeeded.")
        raise RunError(
            f"ansible-playbook ended with status {status}; the run's output says why.", Reason.PLAYBOOK_FAILED
        )
    noted = json.loads(file.read_bytes())
    recap = noted["recap"]
    if status == 0:
        return _without_failure(recap, noted["unmatched"], own_hosts)
    for count, reason, verb in (
        ("failed", Reason.PLAYBOOK_FAILED, "failed"),
        ("unreachable", Reason.HOSTS_UNREACHABLE, "could not be reached"),
    ):
        if hosts := [entry["host"] for entry in recap if entry[count]]:
            why = noted[count].get(hosts[0], "")
            if any(sign in why for sign in _UNKNOWN_KEY_SIGNS):
                reason, why = Reason.HOSTS_UNREACHABLE, _UNKNOWN_KEY
            message = f"{len(hosts)} of {len(recap)} hosts {verb}. {hosts[0]}: {why}"
            return Report(reason=reason, message=message, recap=recap)
    return Report(reason=Reason.PLAYBOOK_FAILED, message=f"ansible-playbook ended with status {status}.", recap=recap)


def _without_failure(recap: list[dict[str, Any]], unmatched: list[str], own_hosts: list[str]) -> Report:
    """Ansible exits with 0 whether or not a play matched. A play that ran only on the runner does not hide that."""
    idle = sorted(set(own_hosts) - {entry["host"] for entry in recap})
    if unmatched and len(idle) == len(own_hosts):
        message = (
            f"No task ran on the run's hosts, since none of them matches `hosts: {unmatched[0]}`. Put them in that "
            "group, by the run's groups or in the project's inventory, or correct the play."
        )
        return Report(reason=Reason.NO_HOSTS_MATCHED, message=message, recap=recap)
    message = "The playbook succeeded." if recap else "The playbook ran no task on any host."
    if recap and idle:
        message += f" It ran no task on {len(idle)} of the run's {len(own_hosts)} hosts: {', '.join(idle)}."
    return Report(reason=Reason.SUCCEEDED, message=message, recap=recap)
