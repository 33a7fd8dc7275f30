"""Takes a recorded launch one step on: to a VM whose agent is online, and at last to nothing."""

import re
from collections.abc import Callable, Hashable
from datetime import datetime, timedelta
from typing import TypeVar

from legation.api import times
from legation.api.hostclass import Account, AgentHostClass
from legation.errors import Failure
from legation.hosts import clouds, commands, metrics
from legation.hosts.clouds.pool import CloudPool
from legation.hosts.clouds.provider import (
    CloudBusyError,
    CloudRefusedError,
    CloudThrottledError,
    Instance,
    Launch,
    NoCapacityError,
    Provider,
)
from legation.hosts.egress import Egress, SharedSubnetError
from legation.hub.context import Hub
from legation.hub.heartbeats import Heartbeat
from legation.hub.host_records import HostRecord, HostRecords, Machine
from legation.protocol.masking import masked
from legation.reasons import Reason

T = TypeVar("T")

_INVISIBLE = timedelta(minutes=3)  # how long a cloud may deny a VM that it has made
_ATTEMPT_SPACING = timedelta(seconds=30)
_LAUNCH_RETRIES = 3
_OFFLINE_CHECK = timedelta(minutes=1)
# Looks at VMs that are starting would otherwise spend the rate limit that the launches beside them need.
_LOOK_SPACING, _RAREST_LOOK = timedelta(seconds=0.5), timedelta(minutes=2)
_IMAGE_CACHED = timedelta(minutes=5)
_CONSOLE_LIMIT = 4000
_ENDED = ("stopped", "failed")


def is_draining(machine: Machine, heartbeat: Heartbeat | None, now: datetime) -> bool:
    busy = heartbeat is not None and heartbeat.is_fresh(now) and heartbeat.report.running > 0
    return busy and machine.ends_by is not None and now < machine.ends_by


def console_tail(log: str) -> str:
    """Masked before it is cut, or the cut could leave the end of a secret that nothing recognises."""
    plain = re.sub(r"\x1b\[[0-9;?]*[a-zA-Z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", log[-16 * _CONSOLE_LIMIT :])
    return masked(plain)[-_CONSOLE_LIMIT:]


