"""A run as its executor is given it, and what the executor sends back. Unknown fields are ignored."""

from typing import Annotated, Literal

from pydantic import Field

from legation.api.base import Json, Model
from legation.api.run import MAX_FAILURES, MAX_HOSTS, Address, InventorySource, Recap, TaskFailure
from legation.api.steps import Step

ANSIBLE, KUBERNETES = "agent_ansible", "agent_k8s"
RUN_ACCOUNTS = "run_accounts"
"""Among an agent's job types, and a claim's abilities: it keeps a cloud's token from the work that it starts."""
YAML_VARS = "yaml_vars"
"""Among a claim's abilities: it passes a play's `extra_vars_yaml` on."""
PROJECTS = "projects"
"""Among an agent's job types, and a claim's abilities: it does all that a job with `needs_projects` asks for."""
MAX_SILENCE = 600
"""For how many seconds an executor works on without the hub."""
MAX_BODY = 512 * 1024
MAX_CONTENT = 8 << 20
"""A playbook's tree, as tar.gz."""
MAX_OUTPUT = 4 << 20
MAX_CHUNK = 32 * 1024
"""Characters."""
LOSS_KEY = "lost"
"""Of the note on lost output in the last page. It sorts after every chunk's."""
RunAction = Literal["claim", "content", "progress", "finish"]


def path(run_id: str, action: RunAction) -> str:
    return f"/v1/runs/{run_id}/{action}"


def loss_note(loss: str) -> str:
    return f"\n[{loss}]\n"


class InventoryHost(Model):
    name: Annotated[str, Field(min_length=1, max_length=253)]
    address: Address | None = None
    """What Ansible connects to. None for a host that is the runner itself."""
    port: Annotated[int, Field(ge=1, le=65535)] = 22
    resolved: Address | None = None
    """What an address that is a name stands for, where the inventory was read. Only routing goes by it."""
    is_secret: bool = False
    """The address holds the value of a Secret."""

    def __str__(self) -> str:
        shown = self.resolved or self.address
        return self.name if self.is_secret or shown in (None, self.name) else f"{self.name} ({shown})"


class Listing(Model):
    """What an inventory yields, after the limit."""

    hosts: Annotated[tuple[InventoryHost, ...], Field(max_length=MAX_HOSTS)]
    groups: dict[str, tuple[int, ...]] = {}
    """Some of its groups, each with the indexes of those hosts that it has."""


class Inventory(Model):
    hosts: tuple[Address, ...]
    """Empty if they come from `source`, or else from the inventory that ansible.cfg names."""
    source: InventorySource | None = None
    listed: tuple[InventoryHost, ...] | None = None
    """What that yielded when it was read. Without this and `hosts`, the job is only to read it."""
    groups: dict[str, tuple[Address, ...]] = {}
    connection: Literal["ssh", "winrm"] = "ssh"
    port: Annotated[int, Field(ge=1, le=65535)] = 22
    host_key_checking: bool = True


class Play(Model):
    path: str
    """Within the content."""
    extra_vars: Json = {}
    extra_vars_yaml: str = ""
    check: bool = False
    diff: bool = False
    tags: tuple[str, ...] = ()
    skip_tags: tuple[str, ...] = ()
    verbosity: int = 0
    limit: str = ""
    forks: int = 0


class Job(Model):
    """Ansible work has an inventory and a play. Kubernetes work has an endpoint, and steps or a play."""

    id: Annotated[str, Field(pattern="^[0-9a-f]{24}$")]
    type: str
    timeout: int
    """In seconds."""
    inventory: Inventory | None = None
    play: Play | None = None
    steps: tuple[Step, ...] = ()
    endpoint: str = ""
    """The cluster's API server."""
    parts: int = 0
    """How many the content has."""
    notice: str = ""
    """What the output begins with."""
    first_chunk: int = 0
    """The number of its first chunk of output, which follows that of the inventory's reading and of the check."""
    needs_projects: bool = False
    """An executor without the ability PROJECTS would leave a part of it out, such as its limit."""
    sealed: Annotated[str, Field(repr=False)] = ""
    """The Credentials."""

    @property
    def only_lists(self) -> bool:
        return self.inventory is not None and not self.inventory.hosts and self.inventory.listed is None

    def purpose(self, executor_id: str) -> list[str]:
        """What the credentials are sealed for."""
        return ["run", executor_id, self.id, self.endpoint]


_Secret = Annotated[str, Field(repr=False)]


class Credentials(Model):
    username: str = ""
    private_key: _Secret = ""
    password: _Secret = ""
    become_password: _Secret = ""
    known_hosts: str = ""
    ca: str = ""
    """As PEM: the WinRM hosts', or the cluster's."""
    token: _Secret = ""
    """The cluster's."""
    cloud_token: _Secret = ""
    """In place of that, for the executor alone, which gets the run a token of its own with it."""
    vault_passwords: Annotated[dict[str, str], Field(repr=False)] = {}
    """By vault ID."""
    variables: Annotated[dict[str, str], Field(repr=False)] = {}


class Claim(Model):
    claim: Annotated[str, Field(pattern="^[0-9a-f]{32}$")]
    """Chosen by the executor. Only the first for a run wins, and it may be repeated if an answer is lost."""


class ClaimRequest(Claim):
    """The body of `claim`."""

    abilities: Annotated[tuple[Annotated[str, Field(max_length=64)], ...], Field(max_length=32)] = ()


class Part(Claim):
    number: Annotated[int, Field(ge=0)]


class Progress(Claim):
    """The run's heartbeat, with any new output."""

    number: Annotated[int, Field(ge=0)] = 0
    """Of the chunk. One that is repeated is stored once."""
    text: Annotated[str, Field(max_length=MAX_CHUNK)] = ""


class Taken(Model):
    chunks: int = 0
    """How many are stored."""
    cut: bool = False
    """No more will be."""


class Result(Model):
    succeeded: bool
    reason: Annotated[str, Field(max_length=64, pattern="^[A-Z][a-zA-Z]*$")]
    message: Annotated[str, Field(max_length=1000)] = ""
    recap: Annotated[tuple[Recap, ...], Field(max_length=MAX_HOSTS + 1)] = ()
    failures: Annotated[tuple[TaskFailure, ...], Field(max_length=MAX_FAILURES)] = ()
    listing: Listing | None = None
    account_removed: bool = False
    """Nothing of the run's ServiceAccount is left on its cluster."""


class Finish(Claim):
    result: Result
    unsent: Annotated[int, Field(ge=0, le=2**31 - 1)] = 0
    """How many bytes of output the hub has not taken."""
