"""Installs roles and collections into the tree, since the runner cannot reach out for them."""

import importlib.util
import json
import sys
from pathlib import Path

from legation.errors import needs_extra
from legation.runs.git.problems import explain, unmet
from legation.runs.git.requirements import Requirements
from legation.runs.git.workspace import ProgramError, Workspace


async def install(space: Workspace, wanted: Requirements, into: Path) -> None:
    """Makes `into`, with `roles` and `collections` in it. ansible-galaxy sees neither the tree nor the login."""
    with needs_extra("ansible"):
        if importlib.util.find_spec("ansible") is None:
            raise ImportError
    folder = space.folder / "galaxy"
    installed = folder / "installed"
    for made in (installed / "roles", installed / "collections", folder / "tmp"):
        made.mkdir(parents=True)
    (folder / "ansible.cfg").touch()
    (folder / "requirements.yml").write_text(json.dumps(wanted))
    env = {
        "HOME": str(folder),
        "TMPDIR": str(folder / "tmp"),
        "ANSIBLE_CONFIG": str(folder / "ansible.cfg"),
        "ANSIBLE_ROLES_PATH": str(installed / "roles"),
        "ANSIBLE_COLLECTIONS_PATH": str(installed / "collections"),
        "ANSIBLE_COLLECTIONS_SCAN_SYS_PATH": "false",
        "ANSIBLE_GALAXY_DISPLAY_PROGRESS": "false",
        "ANSIBLE_NOCOLOR": "true",
    }
    galaxy = [sys.executable, "-IB", str(Path(__file__).with_name("galaxy.py")), str(space.proxy.port)]
    try:
        await space.run([*galaxy, "install", "--role-file=requirements.yml"], folder, env)
    except ProgramError as output:
        otherwise = unmet("Correct requirements.yml, or the dependency that this names.")
        raise explain("ansible-galaxy failed", str(output), otherwise) from None
    await space.check_disk()
    installed.rename(into)
