"""The clouds, on loopback, behind their real SDKs. Each module has `start(folder)`, a context manager for a `Cloud`."""

import importlib
from pathlib import Path
from typing import Protocol

from tests.rig.clouds.throttle import Throttle

ROLES = Path(__file__).parents[3] / "examples/clouds"
NAMES = ("aws", "azure", "gcp")


def start(name, folder):
    return importlib.import_module(f"{__name__}.{name}").start(folder)


class Cloud(Protocol):
    """An account with one network. It also serves an operator in another process, so it needs no patching in ours."""

    size: str
    """The product's default size."""
    subnet: str
    """10.20.1.0/24 in the network 10.20.0.0/16. It has no way out."""
    open_subnet: str
    """10.20.2.0/24. Somebody else's NAT gives it a way out."""
    unavailable_size: str
    """It exists, but this account cannot have it here."""
    missing_subnet: str
    """Well formed, but not there."""
    section: dict
    """The class's `aws`, `azure` or `gcp`, with `subnet`, `nat` and the loopback endpoint."""
    credentials: dict[str, str]
    """The dummy Secret."""
    env: dict[str, str]
    """What a process needs in its environment to trust the endpoint, if anything: only SSL_CERT_FILE."""
    throttle: Throttle
    """Which requests get the cloud's throttling error, until `heal`."""
    permissions: set[str]
    """The IAM permissions that the requests so far have needed, named as the cloud's policies name them."""

    exchanges: list | None
    """While it is a list, each request is added to it with its reply, for `schemas.py`."""

    def documented_permissions(self) -> set[str]:
        """Those in its file in examples/clouds."""

    def reset(self):
        """Back to the start, with no fault pending. `permissions` is kept."""

    def machines(self) -> list[dict]:
        """The VMs that exist, whatever `hide` says, each with: name, size, subnet, tags, user_data (as the VM reads
        it), and the booleans public_address, open_inbound and encrypted."""

    def made(self) -> list[str]:
        """A line for every resource, route, rule and attachment that differs from the start, including removed ones."""

    def has_egress(self, subnet) -> bool:
        """Whether a VM there could reach the internet now."""

    def add_cluster(self, name, server, ca, *, ready=True):
        """A managed cluster in the class's region or resource group, until `reset`. `server` is an https:// URL, and
        `ca` is PEM text. One that is not `ready` is still being created."""

    def admits(self, token, cluster) -> bool:
        """Whether the API server of the cluster with this name would take the token as the class's identity."""

    def opens_api(self, token) -> bool:
        """Whether the API that builds VMs would take it."""

    def add_neighbour(self, subnet) -> str:
        """Somebody else's VM in this subnet, until `reset`. It shows in neither `machines` nor `made`. Returns the
        name by which the cloud's lists know it."""

    def lose_create_reply(self):
        """Make the VM at each create, and drop the connection in place of the reply, until `heal`."""

    def hide(self):
        """Leave VMs out of every read and list, until `heal`."""

    def refuse_create(self):
        """Fail VM creates on quota, in the way that this cloud does, until `heal`. The message has the word `quota`
        or `limit`. On Azure the NIC cannot be deleted meanwhile."""

    def fail_nat(self):
        """The NAT that we made stops working, in the way that this cloud shows it."""

    def block_outbound(self, subnet):
        """Until `reset`, what filters a VM's traffic there lets nothing out."""

    def fail_lists(self):
        """One of the lists behind `list_owned`, not the first, fails until `heal`."""

    def reject_credentials(self):
        """Until `heal`."""

    def hang(self):
        """Hold every request until `heal`."""

    def heal(self): ...

    def set_console(self, text):
        """The console log of every VM."""

    def kill(self, name):
        """Somebody deletes this VM behind our back."""
