"""What the gateway does for each of an agent's routes, once the body is in."""

from collections.abc import Callable

from legation.api import names, times
from legation.api.base import Json, Key
from legation.fleet.attestation import Attestation
from legation.fleet.dispatch import ChangeDispatch, Dispatch, Executor
from legation.fleet.heartbeats import Heartbeats
from legation.fleet.installation import Installation
from legation.fleet.records import Agent, Record, Records, Stored
from legation.fleet.view import Fleet
from legation.gateway import reuse
from legation.gateway.allowances import PerSecond
from legation.gateway.callers import Call, Callers, Forbidden, Unauthorized, holder, is_code
from legation.gateway.orders import Briefing
from legation.gateway.polls import Polls
from legation.gateway.runs import RunRoutes
from legation.protocol import codes
from legation.protocol.messages import Enrol, Orders, Poll, PublicKeys

_BAD_CODE = "the code is wrong, spent, expired or another host's"
_REUSED = "somebody else has spent this code or join token, so the host is cut off; see the AgentHost's status"


class Routes:
    def __init__(
        self,
        fleet: Fleet,
        records: Records,
        heartbeats: Heartbeats,
        installation: Installation,
        attestation: Attestation,
        dispatch: Dispatch,
        errands: ChangeDispatch,
    ) -> None:
        self._records = records
        self._installation = installation
        self._attestation = attestation
        self._callers = Callers(records, heartbeats, installation, attestation)
        self._briefing = Briefing(records, installation, dispatch, errands)
        self._errands = errands
        self.runs = RunRoutes(self._callers, dispatch)
        self._logins = PerSecond(10, "a VM may ask for its registry logins {} times a second")
        self._polls = Polls()
        fleet.hosts.listen(lambda key, old, new: self._polls.wake(names.agent_id(*key)))
        dispatch.listen(self._polls.wake)
        errands.listen(self._polls.wake)
        installation.listen(self._polls.wake_all)
        records.store.listen(self._record_changed)

    async def registry(self, call: Call) -> Json:
        """The boot script has no key, so the bearer is the unspent code or a JWT-SVID. Only a VM of ours may ask."""
        record = self._records.get(call.agent_id)
        if record is None or record.machine is None:
            raise Unauthorized(_BAD_CODE)
        if reuse.at_boot(record, call.token):
            await self._cut_off_if(call.agent_id, lambda present: reuse.at_boot(present, call.token))
            raise Unauthorized(_REUSED)
        if is_code(record, call.token, times.now()):
            self._callers.check_standing(record)
            if self._attestation.required:
                raise Forbidden("this hub gives its credentials only to agents that have attested through SPIRE")
        elif record.node is not None:
            await self._callers.attested(call.agent_id, call.token, None)
        else:
            raise Unauthorized(_BAD_CODE)
        self._logins.take(call.agent_id)
        present = await self._callers.reread(call.agent_id)
        if present.machine is None or present.machine.name != record.machine.name or not (present.code or present.node):
            raise Unauthorized(_BAD_CODE)
        return await self._installation.docker_config(record.machine.registries)

    async def enrol(self, call: Call) -> Json:
        enrol, now = Enrol.model_validate_json(call.body), times.now()
        self._callers.verify(call, [enrol.keys], now)

        def spend(record: Record) -> Record:
            # The code of a VM that is to attest opens only the registry.
            if not is_code(record, enrol.code, now) or (record.machine and record.node):
                raise Unauthorized(_BAD_CODE)
            self._callers.check_standing(record)
            agent = Agent(enrolment=codes.digest_of(enrol.code), keys=enrol.keys)
            release = record.release if record.machine else None
            return record.disowned().but(agent=agent, release=release, enrolled_key=enrol.keys.id)

        if (record := self._records.get(call.agent_id)) is None:
            raise Unauthorized(_BAD_CODE)
        try:
            spend(record)  # nothing is pinned for a request that will be refused
            await self._installation.pin_url()
            await self._records.change(call.agent_id, spend)
        except Unauthorized:  # the loser of a race gets here too, and the cache has the winner's key by now
            if await self._cut_off_if(call.agent_id, lambda present: reuse.at_enrolment(present, enrol)):
                raise Unauthorized(_REUSED) from None
            raise
        return {}

    async def attest(self, call: Call) -> Json:
        """Register the keys that a JWT-SVID names, in place of any earlier ones."""
        keys, now = PublicKeys.model_validate_json(call.body), times.now()
        _, request = self._callers.verify(call, [keys], now)
        proven = await self._callers.attested(call.agent_id, call.svid, keys)
        await self._callers.note(proven, request)

        def register(record: Record) -> Record:
            if (node := record.node) is None or proven.node is None or node.name != proven.node.name:
                raise Unauthorized("this host has been stopped")
            if record.agent is not None and record.agent.keys == keys:
                return record
            agent = Agent(enrolment=node.name, keys=keys, identity=node.identity)
            return record.with_node(handover=None).but(agent=agent, code=None)

        await self._installation.pin_url()
        await self._records.change(call.agent_id, register)
        return {}

    async def keys(self, call: Call) -> Json:
        offered = PublicKeys.model_validate_json(call.body)
        signer = await self._callers.admit(call)

        def offer(record: Record) -> Record:
            agent = holder(record, signer)
            # Unasked, a thief could swap in a key of their own and lock the real agent out.
            return record.but(agent=agent.but(next_keys=offered)) if agent.must_rotate and offered != signer else record

        await self._records.change(call.agent_id, offer)
        return {}

    async def change(self, call: Call) -> Json:
        record, _ = self._callers.standing(call.agent_id, signer := await self._callers.admit(call))
        return await self._errands.answer(Executor(call.agent_id, signer, record), call.body)

    async def poll(self, call: Call) -> Json:
        poll = Poll.model_validate_json(call.body)
        signer = await self._callers.admit(call, poll.report)
        with self._polls.hold(call.agent_id, poll.wait) as held:
            while True:
                orders = await self._briefing.orders(*self._callers.standing(call.agent_id, signer), poll.report)
                if orders != Orders() or held.is_over:
                    return orders.wire()
                await held.wait()

    async def _cut_off_if(self, agent_id: str, is_reused: Callable[[Record], bool]) -> bool:
        if (record := self._records.get(agent_id)) is None or not is_reused(record):
            return False
        await self._records.change(agent_id, lambda r: reuse.cut_off(r, times.now()) if is_reused(r) else r)
        return True

    def _record_changed(self, _: Key, old: Stored | None, new: Stored | None) -> None:
        if stored := new or old:
            self._polls.wake(stored.value.agent_id)
