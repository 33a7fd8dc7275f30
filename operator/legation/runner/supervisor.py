"""Does the work in a child, and leaves neither a process nor a file behind, whether it ends or the agent does."""

import contextlib
import ctypes
import json
import os
import re
import select
import shutil
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from legation.runner.plan import Plan, Report, RunError

Work = Callable[[Plan, Path], Report]
_PR_SET_CHILD_SUBREAPER = 36
_SHARED_PASSWORD = "_ANSIBLE_SSH_ASKPASS_SHM"  # names the shared memory in which Ansible hands ssh a password


def supervise(work: Work, folder: Path) -> Report:
    if sys.platform == "linux":  # Ansible's workers and ssh leave the process group, but cannot leave this
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        if not (line := sys.stdin.buffer.readline()).endswith(b"\n"):
            raise RunError("The runner got no plan.")
        answers, answer = os.pipe()
        if (child := os.fork()) == 0:
            _child(work, json.loads(line), folder, answer)
        os.close(answer)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, _interrupted)
        if answers not in select.select([answers, sys.stdin], [], [])[0]:
            raise RunError("The agent stopped the runner.")
        with os.fdopen(answers, "rb") as pipe:
            said = pipe.read()
        if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
            raise RunError(f"The runner ended with status {status}; it may have run out of memory.")
        report: Report = json.loads(said)
        return report
    finally:
        if os.getpid() != 1:  # a container's processes and files end with it
            if _has_children():
                kill_descendants(os.getpid())
            remove(folder)


def _interrupted(number: int, _frame: object) -> NoReturn:
    signal.signal(number, signal.SIG_IGN)
    raise RunError(f"The runner got {signal.Signals(number).name}.")


def _child(work: Work, plan: Plan, folder: Path, answer: int) -> NoReturn:
    status = 1
    try:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(1, 2)
        os.set_blocking(1, True)  # or Ansible refuses to start
        try:
            report = work(plan, folder)
        except RunError as stop:
            report = stop.report
        except Exception as error:
            report = RunError(f"The runner failed: {type(error).__name__}: {error}").report
        with os.fdopen(answer, "w") as pipe:
            json.dump(report, pipe)
        status = 0
    finally:
        os._exit(status)


def _has_children() -> bool:
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        return False
    return True


def kill_descendants(pid: int) -> None:
    import psutil

    stopped: set[psutil.Process] = set()
    # All are stopped before any is killed, so that none can start another or slip out of the tree.
    with contextlib.suppress(psutil.NoSuchProcess):
        while found := set(psutil.Process(pid).children(recursive=True)) - stopped:
            stopped |= found
            for process in found:
                with contextlib.suppress(psutil.Error):
                    process.suspend()
    for process in stopped:
        with contextlib.suppress(psutil.Error, OSError):
            if re.fullmatch(r"psm_\w+", name := process.environ().get(_SHARED_PASSWORD, "")):
                Path("/dev/shm", name).unlink()
        with contextlib.suppress(psutil.Error):
            process.kill()


def remove(folder: Path) -> None:
    """Even if a playbook made a part of it read-only."""
    shutil.rmtree(folder, ignore_errors=True)
    with contextlib.suppress(OSError):
        folder.chmod(0o700)
        for parent, names, _ in os.walk(folder):
            for name in names:
                if not (inner := Path(parent, name)).is_symlink():
                    inner.chmod(0o700)
        shutil.rmtree(folder)
