"""Runs the commands that the agent built, in order, until one fails."""

import os
import re
import subprocess
from pathlib import Path

from legation.reasons import Reason
from legation.runner.plan import Command, Report, RunError

_MAX_COMPLAINT = 256 * 1024


def run(commands: list[Command], folder: Path) -> Report:
    (empty := folder / "empty").mkdir()  # where no chart's name is a local path
    for command in commands:
        _show(f"==> {command['heading']}\n".encode())
        status, complaint = _call(command["arguments"], empty)
        if status and not _is_harmless(complaint, command.get("harmless")):
            errors = re.search(r"^error\b.*", complaint, re.IGNORECASE | re.MULTILINE | re.DOTALL)
            why = errors[0] if errors else complaint or f"status {status}"
            raise RunError(f"{command['heading']} failed: {why}", Reason.STEP_FAILED)
    return Report(reason=Reason.SUCCEEDED, message=f"{len(commands)} of {len(commands)} steps succeeded.")


def _show(data: bytes) -> None:
    while data:
        data = data[os.write(1, data) :]


def _call(arguments: list[str], folder: Path) -> tuple[int, str]:
    try:
        process = subprocess.Popen(arguments, cwd=folder, stderr=subprocess.PIPE, bufsize=0)
    except FileNotFoundError:
        raise RunError(f"{arguments[0]} is not on the runner's PATH; use the image legation-kubernetes.") from None
    complaint = b""
    with process:
        assert process.stderr
        while data := process.stderr.read(65536):
            _show(data)
            if len(complaint) < _MAX_COMPLAINT:
                complaint += data
    return process.returncode, complaint.decode(errors="replace").strip()


def _is_harmless(complaint: str, pattern: str | None) -> bool:
    if not (pattern and 0 < len(complaint) < _MAX_COMPLAINT - 1):
        return False
    return all(re.fullmatch(pattern, line) for line in complaint.splitlines())
