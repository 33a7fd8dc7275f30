"""The gateway's routes for people, who call them with a short-lived token of a viewer or admin ServiceAccount."""

from typing import Annotated, Literal

from pydantic import Field

from legation.api.base import Model

AUDIENCE = "legation-gateway"
AdminAction = Literal["agents", "entries", "bundle", "ban", "evict", "create-entry", "delete-entry"]
Role = Literal["viewer", "admin"]


def path(action: AdminAction) -> str:
    return f"/v1/spire/{action}"


def role_for(action: AdminAction) -> Role:
    return "viewer" if action in ("agents", "entries", "bundle") else "admin"


def account(release: str, role: Role) -> str:
    return f"{release}-gateway-{role}"


class AdminRequest(Model):
    page: Annotated[str, Field(max_length=256)] = ""
    """A list's `next`."""
    id: Annotated[str, Field(max_length=2048)] = ""
    """A SPIFFE ID, or for `delete-entry` the entry's own."""
    parent: Annotated[str, Field(max_length=2048)] = ""
    selectors: Annotated[tuple[Annotated[str, Field(max_length=512)], ...], Field(max_length=32)] = ()
    x509_ttl: Annotated[int, Field(alias="x509TTL", ge=0, lt=2**31)] = 0
    jwt_ttl: Annotated[int, Field(alias="jwtTTL", ge=0, lt=2**31)] = 0
