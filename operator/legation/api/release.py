"""ComponentVersion and Release: a chart, and how to install it."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from legation.api import conditions, keys, names
from legation.api.base import (
    LABEL,
    READY,
    Column,
    Duration,
    Json,
    Key,
    LocalRef,
    Model,
    Name,
    Namespace,
    Object,
    Reconciled,
    Ref,
    Status,
    condition_column,
    rules,
)
from legation.api.bounds import keys_within
from legation.api.registry import HOST, PATH
from legation.api.rollout import RevisionSummary, Rollout, RolloutStatus, TargetCounts
from legation.api.values import Override, ValueFromTarget, ValuesReference

VALUES_LIMIT = 256 * 1024

Tag = Annotated[str, Field(max_length=128, pattern=r"^[a-zA-Z0-9_][a-zA-Z0-9._+-]*$")]


_URL = rf"https?://{HOST}(/[-a-zA-Z0-9._~%+]*)*"


class Artifact(Model):
    model_config = ConfigDict(
        json_schema_extra=rules(
            (
                "self.repository.matches('^https?://') == has(self.chart)",
                "a Helm repository, which begins with https:// or http://, needs chart, and an OCI repository has none",
            ),
            ("!has(self.chart) || !has(self.digest)", "a chart in a Helm repository cannot be pinned by digest"),
            ("!has(self.targetSecretName) || has(self.chart)", "targetSecretName is only for a Helm repository"),
        )
    )

    repository: Annotated[str, Field(max_length=512, pattern=rf"^((oci://)?{HOST}/{PATH}|{_URL})$")]
    """The OCI repository with its host, or the URL of a classic Helm repository. Only target clusters contact it."""
    chart: Annotated[str, Field(max_length=253, pattern=r"^[a-zA-Z0-9][-a-zA-Z0-9._]*$")] | None = None
    """The chart's name in a classic Helm repository."""
    target_secret_name: Name | None = None
    """A Secret on each target cluster, beside the bootstrap, with that repository's `username` and `password`."""
    tag: Tag
    """The tag, which for a Helm chart is its version."""
    digest: Annotated[str, Field(max_length=71, pattern=r"^sha256:[0-9a-f]{64}$")] | None = None
    """Pins the content, so that moving the tag changes nothing."""
    insecure: bool = False
    """Pull from an OCI repository over HTTP without TLS."""

    @property
    def chart_name(self) -> str:
        """As far as its address tells."""
        return self.chart or self.repository.rpartition("/")[2]

    def __str__(self) -> str:
        repository = f"{self.repository.rstrip('/')}/{self.chart}" if self.chart else self.repository
        return f"{repository.removeprefix('oci://')}:{self.tag}"


class Entrypoint(Model):
    resource_name: Annotated[str, Field(min_length=1, max_length=63)]
    """The key in `resources` of the chart to install."""
    type: Literal["helm"] = "helm"
    """How it is installed."""


class ComponentVersionSpec(Model):
    model_config = ConfigDict(
        json_schema_extra=rules(
            ("self.entrypoint.resourceName in self.resources", "entrypoint.resourceName must be a key of resources")
        )
    )

    component_ref: LocalRef
    """The component that this is a version of. Its name is a Release's default uniqueName; no object need exist."""
    tag: Tag
    """The component's version."""
    resources: Annotated[
        dict[str, Artifact], Field(min_length=1, max_length=64, json_schema_extra=keys_within(253, "a resource's name"))
    ]
    """The component's artifacts, by name."""
    entrypoint: Entrypoint
    """Which artifact is installed."""

    @property
    def chart(self) -> Artifact:
        return self.resources[self.entrypoint.resource_name]


class ComponentVersion(Object):
    """One version of a Helm chart. If an annotated Release uses it, writing it needs `inject-target-credential`."""

    plural = "componentversions"
    short_name = "lcv"
    columns = (Column("Component", ".spec.componentRef.name"), Column("Tag", ".spec.tag"))

    spec: ComponentVersionSpec
    """Where the chart is."""


