"""AgentHostClass: one cloud region in which hosts may be built, and who may build them."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from legation.api.approval import Approval
from legation.api.base import READY, Cidr, Column, LocalRef, Model, Name, Reconciled, Status, keyed_by, rules

Cloud = Literal["aws", "azure", "gcp", "local"]

Size = Annotated[str, Field(max_length=64, pattern=r"^[a-zA-Z0-9][-a-zA-Z0-9._]*$")]
Subnet = Annotated[str, Field(max_length=512, pattern=r"^[-a-zA-Z0-9._()/:]+$")]
# Credentials go to an endpoint, so plain HTTP is only for an emulator on the same machine.
Endpoint = Annotated[str, Field(max_length=512, pattern=r"^(https://[^\s@?#]+|http://127\.0\.0\.1:[0-9]+/?)$")]
Word = Annotated[str, Field(max_length=64, pattern=r"^[a-z][-a-z0-9]*$")]
_AwsSubnet = Annotated[str, Field(max_length=32, pattern=r"^subnet-[0-9a-f]+$")]
Namespaces = Annotated[
    tuple[Annotated[str, Field(max_length=63, pattern=r"^(\*|[a-z0-9]([-a-z0-9]*[a-z0-9])?)$")], ...],
    Field(min_length=1, max_length=1024),
]
_AZURE_GROUP = r"(?i)^/subscriptions/[^/\s]+/resourceGroups/[^/\s]+/providers"


class Nat(Model):
    """Build a way out on demand."""

    allow_shared: bool = False
    """Build it even where other machines gain a way out through it: in a subnet, or a route table, that they share."""


class AwsNat(Nat):
    public_subnet_id: Annotated[_AwsSubnet, Field(alias="publicSubnetID")]
    """A subnet of the same VPC that routes to an internet gateway. The NAT gateway goes there."""


class AwsEndpoints(Model):
    ec2: Endpoint | None = None
    """EC2, for everything that is built."""
    ssm: Endpoint | None = None
    """Systems Manager, for the ID of the default image."""
    eks: Endpoint | None = None
    """EKS, for the class's `clusters`."""


class Aws(Model):
    region: Word
    """The region, such as eu-central-1."""
    subnet_id: Annotated[_AwsSubnet, Field(alias="subnetID")]
    """The hosts' subnet."""
    security_group_ids: Annotated[
        tuple[Annotated[str, Field(max_length=32, pattern=r"^sg-[0-9a-f]+$")], ...],
        Field(alias="securityGroupIDs", min_length=1, max_length=5),
    ]
    """Security groups that allow the way out. A group with an inbound rule is refused."""
    nat: AwsNat | None = None
    """Build a NAT gateway while a host needs one. Omit it when the subnet has its own way out."""
    instance_profile: Annotated[str, Field(max_length=128, pattern=r"^[-a-zA-Z0-9_+=,.@]+$")] | None = None
    """An instance profile's name, for pulling from ECR."""
    endpoint_url: Annotated[Endpoint | None, Field(alias="endpointURL")] = None
    """An emulator or a proxy that answers for EC2, SSM and EKS alike."""
    endpoint_urls: Annotated[AwsEndpoints | None, Field(alias="endpointURLs")] = None
    """An address for each service, as for VPC endpoints without private DNS. Each wins over `endpointURL`."""
    ssm_agent: bool | None = None
    """Leave Amazon Linux's SSM agent running, so that Session Manager can log in to a VM. By default it is off."""


class Azure(Model):
    subscription_id: Annotated[str, Field(alias="subscriptionID", max_length=36, pattern=r"^[-0-9a-fA-F]{36}$")]
    """The subscription."""
    resource_group: Annotated[str, Field(max_length=90, pattern=r"^[-a-zA-Z0-9._()]+$")]
    """An existing resource group for the VMs and what goes with them."""
    location: Word
    """The region, such as westeurope."""
    subnet_id: Annotated[
        str,
        Field(
            alias="subnetID",
            max_length=512,
            pattern=rf"{_AZURE_GROUP}/Microsoft\.Network/virtualNetworks/[^/\s]+/subnets/[^/\s]+$",
        ),
    ]
    """The full resource ID of the hosts' subnet."""
    nat: Nat | None = None
    """Build a NAT gateway, and an outbound allow in the subnet's NSG, while a host needs them."""
    identity_id: Annotated[
        str | None,
        Field(
            alias="identityID",
            max_length=512,
            pattern=rf"{_AZURE_GROUP}/Microsoft\.ManagedIdentity/userAssignedIdentities/[-a-zA-Z0-9_]+$",
        ),
    ] = None
    """A user-assigned managed identity's resource ID, for pulling from ACR."""
    endpoint_url: Annotated[Endpoint | None, Field(alias="endpointURL")] = None
    """The Resource Manager endpoint of a sovereign cloud, a private link or an emulator."""
    authority_url: Annotated[Endpoint | None, Field(alias="authorityURL")] = None
    """The Microsoft Entra endpoint that goes with it."""
    tenant_domain: Name | None = None
    """The tenant's domain, as the SPIRE server's azure_imds attestor lists it. Needed for instanceIdentity."""


