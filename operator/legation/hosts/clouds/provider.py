"""What every cloud does for us. Only these types cross the Protocol, and its docstrings are the contract."""

import contextlib
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal, Protocol

from legation.api.hostclass import ManagedCluster, Network
from legation.api.login import Login
from legation.api.names import digest
from legation.errors import Stalled, Waiting
from legation.reasons import Reason

# The tags on everything that we make. The same keys are valid in all three clouds.
INSTALLATION = "legation-installation"
CREATED = "legation-created"
"""Seconds since 1970, since not every kind of resource records when it was made."""
OWNER = "legation-owner"
"""The AgentHost's agent ID."""
OWNER_NAME = "legation-owner-name"
"""Its namespace and name, for people. Shortened or left out where the cloud's rules demand it."""
LAUNCH = "legation-launch"
EGRESS = "legation-egress"
"""`egress_tag` of the network that a NAT and its parts serve."""


class CloudBusyError(Waiting):
    """Throttled, unreachable, busy, or not consistent yet. The same call is made again later; nothing has failed."""

    def __init__(self, message: str) -> None:
        super().__init__(Reason.CLOUD_BUSY, message)


class CloudThrottledError(CloudBusyError):
    """The account has made too many requests, so its other calls slow down too."""


class CloudRefusedError(Stalled):
    """The cloud said no, and a person must act. The message has its code and words, and what to check."""

    def __init__(self, message: str) -> None:
        super().__init__(Reason.CLOUD_REFUSED, message)


class BadCredentialsError(CloudRefusedError):
    """The Secret is incomplete, or the cloud does not accept it as an identity."""


class NoEgressError(CloudRefusedError):
    """A VM in that subnet could not dial out."""


class NoCapacityError(CloudRefusedError):
    """There is no room for this size in this zone, and no VM was made. Another size or zone may do."""


@dataclass(frozen=True)
class Launch:
    """Every field is the same each time that one launch is repeated."""

    name: str
    """New for each start. At most 40 characters of `[a-z][-a-z0-9]*`, so that suffixes fit."""
    owner: str
    owner_name: str
    created_at: datetime
    size: str
    image: str
    network: Network
    user_data: str = field(repr=False)
    """A cloud-config document, as plain text."""

    @property
    def tags(self) -> dict[str, str]:
        """All but the installation's. A cloud may have to shorten OWNER_NAME."""
        created = created_tag(self.created_at)
        return {LAUNCH: self.name, OWNER: self.owner, OWNER_NAME: self.owner_name, CREATED: created}


@dataclass(frozen=True)
class Instance:
    id: str
    state: Literal["starting", "running", "stopped", "failed"]
    """`stopped` covers stopping, stopped, deallocated and being deleted. `failed` is a create that went wrong later."""
    detail: str = ""
    """For `stopped` and `failed`, the cloud's reason."""
    lacked_capacity: bool = False
    """It failed for the cause of a NoCapacityError."""


@dataclass(frozen=True)
class Owned:
    """Something that carries this installation's tag."""

    kind: str
    """For people: `instance`, `disk`, `nic`, `address`, `nat` and so on."""
    id: str
    created_at: datetime | None
    launch: str | None = None
    """The launch that it belongs to, or else"""
    egress: str | None = None
    """the `egress_tag` of the network that it serves."""

    @classmethod
    def tagged(cls, kind: str, id: str, tags: Mapping[str, str], created_at: datetime | None = None) -> "Owned":
        """`created_at` stands in for a tag that is missing or damaged."""
        with contextlib.suppress(KeyError, TypeError, ValueError, OverflowError, OSError):
            created_at = datetime.fromtimestamp(int(tags[CREATED]), UTC)
        return cls(kind, id, created_at, tags.get(LAUNCH), tags.get(EGRESS))


