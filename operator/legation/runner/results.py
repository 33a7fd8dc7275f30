"""Turns what the callback noted, and Ansible's exit status, into the run's Report."""

import json
from pathlib import Path
from typing import Any

from legation.reasons import Reason
from legation.runner.plan import Report, RunError

_UNKNOWN_KEY = (
    "its host key is unknown or has changed; put the right one in the Secret's known_hosts, or set hostKeyChecking: "
    "false."
)
# With a password, Ansible counts it as a failed task, in the second words.
_UNKNOWN_KEY_SIGNS = ("Host key verification failed", "not possible because Host Key checking is enabled")
_MAX_FAILURES = 100


def report(status: int, file: Path) -> Report:
    if not file.exists():
        if status == 0:
            return Report(reason=Reason.SUCCEEDED, message="The playbook succeeded.")
        raise RunError(
            f"ansible-playbook ended with status {status}; the run's output says why.", Reason.PLAYBOOK_FAILED
        )
    noted = json.loads(file.read_bytes())
    recap = noted["recap"]
    if status == 0:
        return _without_failure(recap, noted["unmatched"], noted["hosts"])
    causes = ((entry["host"], noted[count]) for entry in recap for count in ("failed", "unreachable") if entry[count])
    failures = [{"host": host, **by_host[host]} for host, by_host in causes if host in by_host]
    reason, message = _cause(recap, noted) or (Reason.PLAYBOOK_FAILED, f"ansible-playbook ended with status {status}.")
    return Report(reason=reason, message=message, recap=recap, failures=failures[:_MAX_FAILURES])


def _cause(recap: list[dict[str, Any]], noted: dict[str, Any]) -> tuple[str, str] | None:
    for count, reason, verb in (
        ("failed", Reason.PLAYBOOK_FAILED, "failed"),
        ("unreachable", Reason.HOSTS_UNREACHABLE, "could not be reached"),
    ):
        if hosts := [entry["host"] for entry in recap if entry[count]]:
            first = noted[count].get(hosts[0])
            why = f"task '{first['task']}': {first['message']}" if first else ""
            if any(sign in why for sign in _UNKNOWN_KEY_SIGNS):
                reason, why = Reason.HOSTS_UNREACHABLE, _UNKNOWN_KEY
            return reason, f"{len(hosts)} of {len(recap)} hosts {verb}. {hosts[0]}: {why}"
    return None


def _without_failure(recap: list[dict[str, Any]], unmatched: list[str], own_hosts: list[str]) -> Report:
    """Ansible exits with 0 whether or not a play matched. A play that ran only on the runner does not hide that."""
    idle = sorted(set(own_hosts) - {entry["host"] for entry in recap})
    if unmatched and len(idle) == len(own_hosts) and (own_hosts or not recap):
        message = (
            f"No task ran on the run's hosts, since none of them matches `hosts: {unmatched[0]}`. Put them in that "
            "group, by the run's groups or in the project's inventory, or correct the play."
        )
        return Report(reason=Reason.NO_HOSTS_MATCHED, message=message, recap=recap)
    message = "The playbook succeeded." if recap else "The playbook ran no task on any host."
    if recap and idle:
        message += f" It ran no task on {len(idle)} of the run's {len(own_hosts)} hosts: {', '.join(idle)}."
    return Report(reason=Reason.SUCCEEDED, message=message, recap=recap)