class HelmOptions(Model):
    model_config = ConfigDict(
        json_schema_extra=rules(
            (
                "!has(self.timeout)"
                " || (duration(self.timeout) >= duration('1s') && duration(self.timeout) <= duration('1h'))",
                "timeout must be from 1s to 1h",
            )
        )
    )

    take_ownership: bool = False
    """Adopt objects, or a Helm release of the same name, that already exist. Otherwise they are refused."""
    wait: bool = False
    """Have Helm itself wait until everything is ready, before its post-install hooks. That holds one of Flux's workers
    for up to `timeout`. Either way, the agent reports the Release ready only when its workloads are."""
    timeout: Duration | None = None
    """How long each hook, and `wait`, may take before the attempt fails and is retried: 1s to 1h. Defaults to 5m."""
    service_account_name: Name | None = None
    """The ServiceAccount, beside the bootstrap, as which Flux installs the chart. Defaults to the Target's
    `fluxServiceAccount`."""
    drift_detection: bool = False
    """Have Flux undo changes that others make to the chart's objects, every ten minutes."""
    release_name: Annotated[str, Field(max_length=53, pattern=rf"^{LABEL}(\.{LABEL})*$")] | None = None
    """The Helm release's name. Defaults to the uniqueName. Changing it reinstalls."""
    keep_on_delete: bool = False
    """Leave the application running when the Release is unbound or deleted."""


class ReleaseSpec(Model):
    component_version_ref: Ref
    """The chart to install."""
    target_namespace: Namespace | None = None
    """The namespace on the target, created if missing. Defaults to the bootstrap's namespace."""
    unique_name: Name | None = None
    """A Target runs one Release per uniqueName. Defaults to the component's name. Changing it reinstalls."""
    priority: Annotated[int, Field(ge=-(2**31), le=2**31 - 1)] = 0
    """The higher wins a uniqueName. An annotated Release beats an unannotated one whatever their priorities."""
    values: Json | None = None
    """Helm values, up to 256 KiB as JSON. They reach the chart as they are, and are never templated."""
    values_from: Annotated[tuple[ValuesReference, ...], Field(max_length=32)] = ()
    """Values that stay on each target cluster, beside the bootstrap. All other values go over them."""
    overrides: Annotated[tuple[Override, ...], Field(max_length=64)] = ()
    """Values for some Targets, up to 256 KiB as JSON in all. Each that matches goes over `values`, in order."""
    values_from_target: Annotated[tuple[ValueFromTarget, ...], Field(max_length=64)] = ()
    """Values that are copied from each Target, over all others."""
    depends_on: Annotated[tuple[Name, ...], Field(max_length=32)] = ()
    """The uniqueNames of Releases that must be ready on a Target before this one is installed or upgraded there."""
    helm: HelmOptions = HelmOptions()
    """How Flux installs it."""
    suspend: bool = False
    """Every Target keeps the revision that it has. New tokens still arrive."""
    rollout: Rollout | None = None
    """How a new revision reaches the Targets. Without this, all get it at once."""

    @property
    def credential_secrets(self) -> list[str]:
        """The Secrets in `valuesFrom` that may hold a token or a key of Legation's."""
        return [one.name for one in self.values_from if one.kind == "Secret" and names.may_hold_credential(one.name)]


class ReleaseStatus(Status):
    model_config = ConfigDict(from_attributes=True)  # so that a plain Status is one

    revision: int | None = None
    """The number of the present spec, which rises with each change of what is installed."""
    targets: TargetCounts | None = None
    """How the Targets fare."""
    rollout: RolloutStatus | None = None
    """How far it has come."""
    history: tuple[RevisionSummary, ...] = ()
    """The revisions that are kept, oldest first."""
    snapshots: str | None = None
    """Their content, compressed, for `legation release diff` and `values`. Nothing is ever installed from it."""


class Release(Reconciled):
    """A ComponentVersion with values. A ReleaseBinding or a Profile puts it on Targets."""

    plural = "releases"
    short_name = "lrelease"
    columns = (
        *READY,
        Column("Version", ".spec.componentVersionRef.name"),
        Column("Revision", ".status.revision", "integer"),
        Column("Rollout", ".status.rollout.phase"),
        Column("Targets", ".status.targets.total", "integer"),
        Column("Updated", ".status.targets.updated", "integer"),
        Column("Healthy", ".status.targets.healthy", "integer"),
        Column("Failed", ".status.targets.failed", "integer"),
        Column("Offline", ".status.targets.offline", "integer"),
        Column("Stage", ".status.rollout.stage", wide=True),
        condition_column("Health", conditions.HEALTHY, "message", wide=True),
    )

    spec: ReleaseSpec
    """What to install."""
    status: ReleaseStatus = ReleaseStatus()
    """Its revisions, and how far the newest has come."""

    @property
    def is_gated(self) -> bool:
        """Whether a new revision may have to wait."""
        return self.spec.suspend or self.spec.rollout is not None

    @property
    def wants_credential(self) -> bool:
        return self.metadata.annotations.get(keys.TARGET_CREDENTIAL) == "true"

    @property
    def wants_spire(self) -> bool:
        return self.metadata.annotations.get(keys.SPIRE_AGENT) == "true"

    @property
    def component_key(self) -> Key:
        return self.spec.component_version_ref.key(self.metadata.namespace)
