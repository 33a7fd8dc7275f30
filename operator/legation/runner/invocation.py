"""One call of ansible-playbook, while it is being put together."""

import json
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
        as_text = f"--- !unsafe\n{yaml.safe_dump(given['extra_vars'], sort_keys=False)}"  # JSON reserves some keys
        call.flags.append(f"--extra-vars=@{call.save('extra-vars-text.yml', as_text)}")
        if evaluated := given.get("extra_vars_yaml"):
            call.flags.append(f"--extra-vars=@{call.save('extra-vars.yml', evaluated)}")
        if secret_vars := given.get("secret_vars"):
            call.add_text_vars("secret-vars", secret_vars)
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
        """As JSON, since in a warning Ansible quotes the lines of a YAML file, cut short and so past masking."""
        return self.save(f"{name}.json", json.dumps(_as_text(value)))

    def add_text_vars(self, name: str, variables: dict[str, Any]) -> None:
        """They win over all that were added before, and over the project's."""
        self.flags.append(f"--extra-vars=@{self.save_as_text(name, variables)}")


def _as_text(value: Any) -> Any:
    """With Ansible's mark for a string that is no template."""
    if isinstance(value, dict):
        return {key: _as_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_text(item) for item in value]
    return {"__ansible_unsafe": value} if isinstance(value, str) else value
