"""Runs a playbook with ansible-runner."""

import base64
import contextlib
import shlex
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from legation.reasons import Reason
from legation.runner import content, listed_hosts, own_inventory, results
from legation.runner.config import Config
from legation.runner.invocation import Invocation
from legation.runner.plan import Playbook, Report, RunError


def run(playbook: Playbook, folder: Path) -> Report:
    machines, source = playbook["machines"], playbook.get("source")
    needed = ["ansible", "ansible_runner", *(["winrm"] if machines and machines["connection"] == "winrm" else [])]
    if not all(map(find_spec, needed)):
        raise RunError("This needs the extra ansible: install legation[ansible].", Reason.MISSING_EXTRA)
    content.unpack(base64.b64decode(playbook["content"]), project := folder / "project")
    path = project / playbook["path"]
    if not (path.is_file() and path.resolve().is_relative_to(project.resolve())):
        raise RunError(f"There is no playbook {playbook['path']} among the run's files.", Reason.PLAYBOOK_FAILED)
    checking, limit = not machines or machines["host_key_checking"], playbook.get("options", {}).get("limit", "")
    with contextlib.redirect_stdout(None if source and source["expected"] is None else sys.stdout):  # the play says it
        config = Config.adapt(
            project,
            path,
            checks_host_keys=checking,
            has_vault_secret=bool(playbook.get("vault_passwords")),
            has_inventory=source is not None,
        )
    call = Invocation.of(playbook, path, config, folder)
    call.environment |= {"ANSIBLE_HOST_KEY_CHECKING": str(checking), "LEGATION_RECAP": str(folder / "recap.json")}
    if source and machines:
        own_inventory.select(call, source, machines, limit)
        if source["expected"] is None:
            return own_inventory.read(call)
        own_inventory.connect(call, machines, source["expected"])
        status = _play(call)
    else:
        listed_hosts.select(call, machines, limit)
        status = _play(call)
        listed_hosts.check(call)
    return results.report(status, folder / "recap.json")


def _play(call: Invocation) -> int:
    from ansible_runner import Runner, RunnerConfig

    config = RunnerConfig(
        str(call.folder),
        project_dir=str(call.directory),
        playbook=str(call.playbook),
        inventory=call.sources or None,
        cmdline=shlex.join(call.flags),
        envvars=call.environment,
        fact_cache_type="memory",
    )
    config.prepare()
    # With no terminal and no event stream, output flows as it is written, nothing is polled, and no prompt can hang.
    config.env.update(call.environment)
    config.runner_mode, config.subprocess_timeout = "subprocess", None
    config.input_fd, config.output_fd, config.error_fd = subprocess.DEVNULL, sys.stdout, sys.stdout
    return int(Runner(config).run()[1])
