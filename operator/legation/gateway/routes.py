"""What the gateway does for each of an agent's routes, once the body is in."""

from collections.abc import Callable

from legation.api import names, times
from legation.api.base import Json, Key
from legation.hub.attestation import Attestation
from legation.hub.dispatch import ChangeDispatch, RunDispatch, Executor
from legation.hub.heartbeats import Heartbeats
from legation.hub.installation import Installation
from legation.hub.host_records import Agent, HostRecord, HostRecords, StoredHost
from legation.hub.context import Hub
from legation.gateway import reuse
from legation.gateway.ratelimit import RateLimit
from legation.gateway.callers import Call, Callers, ForbiddenError, UnauthorizedError, holder, is_code
from legation.gateway.commands import PendingCommands
from legation.gateway.polls import Polls
from legation.runs.gateway import RunRoutes
from legation.protocol import codes
from legation.protocol.messages import Enrol, Commands, Poll, PublicKeys

_BAD_CODE = "the code is wrong, spent, expired or another host's"
_REUSED = "somebody else has spent this code or join token, so the host is cut off; see the AgentHost's status"


class AgentRoutes:
    def __init__(
        self,
        hub: Hub,
        records: HostRecords,
        heartbeats: Heartbeats,
        installation: Installation,
        attestation: Attestation,
        dispatch: RunDispatch,
        changes: ChangeDispatch,
    ) -> None:
        self._records = records
        self._installation = installation
        self._attestation = attestation
        self._callers = Callers(records, heartbeats, installation, attestation)
        self._briefing = PendingCommands(records, installation, dispatch, changes)
        self._changes = changes
        self.runs = RunRoutes(self._callers, dispatch)
        self._logins = RateLimit(10, "a VM may ask for its registry logins {} times a second")
        self._polls = Polls()
        hub.cache.hosts.listen(lambda key, old, new: self._polls.wake(names.agent_id(*key)))
        dispatch.listen(self._polls.wake)
        changes.listen(self._polls.wake)
        installation.listen(self._polls.wake_all)
        records.informer.listen(self._record_changed)

    async def registry(self, call: Call) -> Json:
        """The boot script has no key, so the bearer is the unspent code or a JWT-SVID. Only a VM of ours may ask."""
        record = self._records.get(call.agent_id)
        if record is None or record.machine is None:
            raise UnauthorizedError(_BAD_CODE)
        if reuse.at_boot(record, call.token):
            await self._cut_off_if(call.agent_id, lambda present: reuse.at_boot(present, call.token))
            raise UnauthorizedError(_REUSED)
        if is_code(record, call.token, times.now()):
            self._callers.check_standing(record)
            if self._attestation.required:
                raise ForbiddenError("this hub gives its credentials only to agents that have attested through SPIRE")
        elif record.node is not None:
            await self._callers.attested(call.agent_id, call.token, None)
        else:
            raise UnauthorizedError(_BAD_CODE)
        self._logins.take(call.agent_id)
        present = await self._callers.reread(call.agent_id)
        if present.machine is None or present.machine.name != record.machine.name or not (present.code or present.node):
            raise UnauthorizedError(_BAD_CODE)
        return await self._installation.docker_config(record.machine.registries)

    async def enrol(self, call: Call) -> Json:
        enrol, now = Enrol.model_validate_json(call.body), times.now()
        self._callers.verify(call, [enrol.keys], now)

        def spend(record: HostRecord) -> HostRecord:
            # The code of a VM that is to attest opens only the registry.
            if not is_code(record, enrol.code, now) or (record.machine and record.node):
                raise UnauthorizedError(_BAD_CODE)
            self._callers.check_standing(record)
            agent = Agent(enrolment=codes.digest_of(enrol.code), keys=enrol.keys)
            release = record.release if record.machine else None
            return record.without_credentials().but(agent=agent, release=release, enrolled_key=enrol.keys.id)

        if (record := self._records.get(call.agent_id)) is None:
            raise UnauthorizedError(_BAD_CODE)
        try:
            spend(record)  # nothing is pinned for a request that will be refused
            await self._installation.pin_url()
            await self._records.update(call.agent_id, spend)
        except UnauthorizedError:  # the loser of a race gets here too, and the cache has the winner's key by now
            if await self._cut_off_if(call.agent_id, lambda present: reuse.at_enrolment(present, enrol)):
                raise UnauthorizedError(_REUSED) from None
            raise
        return {}

    async def attest(self, call: Call) -> Json:
        """Register the keys that a JWT-SVID names, in place of any earlier ones."""
        keys, now = PublicKeys.model_validate_json(call.body), times.now()
        _, request = self._callers.verify(call, [keys], now)
        proven = await self._callers.attested(call.agent_id, call.svid, keys)
        await self._callers.note(proven, request)

        def register(record: HostRecord) -> HostRecord:
            if (node := record.node) is None or proven.node is None or node.name != proven.node.name:
                raise UnauthorizedError("this host has been stopped")
            if record.agent is not None and record.agent.keys == keys:
                return record
            agent = Agent(enrolment=node.name, keys=keys, identity=node.identity)
            return record.with_node(handover=None).but(agent=agent, code=None)

        await self._installation.pin_url()
        await self._records.update(call.agent_id, register)
        return {}

    async def keys(self, call: Call) -> Json:
        offered = PublicKeys.model_validate_json(call.body)
        signer = await self._callers.admit(call)

        def offer(record: HostRecord) -> HostRecord:
            agent = holder(record, signer)
            # Unasked, a thief could swap in a key of their own and lock the real agent out.
            return record.but(agent=agent.but(next_keys=offered)) if agent.must_rotate and offered != signer else record

        await self._records.update(call.agent_id, offer)
        return {}

    async def change(self, call: Call) -> Json:
        record, _ = self._callers.standing(call.agent_id, signer := await self._callers.admit(call))
        return await self._changes.answer(Executor(call.agent_id, signer, record), call.body)

    async def poll(self, call: Call) -> Json:
        poll = Poll.model_validate_json(call.body)
        signer = await self._callers.admit(call, poll.report)
        with self._polls.hold(call.agent_id, poll.wait) as held:
            while True:
                orders = await self._briefing.orders(*self._callers.standing(call.agent_id, signer), poll.report)
                if orders != Commands() or held.is_over:
                    return orders.wire()
                await held.wait()

    async def _cut_off_if(self, agent_id: str, is_reused: Callable[[HostRecord], bool]) -> bool:
        if (record := self._records.get(agent_id)) is None or not is_reused(record):
            return False
        await self._records.update(agent_id, lambda r: reuse.cut_off(r, times.now()) if is_reused(r) else r)
        return True

    def _record_changed(self, _: Key, old: StoredHost | None, new: StoredHost | None) -> None:
        if stored := new or old:
            self._polls.wake(stored.value.agent_id)
