"""An Ansible vars plugin. As the last one, it puts what `run_hosts` decided above the project's host_vars."""

from typing import Any

from ansible.plugins.vars import BaseVarsPlugin

DOCUMENTATION = """
name: run_connection
short_description: Keeps a run's hosts at their checked addresses
description: Gives the variables that the inventory plugin run_hosts has left on each host.
options:
  stage:
    description: When it is asked, whatever the project's run_vars_plugins says.
    default: all
"""


class VarsModule(BaseVarsPlugin):  # type: ignore[misc]
    is_stateless = True

    def get_vars(self, loader: Any, path: str, entities: list[Any]) -> dict[str, Any]:
        return {name: value for entity in entities for name, value in getattr(entity, "legation_variables", {}).items()}
