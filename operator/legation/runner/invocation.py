"""One call of ansible-playbook, while it is being put together."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import yaml

from legation.runner.config import Config
from legation.runner.plan import Playbook


@dataclass
class Invocation:
    folder: Path
    """The runner's own, for files that are no part of the project."""
    playbook: Path
    config: Config
    directory: Path
    """Where it is called."""
    environment: dict[str, str]
    flags: list[str] = field(default_factory=list)
    sources: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, given: Playbook, playbook: Path, config: Config, folder: Path) -> Self:
        """With all that does not depend on the hosts. A secret is only ever in a file."""
        call, options = (
            cls(folder, playbook, config, config.project, config.environment(folder)),
            given.get("options", {}),
        )
        call.add_text_vars("extra-vars-text.yml", given["extra_vars"])
        if evaluated := given.get("extra_vars_yaml"):
            call.flags.append(f"--extra-vars=@{call.save('extra-vars.yml', evaluated)}")
        if secret_vars := given.get("secret_vars"):
            call.add_text_vars("secret-vars.yml", secret_vars)
        for number, (vault_id, password) in enumerate(given.get("vault_passwords", {}).items()):
            call.flags.append(f"--vault-id={vault_id}@{call.save(f'vault-{number}', password)}")
        call.flags += [
            *(["--check"] if given["check"] else []),
            *(["--diff"] if options.get("diff") else []),
            *(f"--tags={tag}" for tag in options.get("tags", ())),
            *(f"--skip-tags={tag}" for tag in options.get("skip_tags", ())),
            *([f"--forks={options['forks']}"] if options.get("forks") else []),
            *(["-" + "v" * options["verbosity"]] if options.get("verbosity") else []),
        ]
        return call

    def save(self, name: str, text: str) -> str:
        (path := self.folder / name).touch(0o600)
        path.write_text(text, "utf-8")
        return str(path)

    def save_as_text(self, name: str, value: dict[str, Any]) -> str:
        """Ansible evaluates no template anywhere below the tag."""
        return self.save(name, f"--- !unsafe\n{yaml.safe_dump(value, sort_keys=False)}")

    def add_text_vars(self, name: str, variables: dict[str, Any]) -> None:
        """They win over all that were added before, and over the project's."""
        self.flags.append(f"--extra-vars=@{self.save_as_text(name, variables)}")
