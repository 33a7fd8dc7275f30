"""The real ansible-galaxy, run as a script and confined to its working folder: `galaxy.py PROXY_PORT ARGUMENT...`.

A dependency at any depth can name a source, and ansible-galaxy takes local paths and passes names to git unchecked.
No tenant's code runs here, so an audit hook sees all that it opens, starts and connects to.
"""

import contextlib
import importlib
import os
import re
import resource
import runpy
import sys
from pathlib import Path
from typing import Any

_URL = re.compile(r"((https?|ssh)://([^/:@]+@)?[\w\[][^/@]*(/|$)|\w[-\w.]*@[\w\[][^/@]*:[^@]*$)", re.ASCII)
_REMEDY = "a source must be a Galaxy name, or an HTTPS or Git URL with no password in it"
_LIMITS = {resource.RLIMIT_AS: 1 << 30, resource.RLIMIT_FSIZE: 256 << 20}


class Confinement:
    def __init__(self, folder: Path, proxy_port: int) -> None:
        self._folder = folder
        self._proxy = ("127.0.0.1", proxy_port)
        self._libraries = [Path(entry).resolve() for entry in sys.path]

    def __call__(self, event: str, arguments: tuple[Any, ...]) -> None:
        if not self._allows(event, arguments):
            raise PermissionError(f"not allowed ({event}): {_REMEDY}")

    def _allows(self, event: str, arguments: tuple[Any, ...]) -> bool:
        match event, arguments:
            case "open", (path, _, flags):
                reading = flags & os.O_ACCMODE == os.O_RDONLY
                return isinstance(path, int) or self._is_own(path) or (reading and self._is_library(path))
            case "os.mkdir" | "shutil.rmtree", (path, *_):
                return self._is_own(path)
            case "os.rename" | "os.link", (source, target, *_):
                return self._is_own(source) and self._is_own(target)
            case "urllib.Request", (url, *_):
                return url.startswith(("https://", "http://")) and bool(_URL.match(url))
            case "socket.connect", (_, address):
                return bool(address == self._proxy)
            case "subprocess.Popen", (program, command, cwd, _):
                is_git = Path(os.fsdecode(program)).name == "git"
                return is_git and self._is_plain_git(list(map(os.fsdecode, command[1:])), Path(os.fsdecode(cwd or ".")))
        return True

    def _is_plain_git(self, arguments: list[str], cwd: Path) -> bool:
        match arguments:
            case ["clone", "--depth=1" | "--", url, target] | ["clone", url, target]:
                return bool(_URL.match(url)) and self._is_own(cwd / target)
            case ["checkout", version]:
                return not version.startswith("-") and self._is_own(cwd)
            case ["archive", prefix, output, version]:
                flags = prefix.startswith("--prefix=") and output.startswith("--output=")
                return flags and self._is_own(output.partition("=")[2]) and not version.startswith("-")
        return False

    def _is_own(self, path: Any) -> bool:
        return _real(path).is_relative_to(self._folder)

    def _is_library(self, path: Any) -> bool:
        real = _real(path)
        is_code = real.suffix in (".py", ".pyc") or real.name == "collections_galaxy_meta.yml"
        return is_code and any(map(real.is_relative_to, self._libraries))


def _real(path: Any) -> Path:
    return Path(os.path.realpath(os.fsdecode(path)))


def main(proxy_port: str, *arguments: str) -> None:
    for kind, limit in _LIMITS.items():
        with contextlib.suppress(ValueError, OSError):  # it is lower already, or this system has no such limit
            resource.setrlimit(kind, (limit, limit))
    runpy.run_path(str(Path(__file__).parents[2] / "runner/python_path/sitecustomize.py"))
    galaxy = importlib.import_module("ansible.cli.galaxy")
    sys.addaudithook(Confinement(Path.cwd(), int(proxy_port)))
    galaxy.main(["ansible-galaxy", *arguments])


if __name__ == "__main__":
    main(*sys.argv[1:])
