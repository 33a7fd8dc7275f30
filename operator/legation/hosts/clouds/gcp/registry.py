"""Artifact Registry, which takes an access token as a password."""

from collections.abc import Mapping
from datetime import UTC, datetime

from legation.hosts.clouds.gcp import errors, identity
from legation.hosts.clouds.registry_provider import RegistryIdentity, RegistryProvider
from legation.oci.access import Login

_USERNAME = "oauth2accesstoken"


class ArtifactRegistry:
    def __init__(self, host: str, secret: Mapping[str, bytes] | None) -> None:
        self._doing = f"log in to {host}"
        self._credentials = identity.credentials_for(secret)
        self._request = identity.SingleRequest(self._doing)

    def login(self) -> tuple[Login, datetime | None]:
        with errors.translated(self._doing):
            self._credentials.refresh(self._request)
        expiry = self._credentials.expiry  # in UTC, with no zone
        return Login(_USERNAME, self._credentials.token), expiry.replace(tzinfo=UTC) if expiry else None

    def create_repository(self, repository: str) -> bool:
        """What Google calls a repository is in the prefix, and is the administrator's. A push makes the rest."""
        return False


def connect(entry: RegistryIdentity, credentials: Mapping[str, bytes] | None) -> RegistryProvider:
    return ArtifactRegistry(entry.hostname, credentials)
