"""What a class allows a host, checked at admission and again before each start."""

import re
from collections.abc import Iterable, Sequence
from ipaddress import ip_network

from legation.api.host import AgentHost
from legation.api.hostclass import AgentHostClass, AgentHostClassSpec, Cloud
from legation.errors import Blocked, Stalled
from legation.reasons import Reason

_DEFAULT_SIZES: dict[Cloud, str] = {
    "aws": "t3.medium",
    "azure": "Standard_B2ls_v2",
    "gcp": "e2-medium",
    "local": "process",
}
_AGENT_GIB = 0.5
_BURSTABLE_GIB = {"nano": 0.5, "micro": 1, "small": 2, "medium": 4, "large": 8}
_GIB = {
    **{f"{family}.{size}": gib for family in ("t2", "t3", "t3a", "t4g") for size, gib in _BURSTABLE_GIB.items()},
    **{f"e2-{size}": _BURSTABLE_GIB[size] for size in ("micro", "small", "medium")},
    "e2-standard-2": 8,
    "e2-highcpu-2": 2,
    "e2-highcpu-4": 4,
    "n2-standard-2": 8,
    "f1-micro": 0.6,
    "g1-small": 1.7,
    "standard_b1ls": 0.5,
    "standard_b1s": 1,
    "standard_b1ms": 2,
    "standard_b2s": 4,
    "standard_b2ms": 8,
    "standard_b2ts_v2": 1,
    "standard_b2ls_v2": 4,
    "standard_b2s_v2": 8,
    "standard_d2s_v5": 8,
}


def size_of(host: AgentHost, spec: AgentHostClassSpec) -> str:
    return host.spec.size or default_size(spec)


def default_size(spec: AgentHostClassSpec) -> str:
    """Azure gives Standard_B2s to no new subscription, but a class that allows it and not its successor has it."""
    usual = _DEFAULT_SIZES[spec.cloud]
    return "Standard_B2s" if "Standard_B2s" in spec.allowed_sizes and usual not in spec.allowed_sizes else usual


def memory_warning(size: str, runs: int) -> str | None:
    family = re.fullmatch(r"([cm])[5-8][a-z]*\.large", size)
    gib = {"c": 4, "m": 8}[family[1]] if family else _GIB.get(size.lower())
    if gib is None or gib >= runs + _AGENT_GIB:
        return None
    return f"{size} has {gib:g} GiB, which is under 1 GiB for each of {runs} runs plus the agent; choose a larger size"


def check(host: AgentHost, host_class: AgentHostClass, ranges: Sequence[str], earlier: Iterable[AgentHost]) -> None:
    """`earlier` are the class's other hosts that were there first."""
    spec, name, size = host_class.spec, host_class.metadata.name, size_of(host, host_class.spec)

    def admits(tenant: AgentHost) -> bool:
        return bool({"*", tenant.metadata.namespace} & set(spec.allowed_namespaces))

    def refuse(what: str) -> Blocked:
        return Stalled(Reason.NOT_ALLOWED, f"AgentHostClass {name} {what}")

    if not admits(host):
        raise refuse(f"is not open to namespace {host.metadata.namespace}; its allowedNamespaces must list it")
    if host.spec.subnet not in (None, *spec.subnets):
        raise refuse(f"does not offer spec.subnet {host.spec.subnet}; choose from {', '.join(spec.subnets)}")
    if spec.allowed_sizes and size not in spec.allowed_sizes:
        raise refuse(f"does not allow spec.size {size}; choose from {', '.join(spec.allowed_sizes)}")
    for wanted in ranges if spec.allowed_ranges else ():
        if not any(_within(wanted, allowed) for allowed in spec.allowed_ranges):
            raise refuse(f"does not allow the range {wanted}; keep spec.ranges within {', '.join(spec.allowed_ranges)}")
    if spec.max_hosts is not None and sum(map(admits, earlier)) >= spec.max_hosts:
        raise refuse(f"has its maxHosts of {spec.max_hosts} already; delete one, or raise the limit")


def _within(inner: str, outer: str) -> bool:
    small, large = ip_network(inner), ip_network(outer)
    return small.version == large.version and small.network_address in large and small.prefixlen >= large.prefixlen
