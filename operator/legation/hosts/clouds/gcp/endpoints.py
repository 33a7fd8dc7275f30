"""Which of a GKE cluster's endpoints a caller can reach, from the cluster as GKE describes it. No I/O."""

from ipaddress import ip_network
from typing import Literal, NamedTuple

from legation.api.base import Json
from legation.api.hostclass import Network
from legation.hosts.clouds.provider import CloudRefusedError


class Endpoint(NamedTuple):
    kind: Literal["ip", "dns"]
    host: str


def choose(cluster: Json, origin: Network | None) -> Endpoint:
    """`origin` is a host's subnet, or None for the hub. In doubt, GKE's own choice stands."""
    endpoints, older = cluster.get("controlPlaneEndpointsConfig", {}), cluster.get("privateClusterConfig", {})
    ip, dns = endpoints.get("ipEndpointsConfig", {}), endpoints.get("dnsEndpointConfig", {})
    # A run has a ServiceAccount's token, which the DNS endpoint takes only if it is told to.
    dns_is_open = dns.get("endpoint") and dns.get("allowExternalTraffic") and dns.get("enableK8sTokensViaDns")
    if ip.get("enabled") is False:
        if not dns_is_open:
            raise CloudRefusedError(
                f"GKE cluster {cluster['name']} has only a DNS endpoint, which takes no Kubernetes tokens. Run "
                "`gcloud container clusters update` with --enable-dns-access --enable-k8s-tokens-via-dns, or with "
                "--enable-ip-access."
            )
        return Endpoint("dns", dns["endpoint"])

    usual = Endpoint("ip", cluster.get("endpoint", ""))
    authorized = ip.get("authorizedNetworksConfig") or cluster.get("masterAuthorizedNetworksConfig", {})
    is_public = ip.get("enablePublicEndpoint", not older.get("enablePrivateEndpoint"))
    if is_public and (not authorized.get("enabled") or (origin and authorized.get("gcpPublicCidrsAccessEnabled"))):
        return usual
    private = ip.get("privateEndpoint") or older.get("privateEndpoint")
    is_global = ip.get("globalAccess") or older.get("masterGlobalAccessConfig", {}).get("enabled")
    if origin and private and _reaches_private(cluster, origin, authorized, is_global=bool(is_global)):
        return Endpoint("ip", private)
    # A listed public address may be the caller's NAT.
    may_be_listed = is_public and any(ip_network(block, strict=False).is_global for block in _blocks(authorized))
    return Endpoint("dns", dns["endpoint"]) if dns_is_open and not may_be_listed else usual


def _reaches_private(cluster: Json, origin: Network, authorized: Json, *, is_global: bool) -> bool:
    place = cluster.get("networkConfig", {})
    subnet = place.get("subnetwork", "")
    if place.get("network") != origin.id or not (is_global or _region(subnet) == _region(origin.egress_scope)):
        return False
    is_enforced = authorized.get("enabled") and authorized.get("privateEndpointEnforcementEnabled")
    if not is_enforced or subnet == origin.egress_scope:
        return True
    own, blocks = (
        ip_network(origin.subnet_ranges[0]),
        [ip_network(block, strict=False) for block in _blocks(authorized)],
    )
    return any(own.network_address in block and own.prefixlen >= block.prefixlen for block in blocks)


def _blocks(authorized: Json) -> list[str]:
    return [block["cidrBlock"] for block in authorized.get("cidrBlocks", ())]


def _region(subnet: str) -> str:
    return subnet.partition("/regions/")[2].partition("/")[0]
