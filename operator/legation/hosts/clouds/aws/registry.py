"""ECR: a password that lasts twelve hours, and repositories, which a push does not create."""

import base64
from collections.abc import Mapping
from datetime import datetime

from legation.hosts.clouds.aws.errors import Advice
from legation.hosts.clouds.aws.session import Session
from legation.hosts.clouds.provider import CloudBusyError
from legation.hosts.clouds.registry_provider import RegistryIdentity, RegistryProvider
from legation.oci.access import Login

_ADVICE = Advice(
    secret="the credentialsSecret of its entry in registryIdentities",
    settings="its entry in registryIdentities",
    endpoint="the entry's region and endpointURL",
    policy="docs/registries.md",
)


class Ecr:
    def __init__(self, identity: RegistryIdentity, credentials: Mapping[str, bytes] | None) -> None:
        self._session = Session(identity.aws_region or "", {"ecr": identity.endpoint_url}, credentials, _ADVICE)
        self._account = {"registryId": identity.aws_account} if identity.aws_account else {}

    def login(self) -> tuple[Login, datetime]:
        reply = self._session.call("ecr:GetAuthorizationToken")
        try:
            found = reply["authorizationData"][0]
            username, password = base64.b64decode(found["authorizationToken"]).decode().split(":", 1)
            return Login(username, password), found["expiresAt"]
        except (LookupError, ValueError):
            raise CloudBusyError(
                f"AWS answered ecr:GetAuthorizationToken with no login. Check {_ADVICE.endpoint}."
            ) from None

    def create_repository(self, repository: str) -> bool:
        self._session.call(
            "ecr:CreateRepository",
            tolerate=["RepositoryAlreadyExistsException"],
            repositoryName=repository,
            tags=[{"Key": "app.kubernetes.io/managed-by", "Value": "legation"}],
            **self._account,
        )
        return True


def connect(identity: RegistryIdentity, credentials: Mapping[str, bytes] | None) -> RegistryProvider:
    return Ecr(identity, credentials)
