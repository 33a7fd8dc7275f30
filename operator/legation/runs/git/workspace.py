"""A scratch folder for one fetch, and the programs that run in it within limits."""

import asyncio
import base64
import contextlib
import os
import shutil
import signal
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from legation.errors import Stalled
from legation.protocol.masking import masked
from legation.reasons import Reason
from legation.runs.git import environment
from legation.runs.git.problems import too_large
from legation.runs.git.proxy import Proxy
from legation.runs.git.remote import Login, Origin

MAX_DISK = 256 << 20
_BLOCK = 4096
_WATCH = 0.2


class ProgramError(Exception):
    """A program failed. This is the end of what it said, on one line and with no secret."""


@dataclass(frozen=True, repr=False)
class Workspace:
    folder: Path
    proxy: Proxy
    env: Mapping[str, str]
    login: Login

    async def run(self, command: Sequence[str | Path], cwd: Path, env: Mapping[str, str] = {}) -> bytes:
        output, errors = self.folder / "stdout", self.folder / "stderr"
        with output.open("wb") as stdout, errors.open("wb") as stderr:
            process = await asyncio.create_subprocess_exec(
                *command,
                cwd=cwd,
                env={**self.env, **env},
                stdin=asyncio.subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )
        ended = asyncio.create_task(process.wait())
        try:
            while not (await asyncio.wait([ended], timeout=_WATCH))[0] and not self.proxy.problem:
                await self.check_disk()
        finally:
            if process.returncode != 0:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
            await asyncio.shield(ended)
        if self.proxy.problem:
            raise self.proxy.problem
        if process.returncode != 0:
            raise ProgramError(await asyncio.to_thread(self._complaint, errors) or f"exit status {process.returncode}")
        return await asyncio.to_thread(output.read_bytes)

    async def check_disk(self) -> None:
        if await asyncio.to_thread(_is_over, self.folder, MAX_DISK):
            raise too_large("What was fetched, once unpacked,", MAX_DISK)

    def _complaint(self, errors: Path) -> str:
        with errors.open("rb") as file:
            file.seek(max(0, errors.stat().st_size - 16384))
            text = file.read().decode(errors="replace").replace(str(self.folder), "")
        if password := self.login.password:  # a server may repeat what it was sent
            basic = base64.b64encode(f"{self.login.username}:{password}".encode()).decode()
            text = text.replace(basic, "[masked]").replace(password, "[masked]")
        return "".join(filter(str.isprintable, " ".join(masked(text).split())))[-600:]


@contextlib.asynccontextmanager
async def workspace(own: Origin, login: Login) -> AsyncIterator[Workspace]:
    for program, package in [("git", "git"), *([("ssh", "openssh-client")] if login.private_key else [])]:
        if shutil.which(program) is None:
            raise Stalled(Reason.MISSING_EXTRA, f"This needs {program} where the operator runs: install {package}.")
    folder, proxy = Path(tempfile.mkdtemp(prefix="git-")).resolve(), Proxy(own)
    try:
        async with proxy.serving():
            env = await asyncio.to_thread(environment.prepare, folder / "home", own, login, proxy.port)
            yield Workspace(folder, proxy, env, login)
    finally:
        await asyncio.shield(asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True))


def _is_over(folder: Path, limit: int) -> bool:
    """Every entry counts as a block more than its size, which bounds their number too."""
    used, pending = 0, [str(folder)]
    while pending and used <= limit:
        with contextlib.suppress(OSError), os.scandir(pending.pop()) as entries:  # the programs are still at work
            for entry in entries:
                used += _BLOCK + entry.stat(follow_symlinks=False).st_size
                if entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)
    return used > limit
