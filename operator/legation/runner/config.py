"""A project's ansible.cfg. What cannot hold in a run is taken out of it, and named in the output."""

import configparser
import os
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from legation.reasons import Reason
from legation.runner.plan import RunError

COLLECTIONS = Path(__file__).with_name("collections")
_PROMPT = "a run has nobody to ask"
_FORMAT = "secrets are masked only in the default format"
_FOLDER = "the runner has its own folders"
_DETOUR = "SSH goes straight to the run's hosts"
_NEVER = {
    ("defaults", "ask_pass"): _PROMPT,
    ("defaults", "ask_vault_pass"): _PROMPT,
    ("privilege_escalation", "become_ask_pass"): _PROMPT,
    ("defaults", "stdout_callback"): _FORMAT,
    ("defaults", "callback_result_format"): _FORMAT,
    ("defaults", "force_color"): _FORMAT,
    ("defaults", "log_path"): "the output is the run's log",
    ("defaults", "local_tmp"): _FOLDER,
    ("ssh_connection", "control_path"): _FOLDER,
    ("ssh_connection", "control_path_dir"): _FOLDER,
}
_IDLE = ("", "false", "no", "0", "off", "default", "ansible.builtin.default", "json")
"""Values with which those settings change nothing. Only `stdout_callback` does with the last."""
_LOGIN_FILES = ("private_key_file", "connection_password_file", "become_password_file")
_VAULT_FILES = ("vault_password_file", "vault_identity_list")
_SSH_ARGUMENTS = ("ssh_args", "ssh_common_args", "ssh_extra_args", "scp_extra_args", "sftp_extra_args")
_LEADS_ELSEWHERE = re.compile(r"""(^|[\s'"])-[JF]|(?i:proxyjump|proxycommand|hostname)""")
_HOST_KEYS = re.compile("stricthostkeychecking|knownhostsfile", re.IGNORECASE)
HOST_KEYS = "the run's hostKeyChecking and its Secret's known_hosts decide"


def say_overridden(what: str, why: str) -> None:
    print(f"[Overridden: {what}, since {why}.]", flush=True)


def keeps_ssh_arguments(what: str, arguments: str) -> bool:
    """Ours come first on ssh's command line, and so they win over any that are kept."""
    if _LEADS_ELSEWHERE.search(arguments):
        say_overridden(what, _DETOUR)
        return False
    if _HOST_KEYS.search(arguments):
        say_overridden(f"the host key options of {what}", HOST_KEYS)
    return True


