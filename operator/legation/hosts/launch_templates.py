"""What a host would be built from now: its class, subnet, images and first-boot files."""

import secrets
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import partial
from urllib.parse import urlsplit

from legation.api import conditions, keys, limits, names
from legation.api.host import AgentHost, Enrolment, Identity, Migration
from legation.api.hostclass import AgentHostClass, Network
from legation.errors import Blocked, Failure, Stalled, Waiting
from legation.hosts import clouds, nodes, placement, userdata
from legation.hosts.images import ImageSet, images_for, upgrades_policy
from legation.hosts.settings import HostSettings
from legation.hosts.signatures import Signatures
from legation.hub.attestation import Attestation
from legation.hub.context import Hub
from legation.hub.host_records import (
    Attestor,
    Code,
    HostRecord,
    Installed,
    LaunchTemplate,
    Machine,
    MigrationRequest,
    Node,
)
from legation.hub.installation import Installation
from legation.protocol import codes, sealing
from legation.protocol.policy import Policy
from legation.protocol.settings import Settings, Trust
from legation.reasons import Reason

_MARGIN = timedelta(minutes=1)


@dataclass(frozen=True)
class PreparedLaunch:
    machine: Machine
    code: Code
    node: Node | None
    release: Installed
    ca_bundle: str

    def applied_to(self, record: HostRecord) -> HostRecord:
        record, nodes = record.without_credentials(), [self.node] if self.node else []
        return record.but(machine=self.machine, code=self.code, nodes=(*record.nodes, *nodes), release=self.release)


