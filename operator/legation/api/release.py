"""ComponentVersion and Release: a chart, and how to install it."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from legation.api import keys
from legation.api.base import (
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
    rules,
)
from legation.api.bounds import keys_within
from legation.api.registry import HOST, PATH

VALUES_LIMIT = 256 * 1024

Tag = Annotated[str, Field(max_length=128, pattern=r"^[a-zA-Z0-9_][a-zA-Z0-9._+-]*$")]


class Artifact(Model):
    repository: Annotated[str, Field(max_length=512, pattern=rf"^(oci://)?{HOST}/{PATH}$")]
    """The OCI repository, with its host. Only the target cluster contacts it."""
    tag: Tag
    """The tag, which for a Helm chart is its version."""
    digest: Annotated[str, Field(max_length=71, pattern=r"^sha256:[0-9a-f]{64}$")] | None = None
    """Pins the content, so that moving the tag changes nothing."""
    insecure: bool = False
    """Pull over HTTP without TLS."""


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
    """Adopt objects, or a Helm release named like the uniqueName, that already exist. Otherwise they are refused."""
    wait: bool = False
    """Have Helm itself wait until everything is ready, before its post-install hooks. That holds one of Flux's workers
    for up to `timeout`. Either way, the agent reports the Release ready only when its workloads are."""
    timeout: Duration | None = None
    """How long each hook, and `wait`, may take before the attempt fails and is retried: 1s to 1h. Defaults to 5m."""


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
    helm: HelmOptions = HelmOptions()
    """How Flux installs it."""


class Release(Reconciled):
    """A ComponentVersion with values. A ReleaseBinding or a Profile puts it on Targets."""

    plural = "releases"
    short_name = "lrelease"
    columns = (*READY, Column("Version", ".spec.componentVersionRef.name"))

    spec: ReleaseSpec
    """What to install."""

    @property
    def wants_credential(self) -> bool:
        return self.metadata.annotations.get(keys.TARGET_CREDENTIAL) == "true"

    @property
    def wants_spire(self) -> bool:
        return self.metadata.annotations.get(keys.SPIRE_AGENT) == "true"

    @property
    def component_key(self) -> Key:
        return self.spec.component_version_ref.key(self.metadata.namespace)