class Provider(Protocol):
    """Every method blocks, and is called from several threads at once.

    None sleeps or waits for an operation: it does what can be done now, within the SDK's timeouts, and is called again.
    None remembers anything that a restart would lose. Each raises only `CloudBusyError` or `CloudRefusedError`,
    whose messages hold no secret and no request ID.
    None changes or deletes what lacks this installation's tag.
    """

    def describe(self, subnet: str) -> Network:
        """Read a subnet, and check what else of the class a launch there relies on. This only reads."""

    def check_egress(self, network: Network) -> None:
        """Raise NoEgressError unless a VM there could dial out, with any NAT of the class. This only reads."""

    def unavailable_sizes(self, network: Network, sizes: Collection[str]) -> dict[str, str]:
        """Those that this account cannot have in that subnet, each with why. This only reads."""

    def image_for(self, size: str) -> str:
        """The default image for this size's architecture, pinned so that a repeated launch is identical."""

    def launch(self, request: Launch) -> Instance | None:
        """Start the VM. None means that something before it is still being made, so call again.

        It has no public address, no inbound access and an encrypted disk, and nothing that outlives it.
        Repeating a request never makes a second VM, even while the cloud's lists do not show the first.
        """

    def find(self, name: str) -> Instance | None:
        """The VM of this launch, or its failure. None if the cloud shows neither, which may only mean not yet."""

    def console(self, name: str) -> str:
        """The VM's console log, or "" if there is none to be had."""

    def terminate(self, name: str) -> bool:
        """Remove this launch's VM, NIC, disk and whatever else it made. True once none is left, or ever was."""

    def nat_sharers(self, network: Network, host_subnets: Collection[str]) -> list[str] | None:
        """What else than this installation's hosts has a way out through a NAT of ours, or would have. This only reads.

        None if the subnet has a way out of its own, so that none is built. `host_subnets` are those that classes name.
        """

    def ensure_egress(self, network: Network, ports: Collection[int]) -> bool:
        """True once the subnet has a way out: its own, which is left alone, or a NAT of ours, built now if need be.

        A NAT of ours that has failed, or is half removed, is replaced. Only called for a class with `nat`.
        `ports` are the TCP ports that the subnet's hosts dial, beside 80 and 443.
        """

    def release_egress(self, network: Network) -> bool:
        """Undo `ensure_egress`. True once nothing of ours is left there, and the subnet is as it was."""

    def list_owned(self) -> list[Owned]:
        """Everything of this installation's in the class's region, resource group or zone. Never a partial list."""

    def remove(self, owned: Owned) -> bool:
        """Delete a leaked resource, detaching it first where need be. True once it is gone, false to try again."""

    def cluster_login(self, cluster: ManagedCluster, origin: Network | None) -> Login:
        """A managed cluster's endpoint and CA, as the cloud gives them, and a short-lived token of our identity.

        Of several endpoints it is one that a host in `origin` can reach, or with None the hub.
        The token leaves the hub, so it must open nothing in the cloud but Kubernetes.
        """


@dataclass(frozen=True, kw_only=True)
class Adapter:
    """A Provider that is put together from a cloud's functions."""

    describe: Callable[[str], Network]
    check_egress: Callable[[Network], None]
    unavailable_sizes: Callable[[Network, Collection[str]], dict[str, str]]
    image_for: Callable[[str], str]
    launch: Callable[[Launch], Instance | None]
    find: Callable[[str], Instance | None]
    console: Callable[[str], str]
    terminate: Callable[[str], bool]
    nat_sharers: Callable[[Network, Collection[str]], list[str] | None]
    ensure_egress: Callable[[Network, Collection[int]], bool]
    release_egress: Callable[[Network], bool]
    list_owned: Callable[[], list[Owned]]
    remove: Callable[[Owned], bool]
    cluster_login: Callable[[ManagedCluster, Network | None], Login]


def created_tag(moment: datetime) -> str:
    return str(int(moment.timestamp()))


def egress_tag(network: Network) -> str:
    return digest(network.egress_scope.lower(), length=20)