class Machines:
    def __init__(
        self, hub: Hub, records: HostRecords, pool: CloudPool, egress: Egress, start_timeout: timedelta
    ) -> None:
        self._hub = hub
        self._records = records
        self._pool = pool
        self._egress = egress
        self._timeout = start_timeout
        self._images: dict[tuple[Account, str], tuple[str, datetime]] = {}
        self._waiting: dict[str, datetime] = {}
        self._all_answered: set[str] = set()  # launches of which no request can have gone astray
        self._next_look: dict[tuple[str, bool], datetime] = {}  # by launch, and whether it is being removed
        self._starting = records.informer.index(lambda stored: _starting_in(stored.value.machine))

    async def advance(
        self, record: HostRecord, machine: Machine, heartbeat: Heartbeat | None, now: datetime
    ) -> datetime | None:
        """Returns when to look again. A change to the record queues the host again."""
        if machine.ends_by is not None:
            return (
                machine.ends_by if is_draining(machine, heartbeat, now) else await self._tear_down(record, machine, now)
            )
        if machine.online_at is not None:
            return await self._check_running(record, machine, heartbeat, now)
        if heartbeat is not None and heartbeat.is_ready(now):
            metrics.TIME_TO_ONLINE.labels(machine.template.account.cloud).observe(
                (now - machine.created_at).total_seconds()
            )
            network = machine.template.network.id
            await self._change(record, lambda r: r.with_machine(online_at=now).but(proven_network=network))
            return None
        try:
            if machine.accepted_at is None and record.code is not None and record.code.user_data is not None:
                return await self._launch(record, machine, record.code.user_data, now)
            return await self._await_agent(record, machine, heartbeat, now)
        except NoCapacityError as refusal:
            await self._try_elsewhere(record, machine, refusal, now)
            return None
        except (CloudRefusedError, SharedSubnetError) as refusal:
            await self._fail(record, refusal.reason, str(refusal), now)
            return None
        except CloudBusyError:
            self._forget_attempts(machine)
            raise

    async def _launch(self, record: HostRecord, machine: Machine, user_data: str, now: datetime) -> datetime | None:
        template = machine.template
        if record.node and record.node.expires_at and record.node.expires_at - now < self._timeout:
            await self._change(record, lambda r: commands.cut_off(r, now))  # its join token is too old; start over
            return None
        if machine.attempted_at is None and self._must_not_share_nat(machine):
            needs_nat = await self._egress.check_unshared(self._account(machine), template.network)
            if machine.needed_no_nat == needs_nat:
                await self._change(record, lambda r: r.with_machine(needed_no_nat=not needs_nat))
        if not await self._egress.ensure(self._account(machine), template.network):
            return await self._keep_waiting(record, machine, "its NAT did not become ready", now)
        image = machine.image or await self._image_for(machine, now)
        if machine.attempted_at is None:
            self._all_answered.add(machine.name)
        if machine.attempted_at is None or now - machine.attempted_at > _ATTEMPT_SPACING:
            await self._change(
                record, lambda r: self._restart_code_expiry(r, now).with_machine(image=image, attempted_at=now)
            )
        owner = record.agent_id, "/".join(record.host)
        request = Launch(machine.name, *owner, machine.created_at, template.size, image, template.network, user_data)
        try:
            instance = await self._ask_to_launch(machine, request)
        except CloudRefusedError:
            if machine.name in self._all_answered:  # so no VM can turn up later
                await self._change(record, lambda r: r.with_machine(attempted_at=None))
            raise
        if instance is None:
            return await self._keep_waiting(record, machine, "the cloud did not finish what the VM needs", now)
        await self._change(
            record, lambda r: self._restart_code_expiry(r, self._hub.now()).launched(instance.id, self._hub.now())
        )
        return None

    async def _ask_to_launch(self, machine: Machine, request: Launch) -> Instance | None:
        """A launch is several requests, and so is throttled more often than a look at a VM. If it then waited for its
        turn again behind all those, a host of a large class could miss its window.
        """
        for _ in range(_LAUNCH_RETRIES):
            try:
                return await self._call(machine, lambda cloud: cloud.launch(request))
            except CloudThrottledError:
                self._all_answered.discard(machine.name)
        return await self._call(machine, lambda cloud: cloud.launch(request))

    async def _try_elsewhere(self, record: HostRecord, machine: Machine, refusal: Failure, now: datetime) -> None:
        """As a new launch with a name of its own, since a cloud keeps a repeat from making two VMs only in one zone."""
        template = machine.template
        tried = (*record.no_capacity, (template.network.subnet, template.size))
        if template.has_fallback:
            await self._change(record, lambda r: commands.cut_off(r, now).but(no_capacity=tried))
            if host := self._hub.cache.hosts.get(record.host):
                message = f"There is no capacity for {template.size} in {template.network.subnet}; another is tried."
                self._hub.status.event(host, Reason.NO_CAPACITY, message, warning=True)
        else:
            named = ", ".join(f"{size} in {subnet}" for subnet, size in tried)
            remedy = "Allow more sizes or subnets in the class, or wait."
            await self._fail(record, Reason.NO_CAPACITY, f"There is no capacity for {named}. {refusal} {remedy}", now)

    async def _image_for(self, machine: Machine, now: datetime) -> str:
        """Hosts that start together ask the cloud once."""
        asked = _, size = self._account(machine), machine.template.size
        if asked not in self._images or now >= self._images[asked][1]:
            self._images[asked] = await self._call(machine, lambda cloud: cloud.image_for(size)), now + _IMAGE_CACHED
        return self._images[asked][0]

    async def _keep_waiting(self, record: HostRecord, machine: Machine, because: str, now: datetime) -> datetime | None:
        """Time lost to throttling or an outage is no failure, so only an unbroken wait counts."""
        since = self._waiting.setdefault(machine.name, now)
        if now - since < self._timeout:
            return self._next_poll(since, now)
        await self._fail(record, Reason.START_TIMEOUT, f"The VM was not launched in time: {because}.", now)
        return None

    async def _await_agent(
        self, record: HostRecord, machine: Machine, heartbeat: Heartbeat | None, now: datetime
    ) -> datetime | None:
        since = machine.accepted_at or machine.attempted_at or machine.created_at
        if now >= since + self._timeout:
            cause = _diagnosis(record, heartbeat, self._expected_problem(machine))
            message = f"The agent was not online within {times.format_duration(self._timeout)}: {cause}"
            await self._fail(record, Reason.START_TIMEOUT, message, now)
            return None
        others = self._starting.count(machine.template.account.place) - 1
        if later := self._must_wait_to_look(machine, now, min(others * _LOOK_SPACING, _RAREST_LOOK)):
            return min(later, since + self._timeout)
        instance = await self._find(record, machine)
        if instance is not None and instance.lacked_capacity:
            raise NoCapacityError(f"{instance.detail.rstrip('.')}.")
        if _is_lost(machine, instance, now):
            cause = instance.detail or instance.state if instance else "somebody deleted it"
            await self._fail(record, Reason.MACHINE_FAILED, f"The VM ended before its agent was online: {cause}", now)
            return None
        await self._ensure_egress(machine)
        return min(self._next_poll(since, now), since + self._timeout)

    async def _check_running(
        self, record: HostRecord, machine: Machine, heartbeat: Heartbeat | None, now: datetime
    ) -> datetime | None:
        is_heard = heartbeat is not None and heartbeat.is_fresh(now)
        if is_heard and machine.instance_id is not None:
            return None
        later = self._must_wait_to_look(machine, now)
        if is_heard:
            return later or (None if await self._find(record, machine) else now + _OFFLINE_CHECK)
        if not later and _is_lost(machine, await self._find(record, machine), now):
            # Another is built if one is still wanted, beginning with the host's own size.
            await self._change(record, lambda r: commands.cut_off(r, now).but(no_capacity=()))
            return None
        if not await self._ensure_egress(machine, in_doubt=True):
            return now + timedelta(seconds=2)
        return later or now + _OFFLINE_CHECK

    async def _ensure_egress(self, machine: Machine, *, in_doubt: bool = False) -> bool:
        """A NAT that a VM was launched with is repaired whoever shares it now, since the VM cannot do without."""
        account, network = self._account(machine), machine.template.network
        unchecked = machine.needed_no_nat and self._must_not_share_nat(machine)
        if unchecked and not await self._egress.check_unshared(account, network):
            return True
        return await self._egress.ensure(account, network, in_doubt=in_doubt)

    def _must_not_share_nat(self, machine: Machine) -> bool:
        then, host_class = machine.template.account, self._class_of(machine)
        present = host_class.spec if host_class and host_class.spec.place == then.place else then
        return then.builds_nat and not present.may_share_nat

    async def _tear_down(self, record: HostRecord, machine: Machine, now: datetime) -> datetime | None:
        await self._change(record, HostRecord.without_credentials)
        if record.fault is not None and record.fault.console is None:
            try:
                console = console_tail(await self._call(machine, lambda cloud: cloud.console(machine.name)))
            except Failure as error:  # a log must not keep a VM alive
                console = f"The console log could not be read: {error}"
            await self._change(record, lambda r: r.but(fault=r.fault and r.fault.but(console=console)))
        if not machine.gone:
            return await self._terminate(record, machine, now)
        if not await self._egress.release(self._account(machine), machine):
            return self._next_poll(machine.ends_by or now, now)
        await self._change(record, lambda r: r.but(machine=None))
        return None

    async def _terminate(self, record: HostRecord, machine: Machine, now: datetime) -> datetime | None:
        """A young VM that the cloud does not show may still be there. It is gone only once it has been seen going."""
        self._forget_attempts(machine)
        hidden = _may_be_hidden(machine, now)
        if hidden and (later := self._must_wait_to_look(machine, now)):
            return later
        seen = await self._call(machine, lambda cloud: cloud.find(machine.name)) if hidden else None
        if seen is not None:  # its ID is all that SPIRE knows it by
            await self._change(record, lambda r: r.launched(seen.id, machine.accepted_at))
        nothing_left = await self._call(machine, lambda cloud: cloud.terminate(machine.name))
        if seen is not None and (seen.state in _ENDED or not nothing_left):
            await self._change(record, lambda r: r.with_machine(attempted_at=None))
        elif nothing_left and not hidden:
            await self._change(record, lambda r: r.with_machine(gone=True))
        return self._next_poll(machine.ends_by or now, now)

    def _must_wait_to_look(self, machine: Machine, now: datetime, least: timedelta = timedelta(0)) -> datetime | None:
        """Until when, for `least` or in a cloud that allows few reads of a VM. If not, this counts as a look."""
        if not (interval := max(clouds.named(machine.template.account.cloud).find_interval, least)):
            return None
        self._next_look = {key: due for key, due in self._next_look.items() if due > now}
        if (key := (machine.name, machine.ends_by is not None)) in self._next_look:
            return self._next_look[key]
        self._next_look[key] = now + interval
        return None

    def _expected_problem(self, machine: Machine) -> str | None:
        host_class, template = self._class_of(machine), machine.template
        problem = host_class.status.problem_for(template.network.subnet, template.size) if host_class else None
        return problem.message if problem else None

    def _class_of(self, machine: Machine) -> AgentHostClass | None:
        return self._hub.cache.host_classes.get(("", machine.template.class_name))

    async def _find(self, record: HostRecord, machine: Machine) -> Instance | None:
        if instance := await self._call(machine, lambda cloud: cloud.find(machine.name)):
            await self._change(record, lambda r: r.launched(instance.id, machine.accepted_at or machine.attempted_at))
        return instance

    async def _fail(self, record: HostRecord, reason: str, message: str, now: datetime) -> None:
        await self._change(record, lambda r: r.failed(reason, masked(message), now))

    def _next_poll(self, since: datetime, now: datetime) -> datetime:
        """Soon at first, and less often the longer the wait has been."""
        return self._hub.now() + min(max((now - since) / 10, timedelta(seconds=0.5)), timedelta(seconds=15))

    def _forget_attempts(self, machine: Machine) -> None:
        self._waiting.pop(machine.name, None)
        self._all_answered.discard(machine.name)

    def _restart_code_expiry(self, record: HostRecord, now: datetime) -> HostRecord:
        return record.but(code=record.code.but(expires_at=now + self._timeout)) if record.code else record

    async def _change(self, record: HostRecord, edit: Callable[[HostRecord], HostRecord]) -> None:
        await self._records.update(record.agent_id, edit)

    async def _call(self, machine: Machine, action: Callable[[Provider], T]) -> T:
        return await self._pool.call(self._account(machine), action)

    def _account(self, machine: Machine) -> Account:
        then, host_class = machine.template.account, self._class_of(machine)
        return then.reached_as(host_class.spec) if host_class else then


def _diagnosis(record: HostRecord, heartbeat: Heartbeat | None, expected: str | None) -> str:
    if heartbeat is not None and heartbeat.report.runner_error:
        return f"it could not confine a runner. {heartbeat.report.runner_error}"
    rest = "the subnet's way out to the registry and the gateway, the images, and status.consoleLog."
    rest += f" The check before the launch said: {expected}" if expected else ""
    if record.agent is None and record.node is not None:
        return (
            f"it never attested. Check the NodeAttestor {record.node.attestor} on the SPIRE server, "
            f"that the subnet reaches that server, {rest}"
        )
    return f"it {'enrolled, but sent no heartbeat' if record.agent else 'never enrolled'}. Check {rest}"


def _starting_in(machine: Machine | None) -> Hashable | None:
    is_starting = machine is not None and machine.online_at is None and machine.ends_by is None
    return machine.template.account.place if machine and is_starting else None


def _may_be_hidden(machine: Machine, now: datetime) -> bool:
    return machine.attempted_at is not None and now < machine.attempted_at + _INVISIBLE


def _is_lost(machine: Machine, instance: Instance | None, now: datetime) -> bool:
    return not _may_be_hidden(machine, now) if instance is None else instance.state in _ENDED
