"""An entry of the chart value `registryIdentities`, and what each cloud does for the registry that it names."""

import re
from datetime import datetime
from typing import Annotated, Protocol, Self

from pydantic import ConfigDict, Field, ValidationError, model_validator

from legation.api.base import Model, Name
from legation.api.hostclass import Endpoint, Namespaces, Word
from legation.api.registry import Hostname, Prefix, Provider, Registry
from legation.errors import Failure
from legation.oci.access import Login

_ECR = re.compile(r"(?P<account>[0-9]{12})\.dkr[.-]ecr(-fips)?\.(?P<region>[-a-z0-9]+)\.[-a-z0-9.]+")


class RegistryIdentity(Model):
    model_config = ConfigDict(extra="forbid")

    provider: Provider
    """The cloud."""
    hostname: Hostname
    """The registry's host, which is the only one that gets the login."""
    repository_prefix: Prefix | None = None
    """The path that a Registry must name."""
    allowed_namespaces: Namespaces
    """The namespaces whose Registries may use this entry, or `*` for all."""
    credentials_secret: Name | None = None
    """A Secret in the operator's namespace. Without one, the operator's own workload identity is used."""
    region: Word | None = None
    """In AWS, the region, where the hostname does not show it."""
    endpoint_url: Annotated[Endpoint | None, Field(alias="endpointURL")] = None
    """In AWS, a private endpoint of ECR's API."""
    authority_url: Annotated[Endpoint | None, Field(alias="authorityURL")] = None
    """In Azure, the Microsoft Entra endpoint of a sovereign cloud."""

    @model_validator(mode="after")
    def _fits_its_cloud(self) -> Self:
        if self.provider == "aws" and not self.aws_region:
            raise ValueError("the hostname is not ACCOUNT.dkr.ecr.REGION.amazonaws.com, so the entry needs a region")
        if self.provider != "aws" and (self.region or self.endpoint_url):
            raise ValueError("region and endpointURL are only for the provider aws")
        if self.provider != "azure" and self.authority_url:
            raise ValueError("authorityURL is only for the provider azure")
        return self

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            return cls.model_validate_json(text)
        except ValidationError as error:
            first = error.errors()[0]
            cause = ": ".join([*map(str, first["loc"]), first["msg"].removeprefix("Value error, ")])
            raise Failure(f"an entry of registryIdentities is not usable: {cause}") from None

    @property
    def aws_account(self) -> str | None:
        return found["account"] if (found := _ECR.fullmatch(self.hostname.lower())) else None

    @property
    def aws_region(self) -> str | None:
        return self.region or (found["region"] if (found := _ECR.fullmatch(self.hostname.lower())) else None)

    def allows(self, registry: Registry) -> bool:
        spec = registry.spec
        return (
            (spec.hub_provider, spec.hostname.lower(), spec.repository_prefix)
            == (self.provider, self.hostname.lower(), self.repository_prefix)
            and not (spec.plain_http or spec.ca_secret_ref)
            and bool({"*", registry.metadata.namespace} & set(self.allowed_namespaces))
        )


class RegistryProvider(Protocol):
    """Every method blocks, and raises only `CloudBusyError` or `CloudRefusedError`, which hold no secret."""

    def login(self) -> tuple[Login, datetime | None]:
        """A login for the entry's host, and when it expires, if the cloud says."""

    def create_repository(self, repository: str) -> bool:
        """Make a repository that the registry says is missing. False where this cloud has no such step."""
