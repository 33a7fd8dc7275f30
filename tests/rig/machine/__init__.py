"""A VM's stand-in that really boots: systemd, cloud-init and dockerd, in namespaces of their own.

Its network namespace has no default route, so it reaches only what is cabled to it.
"""

import contextlib
import json
import os
import shutil
import threading
from pathlib import Path

from legation.sandbox.nodes import cgroups
from legation.sandbox.processes import Processes
from tests.rig.api import eventually
from tests.rig.world import run

_INIT = Path(__file__).with_name("init.sh")
_UNSHARE = "unshare", "--pid", "--mount", "--uts", "--ipc", "--cgroup", "--kill-child"


class Machine:
    def __init__(self, disk, folder, network):
        folder.mkdir(exist_ok=True)
        self.root, self._folder, self._network = folder / "root", folder, network
        self._processes, self._output = Processes(folder), bytearray()
        run("cp", "--archive", disk, self.root)
        self._terminal, self._console = os.openpty()
        threading.Thread(target=self._read_console, daemon=True).start()

    @property
    def console(self):
        return self._output.decode(errors="replace")

    def launch(self, user_data):
        (seed := self.root / "var/lib/cloud/seed/nocloud").mkdir(parents=True)
        (seed / "meta-data").write_text("instance-id: first\nlocal-hostname: host\n")
        (seed / "user-data").write_text(user_data)
        self._power_on()

    def reboot(self):
        self.run("systemctl", "reboot", check=False)
        eventually(lambda: not self._processes.find("init"), 120)
        self._power_off()
        self._power_on()

    def run(self, *command, **options):
        (init,) = self._processes.find("init").children()
        env = {"PATH": "/usr/sbin:/usr/bin"}
        return run(shutil.which("nsenter"), f"--target={init.pid}", "--all", *command, env=env, **options).stdout

    def containers(self):
        """The image of each, by its name. Only one that is running counts as having one."""
        found = json.loads(self.run("docker", "inspect", *self.run("docker", "ps", "--all", "--quiet").split()))
        return {each["Name"].lstrip("/"): each["State"]["Running"] and each["Config"]["Image"] for each in found}

    def close(self):
        self._power_off()
        (self._folder / "console.log").write_text(self.console)
        os.close(self._console)
        shutil.rmtree(self.root)

    def _power_on(self):
        arguments = self.root, self._folder / "cgroup-mounts", os.ttyname(self._console)
        command = [*cgroups.prepare("machine", self._folder), *self._network.prefix, *_UNSHARE, "bash", _INIT]
        self._processes.start("init", [*command, *arguments], {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"})

    def _power_off(self):
        self._processes.stop("init", gently=False)
        if (record := self._folder / cgroups.RECORD).exists():
            cgroups.remove(record)

    def _read_console(self):
        with contextlib.suppress(OSError), os.fdopen(self._terminal, "rb", buffering=0) as terminal:
            while data := terminal.read(65536):
                self._output += data
