"""The control groups that hold a node and its pods, one in each hierarchy of the machine."""

import contextlib
import os
import secrets
import signal
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from legation.errors import Failure

ROOT = Path("/sys/fs/cgroup")
RECORD = "cgroups"
_REMOVE_SECONDS = 30
# Joins the cgroups in the file $0, which are then all that a new cgroup namespace shows, and runs the rest.
_JOIN = 'while read -r group; do echo $$ >"$group/cgroup.procs"; done <"$0"; exec "$@"'


@dataclass(frozen=True)
class Hierarchy:
    mountpoint: Path
    type: str
    options: str
    parent: Path
    """Where a node's group goes."""


def hierarchies() -> list[Hierarchy]:
    """With cgroup v1 a node stays under the caller's limits. In v2 a group with processes cannot have such children."""
    own = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    found = []
    for mount in psutil.disk_partitions(all=True):
        mountpoint, options = Path(mount.mountpoint), set(mount.opts.split(","))
        if mount.fstype in ("cgroup", "cgroup2") and mountpoint.is_relative_to(ROOT):
            controllers = next((names for names in own if names and set(names.split(",")) <= options), "")
            parent = mountpoint if mountpoint == ROOT else mountpoint / own[controllers].lstrip("/")
            # Mounting cgroup2 with other options than it has would change them for the whole machine.
            found.append(Hierarchy(mountpoint, mount.fstype, mount.opts, parent))
    return found


def prepare(name: str, files: Path) -> list[str]:
    """Makes new groups, notes them and how to mount them in `files`, and returns what runs a command in them."""
    found, group = hierarchies(), f"legation-{name}-{secrets.token_hex(4)}"
    (files / "cgroup-mounts").write_text("".join(f"{one.mountpoint} {one.type} {one.options}\n" for one in found))
    make([one.parent / group for one in found], files / RECORD)
    return ["sh", "-ec", _JOIN, str(files / RECORD)]


def make(groups: Sequence[Path], record: Path) -> None:
    """They are written down first, so that `remove` finds them however this ends."""
    record.write_text("".join(f"{group}\n" for group in groups))
    for group in groups:
        try:
            group.mkdir()
        except OSError as error:
            raise Failure(f"cannot make the cgroup {group} for a node: {error.strerror}") from None
        for name in ("cpuset.cpus", "cpuset.mems"):  # a new v1 group has none, and takes no process until it does
            if (group / name).exists() and (group.parent / name).exists():
                (group / name).write_text((group.parent / name).read_text())


def remove(record: Path) -> None:
    """Ends whatever is still in them, which only the node can have put there."""
    deadline = time.monotonic() + _REMOVE_SECONDS
    for group in map(Path, record.read_text().splitlines()):
        while group.exists():
            if time.monotonic() > deadline:
                raise Failure(f"the cgroup {group} has a process that does not end; try `legation sandbox down` again")
            for folder, _, _ in os.walk(group, topdown=False):
                with contextlib.suppress(OSError):
                    for pid in Path(folder, "cgroup.procs").read_text().split():
                        os.kill(int(pid), signal.SIGKILL)
                    Path(folder).rmdir()
            time.sleep(0.02)
