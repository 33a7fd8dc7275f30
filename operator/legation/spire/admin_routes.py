"""The gateway's routes for people. RBAC decided when the API server gave them a ServiceAccount's token."""

import logging
from typing import get_args

from legation.api import kubeconfig
from legation.api.base import Json
from legation.errors import Blocked, Failure
from legation.hub.attestation import Desk
from legation.hub.context import Hub
from legation.gateway.callers import ForbiddenError, UnauthorizedError
from legation.kube import resources
from legation.protocol import spire_admin
from legation.protocol.spire_admin import AdminRequest, Role, AdminAction

log = logging.getLogger(__name__)


class DeclinedError(Failure):
    """The caller may ask this, so they are told why it cannot be done."""


class AdminRoutes:
    def __init__(self, hub: Hub, release: str, spire: Desk) -> None:
        self._client = hub.client
        self._spire = spire
        self._roles: dict[str, Role] = {
            f"system:serviceaccount:{hub.namespace}:{spire_admin.account(release, role)}": role for role in get_args(Role)
        }

    async def answer(self, topic: AdminAction, token: str, body: bytes) -> Json:
        role, token_id = await self._caller(token)
        if spire_admin.role_for(topic) == "admin":
            if role != "admin":
                raise ForbiddenError("only an administrator of the installation may change anything in SPIRE")
            # The audit log has this ID beside the name of whoever asked for the token.
            log.info("SPIRE %s, for the holder of token %s", topic, token_id)
        try:
            return await self._spire.answer(topic, AdminRequest.model_validate_json(body))
        except Blocked as error:
            raise DeclinedError(str(error)) from None

    async def _caller(self, token: str) -> tuple[Role, str]:
        # What it says of itself is read first, so that a stranger's request costs the API server nothing.
        if (claims := kubeconfig.read_claims(token)) and (role := self._roles.get(str(claims.subject))):
            asked = {"metadata": {}, "spec": {"token": token, "audiences": [spire_admin.AUDIENCE]}}
            found = (await self._client.create(resources.TOKEN_REVIEWS, asked))["status"]
            if found.get("authenticated") and found["user"]["username"] == claims.subject:
                return role, claims.id
        raise UnauthorizedError(f"this needs a token of the gateway's viewer or admin, for the audience {spire_admin.AUDIENCE}")
