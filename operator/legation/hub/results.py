"""What features publish for each other. Each store has one publisher, and the others watch it.

credentials ── credentials ──► delivery ── deliveries, withdrawals ──► credentials, which writes the status
                                     └─────── deliveries ───────────────► rollouts
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Self

from legation.api import names
from legation.api.base import Condition, Model
from legation.api.target import Delivery, GatewayAddress
from legation.hub.published import Published, PublishedForTargets, PublishedValue
from legation.hub.reports import JoinState


@dataclass(frozen=True, slots=True)
class Credential:
    id: str
    digest: str
    """Of the kubeconfig, since the same token may come with another address or CA."""
    kubeconfig: Callable[[], str] = field(repr=False, compare=False)
    """As it goes into a chart: sealed, if the Target has a recipient. A fleet's would take much memory."""

    @classmethod
    def of(cls, id: str, kubeconfig: Callable[[], str]) -> Self:
        return cls(id, names.digest(kubeconfig(), length=32), kubeconfig)


class NoCredential(Enum):
    WITHHELD = "revoked, switched off or not delivered: charts are rendered without one"
    PENDING = "one is owed but not there yet: charts that carry one are left as they are"


@dataclass(frozen=True, slots=True)
class CredentialResult:
    credential: Credential | NoCredential
    """The newest, checked to be this very Target's own."""
    newest_token: str | None
    """Its ID, whether or not it still works."""


@dataclass(frozen=True, slots=True)
class RenderInputs:
    """What the charts depend on, besides the spec, that the Target's own reconciler can tell."""

    credential: str | NoCredential
    """The digest of what is delivered."""
    joined: JoinState

    @classmethod
    def of(cls, credential: Credential | NoCredential, joined: JoinState) -> Self:
        return cls(credential.digest if isinstance(credential, Credential) else credential, joined)


@dataclass(frozen=True, slots=True)
class DeliveryResult:
    inputs: RenderInputs | None
    """None for a Target without a Registry, whose result depends on no credential."""
    condition: Condition
    delivery: Delivery | None = None
    token_revisions: Mapping[str, str | None] = field(default_factory=dict)
    """For each annotated Release's uniqueName, the revision that has the credential, or None if none has."""
    delivery_key_problem: Condition | None = None
    handovers: Mapping[str, str] = field(default_factory=dict)
    """For each Release that is being left running, by uniqueName, the version of its last wrapper chart."""


class Withdrawal(Model):
    """A token, and so each one before it, that somebody could read who may have it no longer."""

    token: str
    """Its ID."""
    because: str
    by_release: bool = False
    """A Release has lost it, which may have been the agent's."""


class Results:
    def __init__(self) -> None:
        self.credentials = PublishedForTargets[CredentialResult]()
        self.hub_digest = PublishedValue[str]()
        """From credentials: the digest of the address and the CA that agents are given. None while those are off."""
        self.gateway = PublishedValue[GatewayAddress]()
        """From trust. None without a gateway."""
        self.deliveries = PublishedForTargets[DeliveryResult]()
        self.withdrawals = Published[tuple[Withdrawal, bool]]()
        """From delivery: a Target's last withdrawal, and whether any Release is to receive its next token."""
        self.workloads_registered = PublishedForTargets[Condition]()
        """From spire."""
        self.changes_ready = PublishedForTargets[Condition]()
        """From changes."""
