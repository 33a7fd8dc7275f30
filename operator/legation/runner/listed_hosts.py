"""A run that lists its own hosts. If ansible.cfg names an inventory, the plugins in `collections` find them there."""

import json
from pathlib import Path

from legation.reasons import Reason
from legation.runner import inventory
from legation.runner.invocation import Invocation
from legation.runner.own_inventory import require_in_tree
from legation.runner.plan import Machines, RunError


def select(call: Invocation, machines: Machines | None, limit: str) -> None:
    own = inventory.build(machines, call.folder)
    call.environment["ANSIBLE_INVENTORY_UNPARSED_FAILED"] = "True"
    if not (named := call.config.inventory):
        call.sources = [call.save_as_text("inventory", own)]
        call.flags += [f"--limit={limit}"] if limit else []
        call.environment["ANSIBLE_INVENTORY_ENABLED"] = "yaml"
        return
    require_in_tree(named, call.config.project, "ansible.cfg")
    given = {
        "inventory": own,
        "places": [*map(str, named), str(call.playbook.parent)],
        "pattern": limit,
        "limit": str(_limit(call)),
        "problem": str(call.folder / "problem"),
    }
    call.sources = [*map(str, named), call.save("inventory.run-hosts", json.dumps(given))]
    call.flags.append(f"--limit=@{_limit(call)}")
    call.environment |= {
        "ANSIBLE_INVENTORY_ENABLED": ",".join(["legation.runner.run_hosts", *call.config.inventory_plugins]),
        "ANSIBLE_VARS_ENABLED": ",".join([*call.config.vars_plugins, "legation.runner.run_connection"]),
        # Ansible would warn, and go on without the variables of that source.
        "ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED": "True",
    }


def check(call: Invocation) -> None:
    """Once Ansible has ended: raise what kept the plugin from finding the hosts."""
    if (problem := call.folder / "problem").exists():
        raise RunError(problem.read_text("utf-8"), Reason.INVENTORY_INVALID)
    if call.config.inventory and not _limit(call).exists():
        raise RunError(
            "Ansible could not read the inventory that ansible.cfg names; the run's output says why. Correct it, or "
            "take `inventory` out of ansible.cfg to run without it.",
            Reason.INVENTORY_INVALID,
        )


def _limit(call: Invocation) -> Path:
    """The plugin writes it, since only Ansible can tell what the inventory calls the run's hosts."""
    return call.folder / "limit"
