"""ACR: a token of Microsoft Entra's, exchanged at the registry for a refresh token that serves as a password."""

from collections.abc import Mapping
from datetime import UTC, datetime

import jwt
from azure.core.rest import HttpRequest

from legation.hosts.clouds.azure import errors, identity
from legation.hosts.clouds.provider import CloudBusyError, CloudRefusedError
from legation.hosts.clouds.registry_provider import RegistryIdentity, RegistryProvider
from legation.oci.access import Login

# In every Azure cloud. Unlike a token for Resource Manager, one for this audience opens nothing but registries.
_SCOPE = "https://containerregistry.azure.net/.default"
_USERNAME = "00000000-0000-0000-0000-000000000000"


class Acr:
    def __init__(self, entry: RegistryIdentity, credentials: Mapping[str, bytes] | None) -> None:
        if (entry.authority_url or "").startswith("http://"):
            raise CloudRefusedError("Azure's SDK sends credentials only over HTTPS; correct authorityURL.")
        self._host = entry.hostname
        self._secret = identity.secret_in(credentials)
        self._transport = identity.new_transport()
        self._credential = identity.credential_for(credentials, entry.authority_url, self._transport)

    def login(self) -> tuple[Login, datetime]:
        with errors.translated(f"log in to {self._host}", self._secret):
            token = self._credential.get_token(_SCOPE).token
            form = {"grant_type": "access_token", "service": self._host, "access_token": token}
            reply = self._transport.send(HttpRequest("POST", f"https://{self._host}/oauth2/exchange", data=form))
        if errors.is_transient(reply.status_code):
            raise CloudBusyError(f"{self._host} cannot give out a login just now (HTTP {reply.status_code}).")
        if reply.status_code != 200:
            raise CloudRefusedError(
                f"{self._host} does not accept the operator's Azure identity (HTTP {reply.status_code}). "
                "Give it the roles in docs/registries.md, and check the registry's firewall."
            )
        try:
            password = reply.json()["refresh_token"]
            expiry = jwt.decode(password, options={"verify_signature": False})["exp"]
            return Login(_USERNAME, password), datetime.fromtimestamp(expiry, UTC)
        except (ValueError, KeyError, TypeError, jwt.InvalidTokenError):
            raise CloudRefusedError(
                f"{self._host} does not answer as an Azure container registry. Check the hostname."
            ) from None

    def create_repository(self, repository: str) -> bool:
        return False


def connect(entry: RegistryIdentity, credentials: Mapping[str, bytes] | None) -> RegistryProvider:
    return Acr(entry, credentials)
