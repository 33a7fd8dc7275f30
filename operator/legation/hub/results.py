"""What the credentials and delivery features tell each other about a Target. `app.py` connects them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Protocol

from legation.api.base import Condition, Key, Model
from legation.api.report import PullSecretState
from legation.api.target import Delivery, Target


@dataclass(frozen=True)
class Credential:
    id: str
    kubeconfig: str = field(repr=False)
    """As it goes into a chart: sealed, if the Target has a recipient."""


class NoCredential(Enum):
    WITHHELD = "revoked or switched off: charts are rendered without one"
    PENDING = "one is owed but not there yet: charts that carry one are left as they are"


class Withdrawal(Model):
    """A token, and so each one before it, that somebody could read who may have it no longer."""

    token: str
    """Its ID."""
    because: str
    by_release: bool = False
    """A Release has lost it, which may have been the agent's."""


@dataclass(frozen=True)
class JoinState:
    """What a Target's agent last reported of how its cluster is joined."""

    key_fingerprints: tuple[str, ...] | None = None
    """None for an agent that does not look for delivery keys."""
    flux_namespace: str | None = None
    """Where the bootstrap is, if the cluster has exactly one."""


@dataclass(frozen=True)
class Rendered:
    """The outcome of a delivery pass."""

    condition: Condition
    delivery: Delivery | None
    token_revisions: Mapping[str, str | None] = field(default_factory=dict)
    """For each annotated Release's uniqueName, the revision that carries the credential, or None if none does."""
    key_problem: Condition | None = None


class Credentials(Protocol):
    @property
    def enabled(self) -> bool:
        """Whether tokens are minted."""

    def credential_for(self, target: Target) -> Credential | NoCredential:
        """The newest credential, checked to be this very Target's own."""

    def newest_token_of(self, key: Key) -> str | None:
        """Its ID, whether or not it still works."""

    def joined(self, key: Key) -> JoinState:
        """Empty while there is no report."""

    def pull_secret_of(self, key: Key) -> PullSecretState | None:
        """What the Target's agent last reported of the login that its Registry delivers."""

    def wake(self, key: Key) -> None:
        """A delivery pass for this Target has a new outcome."""


class Deliveries(Protocol):
    def outcome_for(self, target: Target) -> Rendered | None:
        """The outcome for the Target's present spec and credential, or None while that is being worked out."""

    def withdrawal_for(self, key: Key) -> Withdrawal | None:
        """The last one. It has been answered once its token is gone."""

    def delivers_token_to(self, key: Key) -> bool:
        """Whether any Release is to receive the Target's next token."""

    def wake(self, key: Key) -> None:
        """The Target's credential may have changed."""
