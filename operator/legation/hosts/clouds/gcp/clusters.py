"""A login to a GKE cluster, with an access token that says who we are and has no scope for any of Google's APIs."""

import base64
import json
from typing import Any
from urllib.parse import quote, urlencode

import certifi
from google.auth.credentials import Scoped
from google.auth.exceptions import TransportError
from google.oauth2 import service_account

from legation import pki
from legation.api.hostclass import ManagedCluster, Network
from legation.api.login import Login
from legation.hosts.clouds.gcp import endpoints, errors
from legation.hosts.clouds.gcp.identity import SingleRequest
from legation.hosts.clouds.gcp.session import Session
from legation.hosts.clouds.provider import CloudBusyError, CloudRefusedError

TOKEN_INFO = "https://oauth2.googleapis.com/tokeninfo"
_API = "https://container.googleapis.com"
_EMAIL = "https://www.googleapis.com/auth/userinfo.email"
_HARMLESS = {_EMAIL, "email", "openid"}  # Google lists the other two beside the first


def login(session: Session, cluster: ManagedCluster, origin: Network | None) -> Login:
    name, request = cluster.name, SingleRequest("log in to GKE")
    found = _read(session, request, name, cluster.location or session.region)
    if found.get("status") == "PROVISIONING":
        raise CloudBusyError(f"GKE cluster {name} is still being created.")
    endpoint = endpoints.choose(found, origin)
    own_ca = pki.bundle_in(base64.b64decode(found.get("masterAuth", {}).get("clusterCaCertificate", "")))
    # The DNS endpoint is a Google API like the others, and the cluster's CA does not vouch for it.
    ca = _google_roots() if endpoint.kind == "dns" else own_ca
    if not (endpoint.host and ca):
        raise CloudRefusedError(f"GKE gives no endpoint and CA for cluster {name}. Check that it is running.")
    with errors.translated("get a token for GKE"):
        token = _narrow_token(session.credentials, request)
    return Login(f"https://{endpoint.host}", ca, token)


def _google_roots() -> str:
    """By the comment that certifi puts before each. Some of its other roots are too odd for our parser."""
    roots = (entry for entry in certifi.contents().split("\n\n") if "O=Google Trust Services" in entry)
    return pki.bundle_in("\n".join(roots).encode())


def _read(session: Session, request: SingleRequest, name: str, location: str) -> dict[str, Any]:
    project, credentials = session.section.project, session.credentials
    api = (session.section.endpoint_url or _API).rstrip("/")
    url = f"{api}/v1/projects/{project}/locations/{location}/clusters/{quote(name)}"
    if isinstance(credentials, service_account.Credentials):
        credentials = credentials.with_always_use_jwt_access(True)  # as the SDK's own clients do
    headers: dict[str, str] = {}
    with errors.translated(f"read GKE cluster {name}"):
        credentials.before_request(request, "GET", url, headers)
    try:
        reply = request(url, headers=headers)
    except TransportError:
        raise CloudBusyError(f"Cannot read GKE cluster {name} yet: GKE did not answer.") from None
    body = _json(reply)
    if reply.status == 200:
        return body
    if reply.status == 404:
        raise CloudRefusedError(
            f"There is no GKE cluster {name} in {location} of the project {project}. "
            "Check its name and location in the class's clusters."
        )
    raise errors.from_gke(f"read GKE cluster {name}", reply.status, body)


def _narrow_token(credentials: Any, request: SingleRequest) -> str:
    if isinstance(credentials, Scoped):
        narrow = credentials.with_scopes([_EMAIL])  # a copy with no token yet, so the run gets a whole lifetime
        narrow.refresh(request)
        # A key signs the scope into its request. A metadata server may ignore the scope, and does not say so.
        if isinstance(narrow, service_account.Credentials) or _is_harmless(narrow.token, request):
            return str(narrow.token)
    raise CloudRefusedError(
        "The operator's workload identity gives no token that is shown to be limited to the scope userinfo.email, and "
        "a wider one is never given to a run. Link the operator's ServiceAccount to a Google service account, or give "
        "the class a credentialsSecretRef."
    )


def _is_harmless(token: str, request: SingleRequest) -> bool:
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    reply = request(TOKEN_INFO, method="POST", body=urlencode({"access_token": token}), headers=form)
    scopes = set(str(_json(reply).get("scope", "")).split())
    return reply.status == 200 and _EMAIL in scopes and scopes <= _HARMLESS


def _json(reply: Any) -> dict[str, Any]:
    try:
        body = json.loads(reply.data)
    except ValueError:
        return {}
    return body if isinstance(body, dict) else {}