@dataclass(frozen=True)
class Config:
    project: Path
    file: Path | None = None
    given: dict[str, Any] = field(default_factory=dict)
    """Of the settings that a run adds to, those that the file has, as Ansible reads them."""
    ssh_args: str = ""

    @classmethod
    def adapt(
        cls, project: Path, playbook: Path, *, checks_host_keys: bool, has_vault_secret: bool, has_inventory: bool
    ) -> Self:
        """The tree's own file, or for a project that is a folder of its repository, the nearest to the playbook."""
        folders = [project, *(folder for folder in playbook.parents if folder.is_relative_to(project))]
        if (file := next(filter(Path.is_file, (folder / "ansible.cfg" for folder in folders)), None)) is None:
            return cls(project)
        from ansible.config.manager import ConfigManager
        from ansible.errors import AnsibleError
        from ansible.parsing.quoting import unquote

        parser = configparser.RawConfigParser(inline_comment_prefixes=(";",))  # as Ansible's own
        try:
            parser.read_string(file.read_text("utf-8-sig"))
            _override(parser, file.parent, project, checks_host_keys, has_vault_secret)
            # A run with `hosts` may reach all of its agent's ranges, and so a jump host.
            _drop_detours(parser, _SSH_ARGUMENTS if has_inventory else ["ssh_args"])
            with file.open("w", encoding="utf-8") as rewritten:
                parser.write(rewritten)
            manager = ConfigManager(str(file))
            found = {name: manager.get_config_value_and_origin(name) for name in _EXTENDED}
        except (AnsibleError, configparser.Error, UnicodeDecodeError) as error:
            raise RunError(f"Ansible cannot read ansible.cfg: {error}", Reason.PLAYBOOK_FAILED) from None
        given = {name: value for name, (value, origin) in found.items() if origin != "default"}
        return cls(project, file, given, unquote(parser.get("ssh_connection", "ssh_args", fallback="")))

    @property
    def inventory(self) -> list[Path]:
        """An empty value comes back as the folder of ansible.cfg."""
        named = map(Path, self.given.get("DEFAULT_HOST_LIST") or ())
        return [source for source in named if self.file and source.resolve() != self.file.parent.resolve()]

    @property
    def inventory_plugins(self) -> list[str]:
        return self.given.get("INVENTORY_ENABLED") or ["host_list", "script", "auto", "yaml", "ini", "toml"]

    @property
    def vars_plugins(self) -> list[str]:
        return self.given.get("VARIABLE_PLUGINS_ENABLED") or ["host_group_vars"]

    def environment(self, folder: Path) -> dict[str, str]:
        def search(kind: str, setting: str) -> str:
            own = self.given.get(setting, ())
            return ":".join(
                [f"{self.project}/.legation/{kind}", *own, f"{self.project}/{kind}", f"/usr/share/ansible/{kind}"]
            )

        # Ansible would take the newest Python that pyenv or asdf has a shim for, and such a shim only fails.
        programs = [entry for entry in os.get_exec_path() if Path(entry).name != "shims"]
        callbacks = [str(Path(__file__).with_name("callbacks")), *self.given.get("DEFAULT_CALLBACK_PLUGIN_PATH", ())]
        return {
            **({"ANSIBLE_CONFIG": str(self.file)} if self.file else {}),
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), *programs]),
            "PYTHONPATH": str(Path(__file__).with_name("python_path")),
            "PYTHONWARNINGS": "ignore:DSA is deprecated",  # which ansible-core 2.19 would say at every start
            "PYTHONUNBUFFERED": "1",
            "ANSIBLE_COLLECTIONS_PATH": f"{COLLECTIONS}:{search('collections', 'COLLECTIONS_PATHS')}",
            "ANSIBLE_ROLES_PATH": search("roles", "DEFAULT_ROLES_PATH"),
            "ANSIBLE_CALLBACK_PLUGINS": ":".join(callbacks),
            "ANSIBLE_STDOUT_CALLBACK": "default",
            "ANSIBLE_LOCAL_TEMP": str(folder / "tmp"),
            "ANSIBLE_SSH_CONTROL_PATH_DIR": str(folder / "cp"),  # short, as a socket's path must be
            "ANSIBLE_NOCOLOR": "True",
            "ANSIBLE_NOCOWS": "True",
        }


_EXTENDED = (
    "DEFAULT_HOST_LIST",
    "INVENTORY_ENABLED",
    "VARIABLE_PLUGINS_ENABLED",
    "DEFAULT_ROLES_PATH",
    "COLLECTIONS_PATHS",
    "DEFAULT_CALLBACK_PLUGIN_PATH",
)


def _override(
    parser: configparser.RawConfigParser, home: Path, project: Path, checks_host_keys: bool, has_vault_secret: bool
) -> None:
    def value(section: str, key: str) -> str:
        return parser.get(section, key, fallback="").strip("\"'")

    def drop(section: str, key: str, why: str) -> None:
        parser.remove_option(section, key)
        say_overridden(f"{key} in ansible.cfg", why)

    def is_in_tree(name: str) -> bool:
        path = home / name.strip()
        return path.is_file() and path.resolve().is_relative_to(project.resolve())

    for (section, key), why in _NEVER.items():
        if value(section, key).lower() not in (_IDLE[:-1] if key == "stdout_callback" else _IDLE):
            drop(section, key, why)
    for key in _LOGIN_FILES:
        if (name := value("defaults", key)) and not is_in_tree(name):
            drop("defaults", key, "that file is not in the project; the login comes from credentialsSecretRef")
    for key in _VAULT_FILES:
        files = [entry.rpartition("@")[2] for entry in value("defaults", key).split(",") if entry]
        if files and (has_vault_secret or not all(map(is_in_tree, files))):
            drop("defaults", key, "vault passwords come from vaultSecretRef")
    for section in ("defaults", "ssh_connection"):
        if (said := value(section, "host_key_checking")) and (said.lower() not in _IDLE) != checks_host_keys:
            drop(section, "host_key_checking", HOST_KEYS)
    if value("defaults", "fact_caching").rpartition(".")[2] not in ("", "memory"):
        drop("defaults", "fact_caching", "nothing outlasts a run")


def _drop_detours(parser: configparser.RawConfigParser, keys: Iterable[str]) -> None:
    for key in keys:
        if not keeps_ssh_arguments(f"{key} in ansible.cfg", parser.get("ssh_connection", key, fallback="")):
            parser.remove_option("ssh_connection", key)