class LaunchTemplates:
    def __init__(
        self,
        hub: Hub,
        installation: Installation,
        attestation: Attestation,
        signatures: Signatures,
        settings: HostSettings,
    ) -> None:
        self._hub = hub
        self._installation = installation
        self._attestation = attestation
        self._signatures = signatures
        self._settings = settings

    def of(self, host: AgentHost, record: HostRecord) -> LaunchTemplate:
        """Raises Blocked with whatever would keep the host from starting."""
        _ = self._installation.url
        if (host_class := self._hub.cache.host_classes.get(host.class_key)) is None:
            raise Waiting(
                Reason.CLASS_NOT_FOUND,
                f"AgentHostClass {host.spec.class_name} does not exist; create it or correct className.",
            )
        # Before the subnet is looked at, so that a namespace that may not use the class learns nothing of it.
        limits.check(
            host, host_class, host.spec.ranges, self._earlier(host) if host_class.spec.max_hosts is not None else ()
        )
        network = _network(host_class, host.spec.subnet or host_class.spec.subnet)
        ranges = host.spec.ranges or network.subnet_ranges
        limits.check(host, host_class, ranges, ())
        self._images(host)
        wanted = placement.Placement(network, limits.size_of(host, host_class.spec))
        untried = [one for one in placement.in_order(host_class, wanted) if one.key not in record.no_capacity]
        chosen, *fallbacks = untried or [wanted]
        identity: Identity = "InstanceIdentity" if host_class.spec.instance_identity else "JoinToken"
        return LaunchTemplate(
            identity=identity if self._attestation.enabled else "EnrolmentCode",
            class_name=host_class.metadata.name,
            account=host_class.spec.account,
            network=chosen.network,
            size=chosen.size,
            has_fallback=bool(fallbacks),
            ranges=ranges,
            allow_kubernetes_work=host.spec.allow_kubernetes_work,
            max_concurrent_runs=host.spec.max_concurrent_runs,
        )

    async def prepare(self, host: AgentHost, template: LaunchTemplate, now: datetime) -> PreparedLaunch:
        """A new launch, with a new name, a new code and, if it is to attest, a new node."""
        code, account = codes.new_code(), template.account
        name, trust = names.machine(host.metadata.name, secrets.token_hex(5)), await self._installation.trust()
        images = await self._signatures.first_boot(self._images(host))
        node, spire, k8s, k8s_off, ports = None, None, None, None, {_port_of(self._installation.url)}
        if template.identity != "EnrolmentCode":
            server_info = await self._attestation.server_info()
            ports.add(server_info.address[1])
            if template.identity == "JoinToken":
                node = _node("join_token").but(machine=name)
            else:
                cloud = clouds.named(account.cloud)
                node = _node(cloud.attestor).but(machine=name, selectors=cloud.node_selectors(account, name))
            config = nodes.agent_config(server_info, node.attestor, account)
            spire = userdata.Spire(images.spire_agent, config, server_info.bundle, None)
        if node is not None and template.allow_kubernetes_work:
            try:
                k8s = await self._signatures.kubernetes_policy(images)
            except Blocked as error:
                k8s_off = str(error).rstrip(".")
        # Beside a join token, a code serves only to pull the SPIRE agent's image. Instance identity means no secret.
        pulls_by_code = trust.registry_revision and template.identity == "JoinToken" and not self._attestation.required
        settings = self._agent_settings(host, images, trust, attests=node is not None)
        pulled = [images.agent, images.runner]
        policy, given = (
            Policy.standard(template.ranges, k8s, upgrades_policy(images) if node else None),
            code if node is None or pulls_by_code else None,
        )
        render = partial(userdata.render, account, settings, policy, pulled, given)
        if node is not None and spire is not None and template.identity == "JoinToken":
            render(replace(spire, token=secrets.token_hex(32)))  # a token cannot be revoked, so fail before one is made
            # As long again for the NAT and the launch as for the boot, and a margin.
            node = await self._with_token(node, now + self._settings.start_timeout * 2 + _MARGIN, now)
            spire = replace(spire, token=node.token)
        registries = userdata.registries_of(pulled, policy, spire)
        machine = Machine(
            name=name,
            created_at=now,
            template=template,
            registries=registries,
            ports=tuple(sorted(ports | {_port_of(f"https://{registry}") for registry in registries})),
            settings_digest=trust.digest,
            kubernetes=k8s,
            kubernetes_off=k8s_off,
        )
        # It starts to run when the launch is first asked for.
        held = Code(digest=codes.digest_of(code), expires_at=now, user_data=render(spire))
        return PreparedLaunch(machine, held, node, images.release, trust.ca_bundle)

    async def enrolment(
        self, host: AgentHost, code: Code | MigrationRequest, spire: Migration | None = None
    ) -> Enrolment:
        """For a self-hosted agent, whose owner logs in to the registry."""
        trust = (await self._installation.trust()).model_copy(update={"registry_revision": ""})
        images = await self._signatures.first_boot(self._images(host))
        settings = self._agent_settings(host, images, trust, attests=spire is not None).wire()
        return Enrolment(expires_at=code.expires_at, image=images.agent, settings=settings, spire=spire)

    async def migration(self, host: AgentHost, request: MigrationRequest) -> Node:
        server_info = await self._attestation.server_info()
        try:
            sealing.seal(b"", request.recipient, [])  # a token cannot be revoked, so fail before one is made
        except Failure as error:
            raise Stalled(Reason.NOT_ENROLLED, f"In the annotation {keys.MIGRATE}, {error}.") from None
        await self._signatures.first_boot(self._images(host))  # likewise
        node = await self._with_token(_node("join_token"), request.expires_at, self._hub.now())
        spire = Migration(
            image=self._images(host).spire_agent,
            config=nodes.agent_config(server_info, node.attestor, None),
            bundle=server_info.bundle,
            sealed_token=sealing.seal((node.token or "").encode(), request.recipient, ["join-token", host.agent_id]),
        )
        return node.but(handover=await self.enrolment(host, request, spire))

    async def _with_token(self, node: Node, until: datetime, now: datetime) -> Node:
        token = await self._attestation.join_token(until - now + timedelta(seconds=1))
        return node.but(token=token, expires_at=until)

    def _agent_settings(self, host: AgentHost, images: ImageSet, trust: Trust, *, attests: bool) -> Settings:
        return Settings(
            gateway_url=self._installation.url,
            agent_id=host.agent_id,
            trust=trust,
            runner_image=images.runner,
            attests=attests,
        )

    def _images(self, host: AgentHost) -> ImageSet:
        return images_for(self._hub, host, self._settings.images)

    def _earlier(self, host: AgentHost) -> list[AgentHost]:
        def rank(other: AgentHost) -> tuple[str, tuple[str, str]]:
            return str(other.metadata.creation_timestamp), other.key

        return [other for other in self._hub.cache.hosts_by_class[host.class_key] if rank(other) < rank(host)]


def _port_of(url: str) -> int:
    return urlsplit(url).port or 443


def _node(attestor: Attestor) -> Node:
    return Node(name=secrets.token_hex(8), attestor=attestor)


def _network(host_class: AgentHostClass, subnet: str) -> Network:
    status, name = host_class.status, host_class.metadata.name
    if status.observed_generation != host_class.metadata.generation:
        raise Waiting(Reason.CLASS_NOT_READY, f"AgentHostClass {name} has not been checked against its cloud yet.")
    if network := next((network for network in status.networks if network.subnet == subnet), None):
        return network
    if unreadable := next((entry for entry in status.unreadable if entry.subnet == subnet), None):
        raise Waiting(Reason.SUBNET_UNREADABLE, unreadable.message)
    ready = status.condition(conditions.READY)
    raise Waiting(Reason.CLASS_NOT_READY, f"AgentHostClass {name} is not ready: {ready.message if ready else ''}")
