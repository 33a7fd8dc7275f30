"""The runner as a child process, where there is no container engine, as in the hub's worker.

Nothing here confines its network.
"""

import asyncio
import contextlib
import os
import signal
import sys
import tempfile
from asyncio.subprocess import PIPE, Process
from pathlib import Path
from typing import Self

from legation import net
from legation.agent.execution.engine import READ_SIZE, Launch, Sink, uninterrupted
from legation.runner import supervisor

_PROXY = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
_PASSED_ON = ("PATH", *_PROXY, *map(str.lower, _PROXY), "SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE")
_GRACE = 3


class ProcessEngine:
    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *details: object) -> None:
        pass

    async def check(self) -> None:
        pass

    async def run(self, launch: Launch, stdout: Sink, stderr: Sink) -> None:
        folder = Path(tempfile.mkdtemp(prefix="legation-run-"))
        try:
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", "legation.runner", "--in", folder),
                stdin=PIPE,
                stdout=PIPE,
                stderr=PIPE,
                cwd=folder,
                env=_environment(),
                start_new_session=True,
            )
            assert process.stdin and process.stdout and process.stderr
            output = asyncio.create_task(_copy(process.stdout, stdout))
            report = asyncio.create_task(_copy(process.stderr, stderr))
            try:
                process.stdin.write(launch.plan)  # and it stays open: the runner stops when it closes, as when we die
                await asyncio.wait([output, report], return_when=asyncio.FIRST_COMPLETED)
            finally:
                await uninterrupted(_stop(process, [output, report]))
        finally:
            supervisor.remove(folder)


def _environment() -> dict[str, str]:
    passed = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    return passed | {name: net.without_wildcards(value) for name, value in passed.items() if name.lower() == "no_proxy"}


async def _copy(stream: asyncio.StreamReader, sink: Sink) -> None:
    while data := await stream.read(READ_SIZE):
        sink(data)


async def _stop(process: Process, copies: list[asyncio.Task[None]]) -> None:
    assert process.stdin
    if not process.stdin.is_closing():
        process.stdin.transport.abort()
    ending = asyncio.create_task(process.wait())
    _, late = await asyncio.wait([ending, *copies], timeout=_GRACE)
    if late:
        if process.returncode is None:
            supervisor.kill_descendants(process.pid)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        await asyncio.wait(late, timeout=1)
        for task in late:
            task.cancel()
    for copy in copies:
        if copy not in late:
            copy.result()
