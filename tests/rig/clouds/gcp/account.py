"""What the fake starts with: a project, the host project of a shared VPC, and Google's public images."""

PROJECT = "acme-hosts"
HOST_PROJECT = "acme-network"
REGION = "europe-west1"
ZONE = f"{REGION}-b"
NETWORK = f"projects/{PROJECT}/global/networks/main"
SHARED_SUBNET = f"projects/{HOST_PROJECT}/regions/{REGION}/subnetworks/shared"
SERVICE_ACCOUNT = f"hosts@{PROJECT}.iam.gserviceaccount.com"
_LINK = "https://www.googleapis.com/compute/v1/"


class ApiError(Exception):
    def __init__(self, status, reason, message):
        self.status = status
        errors = [{"domain": "global", "reason": reason, "message": message}]
        self.body = {"error": {"code": status, "message": message, "errors": errors}}


class GkeError(ApiError):
    def __init__(self, status, word, message):
        self.status = status
        self.body = {"error": {"code": status, "message": message, "status": word}}


def link(path):
    return _LINK + path


def path_of(reference):
    return reference.removeprefix(_LINK)


def resource(path, **fields):
    return {path: {"name": path.rpartition("/")[2], "selfLink": link(path), **fields}}


def nat(*subnets, **fields):
    """For these subnetworks, or else for all."""
    return {
        "name": "theirs",
        "sourceSubnetworkIpRangesToNat": "LIST_OF_SUBNETWORKS" if subnets else "ALL_SUBNETWORKS_ALL_IP_RANGES",
        "subnetworks": [{"name": link(subnet), "sourceIpRangesToNat": ["ALL_IP_RANGES"]} for subnet in subnets],
        **fields,
    }


def _network(project, **subnets):
    home = f"projects/{project}"
    network = link(f"{home}/global/networks/main")
    made = resource(path_of(network))
    for name, cidr in subnets.items():
        path = f"{home}/regions/{REGION}/subnetworks/{name}"
        made |= resource(path, network=network, ipCidrRange=cidr, purpose="PRIVATE")
    made |= resource(
        f"{home}/global/routes/default",
        network=network,
        destRange="0.0.0.0/0",
        priority=1000,
        nextHopGateway=link(f"{home}/global/gateways/default-internet-gateway"),
    )
    return made | resource(
        f"{home}/global/firewalls/allow-internal",
        network=network,
        description="Anything goes inside",
        priority=100,
        sourceRanges=["10.0.0.0/8"],
        allowed=[{"IPProtocol": "all"}],
    )


def resources():
    zone, region = f"projects/{PROJECT}/zones/{ZONE}", f"projects/{PROJECT}/regions/{REGION}"
    images = "projects/ubuntu-os-cloud/global/images"
    return {
        **_network(PROJECT, hosts="10.20.1.0/24", open="10.20.2.0/24"),
        **_network(HOST_PROJECT, shared="10.30.1.0/24"),
        **resource(f"{region}/routers/theirs", network=link(NETWORK), nats=[nat(f"{region}/subnetworks/open")]),
        **resource(zone),
        **resource(f"{zone}/diskTypes/pd-balanced"),
        **resource(f"{zone}/machineTypes/e2-medium"),
        **resource(f"{zone}/machineTypes/e2-standard-4"),
        **resource(f"{zone}/machineTypes/c4a-standard-1", architecture="ARM64"),
        **resource(f"{images}/ubuntu-2404-noble-amd64-v1", family="ubuntu-2404-lts-amd64", architecture="X86_64"),
        **resource(f"{images}/ubuntu-2404-noble-arm64-v1", family="ubuntu-2404-lts-arm64", architecture="ARM64"),
    }
