"""TargetReport: what a cluster's agent tells the hub."""

from typing import Annotated

from pydantic import Field

from legation.api.base import LABEL, Column, Model, Namespace, Object
from legation.api.bounds import Moment, keys_within

MAX_RELEASES = 500
MAX_RESOURCES = 64
MAX_MESSAGE = 512
MAX_WORKLOADS = 2000
MAX_KEYS = 16
MAX_NAMESPACES = 256
TOO_SOON = "one report a second"
"""The words by which an agent knows that refusal of the chart's admission policy."""

Quantity = Annotated[str, Field(max_length=64)]


class ReleaseState(Model):
    name: Annotated[str, Field(min_length=1, max_length=320)]
    """The Release's uniqueName, or namespace/name for a HelmRelease that Legation did not render."""
    revision: Annotated[str, Field(max_length=128)] = ""
    """The version of the wrapper chart on the cluster, or of the other HelmRelease's chart."""
    ready: bool = False
    """Whether Flux has installed that revision and, for a Release, its workloads and volume claims are ready."""
    reason: Annotated[str, Field(max_length=128)] = ""
    """Flux's reason, or `WorkloadNotReady`."""
    message: Annotated[str, Field(max_length=MAX_MESSAGE)] = ""
    """Flux's message, or which workloads are not ready. Empty while the release is ready."""
    chart_version: Annotated[str, Field(max_length=128)] | None = None
    """The version of the chart that Helm last installed successfully."""
    last_failure_time: Moment | None = None
    """When this revision last stopped being ready, by the hub's clock."""


class PullSecretState(Model):
    id: Annotated[str, Field(max_length=64)]
    """The login that the bootstrap chart offers, as in the Registry's `status.pullSecret.id`."""
    in_use: bool = False
    """Whether the cluster's pull Secret holds it."""
    message: Annotated[str, Field(max_length=MAX_MESSAGE)] = ""
    """Why it does not."""


class Capacity(Model):
    node_count: Annotated[int, Field(ge=0)] = 0
    """How many nodes the cluster has."""
    allocatable: Annotated[
        dict[str, Quantity], Field(max_length=MAX_RESOURCES, json_schema_extra=keys_within(317, "a resource's name"))
    ] = {}
    """The nodes' allocatable resources, added up."""


class Abilities(Model):
    inspect: Annotated[tuple[Namespace, ...], Field(max_length=MAX_NAMESPACES)] = ()
    """The namespaces in which the agent answers inspections."""
    changes: Annotated[tuple[Namespace, ...], Field(max_length=MAX_NAMESPACES)] = ()
    """The namespaces in which it carries out changes."""
    signing_key: Annotated[str, Field(max_length=64, pattern="^[0-9a-f]{64}$")] | None = None
    """The Ed25519 public key, in hex, with which it signs its requests to the gateway."""


class TargetReportSpec(Model):
    last_report_time: Moment | None = None
    """When the agent wrote this report, by the hub's clock. It must differ from the last report's."""
    heartbeat_seconds: Annotated[int, Field(ge=1, le=3600)] | None = None
    """How often the agent reports when nothing changes; 60 if unset. Three missed heartbeats disconnect it."""
    agent_version: Annotated[str, Field(max_length=128)] | None = None
    """The agent's version."""
    credential_id: Annotated[str | None, Field(alias="credentialID", max_length=128)] = None
    """The `jti` of the token that wrote this report. Admission refuses any other."""
    hub_digest: Annotated[str, Field(max_length=128)] | None = None
    """A digest of the hub's address and CA in the kubeconfig that wrote this report."""
    releases: Annotated[tuple[ReleaseState, ...], Field(max_length=MAX_RELEASES)] | None = None
    """The state of the cluster's Flux HelmReleases."""
    pull_secret: PullSecretState | None = None
    """How far the cluster is with the login that its Registry delivers."""
    delivery_key_fingerprints: Annotated[
        tuple[Annotated[str, Field(max_length=64)], ...] | None, Field(max_length=MAX_KEYS)
    ] = None
    """The SHA-256 of each delivery key that Flux has read on the cluster."""
    capacity: Capacity | None = None
    """The cluster's size."""
    workloads: Annotated[
        tuple[Annotated[str, Field(max_length=317, pattern=rf"^{LABEL}/{LABEL}(\.{LABEL})*$")], ...] | None,
        Field(max_length=MAX_WORKLOADS),
    ] = None
    """Each ServiceAccount that has pods, as NAMESPACE/NAME. Absent while the agent does not know."""
    workloads_omitted: Annotated[int, Field(ge=0)] | None = None
    """How many more there are than fit."""
    abilities: Abilities | None = None
    """What the agent's chart values let it do on its cluster. An agent that is too old for any leaves this out."""


class TargetReport(Object):
    """What a Target's agent last reported. The operator makes it empty, and only the agent fills it."""

    plural = "targetreports"
    short_name = "lreport"
    columns = (
        Column("Reported", ".spec.lastReportTime", "date"),
        Column("Agent", ".spec.agentVersion"),
        Column("Nodes", ".spec.capacity.nodeCount", "integer"),
    )

    spec: TargetReportSpec = TargetReportSpec()
    """The report."""
