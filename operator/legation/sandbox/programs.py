"""The real programs that the sandbox runs, pinned: from conda-forge, and SPIRE from its source."""

import asyncio
import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from legation.errors import Failure

_PINS = (
    "crane ==0.21.6",
    "etcd ==3.4.16",
    "flux ==2.8.8",
    "kubernetes-client ==1.34.3",
    "kubernetes-helm ==4.2.0",
    "kubernetes-server ==1.34.3",
)
_SPIRE_VERSION = "v1.13.3"
_SPIRE_PACKAGES = tuple(
    f"github.com/spiffe/spire/{path}"
    for path in ("cmd/spire-server", "cmd/spire-agent", "support/oidc-discovery-provider")
)


def cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "legation"


def ensure() -> Path:
    """The folder with the programs, after downloading them if need be."""
    return _ensure("programs", _PINS, "Kubernetes, Helm, Flux and a registry")


def cosign() -> Path:
    """The program itself. The demo does without it, so it is downloaded on its own."""
    return _ensure("cosign", ("cosign ==3.0.4",), "cosign") / "cosign"


def actionlint() -> Path:
    """The program itself, which is likewise downloaded on its own."""
    return _ensure("actionlint", ("actionlint ==1.7.12",), "actionlint") / "actionlint"


def python(version: str) -> Path:
    """The program itself, of this minor version, for the tests of what the images ship."""
    return _ensure("python", (f"python {version}.*",), f"Python {version}") / "python3"


def coredns() -> Path:
    """The program itself, which only a sandbox with nodes needs."""
    return _ensure("coredns", ("coredns ==1.8.4",), "CoreDNS") / "coredns"


def _ensure(name: str, pins: Sequence[str], what: str) -> Path:
    prefix = cache() / f"{name}-{hashlib.sha256(' '.join(pins).encode()).hexdigest()[:12]}"
    complete = prefix / ".complete"
    if not complete.exists():
        prefix.mkdir(parents=True, exist_ok=True)
        with (prefix / ".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not complete.exists():
                print(f"Downloading {what} into {prefix}", file=sys.stderr)
                asyncio.run(_install(prefix, pins, what))
                complete.touch()
    return prefix / "bin"


async def _install(prefix: Path, pins: Sequence[str], what: str) -> None:
    import rattler

    try:
        gateway = rattler.Gateway(cache_dir=cache() / "repodata")
        records = await rattler.solve(["conda-forge"], pins, gateway, virtual_packages=rattler.VirtualPackage.detect())
        await rattler.install(records, prefix, cache_dir=cache() / "packages", show_progress=True)
    except Exception as error:  # rattler's errors share no base class
        raise Failure(f"cannot get {what} from conda-forge: {error}") from None


def built_spire() -> Path | None:
    """The folder with spire-server and spire-agent, if PATH or the cache has one."""
    for folder in (*(Path(entry).absolute() for entry in os.get_exec_path()), _spire_cache()):
        if all(shutil.which(folder / name) for name in ("spire-server", "spire-agent")):
            return folder
    return None


def spire() -> Path:
    """The folder with spire-server and spire-agent, after building them if need be."""
    if found := built_spire():
        return found
    if shutil.which("go") is None:
        raise Failure("SPIRE is missing; put spire-server and spire-agent in one folder on PATH, or Go to build them")
    return built_with_go("SPIRE", _spire_cache(), _SPIRE_PACKAGES, _SPIRE_VERSION)


def _spire_cache() -> Path:
    return cache() / f"spire-{_SPIRE_VERSION}" / "bin"


def built_with_go(
    name: str, folder: Path, packages: Sequence[str], version: str, *, tags: str = "", replace: str = ""
) -> Path:
    """`folder`, after building the programs into it unless they are there. `replace` is as in go.mod."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with (folder.parent / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            print(f"Building {name} {version} into {folder}, which takes several minutes", file=sys.stderr)
            _build(name, folder, packages, version, tags, replace)
    return folder


def _build(name: str, folder: Path, packages: Sequence[str], version: str, tags: str, replace: str) -> None:
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        module = Path(scratch)
        env = os.environ | {"CGO_ENABLED": "1", "GOBIN": str(module / "bin"), "GOWORK": "off"}  # SQLite is C
        try:
            run(["go", "mod", "init", "tools"], env=env, cwd=module)
            if replace:
                run(["go", "mod", "edit", f"-replace={replace}"], env=env, cwd=module)
            run(["go", "get", "-tool", *(f"{package}@{version}" for package in packages)], env=env, cwd=module)
            run(["go", "install", "-ldflags=-s -w", f"-tags={tags}", *packages], env=env, cwd=module)
        except Failure as error:
            last = "\n".join(str(error).splitlines()[-8:])
            raise Failure(f"cannot build {name}, which needs Go 1.25 and a C compiler:\n{last}") from None
        (module / "bin").rename(folder)


def run(
    command: Sequence[str | Path], *, env: Mapping[str, str] | None = None, stdin: str = "", cwd: Path | None = None
) -> str:
    """Run a program to its end and return its output. If it fails, its own complaint is the error."""
    done = subprocess.run(command, input=stdin, env=env, cwd=cwd, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise Failure(f"{Path(command[0]).name} failed: {(done.stderr or done.stdout).strip()}")
    return done.stdout