class Gcp(Model):
    project: Annotated[str, Field(max_length=128, pattern=r"^[a-z][-a-z0-9.:]*$")]
    """The project's ID."""
    zone: Annotated[str, Field(max_length=64, pattern=r"^[a-z]+-[a-z0-9]+-[a-z]$")]
    """The zone, such as europe-west1-b."""
    subnetwork: Subnet
    """The hosts' subnetwork: its name, or projects/P/regions/R/subnetworks/NAME in a shared VPC."""
    service_account: Annotated[str, Field(max_length=256, pattern=r"^[-a-z0-9._]+@[-a-z0-9.]+$")] | None = None
    """A service account for the VMs, for pulling from Artifact Registry and for instanceIdentity."""
    nat: Nat | None = None
    """Build a Cloud NAT while a host needs one."""
    endpoint_url: Annotated[Endpoint | None, Field(alias="endpointURL")] = None
    """A private endpoint or an emulator, for Compute Engine and GKE."""


class Local(Model):
    """Hosts are processes beside the operator."""


class Account(Model):
    """The part of a class that says where its hosts are. A host keeps a copy, so that it can always be removed."""

    credentials_secret_ref: LocalRef | None = None
    """A Secret in the operator's namespace. Without one, the operator's own workload identity is used."""
    aws: Aws | None = None
    """Build hosts in AWS."""
    azure: Azure | None = None
    """Build hosts in Azure."""
    gcp: Gcp | None = None
    """Build hosts in Google Cloud."""
    local: Local | None = None
    """Run hosts as processes beside the operator. Only an operator with a plug-in for that accepts it."""

    @property
    def cloud(self) -> Cloud:
        return "aws" if self.aws else "azure" if self.azure else "gcp" if self.gcp else "local"

    @property
    def region(self) -> str:
        if self.gcp:
            return self.gcp.zone.rpartition("-")[0]
        return self.aws.region if self.aws else self.azure.location if self.azure else "local"

    @property
    def subnet(self) -> str:
        if self.gcp:
            return self.gcp.subnetwork
        return self.aws.subnet_id if self.aws else self.azure.subnet_id if self.azure else "local"

    @property
    def place(self) -> tuple[str | None, ...]:
        """What decides whose credentials can reach a VM."""
        if self.azure:
            return self.azure.subscription_id, self.azure.resource_group, self.azure.endpoint_url
        if self.gcp:
            return self.gcp.project, self.gcp.endpoint_url
        return (self.aws.region, self.aws.subnet_id, self.aws.endpoint_url) if self.aws else ()

    def reached_as(self, present: "Account") -> "Account":
        """With the Secret and the endpoints that a class has now, provided that it still names the same place."""
        if present.place != self.place:
            return self
        aws = self.aws and present.aws and self.aws.model_copy(update={"endpoint_urls": present.aws.endpoint_urls})
        return self.model_copy(update={"credentials_secret_ref": present.credentials_secret_ref, "aws": aws})

    @property
    def builds_nat(self) -> bool:
        return any(section is not None and section.nat is not None for section in (self.aws, self.azure, self.gcp))

    @property
    def may_share_nat(self) -> bool:
        return any(section and section.nat and section.nat.allow_shared for section in (self.aws, self.azure, self.gcp))


class ManagedCluster(Model):
    name: Annotated[str, Field(max_length=100, pattern=r"^[a-zA-Z0-9][-\w]*$")]
    """The EKS, AKS or GKE cluster's name in the cloud."""
    allowed_namespaces: Namespaces
    """The namespaces whose Targets may name it, or `*` for all."""
    resource_group: Annotated[str, Field(max_length=90, pattern=r"^[-a-zA-Z0-9._()]+$")] | None = None
    """In Azure, its resource group. Defaults to the class's."""
    location: Word | None = None
    """In Google Cloud, its region or zone. Defaults to the class's region."""


