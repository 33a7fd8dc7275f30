"""A system as a cloud's image has it: systemd and cloud-init, with Docker in the package cache but not installed.

It is Debian 13, with Docker, containerd and runc from the next release, which has the newest that are packaged.
"""

import fcntl
import hashlib
import shutil
from pathlib import Path

from legation.sandbox import programs
from tests.rig.world import run

_RELEASE, _NEXT = "trixie", "forky"
_PACKAGES = (
    "systemd-sysv dbus cloud-init ca-certificates curl iproute2 iptables docker-cli"  # Ubuntu's docker.io has the last
)
_DOCKER = "docker.io docker-cli containerd runc"
_FILES = {
    "etc/apt/preferences.d/docker": (
        f"Package: {_DOCKER}\nPin: release n={_NEXT}\nPin-Priority: 900\n\n"
        f"Package: *\nPin: release n={_NEXT}\nPin-Priority: 100\n"
    ),
    "etc/apt/apt.conf.d/offline": 'APT::Install-Recommends "false";\nAcquire::Retries "0";\n',
    # So it looks for no metadata service, and leaves the network and the package lists alone.
    "etc/cloud/cloud.cfg.d/99-test.cfg": (
        "datasource_list: [NoCloud]\nnetwork: {config: disabled}\napt: {preserve_sources_list: true}\n"
        "growpart: {mode: 'off'}\nresize_rootfs: false\n"
    ),
    # Docker 29, which a new Ubuntu VM gets, has the containerd image store by default.
    "etc/systemd/system/docker.service.d/store.conf": (
        "[Service]\nEnvironment=DOCKER_OPTS=--feature=containerd-snapshotter=true\n"
    ),
}
_MASKED = (
    "systemd-binfmt.service",
    "proc-sys-fs-binfmt_misc.automount",
    "systemd-sysctl.service",
    "console-getty.service",
)


def ensure():
    """The folder with its `/`, which is made once."""
    made = programs.cache() / f"machine-{hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:12]}"
    made.parent.mkdir(parents=True, exist_ok=True)
    with made.with_suffix(".lock").open("w") as guard:
        fcntl.flock(guard, fcntl.LOCK_EX)
        if not made.exists():
            shutil.rmtree(root := made.with_suffix(".new"), ignore_errors=True)
            _build(root)
            root.rename(made)
    return made


def _build(root):
    run("debootstrap", "--variant=minbase", "--include=eatmydata", _RELEASE, root)
    for path, text in _FILES.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)
    for unit in _MASKED:
        (root / "etc/systemd/system" / unit).symlink_to("/dev/null")
    sources = root / "etc/apt/sources.list"
    # Its index expires within a week, which a mirror that is a snapshot outlasts. The signature is still checked.
    following = sources.read_text().replace(_RELEASE, _NEXT).replace("deb ", "deb [check-valid-until=no] ")
    sources.write_text(sources.read_text() + following)
    apt(root, "update")
    apt(root, "install", *_PACKAGES.split())
    apt(root, "clean")
    apt(root, "install", "--download-only", "docker.io")
    (root / "etc/hosts").write_text("127.0.0.1 localhost host\n")
    (root / "etc/machine-id").write_text("")
    (root / "etc/resolv.conf").write_text("nameserver 203.0.113.53\n")  # to which no machine has a route
    for unwanted in ("usr/share/doc", "usr/share/locale", "usr/share/man"):
        shutil.rmtree(root / unwanted)


def apt(root, *arguments):
    """Starts no service."""
    (policy := root / "usr/sbin/policy-rc.d").write_text("#!/bin/sh\nexit 101\n")
    policy.chmod(0o755)
    run("chroot", root, "env", "DEBIAN_FRONTEND=noninteractive", "eatmydata", "apt-get", "--yes", *arguments)
    policy.unlink()
