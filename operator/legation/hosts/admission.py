"""What the webhook refuses of hosts, their classes and their windows."""

from legation.admission.refusals import BadRequestError, ForbiddenError, need_secret, same_spec
from legation.api import keys, limits
from legation.api.host import AgentHost
from legation.api.hostclass import AgentHostClass
from legation.api.schedule import Schedule
from legation.api.window import ChangeWindow
from legation.errors import Blocked
from legation.hosts import clouds
from legation.hub.author import Author
from legation.hub.context import Hub
from legation.hub.installation import Installation
from legation.hub.resources import resource_of
from legation.protocol import codes
from legation.reasons import Reason


class HostRules:
    def __init__(self, hub: Hub, installation: Installation, *, spire: bool) -> None:
        self._hub = hub
        self._installation = installation
        self._spire = spire

    async def host(self, author: Author, new: AgentHost, old: AgentHost | None) -> None:
        written = dict(new.metadata.annotations.items() - (old.metadata.annotations.items() if old else set()))
        enrolling = written.keys() & {keys.ENROL, keys.MIGRATE}
        for annotation in enrolling:
            await self._check_enrolment(author, new, annotation)
        try:
            if old is None or enrolling:
                _ = self._installation.url
            if not same_spec(new, old):
                await self._check_class(author, new, old)
        except Blocked as error:
            raise (ForbiddenError if error.reason == Reason.NOT_ALLOWED else BadRequestError)(str(error)) from None

    async def host_class(self, author: Author, new: AgentHostClass, old: AgentHostClass | None) -> None:
        try:
            clouds.named(new.spec.cloud)
        except Blocked as error:
            raise BadRequestError(str(error)) from None
        if not same_spec(new, old):
            await need_secret(author, "credentialsSecretRef", self._hub.namespace, new.spec.credentials_secret_ref)

    async def window(self, author: Author, new: ChangeWindow, old: ChangeWindow | None) -> None:
        try:
            author.warnings.extend(filter(None, [Schedule.of(new.spec).warning]))
        except Blocked as error:
            raise BadRequestError(str(error)) from None

    async def _check_enrolment(self, author: Author, host: AgentHost, annotation: str) -> None:
        if not await author.may_enrol(host.key):
            raise ForbiddenError(
                f"a code or a join token makes its holder this host's agent, so {author.name} needs the verb "
                f"{keys.ENROL_VERB} on it; an administrator can bind the chart's host-enroller ClusterRole"
            )
        if host.class_key is not None:
            raise BadRequestError(
                "only a self-hosted AgentHost is enrolled or migrated by hand; this one has a className"
            )
        if codes.read_offer(host.metadata.annotations[annotation]) is None:
            command = annotation.rpartition("/")[2]
            raise BadRequestError(f"the annotation {annotation} is written by `legation host {command}`; use that")
        if annotation == keys.MIGRATE and not self._spire:
            raise BadRequestError("SPIRE is off in this installation; set the chart value spire.enabled")

    async def _check_class(self, author: Author, new: AgentHost, old: AgentHost | None) -> None:
        if new.class_key is None:
            return
        # From the API server: the class may have been applied a moment ago, in the same file.
        if (body := await self._hub.client.get(resource_of(AgentHostClass), new.class_key)) is None:
            author.warnings.append(f"AgentHostClass {new.spec.class_name} does not exist; the host waits for it")
            return
        host_class = AgentHostClass.model_validate(body)
        subnet = new.spec.subnet or host_class.spec.subnet
        known = (
            entry
            for network in host_class.status.networks
            if network.subnet == subnet
            for entry in network.subnet_ranges
        )
        joining = old is None or old.class_key != new.class_key
        others = [host for host in self._hub.cache.hosts_by_class[new.class_key] if joining and host.key != new.key]
        limits.check(new, host_class, new.spec.ranges or list(known), others)
        if warning := limits.memory_warning(limits.size_of(new, host_class.spec), new.spec.max_concurrent_runs):
            author.warnings.append(warning)
