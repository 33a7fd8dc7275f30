"""A login to an AKS cluster, with a token from Microsoft Entra that only AKS's API servers accept."""

import base64
from urllib.parse import quote

import yaml

from legation import pki
from legation.api.hostclass import ManagedCluster
from legation.api.login import Login
from legation.hosts.clouds.azure.errors import RejectedError
from legation.hosts.clouds.azure.resources import Resource
from legation.hosts.clouds.azure.session import Session
from legation.hosts.clouds.provider import CloudBusyError, CloudRefusedError

_KIND = "Microsoft.ContainerService/managedClusters"
_VERSION = "2024-09-01"
_SERVER_APPLICATION = "6dae42f8-4368-4678-94ff-3960e28e3630"  # Microsoft's own, the same for every cluster


def login(session: Session, cluster: ManagedCluster) -> Login:
    name, group = cluster.name, cluster.resource_group or session.section.resource_group
    path = session.id_of(_KIND, quote(name), group)
    try:
        properties = session.send("GET", path, _VERSION, f"read AKS cluster {name}").get("properties", {})
    except RejectedError as refusal:
        if refusal.code not in ("ResourceNotFound", "ResourceGroupNotFound"):
            raise
        raise CloudRefusedError(
            f"There is no AKS cluster {name} in the resource group {group}. "
            "Check its name and resourceGroup in the class's clusters."
        ) from None
    # Before the kubeconfig is asked for: without Entra, it would hold an administrator's lasting key.
    if not (properties.get("aadProfile") or {}).get("managed"):
        raise CloudRefusedError(
            f"AKS cluster {name} lacks managed Microsoft Entra integration, and its static local credentials are never "
            "given to a run. Turn the integration on with `az aks update --enable-aad`."
        )
    if (state := properties.get("provisioningState")) in ("Creating", "Starting"):
        raise CloudBusyError(f"AKS cluster {name} is still {state.lower()}.")
    if (properties.get("powerState") or {}).get("code") == "Stopped":
        raise CloudRefusedError(f"AKS cluster {name} is stopped. Start it with `az aks start`.")
    reply = session.send("POST", f"{path}/listClusterUserCredential", _VERSION, f"read the endpoint of {name}")
    server, ca = _endpoint_in(reply)
    if not (server.startswith("https://") and ca):
        raise CloudRefusedError(
            f"AKS gives no HTTPS endpoint and CA for cluster {name}. Check its state with `az aks show`."
        )
    return Login(server, ca, session.new_token(_SERVER_APPLICATION))


def _endpoint_in(reply: Resource) -> tuple[str, str]:
    try:
        cluster = yaml.safe_load(base64.b64decode(reply["kubeconfigs"][0]["value"]))["clusters"][0]["cluster"]
        ca = pki.bundle_in(base64.b64decode(cluster["certificate-authority-data"]))
        return str(cluster["server"]), ca
    except (yaml.YAMLError, LookupError, TypeError, ValueError):
        return "", ""
