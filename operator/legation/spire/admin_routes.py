"""The gateway's routes for people. RBAC decided when the API server gave them a ServiceAccount's token."""

import secrets
from functools import partial
from typing import get_args

import jwt

from legation.api import audit, kubeconfig, spiffe, trust
from legation.api.audit import AuditRecord
from legation.api.base import Json
from legation.api.trust import AgentTrust
from legation.errors import Blocked
from legation.gateway.callers import DeclinedError, ForbiddenError, UnauthorizedError
from legation.gateway.ratelimit import RateLimit
from legation.hub.audit import REQUESTED_BY, AuditTrail
from legation.hub.context import Hub
from legation.hub.feature import Call, Route
from legation.kube import resources
from legation.protocol import spire_admin
from legation.protocol.messages import MAX_BODY
from legation.protocol.spire_admin import AdminAction, AdminRequest, Role
from legation.spire.admin import SpireAdmin


class AdminRoutes:
    def __init__(self, hub: Hub, spire: SpireAdmin, trail: AuditTrail) -> None:
        self._now = hub.now
        self._trail = trail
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
        if (is_act := spire_admin.role_for(action) == "admin") and role != "admin":
            raise ForbiddenError("only an administrator of the installation may change anything in SPIRE")
        request = AdminRequest.model_validate_json(call.body)
        try:
            answer = await self._spire.answer(action, request)
        except Blocked as error:
            raise DeclinedError(str(error)) from None
        if is_act:
            self._record(action, request, call.token, token_id)
        return answer

    def _record(self, action: AdminAction, request: AdminRequest, token: str, token_id: str) -> None:
        """The API server has vouched for the token, and so for the name that the webhook put among its audiences."""
        audiences = jwt.decode(token, options={"verify_signature": False})["aud"]
        named = (audience.removeprefix(REQUESTED_BY) for audience in audiences if audience.startswith(REQUESTED_BY))
        record = AuditRecord(
            id=f"{secrets.token_hex(12)}-{action}",
            time=self._now(),
            user=next(named, audit.UNKNOWN),
            credential_id=f"JTI={token_id}",
            action=action,
            kind=AgentTrust.__name__,
            name=trust.DEFAULT[1],
            outcome="Done",
            detail=spiffe.without_token(request.id),
        )
        self._trail.record(record)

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