class AgentHostClassSpec(Account):
    model_config = ConfigDict(
        json_schema_extra=rules(
            (
                "[has(self.aws), has(self.azure), has(self.gcp), has(self.local)].exists_one(given, given)",
                "give exactly one of aws, azure and gcp",
            ),
            (
                "!self.?instanceIdentity.orValue(false) || has(self.aws) || self.?azure.?tenantDomain.hasValue() || "
                "self.?gcp.?serviceAccount.hasValue()",
                "instanceIdentity needs a cloud, with tenantDomain in Azure and serviceAccount in Google Cloud",
            ),
        )
    )

    allowed_namespaces: Namespaces
    """The namespaces whose AgentHosts may use this class, or `*` for all."""
    instance_identity: bool = False
    """The SPIRE server has this cloud's attestor, so VMs attest with no secret. Otherwise they get a join token."""
    extra_subnets: Annotated[tuple[Subnet, ...], Field(max_length=64)] = ()
    """More subnets that a host may choose, written like the class's own."""
    skip_egress_check: bool = False
    """Hosts get out in a way that the operator cannot see, such as private endpoints or a route learned over BGP."""
    allowed_ranges: Annotated[tuple[Cidr, ...], Field(max_length=256)] = ()
    """If given, every range of a host must lie within one of these."""
    allowed_sizes: Annotated[tuple[Size, ...], Field(max_length=256)] = ()
    """If given, the sizes that a host may have. Where AWS has no capacity for one, others are tried in this order."""
    max_hosts: Annotated[int, Field(ge=0, le=100_000)] | None = None
    """If given, how many AgentHosts may use this class."""
    run_approval: Approval | None = None
    """If given, every run on this class's hosts or clusters needs this approval, whatever its own spec says."""
    clusters: Annotated[tuple[ManagedCluster, ...], Field(max_length=1024, json_schema_extra=keyed_by("name"))] = ()
    """The managed clusters for which this class's credentials may mint an administrator's token."""

    @property
    def account(self) -> Account:
        return Account(**{field: getattr(self, field) for field in Account.model_fields})

    @property
    def subnets(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([self.subnet, *self.extra_subnets]))


class Network(Model):
    subnet: str
    """The subnet, as the class names it."""
    id: str
    """The VPC, VNet or Google network that it is in."""
    subnet_ranges: tuple[str, ...]
    """The subnet's ranges."""
    network_ranges: tuple[str, ...] = ()
    """The VPC's or VNet's ranges. A Google network has none."""
    egress_scope: str
    """What subnets that share one way out have in common: the route table in AWS, and elsewhere the subnet."""
    zone: str | None = None
    """In AWS, the subnet's availability zone."""


class UnreadableSubnet(Model):
    subnet: str
    """The subnet, as the class names it."""
    message: str
    """Why it cannot be used."""


class LaunchProblem(Model):
    subnet: str
    """The subnet, as the class names it."""
    size: str | None = None
    """The size that cannot be had there. Without one, the problem is that of every VM in the subnet."""
    reason: str
    """NoEgress, SubnetShared or SizeUnavailable."""
    message: str
    """The cause and the remedy."""


class CloudResource(Model):
    kind: str
    """Such as instance, disk or nat."""
    id: str
    """Its ID in the cloud."""


class Inventory(Model):
    request: str
    """The value of the annotation `take-inventory` that this answers (its first 64 characters)."""
    machines: int = 0
    """How many VMs have this installation's tag."""
    unowned: int = 0
    """How many resources with that tag belong to no AgentHost. The sweep removes them once they are old enough."""
    newest_unowned: tuple[CloudResource, ...] = ()
    """Up to 100 of those, the newest first."""
    error: str | None = None
    """Why the cloud could not be listed, in which case the counts say nothing."""


class AgentHostClassStatus(Status):
    networks: tuple[Network, ...] = ()
    """What the cloud says of each subnet."""
    unreadable: tuple[UnreadableSubnet, ...] = ()
    """The subnets that it would not describe."""
    problems: tuple[LaunchProblem, ...] = ()
    """What is expected to make a launch fail. The hosts concerned show it while they are parked."""
    inventory: Inventory | None = None
    """What has this installation's tag in the class's place, as of the last annotation `take-inventory`."""

    def problem_for(self, subnet: str, size: str) -> LaunchProblem | None:
        return next((one for one in self.problems if one.subnet == subnet and one.size in (None, size)), None)


class AgentHostClass(Reconciled):
    """One cloud region in which AgentHosts may be built. Cloud credentials and endpoints come only from here."""

    plural = "agenthostclasses"
    short_name = "lclass"
    namespaced = False
    columns = (*READY, Column("Network", ".status.networks[0].id", wide=True))

    spec: AgentHostClassSpec
    """Where hosts go, and the limits on tenants."""
    status: AgentHostClassStatus = AgentHostClassStatus()
    """Whether the credentials and the subnets work."""
