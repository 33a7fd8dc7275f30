"""What would make a launch fail, asked of the cloud while hosts are parked. This only reads."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from legation.api import limits
from legation.api.host import AgentHost
from legation.api.hostclass import AgentHostClassSpec, LaunchProblem, Network
from legation.hosts.clouds.provider import CloudRefusedError, NoEgressError, Provider
from legation.reasons import Reason

Wanted = tuple[str, str]
"""A subnet and a size."""

_MOST_SIZES = 64  # tenants choose them, and in Google Cloud each is a request
_OR_SKIP = "If hosts have a way out that this check cannot see, set skipEgressCheck in the class."


@dataclass
class Findings:
    problems: list[LaunchProblem] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)
    """Of checks that could not be made, as for want of a permission. That says nothing against a launch."""

    @contextmanager
    def unless_refused(self) -> Iterator[None]:
        try:
            yield
        except CloudRefusedError as refusal:
            self.refusals.append(str(refusal))


def wanted_by(host: AgentHost, spec: AgentHostClassSpec) -> Wanted | None:
    """None for a host that the class does not admit, which is to learn nothing of its cloud."""
    if not {"*", host.metadata.namespace} & set(spec.allowed_namespaces):
        return None
    return host.spec.subnet or spec.subnet, limits.size_of(host, spec)


def check(
    spec: AgentHostClassSpec, networks: Iterable[Network], wanted: Collection[Wanted], cloud: Provider
) -> Findings:
    found, asked = Findings(), sorted(wanted)[:_MOST_SIZES]
    for network in networks:
        with found.unless_refused():
            if not spec.skip_egress_check and (cause := _missing_egress(cloud, network)):
                found.problems.append(LaunchProblem(subnet=network.subnet, reason=Reason.NO_EGRESS, message=cause))
        with found.unless_refused():
            sizes = [size for subnet, size in asked if subnet == network.subnet]
            for size, cause in sorted(cloud.unavailable_sizes(network, sizes).items()) if sizes else ():
                found.problems.append(
                    LaunchProblem(subnet=network.subnet, size=size, reason=Reason.SIZE_UNAVAILABLE, message=cause)
                )
    return found


def _missing_egress(cloud: Provider, network: Network) -> str | None:
    try:
        cloud.check_egress(network)
    except NoEgressError as error:
        return f"{error} {_OR_SKIP}"
    return None
