"""A run as its executor is given it, and what the executor sends back. Unknown fields are ignored."""

from typing import Annotated, Literal

from pydantic import Field

from legation.api.base import Json, Model
from legation.api.run import MAX_HOSTS, Address, Recap
from legation.api.steps import Step

ANSIBLE, KUBERNETES = "agent_ansible", "agent_k8s"
RUN_ACCOUNTS = "run_accounts"
"""Among an agent's job types, and a claim's abilities: it keeps a cloud's token from the work that it starts."""
YAML_VARS = "yaml_vars"
"""Among a claim's abilities: it passes a play's `extra_vars_yaml` on."""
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


class Inventory(Model):
    hosts: tuple[Address, ...]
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
    sealed: Annotated[str, Field(repr=False)] = ""
    """The Credentials."""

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
    account_removed: bool = False
    """Nothing of the run's ServiceAccount is left on its cluster."""


class Finish(Claim):
    result: Result
    unsent: Annotated[int, Field(ge=0, le=2**31 - 1)] = 0
    """How many bytes of output the hub has not taken."""
