"""Registry: where rendered charts go."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from legation.api.base import READY, Column, LocalRef, Model, Name, Reconciled, rules

_LABEL = "[a-zA-Z0-9]([-a-zA-Z0-9]*[a-zA-Z0-9])?"
HOST = rf"({_LABEL}(\.{_LABEL})*|\[[0-9a-fA-F:.]+\])(:[0-9]{{1,5}})?"
_SEGMENT = r"[a-z0-9]+((\.|_|__|-+)[a-z0-9]+)*"
PATH = rf"{_SEGMENT}(/{_SEGMENT})*"

Hostname = Annotated[str, Field(max_length=253, pattern=rf"^{HOST}$")]
Prefix = Annotated[str, Field(max_length=64, pattern=rf"^{PATH}$")]
Provider = Literal["aws", "azure", "gcp"]


class RegistrySpec(Model):
    model_config = ConfigDict(
        json_schema_extra=rules(
            ("!has(self.hubProvider) || !has(self.solarSecretRef)", "give hubProvider or solarSecretRef, not both"),
            (
                "!has(self.hubProvider) || !(self.?plainHTTP.orValue(false) || has(self.caSecretRef))",
                "hubProvider sends a cloud's token, so it takes neither plainHTTP nor caSecretRef",
            ),
        )
    )

    hostname: Hostname
    """The host, with an optional port and no scheme or path. Never link-local or a metadata service.
    Changing it needs `get` on the credential Secrets of the Targets that use this Registry."""
    repository_prefix: Prefix | None = None
    """A path above `<target namespace>/`, for registries that want an organisation or a project there."""
    plain_http: Annotated[bool, Field(alias="plainHTTP")] = False
    """Use HTTP without TLS. Tokens then cross the network in the clear."""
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
    """The pull Secret on each target cluster, beside the bootstrap. The hub never reads it."""
    target_ca_secret_name: Annotated[Name | None, Field(alias="targetCASecretName")] = None
    """The Secret with `ca.crt` on each target cluster, beside the bootstrap. The hub never reads it."""

    @property
    def destination(self) -> tuple[str, str | None, bool]:
        """The fields that decide where a token goes."""
        return self.hostname, self.repository_prefix, self.plain_http

    def path(self, repository: str) -> str:
        return f"{self.repository_prefix}/{repository}" if self.repository_prefix else repository

    def url(self, repository: str) -> str:
        return f"oci://{self.hostname}/{self.path(repository)}"


class Registry(Reconciled):
    """An OCI registry that the hub pushes charts to and that targets pull them from."""

    plural = "registries"
    short_name = "lregistry"
    columns = (*READY, Column("Host", ".spec.hostname"))

    spec: RegistrySpec
    """Where the registry is and how to log in."""
