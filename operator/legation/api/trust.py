"""AgentTrust: what host agents trust."""

from datetime import datetime
from typing import Annotated, Literal, get_args

from pydantic import Field

from legation.api.base import LABEL, READY, Column, Key, LocalRef, Model, Reconciled, Status
from legation.reasons import Reason

DEFAULT: Key = ("", "default")
Phase = Literal["Stable", "Distributing", "Switching", "Retiring"]
PHASES = get_args(Phase)
MAX_SHOWN = 100
_STILL_COUNTED = Reason.URL_CHANGED, Reason.NOT_OUR_CA, Reason.NO_GATEWAY


class AgentTrustSpec(Model):
    trusted_certs_ref: LocalRef | None = None
    """A ConfigMap in the operator's namespace with the CAs, as PEM, that hosts trust for registries."""
    registry_credentials_ref: LocalRef | None = None
    """A Secret there with the hosts' registry logins in `.dockerconfigjson`."""
    excluded_hosts: Annotated[
        tuple[Annotated[str, Field(max_length=317, pattern=rf"^{LABEL}/{LABEL}(\.{LABEL})*$")], ...],
        Field(max_length=4096),
    ] = ()
    """AgentHosts, as NAMESPACE/NAME, that a rotation does not wait for. One that misses it must be recreated."""


class Counts(Model):
    total: int = 0
    """The sum of the other three."""
    current: int = 0
    """Those with the present trust."""
    behind: int = 0
    """Those that can still catch up."""
    need_recreate: int = 0
    """Those that cannot: stop and start them, or enrol them again."""


class Behind(Model):
    kind: str
    """AgentHost, Target, or AgentRun for one on the hub's worker."""
    name: str
    """As NAMESPACE/NAME."""
    since: datetime
    """When it was first seen to be behind."""
    why: str
    """The cause."""
    needs_recreate: bool = False
    """It cannot catch up."""


class GatewayAccess(Model):
    url: str
    """The gateway's address."""
    ca_bundle: str = ""
    """Its CAs, unless it is publicly trusted."""
    namespace: str
    """The operator's namespace, which has the viewer and admin ServiceAccounts."""
    release: str
    """The Helm release that they are named for."""


class AgentTrustStatus(Status):
    phase: Phase | None = None
    """Where the rotation of the gateway's CA is."""
    phase_since: datetime | None = None
    """When that phase began."""
    agents: Counts = Counts()
    """Host agents that are running or starting."""
    clusters: Counts = Counts()
    """Cluster agents that have reported, by the hub's address and CA that they use."""
    behind: tuple[Behind, ...] = ()
    """The first 100 of them that are not current."""
    waiting_for: tuple[str, ...] = ()
    """The first 100 that hold up the present phase."""
    pinned_url: Annotated[str | None, Field(alias="pinnedURL")] = None
    """The gateway's address at the first enrolment, which is the audience of every signed request."""
    ca_expires_at: datetime | None = None
    """When the gateway's CA expires."""
    settings_digest: str | None = None
    """The digest that a host started now would report."""
    gateway: GatewayAccess | None = None
    """How the CLI reaches the gateway."""
    lease: str | None = None
    """The operator's Lease, as NAMESPACE/NAME, by which the CLI and the console tell whether it runs."""

    @property
    def is_current(self) -> bool:
        """While the trust cannot be worked out, as when its Secret is missing, the rest is what was last known."""
        ready = self.condition("Ready")
        return ready is not None and (ready.holds or ready.reason in _STILL_COUNTED)


class AgentTrust(Reconciled):
    """What host agents trust. There is one, named `default`, which the operator makes if it is missing."""

    plural = "agenttrusts"
    short_name = "ltrust"
    namespaced = False
    only_name = DEFAULT[1]
    columns = (
        *READY,
        Column("Phase", ".status.phase"),
        Column("Behind", ".status.behind[*].name"),
        Column("Since", ".status.behind[0].since", "date"),
        Column("Expires", ".status.caExpiresAt"),
        Column("URL", ".status.pinnedURL", wide=True),
    )

    spec: AgentTrustSpec = AgentTrustSpec()
    """What hosts are given, at their first boot and whenever it changes."""
    status: AgentTrustStatus = AgentTrustStatus()
    """The gateway's identity, its rotation, and who is behind."""
