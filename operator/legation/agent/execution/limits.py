"""Holds a job against the agent's own policy, whatever the hub says."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from legation import net
from legation.agent.execution import addresses
from legation.errors import Blocked, Stalled
from legation.protocol import work
from legation.protocol.policy import KubernetesPolicy, Policy
from legation.protocol.verdict import Verdict
from legation.reasons import Reason
from legation.runner.plan import Network

_ANYWHERE = ["0.0.0.0/0", "::/0"]


@dataclass(frozen=True)
class Limits:
    policy: Policy | None
    """None for the hub's worker, which only the deny list binds."""
    verdict: Verdict
    allow_loopback: bool


@dataclass(frozen=True)
class Permit:
    network: Network
    image: str | None = None
    addresses: dict[str, str] = field(default_factory=dict)
    """The address that was checked, by host."""


async def admit(job: work.Job, limits: Limits) -> Permit:
    """Or raise Blocked."""
    if limits.policy and job.type not in limits.policy.job_types:
        raise _denied(f"The agent's policy does not list the job type {job.type}; add it to jobTypes.")
    if job.type == work.ANSIBLE and job.inventory and job.play and not (job.steps or job.endpoint):
        if job.only_lists:
            return Permit(_network(limits, [], [], dns=False))
        return await (_machines if job.inventory.hosts else _inventory_hosts)(job.inventory, limits)
    if job.type == work.KUBERNETES and job.endpoint and bool(job.steps) != bool(job.play) and not job.inventory:
        return await _cluster(job, limits)
    raise _denied(f"This agent does not know such a job of the type {job.type}; upgrade it.")


def _denied(message: str) -> Blocked:
    return Stalled(Reason.POLICY_DENIED, message)


def _network(limits: Limits, ranges: list[str], ports: list[int], *, dns: bool) -> Network:
    denied = [str(entry) for entry in addresses.DENIED]
    return Network(denied=denied, ranges=ranges, ports=ports, dns=dns, loopback=limits.allow_loopback)


async def _machines(inventory: work.Inventory, limits: Limits) -> Permit:
    policy = limits.policy
    _check_port(inventory.port, policy)
    if strays := {host for members in inventory.groups.values() for host in members} - set(inventory.hosts):
        raise _denied(f"{min(strays)} is in a group but not among the run's hosts; add it to hosts.")
    pinned = await _pin(inventory.hosts, limits)
    if unresolved := [host for host in inventory.hosts if host not in pinned]:
        raise addresses.UnresolvedError(unresolved)
    ranges, ports = ([*map(str, policy.ranges)], [*policy.ports]) if policy else (_ANYWHERE, [inventory.port])
    return Permit(_network(limits, ranges, ports, dns=False), addresses=pinned)


async def _inventory_hosts(inventory: work.Inventory, limits: Limits) -> Permit:
    """A name that does not resolve is unreachable, as under ansible-playbook. A play may choose another port."""
    remote = [host for host in inventory.listed or () if host.address]
    for host in remote:
        _check_port(host.port, limits.policy, f" of {host.name}")
    pinned = await _pin(list(dict.fromkeys(host.address for host in remote if host.address)), limits)
    ports = [*limits.policy.ports] if limits.policy else sorted({host.port for host in remote})
    return Permit(_network(limits, sorted(set(pinned.values())), ports, dns=False), addresses=pinned)


def _check_port(port: int, policy: Policy | None, whose: str = "") -> None:
    if policy and port not in policy.ports:
        raise _denied(f"The agent's policy does not list the port {port}{whose}; add it to ports.")


async def _pin(hosts: Sequence[str], limits: Limits) -> dict[str, str]:
    """The address of each host that resolves, if the policy allows all that it has."""
    pinned = {}
    async for host, found in addresses.resolve_each(hosts, allow_loopback=limits.allow_loopback):
        for address in found:
            if limits.policy and not any(address in entry for entry in limits.policy.ranges):
                what = addresses.describe(host, address)
                raise _denied(f"{what} is outside the ranges of the agent's policy; add it, or use another agent.")
        pinned[host] = addresses.preferred(found)
    return pinned


async def _cluster(job: work.Job, limits: Limits) -> Permit:
    k8s = _verified(limits.policy, limits.verdict) if limits.policy else None
    if not job.endpoint.startswith("https://"):
        raise _denied("The cluster's endpoint must begin with https://.")
    urls = [job.endpoint]
    for chart in (step.helm_upgrade for step in job.steps if step.helm_upgrade):
        urls.append(chart.repository or chart.chart.replace("oci", "http" if chart.plain_http else "https", 1))
    used = {await _port(url, k8s, limits.allow_loopback) for url in dict.fromkeys(urls)}
    network = _network(limits, _ANYWHERE, [*k8s.ports] if k8s else sorted({443, *used}), dns=True)
    return Permit(network, image=k8s.image if k8s else None)


def _verified(policy: Policy, verdict: Verdict) -> KubernetesPolicy:
    if (k8s := policy.k8s) is None:
        raise _denied("The agent's policy has no k8s block; set allowKubernetesWork and start the agent again.")
    current = verdict.subject == k8s.signer.vouching_for(k8s.image)
    if not (current and verdict.passed):
        why = verdict.error if current and verdict.error else "the updater has not checked it yet"
        raise Stalled(Reason.IMAGE_UNVERIFIED, f"The signature of {k8s.image} is not verified: {why}")
    return k8s


async def _port(url: str, k8s: KubernetesPolicy | None, allow_loopback: bool) -> int:
    """The port of `url`, if it may be reached."""
    try:
        parts = urlsplit(url)
        host, port = parts.hostname, parts.port or (80 if parts.scheme == "http" else 443)
    except ValueError:
        host = None
    if not host:
        raise _denied(f"{url} names no host and port; a chart needs an oci:// address or a repository.")
    try:
        local = all(address.is_loopback for address in await addresses.resolve(host, allow_loopback=allow_loopback))
    except addresses.UnresolvedError:
        if not net.proxy_for(url):
            raise
        local = False  # only the proxy knows it
    if k8s and port not in k8s.ports and not local:
        raise _denied(f"The agent's policy does not list the port {port} of {host} in k8s.ports.")
    return port
