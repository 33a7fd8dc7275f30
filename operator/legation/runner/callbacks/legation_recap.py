"""An Ansible plugin, which leaves each host's counts and the complaint that ended it in a file for the runner."""

import contextlib
import json
import os
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from ansible import constants
from ansible.errors import AnsibleError
from ansible.plugins.callback import CallbackBase
from ansible.template import Templar

_MAX_COMPLAINT = 8 * 1024


class CallbackModule(CallbackBase):  # type: ignore[misc]
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "aggregate"
    CALLBACK_NAME = "legation_recap"
    CALLBACK_NEEDS_ENABLED = False

    def __init__(self) -> None:
        super().__init__()
        self._complaints: dict[str, dict[str, dict[str, str]]] = {"failed": {}, "unreachable": {}}
        self._unmatched: list[str] = []
        self._play: Any = None
        self._removed: Counter[str] = Counter()
        self._blamed: set[str] = set()
        self._plays: list[Any] = []
        self._batch: set[str] = set()
        self._played: defaultdict[str, set[str]] = defaultdict(set)
        self._own: list[str] = []
        self._items: dict[tuple[str, str], str] = {}

    def v2_playbook_on_start(self, playbook: Any) -> None:
        self._plays = playbook.get_plays()

    def v2_playbook_on_play_start(self, play: Any) -> None:
        """Once for each batch of `serial`."""
        is_first = self._play is None
        self._play, self._removed, self._blamed = play, Counter(play._removed_hosts), set()
        if is_first:  # before `add_host` can add any
            self._own = sorted(self._hosts("all", ignore_restrictions=True))
        self._batch = self._hosts(play.hosts)
        self._played[play._uuid] |= self._batch

    def v2_playbook_on_no_hosts_remaining(self) -> None:
        self._played[self._play._uuid] -= self._batch

    def _hosts(self, pattern: Any, **options: bool) -> set[str]:
        with contextlib.suppress(AnsibleError):
            return {host.name for host in self._play.get_variable_manager()._inventory.get_hosts(pattern, **options)}
        return set()

    def v2_playbook_on_no_hosts_matched(self) -> None:
        hosts = self._play.hosts
        self._unmatched.append(hosts if isinstance(hosts, str) else ",".join(map(str, hosts)))

    def v2_runner_item_on_failed(self, result: Any) -> None:
        """A loop's own result says only that an item failed."""
        self._items.setdefault((result.host.get_name(), result.task._uuid), _why(result.result))

    def _note(self, kind: str, result: Any) -> None:
        why = self._items.get((result.host.get_name(), result.task._uuid)) or _why(result.result)
        found = {"task": result.task_name[:_MAX_COMPLAINT], "message": why[:_MAX_COMPLAINT]}
        self._complaints[kind][result.host.get_name()] = found

    def v2_runner_on_failed(self, result: Any, ignore_errors: bool = False) -> None:
        # Callbacks are not told of a rescue. But each failure enters the host in the play's list of removed ones, and
        # one that will be rescued has been taken out again by now. What fails later, under `always`, is not the cause.
        host, before, self._removed = result.host.get_name(), self._removed, Counter(self._play._removed_hosts)
        if not ignore_errors and self._removed[host] > before[host] and host not in self._blamed:
            self._blamed.add(host)
            self._note("failed", result)

    def v2_runner_on_unreachable(self, result: Any) -> None:
        self._note("unreachable", result)

    def v2_playbook_on_stats(self, stats: Any) -> None:
        unfinished: set[str] = set()
        if lost := {host for counts in (stats.failures, stats.dark) for host, count in counts.items() if count}:
            constants.HOST_PATTERN_MISMATCH = "ignore"  # of the plays that never began
            for play in self._plays:
                unfinished |= self._hosts(_pattern(play), ignore_restrictions=True) - self._played[play._uuid] - lost
        recap = [{"host": host, **stats.summarize(host)} for host in sorted({*stats.processed, *unfinished})]
        for entry in recap:
            entry |= {"failed": entry.pop("failures"), "unfinished": entry["host"] in unfinished or None}
        noted = {"recap": recap, "hosts": self._own, "unmatched": self._unmatched, **self._complaints}
        Path(os.environ["LEGATION_RECAP"]).write_text(json.dumps(noted))


def _pattern(play: Any) -> Any:
    """That of a play that never began is still a template."""
    with contextlib.suppress(AnsibleError):
        return Templar(play.get_loader(), play.get_variable_manager().get_vars(play=play)).template(play.hosts)
    return []


def _why(result: Any) -> str:
    """A command's own message says only that it failed."""
    if "censored" in result:
        return "no_log hides the cause"
    said = [str(result[key]).strip() for key in ("msg", "stderr") if result.get(key)]
    return " ".join(said) or "see the output"
