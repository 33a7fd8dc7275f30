"""Images that are put together from this machine's own programs, with no container engine and no base to pull."""

import importlib.metadata
import io
import platform
import re
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import legation
from legation.sandbox import programs

_ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
_EXTRAS = ("", "spire")  # a node has no way to any cloud
_NOT_OF_THE_LIBRARY = ("site-packages", "dist-packages", "test", "idlelib", "tkinter", "ensurepip", "config-")


def push(name: str, files: Mapping[str, Path | bytes], entrypoint: Sequence[str], *, user: str = "65532") -> None:
    """An image of `files`, by their paths in it, and of the shared libraries that they need."""
    with tempfile.TemporaryDirectory(dir=programs.cache()) as scratch:
        layer = Path(scratch, "layer.tar")
        with tarfile.open(layer, "w", dereference=True) as archive:
            for path, source in {**_libraries(files), **files}.items():
                content = source if isinstance(source, bytes) else source.read_bytes()
                member = tarfile.TarInfo(path.lstrip("/"))
                member.size, member.mode = len(content), 0o755
                member.mtime = 0 if isinstance(source, bytes) else int(source.stat().st_mtime)  # bytecode goes by it
                archive.addfile(member, io.BytesIO(content))
        crane = programs.ensure() / "crane"
        programs.run([crane, "append", "--oci-empty-base", f"--new_layer={layer}", f"--new_tag={name}"])
    settings = [f"--entrypoint={','.join(entrypoint)}", f"--user={user}", f"--set-platform=linux/{_ARCHITECTURE}"]
    settings += ["--env=PATH=/usr/local/bin:/usr/bin:/bin", "--env=LD_LIBRARY_PATH=/usr/lib"]
    programs.run([crane, "mutate", *settings, name])


def push_program(name: str, program: Path, *arguments: str, at: str = "/usr/local/bin", user: str = "65532") -> None:
    path = f"{at}/{program.name}"
    push(name, {path: program}, [path, *arguments], user=user)


def push_legation(name: str) -> None:
    """This Python and this installation of Legation. It runs the operator and the cluster agent, but no playbook."""
    library = Path(sysconfig.get_path("stdlib", vars={"base": sys.base_prefix, "installed_base": sys.base_prefix}))
    home = f"/usr/local/lib/{library.name}"
    files: dict[str, Path | bytes] = {
        "/usr/local/bin/python3": Path(sys.executable).resolve(),
        "/usr/local/bin/legation": b"#!/usr/local/bin/python3 -u\nimport sys\nsys.path.append('/packages')\n"
        b"from legation.cli.main import main\nmain()\n",
    }
    files |= {f"{home}/{path}": library / path for path in _under(library) if not path.startswith(_NOT_OF_THE_LIBRARY)}
    for distribution in _dependencies():
        inside = (path for path in distribution.files or () if ".." not in path.parts)
        files |= {f"/packages/{path}": found for path in inside if (found := Path(path.locate())).is_file()}
    source = Path(legation.__file__).parent
    files |= {f"/packages/legation/{path}": source / path for path in _under(source)}
    push(name, files, ["/usr/local/bin/legation"])


def _under(folder: Path) -> list[str]:
    return [str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file() and ".opt-" not in path.name]


def _dependencies() -> Iterator[importlib.metadata.Distribution]:
    installed = {canonicalize_name(found.name): found for found in importlib.metadata.distributions()}
    seen, waiting = set(), [(canonicalize_name("legation"), extra) for extra in _EXTRAS]
    while waiting:
        name, extra = wanted = waiting.pop()
        if wanted not in seen and name in installed:
            seen.add(wanted)
            for need in map(Requirement, installed[name].requires or ()):
                if not need.marker or need.marker.evaluate({"extra": extra}):
                    waiting += [(canonicalize_name(need.name), its) for its in ("", *need.extras)]
    return (installed[name] for name in {name for name, _ in seen} - {"legation", "py-rattler"})


def _libraries(files: Mapping[str, Path | bytes]) -> dict[str, Path]:
    """Each at the path where the loader finds it here. Those that lie beside a file come along with it."""
    sources = {source.resolve(): path for path, source in files.items() if isinstance(source, Path)}
    binaries = [source for source, path in sources.items() if "/bin/" in path or ".so" in source.suffixes]
    listed = subprocess.run(["ldd", *binaries], capture_output=True, text=True, check=False).stdout  # some are static
    needed = (Path(path) for path in re.findall(r"(/\S+) \(0x", listed))
    return {
        f"/usr/lib/{path.name}" if "ld-linux" not in path.name else str(path): path
        for path in needed
        if path.resolve() not in sources
    }
