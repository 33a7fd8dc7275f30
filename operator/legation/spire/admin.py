"""What `legation spire` shows and does."""

import re
import uuid

from legation.api import spiffe, times
from legation.api.base import Json
from legation.errors import Blocked, Stalled
from legation.protocol.spire_admin import AdminAction, AdminRequest
from legation.reasons import Reason
from legation.spire.domain import TrustDomain
from legation.spire.entries import is_legations
from legation.spire.server import Agent, Entry

_MANAGED = "Legation manages the IDs under /tenant, /cluster, /node, /host and /legation"


class SpireAdmin:
    def __init__(self, domain: TrustDomain) -> None:
        self._domain = domain

    async def answer(self, action: AdminAction, request: AdminRequest) -> Json:
        server = self._domain.server
        match action:
            case "agents":
                agents, more = await server.agent_page(request.page)
                return {"items": list(map(self._agent, agents)), "next": more}
            case "entries":
                entries, more = await server.entry_page(request.page)
                return {"items": list(map(self._entry, entries)), "next": more}
            case "bundle":
                bundle = await server.bundle()
                return {"trustDomain": bundle.trust_domain, "certificates": bundle.certificates}
            case "ban" | "evict":
                if not await (server.ban if action == "ban" else server.evict)(self._path(request.id)):
                    raise _refusal("there is no such agent; see `legation spire agents`")
                return {}
            case "create-entry":
                return await self._create(request)
            case "delete-entry":
                if not request.id or (entry := await server.entry(request.id)) is None:
                    raise _refusal("there is no such entry; see `legation spire entries`")
                if is_legations(entry) or spiffe.is_managed(entry.path):
                    raise _refusal(f"{_MANAGED}; change the WorkloadIdentity, the Target or the AgentHost instead")
                await server.delete([entry.id])
                return {}

    async def _create(self, request: AdminRequest) -> Json:
        if spiffe.is_managed(path := self._path(request.id)):
            raise _refusal(f"{_MANAGED}; choose another")
        if not request.selectors or not all(re.fullmatch(r"[^:\s]+:.+", text) for text in request.selectors):
            raise _refusal("give at least one selector, each as TYPE:VALUE, such as k8s:ns:shop")
        lifetimes = request.x509_ttl, request.jwt_ttl
        entry = Entry(path, self._path(request.parent), tuple(sorted(request.selectors)), *lifetimes, str(uuid.uuid4()))
        if await self._domain.server.create([entry]) != [True]:
            raise _refusal("there is an entry with this ID, parent and selectors already")
        return self._entry(entry)

    def _path(self, given: str) -> str:
        path = given.removeprefix(root := self._uri(""))
        if not re.fullmatch(r"(/(?!\.\.?(/|$))[-a-zA-Z0-9._]+)+", path):
            raise _refusal(f"{given!r} is not an ID in this trust domain; write {root}/PATH, or /PATH")
        return path

    def _uri(self, path: str) -> str:
        return spiffe.uri(self._domain.settings.trust_domain, path)

    def _agent(self, agent: Agent) -> Json:
        """An agent's join token is spent, and so no secret."""
        return {
            "id": self._uri(agent.path),
            "attestor": agent.attestor,
            "expiresAt": times.stamp(agent.expires_at),
            "banned": agent.banned,
            "selectors": agent.selectors,
        }

    def _entry(self, entry: Entry) -> Json:
        """An entry's may not be spent yet."""
        return {
            "id": entry.id,
            "spiffeID": self._uri(entry.path),
            "parent": spiffe.without_token(self._uri(entry.parent)),
            "selectors": list(map(spiffe.without_token, entry.selectors)),
            "x509TTL": entry.x509_ttl,
            "jwtTTL": entry.jwt_ttl,
            "admin": entry.admin,
            "managed": is_legations(entry),
        }


def _refusal(message: str) -> Blocked:
    return Stalled(Reason.NOT_ALLOWED, message)
