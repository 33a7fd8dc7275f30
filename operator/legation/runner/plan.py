"""What the agent and the runner say to each other.

Standard input carries the Plan as one line of JSON, and then stays open: its end tells the runner to stop. In a
container, a line with the Network comes first. Standard output is the run's output. The last line of standard error is
the Report.
"""

from typing import Any, NotRequired, TypedDict

from legation.reasons import Reason

KUBECONFIG = "kubeconfig"
"""Among the Plan's files."""


class Network(TypedDict):
    """Where a container may connect to. `denied` wins over `ranges`."""

    denied: list[str]
    ranges: list[str]
    ports: list[int]
    dns: bool
    loopback: bool
    """The container's own."""


class Command(TypedDict):
    heading: str
    arguments: list[str]
    """It runs in an empty folder, and finds the Plan's files in `..`."""
    harmless: NotRequired[str]
    """A pattern. A failure is none if every line of its complaint matches."""


class Machines(TypedDict):
    addresses: dict[str, str]
    """The address that was checked, by host. With a Source, by what its hosts have as their address."""
    groups: dict[str, list[str]]
    connection: str
    port: int
    host_key_checking: bool
    username: str
    private_key: str
    password: str
    become_password: str
    known_hosts: str
    ca: str


class Source(TypedDict):
    """The project's own inventory. With neither paths nor text, it is the one that ansible.cfg names."""

    paths: list[str]
    text: str
    expected: dict[str, str | None] | None
    """Each host's address, as it was routed. Without this, the inventory is only read."""


class Options(TypedDict, total=False):
    diff: bool
    tags: list[str]
    skip_tags: list[str]
    verbosity: int
    limit: str
    forks: int


class Playbook(TypedDict):
    content: str
    """A tar.gz, as base64."""
    path: str
    extra_vars: dict[str, Any]
    extra_vars_yaml: NotRequired[str]
    check: bool
    machines: Machines | None
    """Without them, it runs on localhost."""
    source: NotRequired[Source]
    options: NotRequired[Options]
    vault_passwords: NotRequired[dict[str, str]]
    secret_vars: NotRequired[dict[str, str]]


class Plan(TypedDict):
    files: dict[str, str]
    commands: list[Command]
    playbook: Playbook | None
    project: NotRequired[Playbook]
    """In place of `playbook`, where an older runner would leave out a part, such as the limit. It then does nothing."""


class Report(TypedDict):
    reason: str
    message: str
    """Not yet masked, and so neither cut short nor reformatted."""
    recap: NotRequired[list[dict[str, Any]]]
    failures: NotRequired[list[dict[str, str]]]
    listing: NotRequired[dict[str, Any]]
    knows_projects: NotRequired[bool]


class RunError(Exception):
    """The run cannot go on."""

    def __init__(self, message: str, reason: str = Reason.RUNNER_FAILED) -> None:
        super().__init__(message)
        self.report = Report(reason=reason, message=message)
