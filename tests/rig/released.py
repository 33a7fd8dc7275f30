"""The released version, from this repository's history, as a hub that today's version then upgrades."""

import io
import os
import subprocess
import sys
import sysconfig
import tarfile
import venv
from pathlib import Path

from legation.sandbox.hub import NAMESPACE
from tests.rig.guard import needs
from tests.rig.hub import Hub
from tests.rig.world import run

COMMIT = "ea5a382"
_ROOT = Path(__file__).parents[2]


class Released:
    """Its tree, and a Python that imports it beside today's libraries. Whatever that starts is of that version too."""

    def __init__(self, folder):
        archive = subprocess.run(["git", "archive", COMMIT], cwd=_ROOT, capture_output=True, check=False)
        needs(archive.returncode == 0, f"a clone that has the commit {COMMIT}")
        self.tree, home = folder / "tree", folder / "venv"
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(self.tree, filter="tar")
        self.source = self.tree / "operator"
        venv.create(home, symlinks=True)
        packages = Path(sysconfig.get_path("purelib", "venv", {"base": home}))
        (packages / "released.pth").write_text(f"{self.source}\n{sysconfig.get_path('purelib')}\n")
        self.python = str(home / "bin/python")
        for script in Path(sys.executable).parent.glob("ansible*"):
            (home / "bin" / script.name).symlink_to(script)
        imported = run(self.python, "-P", "-c", "import legation; print(legation.__file__)").stdout
        assert imported.startswith(f"{self.source}{os.sep}"), imported

    def legation(self, world, *arguments):
        return run(self.python, "-P", "-m", "legation", *arguments, env=world.env).stdout


class ReleasedHub(Hub):
    """It installs the released chart, and runs the released operator until `released` is set to None."""

    def __init__(self, directory, released):
        super().__init__(directory)
        self.released = released

    def _install(self, release, chart, values):
        flags = [f"--namespace={NAMESPACE}", "--create-namespace", *(f"--set={value}" for value in values)]
        self.hub.helm("install", release, str(self.released.tree / "charts" / chart), *flags)

    async def prepare_operator(self, name, ports):
        (python, *arguments), env = await super().prepare_operator(name, ports)
        return [self.released.python if self.released else python, *arguments], env
