"""Has Ansible read the inventory that a project's ansible.cfg names. The plugins in `collections` do the rest."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from legation.reasons import Reason
from legation.runner.plan import RunError

COLLECTIONS = Path(__file__).with_name("collections")
_REMEDY = "Correct it, or take `inventory` out of ansible.cfg to run without it."


def find_config(project: Path, playbook: Path) -> Path | None:
    """The tree's own ansible.cfg, or for a project that is a folder of its repository, the nearest to the playbook."""
    folders = [folder for folder in playbook.parents if folder.is_relative_to(project)]
    return next(filter(Path.is_file, (folder / "ansible.cfg" for folder in (project, *folders))), None)


@dataclass(frozen=True)
class ProjectInventory:
    folder: Path
    sources: list[str]
    inventory_plugins: list[str]
    vars_plugins: list[str]

    @classmethod
    def named_by(cls, file: Path, project: Path, folder: Path) -> Self | None:
        from ansible.config.manager import ConfigManager
        from ansible.errors import AnsibleError

        try:
            config = ConfigManager(str(file))
            sources, origin = config.get_config_value_and_origin("DEFAULT_HOST_LIST")
            plugins = [config.get_config_value(name) for name in ("INVENTORY_ENABLED", "VARIABLE_PLUGINS_ENABLED")]
        except AnsibleError as error:
            raise RunError(f"Ansible cannot read ansible.cfg: {error}", Reason.PLAYBOOK_FAILED) from None
        # An empty value comes back as the folder of ansible.cfg.
        sources = [str(source) for source in sources or () if Path(source).resolve() != file.parent.resolve()]
        if origin == "default" or not sources:
            return None
        for source in map(Path, sources):
            if not (source.exists() and source.resolve().is_relative_to(project.resolve())):
                shown = source.relative_to(project) if source.is_relative_to(project) else source
                message = f"ansible.cfg names the inventory {shown}, which is not among the run's files. {_REMEDY}"
                raise RunError(message, Reason.INVENTORY_INVALID)
        return cls(folder, sources, *plugins)

    @property
    def limit(self) -> Path:
        """For `--limit`. The plugin writes it, since only Ansible can tell what the inventory calls the run's hosts."""
        return self.folder / "limit"

    def prepare(self, run: dict[str, Any], playbook: Path) -> list[str]:
        """Takes the run's own inventory, and returns every source."""
        given = {
            "inventory": run,
            "places": [*self.sources, str(playbook.parent)],
            "limit": str(self.limit),
            "problem": str(self.folder / "problem"),
        }
        (file := self.folder / "inventory.run-hosts").touch(0o600)
        file.write_text(json.dumps(given), "utf-8")
        return [*self.sources, str(file)]

    def environment(self) -> dict[str, str]:
        return {
            "ANSIBLE_INVENTORY_ENABLED": ",".join(["legation.runner.run_hosts", *self.inventory_plugins]),
            "ANSIBLE_VARS_ENABLED": ",".join([*self.vars_plugins, "legation.runner.run_connection"]),
            # Ansible would warn, and go on without the variables of that source.
            "ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED": "True",
        }

    def hosts(self) -> list[str]:
        """Once Ansible has ended: the run's hosts, as the inventory names them."""
        if (problem := self.folder / "problem").exists():
            raise RunError(problem.read_text("utf-8"), Reason.INVENTORY_INVALID)
        if not self.limit.exists():
            message = "Ansible could not read the inventory that ansible.cfg names; the run's output says why."
            raise RunError(f"{message} {_REMEDY}", Reason.INVENTORY_INVALID)
        return self.limit.read_text("utf-8").splitlines()[:-1]  # the last is the runner itself
