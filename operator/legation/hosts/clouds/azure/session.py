"""The SDK's clients, addressed by resource ID. One call is one request, with no retry, wait or thread behind it."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from datetime import datetime
from functools import partial
from typing import Any

from azure.core.exceptions import ClientAuthenticationError, map_error
from azure.core.pipeline import policies
from azure.core.rest import HttpRequest
from azure.mgmt.compute import ComputeManagementClient
from azure.mgmt.network import NetworkManagementClient

from legation.api.hostclass import Azure
from legation.hosts.clouds.azure import errors, identity, limits, resources
from legation.hosts.clouds.azure.resources import Resource
from legation.hosts.clouds.provider import INSTALLATION, CloudRefusedError

_PUBLIC_CLOUD = "https://management.azure.com"
_ABSENT = ("NotFound", "ResourceNotFound", "ParentResourceNotFound", "ResourceGroupNotFound")
# Each kind has codes of its own for being held by another resource. A disk's is OperationNotAllowed.
_HELD = ("InUse", "CannotBeDeleted", "NicReservedForAnotherVm", "OperationNotAllowed")


class _RetryAfterPolicy(policies.SansIOHTTPPolicy):  # type: ignore[misc]
    def __init__(self) -> None:
        self._holds = limits.Holds()

    def on_request(self, request: Any) -> None:
        self._holds.check(self._name(request))

    def on_response(self, request: Any, response: Any) -> None:
        if response.http_response.status_code in (429, 503):
            self._holds.note(self._name(request), response.http_response.headers.get("Retry-After", ""))

    @staticmethod
    def _name(request: Any) -> str:
        return f"{request.http_request.method} {request.http_request.url.partition('?')[0].lower()}"


class Session:
    def __init__(
        self, section: Azure, credentials: Mapping[str, bytes] | None, installation: str, clock: Callable[[], datetime]
    ) -> None:
        self.section = section
        self.installation = installation
        self.now = clock
        self.removals = limits.Removals()
        endpoint = (section.endpoint_url or _PUBLIC_CLOUD).rstrip("/")
        if any(url and url.startswith("http://") for url in (endpoint, section.authority_url)):
            raise CloudRefusedError(
                "Azure's SDK sends credentials only over HTTPS; correct endpointURL and authorityURL."
            )
        self._secret = identity.secret_in(credentials)
        self._transport = identity.new_transport()
        self._new_credential = partial(identity.credential_for, credentials, section.authority_url, self._transport)
        credential = self._new_credential()

        def client(kind: Any) -> Any:
            # The default pipeline also retries, sleeps and registers resource providers.
            pipeline = [
                policies.RequestIdPolicy(),
                policies.UserAgentPolicy(base_user_agent="legation"),
                policies.ContentDecodePolicy(),
                _RetryAfterPolicy(),
                policies.BearerTokenCredentialPolicy(credential, f"{endpoint}/.default"),
            ]
            return kind(credential, section.subscription_id, endpoint, policies=pipeline, transport=self._transport)

        self.compute = client(ComputeManagementClient)
        network = client(NetworkManagementClient)
        operations = {
            resources.MACHINE: self.compute.virtual_machines,
            resources.DISK: self.compute.disks,
            resources.NIC: network.network_interfaces,
            resources.SECURITY_GROUP: network.network_security_groups,
            resources.RULE: network.security_rules,
            resources.NAT: network.nat_gateways,
            resources.ADDRESS: network.public_ip_addresses,
            resources.ROUTE_TABLE: network.route_tables,
            resources.NETWORK: network.virtual_networks,
            resources.SUBNET: network.subnets,
        }
        self._operations = {kind.lower(): group for kind, group in operations.items()}

    def trying(self, doing: str) -> AbstractContextManager[None]:
        return errors.translated(doing, self._secret)

    def id_of(self, kind: str, name: str, group: str | None = None) -> str:
        group = group or self.section.resource_group
        return f"/subscriptions/{self.section.subscription_id}/resourceGroups/{group}/providers/{kind}/{name}"

    def owns(self, resource: Resource) -> bool:
        return bool((resource.get("tags") or {}).get(INSTALLATION) == self.installation)

    def get(self, resource_id: str, **options: Any) -> Resource | None:
        operations, names = self._locate(resource_id)
        try:
            with self.trying(f"read {names[-1]}"):
                return _rest_form(operations.get(*names, **options))
        except errors.RejectedError as refusal:
            if refusal.code in _ABSENT:
                return None
            raise

    def get_ours(self, resource_id: str, **options: Any) -> Resource | None:
        found = self.get(resource_id, **options)
        return found if found and self.owns(found) else None

    def claim(self, resource_id: str, **options: Any) -> Resource | None:
        """Read before a write, since a PUT would take over whatever has that name."""
        found = self.get(resource_id, **options)
        if found and not self.owns(found):
            raise CloudRefusedError(
                f"{resource_id} exists without this installation's tag; remove it or restore the tag."
            )
        return found

    def list_all(self, kind: str) -> list[Resource]:
        operations, group = self._operations[kind.lower()], self.section.resource_group
        listing = operations.list_by_resource_group if kind == resources.DISK else operations.list
        with self.trying(f"list {kind} in {group}"):
            return [_rest_form(model) for model in listing(group)]

    def put(self, resource_id: str, body: Resource, headers: Mapping[str, str] | None = None) -> Resource:
        operations, names = self._locate(resource_id)
        with self.trying(f"write {names[-1]}"):
            return _rest_form(operations.begin_create_or_update(*names, body, headers=headers, polling=False).result())

    def change(self, resource: Resource, **fields: Any) -> None:
        """Write back what was read, unless it has changed since. Whatever a PUT leaves out is detached."""
        body = {key: value for key, value in {**resource, **fields}.items() if key != "etag"}
        self.put(resource["id"], body, {"If-Match": resource["etag"]})

    def ensure(self, resource_id: str, body: Resource) -> bool:
        """True once it is provisioned. Writing a failed network resource again is how Azure repairs it."""
        found = self.claim(resource_id)
        if found is None or resources.state_of(found) == "Failed":
            found = self.put(resource_id, {"location": self.section.location, **body})
        return resources.state_of(found) == "Succeeded"

    def delete(self, resource: Resource) -> None:
        """Start deleting it, unless that has begun or something still holds it."""
        if resources.state_of(resource) == "Deleting":
            return
        operations, names = self._locate(resource["id"])
        try:
            with self.trying(f"delete {names[-1]}"):
                operations.begin_delete(*names, polling=False)
        except errors.RejectedError as refusal:
            if refusal.code not in _ABSENT and not any(part in refusal.code for part in _HELD):
                raise

    def remove(self, resource_id: str) -> bool:
        """True once nothing of ours has this ID."""
        if found := self.get_ours(resource_id):
            self.delete(found)
        return found is None

    def send(self, method: str, path: str, version: str, doing: str, query: Mapping[str, str] = {}) -> Resource:
        """For a service whose own SDK is not worth installing, or a reply that is too large for its models."""
        with self.trying(doing):
            response = self.compute.send_request(HttpRequest(method, path, params={"api-version": version, **query}))
            map_error(response.status_code, response, {401: ClientAuthenticationError})
            response.raise_for_status()
            return dict(response.json())

    def new_token(self, application: str) -> str:
        """From a credential of its own, since one with a cache may give a token that has only minutes left."""
        with self.trying("get a token for the cluster"):
            return str(self._new_credential().get_token(f"{application}/.default").token)

    def download(self, signed_url: str) -> bytes:
        """Straight through the transport, so that Resource Manager's token does not go along."""
        with self.trying("download a log"):
            response = self._transport.send(HttpRequest("GET", signed_url))
            return bytes(response.content) if response.status_code == 200 else b""

    def _locate(self, resource_id: str) -> tuple[Any, list[str]]:
        return self._operations[resources.kind_of(resource_id).lower()], resources.names_of(resource_id)


def _rest_form(model: Any) -> Resource:
    """The SDK hands over the plain JSON if it fails to build a model, as when two threads first use one at once."""
    return {"properties": {}, **(model if isinstance(model, dict) else model.as_dict())}
