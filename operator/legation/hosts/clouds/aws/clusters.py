"""A login to an EKS cluster. Its token is a signed request to STS, which the cluster sends on to learn who we are."""

import base64

from legation import pki
from legation.api.login import Login
from legation.hosts.clouds.aws.session import Session
from legation.hosts.clouds.provider import CloudBusyError, CloudRefusedError


def login(session: Session, region: str, name: str) -> Login:
    cluster = session.call("eks:DescribeCluster", tolerate={"ResourceNotFoundException"}, name=name).get("cluster")
    if not cluster:
        raise CloudRefusedError(
            f"There is no EKS cluster {name} in {region}. Check the class's clusters and its aws.region."
        )
    if cluster.get("status") in ("CREATING", "PENDING"):
        raise CloudBusyError(f"EKS cluster {name} is still being created.")
    server = cluster.get("endpoint", "")
    ca = pki.bundle_in(base64.b64decode(cluster.get("certificateAuthority", {}).get("data", "")))
    if not (server.startswith("https://") and ca):
        raise CloudRefusedError(
            f"EKS gives no HTTPS endpoint and CA for cluster {name}. Check that it is active and runs in EKS."
        )
    # A local cluster on an Outpost knows itself by its ID.
    url = session.presign_identity({"x-k8s-aws-id": cluster["id"] if "outpostConfig" in cluster else name})
    token = f"k8s-aws-v1.{base64.urlsafe_b64encode(url.encode()).decode().rstrip('=')}"
    return Login(server, ca, token)
