"""The routes by which a host agent enrols, attests, replaces its keys and polls for commands."""

from collections.abc import Callable

from legation.api.base import Json
from legation.gateway import reuse
from legation.gateway.callers import Callers, ForbiddenError, UnauthorizedError, holder, is_code
from legation.gateway.commands import PendingCommands
from legation.gateway.polls import Polls
from legation.gateway.ratelimit import RateLimit
from legation.hub.attestation import Attestation
from legation.hub.context import Hub
from legation.hub.feature import Call
from legation.hub.host_records import Agent, HostRecord
from legation.hub.installation import Installation
from legation.protocol import codes
from legation.protocol.messages import Commands, Enrol, Poll, PublicKeys

_BAD_CODE = "the code is wrong, spent, expired or another host's"
_REUSED = "somebody else has spent this code or join token, so the host is cut off; see the AgentHost's status"


class AgentRoutes:
    def __init__(
        self,
        hub: Hub,
        installation: Installation,
        attestation: Attestation,
        callers: Callers,
        commands: PendingCommands,
        polls: Polls,
    ) -> None:
        self._now = hub.now
        self._records = hub.host_records
        self._installation = installation
        self._attestation = attestation
        self._callers = callers
        self._commands = commands
        self._polls = polls
        self._logins = RateLimit(10, "a VM may ask for its registry logins {} times a second")

    async def registry(self, call: Call) -> Json:
        """The boot script has no key, so the bearer is the unspent code or a JWT-SVID. Only a VM of ours may ask."""
        record = self._records.get(call.id)
        if record is None or record.machine is None:
            raise UnauthorizedError(_BAD_CODE)
        if reuse.at_boot(record, call.token):
            await self._cut_off_if(call.id, lambda present: reuse.at_boot(present, call.token))
            raise UnauthorizedError(_REUSED)
        if is_code(record, call.token, self._now()):
            self._callers.refuse_if_revoked(record)
            if self._attestation.required:
                raise ForbiddenError("this hub gives its credentials only to agents that have attested through SPIRE")
        elif record.node is not None:
            await self._callers.attested(call.id, call.token, None)
        else:
            raise UnauthorizedError(_BAD_CODE)
        self._logins.take(call.id)
        present = await self._callers.reread(call.id)
        if present.machine is None or present.machine.name != record.machine.name or not (present.code or present.node):
            raise UnauthorizedError(_BAD_CODE)
        return await self._installation.docker_config(record.machine.registries)

    async def enrol(self, call: Call) -> Json:
        enrol, now = Enrol.model_validate_json(call.body), self._now()
        self._callers.verify(call, [enrol.keys])

        def spend(record: HostRecord) -> HostRecord:
            # The code of a VM that is to attest opens only the registry.
            if not is_code(record, enrol.code, now) or (record.machine and record.node):
                raise UnauthorizedError(_BAD_CODE)
            self._callers.refuse_if_revoked(record)
            agent = Agent(enrolment=codes.digest_of(enrol.code), keys=enrol.keys)
            release = record.release if record.machine else None
            return record.without_credentials().but(agent=agent, release=release, enrolled_key=enrol.keys.id)

        if (record := self._records.get(call.id)) is None:
            raise UnauthorizedError(_BAD_CODE)
        try:
            spend(record)  # nothing is pinned for a request that will be refused
            await self._installation.pin_url()
            await self._records.update(call.id, spend)
        except UnauthorizedError:  # the loser of a race gets here too, and the cache has the winner's key by now
            if await self._cut_off_if(call.id, lambda present: reuse.at_enrolment(present, enrol)):
                raise UnauthorizedError(_REUSED) from None
            raise
        return {}

    async def attest(self, call: Call) -> Json:
        """Register the keys that a JWT-SVID names, in place of any earlier ones."""
        keys = PublicKeys.model_validate_json(call.body)
        _, request = self._callers.verify(call, [keys])
        proven = await self._callers.attested(call.id, call.svid, keys)
        await self._callers.note(proven, request)

        def register(record: HostRecord) -> HostRecord:
            if (node := record.node) is None or proven.node is None or node.name != proven.node.name:
                raise UnauthorizedError("this host has been stopped")
            if record.agent is not None and record.agent.keys == keys:
                return record
            agent = Agent(enrolment=node.name, keys=keys, identity=node.identity)
            return record.with_node(handover=None).but(agent=agent, code=None)

        await self._installation.pin_url()
        await self._records.update(call.id, register)
        return {}

    async def keys(self, call: Call) -> Json:
        offered = PublicKeys.model_validate_json(call.body)
        signer = await self._callers.admit(call)

        def offer(record: HostRecord) -> HostRecord:
            agent = holder(record, signer)
            # Unasked, a thief could swap in a key of their own and lock the real agent out.
            return record.but(agent=agent.but(next_keys=offered)) if agent.must_rotate and offered != signer else record

        await self._records.update(call.id, offer)
        return {}

    async def poll(self, call: Call) -> Json:
        poll = Poll.model_validate_json(call.body)
        signer = await self._callers.admit(call, poll.report)
        with self._polls.hold(call.id, poll.wait) as held:
            while True:
                commands = await self._commands.for_agent(*self._callers.enrolled(call.id, signer), poll.report)
                if commands != Commands() or held.is_over:
                    return commands.wire()
                await held.wait()

    async def _cut_off_if(self, agent_id: str, is_reused: Callable[[HostRecord], bool]) -> bool:
        if (record := self._records.get(agent_id)) is None or not is_reused(record):
            return False
        await self._records.update(agent_id, lambda r: reuse.cut_off(r, self._now()) if is_reused(r) else r)
        return True
