"""The gateway's routes for people. RBAC decided when the API server gave them a ServiceAccount's token."""

import logging
from functools import partial
from typing import get_args

from legation.api import kubeconfig
from legation.api.base import Json
from legation.errors import Blocked
from legation.gateway.callers import DeclinedError, ForbiddenError, UnauthorizedError
from legation.gateway.ratelimit import RateLimit
from legation.hub.context import Hub
from legation.hub.feature import Call, Route
from legation.kube import resources
from legation.protocol import spire_admin
from legation.protocol.messages import MAX_BODY
from legation.protocol.spire_admin import AdminAction, AdminRequest, Role
from legation.spire.admin import SpireAdmin

log = logging.getLogger(__name__)


class AdminRoutes:
    def __init__(self, hub: Hub, spire: SpireAdmin) -> None:
        self._client = hub.client
        self._spire = spire
        self._per_address = RateLimit(50, "an address may ask about SPIRE {} times a second")  # each is a TokenReview
        self._roles: dict[str, Role] = {
            f"system:serviceaccount:{hub.namespace}:{spire_admin.account(hub.release, role)}": role
            for role in get_args(Role)
        }

    def routes(self) -> list[Route]:
        actions: tuple[AdminAction, ...] = get_args(AdminAction)
        return [Route(spire_admin.path(action), partial(self._answer, action), MAX_BODY) for action in actions]

    async def _answer(self, action: AdminAction, call: Call) -> Json:
        self._per_address.take(call.address)
        role, token_id = await self._caller(call.token)
        if spire_admin.role_for(action) == "admin":
            if role != "admin":
                raise ForbiddenError("only an administrator of the installation may change anything in SPIRE")
            # The audit log has this ID beside the name of whoever asked for the token.
            log.info("SPIRE %s, for the holder of token %s", action, token_id)
        try:
            return await self._spire.answer(action, AdminRequest.model_validate_json(call.body))
        except Blocked as error:
            raise DeclinedError(str(error)) from None

    async def _caller(self, token: str) -> tuple[Role, str]:
        # What it says of itself is read first, so that a stranger's request costs the API server nothing.
        if (claims := kubeconfig.read_claims(token)) and (role := self._roles.get(str(claims.subject))):
            asked = {"metadata": {}, "spec": {"token": token, "audiences": [spire_admin.AUDIENCE]}}
            found = (await self._client.create(resources.TOKEN_REVIEWS, asked))["status"]
            if found.get("authenticated") and found["user"]["username"] == claims.subject:
                return role, claims.id
        raise UnauthorizedError(
            f"this needs a token of the gateway's viewer or admin, for the audience {spire_admin.AUDIENCE}"
        )
