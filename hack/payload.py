"""Fetches what the images hold that pip does not install: `python3 payload.py FOLDER [amd64|arm64]`.

It needs py-rattler and pip. The programs are for Linux, on this machine's architecture unless another is named.
"""

import asyncio
import platform
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import rattler

# The versions that the sandbox runs.
PROGRAMS = {"cosign": "cosign ==3.0.4", "helm": "kubernetes-helm ==4.2.0", "kubectl": "kubernetes-client ==1.34.3"}
ANSIBLE = "ansible==13.8.0"
SUBDIRS = {"amd64": "linux-64", "x86_64": "linux-64", "arm64": "linux-aarch64", "aarch64": "linux-aarch64"}
COLLECTIONS = {"runner": ("ansible/posix", "ansible/windows"), "kubernetes": ("kubernetes/core",)}


async def _programs(folder: Path, scratch: Path, subdir: str) -> None:
    gateway, wanted = rattler.Gateway(cache_dir=scratch / "repodata"), rattler.Platform(subdir)
    # Stated and not detected, since the machine that fetches them need not be the one that runs them.
    linux = [
        rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0"))
        for name, version in (("__unix", "0"), ("__linux", "5.4"), ("__glibc", "2.36"))
    ]
    records = await rattler.solve(
        ["conda-forge"], list(PROGRAMS.values()), gateway, platforms=[wanted, "noarch"], virtual_packages=linux
    )
    await rattler.install(
        records, scratch / "conda", cache_dir=scratch / "packages", platform=wanted, show_progress=False
    )
    folder.mkdir(parents=True)
    for name in PROGRAMS:  # none needs more than the C library
        shutil.copy(scratch / "conda/bin" / name, folder)


def _collections(folder: Path, scratch: Path) -> None:
    flags = ["--quiet", "--no-deps", "--ignore-requires-python", "--only-binary=:all:", f"--dest={scratch}"]
    subprocess.run([sys.executable, "-m", "pip", "download", *flags, ANSIBLE], check=True)
    with zipfile.ZipFile(next(scratch.glob("ansible-*.whl"))) as wheel:
        for image, names in COLLECTIONS.items():
            wanted = tuple(f"ansible_collections/{name}/" for name in names)
            unwanted = tuple(f"{prefix}{part}/" for prefix in wanted for part in ("docs", "tests"))
            members = [name for name in wheel.namelist() if name.startswith(wanted) and not name.startswith(unwanted)]
            wheel.extractall(folder / image, members)


def main(folder: Path, architecture: str) -> None:
    if architecture not in SUBDIRS:
        sys.exit(f"There are no programs for {architecture}; the images are for amd64 and arm64.")
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(_programs(folder / "bin", Path(scratch), SUBDIRS[architecture]))
        _collections(folder, Path(scratch))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2] if len(sys.argv) > 2 else platform.machine())
