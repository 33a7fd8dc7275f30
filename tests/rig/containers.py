"""A container engine, and a base image that is built here, since none can be assumed to be pullable."""

import contextlib
import fcntl
import hashlib
import inspect
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from packaging.requirements import Requirement

from legation.sandbox import programs
from legation.sandbox.processes import Processes
from tests.rig.guard import needs
from tests.rig.world import run

ROOT = Path(__file__).parents[2]
_PODMAN = ["podman", "--runtime=runc", "--cgroup-manager=cgroupfs", "--events-backend=none"]
PYTHON = re.search(r"BASE_IMAGE=python:(3\.\d+)", (ROOT / "Dockerfile").read_text())[1]
_DEBIAN = {"3.13": "trixie"}[PYTHON]  # the release whose python3 is that one
# The last two are for the machine that playbooks are run against.
_PACKAGES = "python3,python3-venv,ca-certificates,git,nftables,openssh-client,openssh-server,sudo"
_CONTAINERS_CONF = '[containers]\ndefault_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]\n'
LIMITS = ["--ulimit=nofile=1024:1024", "--ulimit=nproc=1024:1024"]


def engine():
    def works(command):
        return (
            shutil.which(command[0])
            and subprocess.run([*command, "info"], capture_output=True, check=False).returncode == 0
        )

    found = next(filter(works, [_PODMAN, ["docker"]]), None) if os.geteuid() == 0 else None
    needs(
        found and shutil.which("debootstrap"), "root, debootstrap, and Podman with runc or Docker: the container lane"
    )
    return found


def _once(tool, kind, inputs, make):
    """The image that `make(folder, name)` builds, named after all that it is made from."""
    digest = hashlib.sha256("\0".join([inspect.getsource(make), *inputs]).encode()).hexdigest()
    name = f"localhost/legation-test-{kind}:{digest[:12]}"
    programs.cache().mkdir(parents=True, exist_ok=True)
    with (programs.cache() / "base-image.lock").open("w") as guard:
        fcntl.flock(guard, fcntl.LOCK_EX)
        if run(*tool, "image", "inspect", name, check=False).returncode != 0:
            with tempfile.TemporaryDirectory(dir=programs.cache()) as folder:
                make(Path(folder), name)
    return name


def locked(lock):
    """The pins that hold for the image's Python. pip would choose by the one that runs it."""
    there = {"python_version": PYTHON, "python_full_version": f"{PYTHON}.0"}
    pins = map(Requirement, lock.read_text().splitlines())
    return [f"{pin.name}{pin.specifier}" for pin in pins if not pin.marker or pin.marker.evaluate(there)]


def base_image(tool):
    """Debian with the Dockerfile's Python, and the locked wheels where pip looks, so that a build needs no network."""
    lock = ROOT / "requirements.lock"

    def make(folder, name):
        root = folder / "root"
        run("debootstrap", "--variant=minbase", f"--include={_PACKAGES}", _DEBIAN, root)
        download = [sys.executable, "-m", "pip", "download", f"--python-version={PYTHON}", "--only-binary=:all:"]
        run(*download, f"--dest={root / 'wheels'}", "--no-deps", *locked(lock))
        run(*download, f"--dest={root / 'wheels'}", "hatchling")
        (root / "etc/pip.conf").write_text("[global]\nno-index = true\nfind-links = /wheels\n")
        for unwanted in ("var/cache/apt", "var/lib/apt/lists", "usr/share/doc", "usr/share/locale", "usr/share/man"):
            shutil.rmtree(root / unwanted)
        run("tar", "--create", f"--file={folder}/root.tar", f"--directory={root}", ".")
        run(*tool, "import", f"{folder}/root.tar", name)

    return _once(tool, "base", [lock.read_text(), _PACKAGES, PYTHON], make)


def payload_image(tool, base):
    """The programs and collections, fetched out here by the script that a build with a network runs."""
    script = ROOT / "hack/payload.py"

    def make(folder, name):
        run(sys.executable, "-P", script, folder / "payload")
        (folder / "Dockerfile").write_text(f"FROM {base}\nCOPY payload /payload\n")
        run(*tool, "build", f"--tag={name}", folder)

    return _once(tool, "payload", [script.read_text(), base], make)


def build_settings(tool):
    """The environment in which `make images push` needs no network but for a registry on loopback."""
    base = base_image(tool)
    return {
        "CONTAINER_TOOL": shlex.join(tool),
        "BASE_IMAGE": base,
        "PAYLOAD_IMAGE": payload_image(tool, base),
        "BUILD_FLAGS": shlex.join(["--network=none", *LIMITS]),
        "PUSH_FLAGS": "--compression-format=zstd" if tool[0] == "podman" else "",  # far less work than gzip
        "PLAIN_HTTP": "1",
    }


@contextlib.contextmanager
def podman_socket(tool, folder, namespace):
    """Docker's API, served by Podman from its usual store. Its bridge lies in `namespace`, and leads nowhere else."""
    needs(tool[0] == "podman", "Podman, for a daemon in a network namespace")
    (conf := folder / "containers.conf").write_text(_CONTAINERS_CONF)
    processes, socket = Processes(folder), folder / "d.sock"
    command = [*namespace.prefix, *tool, "system", "service", "--time=0", f"unix://{socket}"]
    processes.start("podman", command, os.environ | {"CONTAINERS_CONF": str(conf)})
    try:
        processes.wait_until("podman", socket.exists)
        yield str(socket)
    finally:
        processes.stop("podman")
