"""Runs the sandbox's programs without blocking the stand-in."""

import asyncio
import ctypes
import signal
import sys
from collections.abc import Mapping
from functools import partial
from subprocess import PIPE

from legation.errors import Failure
from legation.sandbox import programs
from legation.sandbox.pod import inherited_env

_SET_PARENT_DEATH_SIGNAL = 1
# Helm may wait for minutes, and must not go on writing to the cluster after the stand-in was killed.
_END_WITH_PARENT = (
    partial(ctypes.CDLL(None).prctl, _SET_PARENT_DEATH_SIGNAL, int(signal.SIGKILL)) if sys.platform == "linux" else None
)


async def run(program: str, *arguments: str, env: Mapping[str, str], stdin: bytes = b"") -> bytes:
    """The program's output. If it fails, the error is its own complaint, without the log lines before it."""
    process = await asyncio.create_subprocess_exec(
        programs.ensure() / program,
        *arguments,
        env={**inherited_env(), **env},
        stdin=PIPE,
        stdout=PIPE,
        stderr=PIPE,
        preexec_fn=_END_WITH_PARENT,
    )
    try:
        output, errors = await process.communicate(stdin)
    except asyncio.CancelledError:
        process.kill()
        raise
    if process.returncode != 0:
        raise Failure(f"\n{errors.decode(errors='replace')}".split("\nError: ", 1)[-1].strip())
    return output
