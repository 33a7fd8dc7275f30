"""An Ansible connection plugin for the hosts of a project's inventory that are not the run's."""

from typing import Any, NoReturn

from ansible.errors import AnsibleError
from ansible.plugins.connection import ConnectionBase

DOCUMENTATION = """
name: refused
short_description: Fails a task that is delegated to a host outside the run
description: Connects to nothing.
extends_documentation_fragment: [connection_pipelining]
options:
  host:
    description: The host, for the message.
    vars: [{name: inventory_hostname}, {name: ansible_host}]
"""


class Connection(ConnectionBase):  # type: ignore[misc]
    transport = "legation.runner.refused"

    def _connect(self, *arguments: Any, **options: Any) -> NoReturn:
        raise AnsibleError(f"{self.get_option('host')} is not among the run's hosts; add it to them to delegate to it.")

    exec_command = put_file = fetch_file = _connect

    def close(self) -> None:
        """Nothing was opened."""
