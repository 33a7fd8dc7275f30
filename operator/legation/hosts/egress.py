"""The NAT that hosts of one subnet share. The records say who needs it, so there is no count to get wrong."""

import asyncio
from collections import defaultdict
from time import monotonic

from legation.api.hostclass import Account, Network
from legation.errors import Stalled
from legation.hosts import clouds
from legation.hosts.clouds.pool import CloudPool
from legation.hosts.clouds.provider import egress_tag
from legation.hub.context import Hub
from legation.hub.host_records import HostRecord, HostRecords, Machine
from legation.reasons import Reason

# How long an answer stands, so that hosts that start together ask the cloud once.
_READY_SECONDS, _DOUBT_SECONDS = 10.0, 0.5
_NAMED = 3


class SharedSubnetError(Stalled):
    def __init__(self, account: Account, network: Network, sharers: list[str]) -> None:
        named = "; ".join(sharers[:_NAMED]) + ("; and more" if sharers[_NAMED:] else "")
        own = clouds.named(account.cloud).nat_scope
        super().__init__(
            Reason.SUBNET_SHARED,
            f"A NAT for {network.subnet} would also give a way out to {named}. Give hosts {own} of their own, "
            f"or accept that with {account.cloud}.nat.allowShared: true in the AgentHostClass.",
        )


def host_subnets(hub: Hub) -> frozenset[str]:
    return frozenset(subnet for host_class in hub.cache.host_classes for subnet in host_class.spec.subnets)


def needed_by(record: HostRecord) -> str | None:
    machine = record.machine
    return egress_tag(machine.template.network) if machine and not machine.gone else None


class Egress:
    def __init__(self, hub: Hub, records: HostRecords, pool: CloudPool) -> None:
        self._hub = hub
        self._records = records
        self._pool = pool
        self._users = records.informer.index(lambda stored: needed_by(stored.value))
        self._answers: dict[str, tuple[bool, set[int], float]] = {}
        self._sharers: dict[str, tuple[list[str] | None, float]] = {}
        self.locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    def is_needed(self, tag: str) -> bool:
        """Ask under its lock, before removing any of it."""
        return bool(self._users[tag])

    def forget(self, tag: str) -> None:
        self._answers.pop(tag, None)
        self._sharers.pop(tag, None)

    async def check_unshared(self, account: Account, network: Network) -> bool:
        """Whether the subnet needs a NAT of ours. Raises SharedSubnetError if others would gain a way out by it."""
        async with self.locks[tag := egress_tag(network)]:
            sharers, asked_at = self._sharers.get(tag, (None, -_READY_SECONDS))
            # That a subnet needs none says nothing of who is in it, so that answer must not outlive its way out.
            if monotonic() - asked_at >= (_DOUBT_SECONDS if sharers is None else _READY_SECONDS):
                subnets = host_subnets(self._hub)
                sharers = await self._pool.call(account, lambda cloud: cloud.nat_sharers(network, subnets))
                if sharers:
                    raise SharedSubnetError(account, network, sharers)
                self._sharers[tag] = sharers, monotonic()
            return sharers is not None

    async def ensure(self, account: Account, network: Network, *, in_doubt: bool = False) -> bool:
        if not account.builds_nat:
            return True
        async with self.locks[tag := egress_tag(network)]:
            ports = {port for user in self._users[tag] if user.value.machine for port in user.value.machine.ports}
            ready, opened, asked_at = self._answers.get(tag, (False, set(), -_READY_SECONDS))
            stands = _READY_SECONDS if ready and not in_doubt else _DOUBT_SECONDS
            if monotonic() - asked_at >= stands or not ports <= opened:
                ready = await self._pool.call(account, lambda cloud: cloud.ensure_egress(network, ports))
                self._answers[tag] = ready, ports, monotonic()
            return ready

    async def release(self, account: Account, machine: Machine) -> bool:
        """True once it is gone, or is left to the other hosts."""
        if not (account.builds_nat or machine.inherits_nat):
            return True
        network = machine.template.network
        async with self.locks[tag := egress_tag(network)]:
            if heirs := [stored.value for stored in self._users[tag]]:
                for heir in heirs:
                    if heir.machine and not heir.machine.template.account.builds_nat:
                        await self._records.update(heir.agent_id, lambda record: record.with_machine(inherits_nat=True))
                return True
            self.forget(tag)
            return await self._pool.call(account, lambda cloud: cloud.release_egress(network))
