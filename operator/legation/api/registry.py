"""Registry: where rendered charts go."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from legation.api.base import READY, Column, Duration, LocalRef, Model, Name, Reconciled, Status, keyed_by, rules

_LABEL = "[a-zA-Z0-9]([-a-zA-Z0-9]*[a-zA-Z0-9])?"
HOST = rf"({_LABEL}(\.{_LABEL})*|\[[0-9a-fA-F:.]+\])(:[0-9]{{1,5}})?"
_SEGMENT = r"[a-z0-9]+((\.|_|__|-+)[a-z0-9]+)*"
PATH = rf"{_SEGMENT}(/{_SEGMENT})*"

Hostname = Annotated[str, Field(max_length=253, pattern=rf"^{HOST}$")]
Prefix = Annotated[str, Field(max_length=64, pattern=rf"^{PATH}$")]
Provider = Literal["aws", "azure", "gcp"]

MAX_PENDING = 100


class DiscoveredRepository(Model):
    name: Annotated[str, Field(max_length=255, pattern=rf"^{PATH}$")]
    """Its whole path on this host: a Helm chart, or `component-descriptors/` and an OCM component's name."""
    semver: Annotated[str, Field(min_length=1, max_length=256)] | None = None
    """The versions to take, such as `>=2.0.0 <3.0.0` or `^2.1`. Defaults to all but pre-releases."""


class Discovery(Model):
    model_config = ConfigDict(
        json_schema_extra=rules(
            (
                "!has(self.interval)"
                " || (duration(self.interval) >= duration('1s') && duration(self.interval) <= duration('744h'))",
                "interval must be from 1s to 744h",
            )
        )
    )

    interval: Duration = "5m"
    """How often the repositories are listed."""
    repositories: Annotated[
        tuple[DiscoveredRepository, ...], Field(min_length=1, max_length=64, json_schema_extra=keyed_by("name"))
    ]
    """The newest 100 versions of each become ComponentVersions in this namespace."""


class RegistrySpec(Model):
    model_config = ConfigDict(
        json_schema_extra=rules(
            ("!has(self.hubProvider) || !has(self.solarSecretRef)", "give hubProvider or solarSecretRef, not both"),
            (
                "!has(self.hubProvider) || !(self.?plainHTTP.orValue(false) || has(self.caSecretRef))",
                "hubProvider sends a cloud's token, so it takes neither plainHTTP nor caSecretRef",
            ),
            (
                "!has(self.targetPullSecretRef) || has(self.targetPullSecretName)",
                "targetPullSecretRef needs targetPullSecretName, the Secret on each cluster that it goes into",
            ),
            (
                "!has(self.targetPullSecretRef) || !has(self.solarSecretRef)"
                " || self.targetPullSecretRef.name != self.solarSecretRef.name",
                "targetPullSecretRef must not be solarSecretRef, or every cluster could push",
            ),
        )
    )

    hostname: Hostname
    """The host, with an optional port and no scheme or path. Never link-local or a metadata service.
    Changing it needs `get` on the credential Secrets of the Targets that use this Registry."""
    repository_prefix: Prefix | None = None
    """A path above `<target namespace>/`, for registries that want an organisation or a project there."""
    plain_http: Annotated[bool, Field(alias="plainHTTP")] = False
    """Use HTTP without TLS. Logins then cross the network in the clear, and charts can be altered on their way."""
    solar_secret_ref: LocalRef | None = None
    """The hub's push login: `username` and `password`, or `.dockerconfigjson`. Omit it for anonymous access."""
    hub_provider: Provider | None = None
    """Push to ECR, ACR or Artifact Registry with the operator's cloud identity. The chart value `registryIdentities`
    must allow this hostname and repositoryPrefix for this namespace."""
    ca_secret_ref: LocalRef | None = None
    """A Secret whose `ca.crt` the hub trusts for this registry, besides the system's authorities."""
    target_provider: Literal["generic", "aws", "azure", "gcp"] | None = None
    """The cloud whose workload identity Flux pulls with on each target cluster: its OCIRepositories' `provider`."""
    target_pull_secret_name: Name | None = None
    """The pull Secret on each target cluster, beside the bootstrap, of type `kubernetes.io/dockerconfigjson`. The hub
    never reads it. Flux prefers it to `targetProvider`."""
    target_pull_secret_ref: LocalRef | None = None
    """A Secret on the hub with a login, in the form of `solarSecretRef` and up to 16 KiB, to put in that pull Secret.
    Each cluster takes it up only after it has pulled with it."""
    target_ca_secret_name: Annotated[Name | None, Field(alias="targetCASecretName")] = None
    """The Secret with `ca.crt` on each target cluster, beside the bootstrap. The hub never reads it."""
    discovery: Discovery | None = None
    """Make ComponentVersions of what is in the registry. While this is set, changing the spec needs the verb
    `inject-target-credential`."""

    @property
    def destination(self) -> tuple[str, str | None, bool]:
        """The fields that decide where a token goes."""
        return self.hostname, self.repository_prefix, self.plain_http

    def path(self, repository: str) -> str:
        return f"{self.repository_prefix}/{repository}" if self.repository_prefix else repository

    def url(self, repository: str) -> str:
        return f"oci://{self.hostname}/{self.path(repository)}"


class PendingTarget(Model):
    target: str
    """The Target, as namespace/name."""
    message: str
    """What is missing."""


class PullSecretStatus(Model):
    id: str
    """Changes with the login in `spec.targetPullSecretRef`."""
    pending_count: int = 0
    """How many Targets have not pulled with it. Keep the old login valid until this is 0."""
    pending: Annotated[tuple[PendingTarget, ...], Field(max_length=MAX_PENDING)] = ()
    """The first 100 of them."""


class RegistryStatus(Status):
    model_config = ConfigDict(from_attributes=True)  # so that a plain Status is one

    pull_secret: PullSecretStatus | None = None
    """How far the clusters are with the login in `spec.targetPullSecretRef`."""


class Registry(Reconciled):
    """An OCI registry that the hub pushes charts to and that targets pull them from."""

    plural = "registries"
    short_name = "lregistry"
    columns = (*READY, Column("Host", ".spec.hostname"))

    spec: RegistrySpec
    """Where the registry is and how to log in."""
    status: RegistryStatus = RegistryStatus()
    """What the operator last saw."""
