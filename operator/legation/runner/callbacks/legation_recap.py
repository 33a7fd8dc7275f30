"""An Ansible plugin, which leaves each host's counts and the complaint that ended it in a file for the runner."""

import json
import os
from collections import Counter
from pathlib import Path
from typing import Any

from ansible.plugins.callback import CallbackBase

_MAX_COMPLAINT = 64 * 1024


class CallbackModule(CallbackBase):  # type: ignore[misc]
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "aggregate"
    CALLBACK_NAME = "legation_recap"
    CALLBACK_NEEDS_ENABLED = False

    def __init__(self) -> None:
        super().__init__()
        self._complaints: dict[str, dict[str, str]] = {"failed": {}, "unreachable": {}}
        self._unmatched: list[str] = []
        self._play: Any = None
        self._removed: Counter[str] = Counter()
        self._blamed: set[str] = set()

    def v2_playbook_on_play_start(self, play: Any) -> None:
        self._play, self._removed, self._blamed = play, Counter(play._removed_hosts), set()

    def v2_playbook_on_no_hosts_matched(self) -> None:
        hosts = self._play.hosts
        self._unmatched.append(hosts if isinstance(hosts, str) else ",".join(map(str, hosts)))

    def _note(self, kind: str, result: Any) -> None:
        complaint = f"task '{result.task_name}': {result.result.get('msg', 'see the output')}"
        self._complaints[kind][result.host.get_name()] = complaint[:_MAX_COMPLAINT]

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
        recap = [{"host": host, **stats.summarize(host)} for host in sorted(stats.processed)]
        for entry in recap:
            entry["failed"] = entry.pop("failures")
        noted = {"recap": recap, "unmatched": self._unmatched, **self._complaints}
        Path(os.environ["LEGATION_RECAP"]).write_text(json.dumps(noted))
