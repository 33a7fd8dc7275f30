"""The reconcilers of AgentHostClasses and ChangeWindows.

Watches: those kinds, and the sizes that hosts ask for. A class is also checked on a timer, and a window when an
occurrence ends.

Writes: their status, which has what the cloud says of a class's subnets, sizes and resources, and a window's next
occurrences.

Always holds: nothing is changed in a cloud, and a cloud that is merely busy does not erase what was read before.
"""

import contextlib
from datetime import datetime, timedelta
from functools import partial
from operator import methodcaller

from legation.api import conditions, keys
from legation.api.base import Condition, Key
from legation.api.conditions import CREDENTIALS_VALID, READY, SUBNET_READY
from legation.api.host import AgentHost
from legation.api.hostclass import (
    Account,
    AgentHostClass,
    CloudResource,
    Inventory,
    LaunchProblem,
    Network,
    UnreadableSubnet,
)
from legation.api.schedule import Schedule
from legation.errors import Blocked, Failure
from legation.hosts import preflight, sweep
from legation.hosts.clouds.pool import CloudPool
from legation.hosts.clouds.provider import BadCredentialsError, CloudBusyError, CloudRefusedError, Provider
from legation.hosts.egress import SharedSubnetError, host_subnets
from legation.hub.context import Hub
from legation.reasons import Reason

_RECHECK = timedelta(minutes=10)
_MOST_LISTED = 100


def _describe(subnets: tuple[str, ...], cloud: Provider) -> tuple[list[Network], list[UnreadableSubnet]]:
    networks, unreadable = [], []
    for subnet in subnets:
        try:
            networks.append(cloud.describe(subnet))
        except BadCredentialsError:
            raise
        except CloudRefusedError as refusal:
            unreadable.append(UnreadableSubnet(subnet=subnet, message=str(refusal)))
    return networks, unreadable


def _check(
    account: Account, subnets: tuple[str, ...], all_subnets: frozenset[str], cloud: Provider
) -> tuple[list[Network], list[UnreadableSubnet], list[LaunchProblem]]:
    """With why a launch would be refused its NAT, so that an administrator hears of it before a window opens."""
    (networks, unreadable), shared = _describe(subnets, cloud), []
    for network in networks if account.builds_nat and not account.may_share_nat else ():
        with contextlib.suppress(CloudRefusedError):  # a launch reports it
            if sharers := cloud.nat_sharers(network, all_subnets):
                refusal = SharedSubnetError(account, network, sharers)
                shared.append(LaunchProblem(subnet=network.subnet, reason=refusal.reason, message=str(refusal)))
    return networks, unreadable, shared


def _subnet_condition(
    unreadable: list[UnreadableSubnet], shared: list[LaunchProblem], found: preflight.Findings
) -> Condition:
    """A size that cannot be had is left out, since that is the trouble of the hosts that ask for it."""
    causes = {
        Reason.SUBNET_UNREADABLE: [entry.message for entry in unreadable],
        Reason.SUBNET_SHARED: [problem.message for problem in shared],
        Reason.NO_EGRESS: [problem.message for problem in found.problems if problem.size is None],
    }
    for reason, messages in causes.items():
        if messages:
            return conditions.false(SUBNET_READY, reason, " ".join(dict.fromkeys(messages)))
    unchecked = f" A check before the launch could not be made. {found.refusals[0]}" if found.refusals else ""
    return conditions.true(SUBNET_READY, Reason.READABLE, f"Every subnet can be read.{unchecked}")


def _with_ready(*details: Condition) -> list[Condition]:
    problem = next((condition for condition in details if not condition.holds), None)
    fine = conditions.true(READY, Reason.USABLE, "The credentials and the subnets work.")
    return [conditions.false(READY, problem.reason, problem.message) if problem else fine, *details]


class ClassReconciler:
    def __init__(self, hub: Hub, pool: CloudPool) -> None:
        self._hub = hub
        self._pool = pool
        self._checked: dict[Key, set[preflight.Wanted]] = {}

    def for_host(self, _: Key, __: AgentHost | None, host: AgentHost | None) -> list[Key]:
        """Its class, if nobody has asked the cloud for this host's size in its subnet."""
        if host is None or (subject := self._hub.cache.host_classes.get(host.class_key)) is None:
            return []
        wanted = preflight.wanted_by(host, subject.spec)
        return [subject.key] if wanted and wanted not in self._checked.get(subject.key, ()) else []

    async def reconcile(self, key: Key) -> datetime | None:
        store = self._hub.cache.host_classes
        if (subject := store.get(key)) is None:
            self._checked.pop(key, None)
            return None
        hosts = self._hub.cache.hosts_by_class[key]
        self._checked[key] = wanted = set(filter(None, (preflight.wanted_by(host, subject.spec) for host in hosts)))
        try:
            check = partial(_check, subject.spec.account, subject.spec.subnets, host_subnets(self._hub))
            networks, unreadable, shared = await self._pool.call(subject.spec.account, check)
        except Blocked as error:
            checked = subject.status.observed_generation == subject.metadata.generation and subject.status.networks
            if not (
                isinstance(error, CloudBusyError) and checked
            ):  # a busy cloud says nothing against what was read before
                reason = Reason.BAD_CREDENTIALS if isinstance(error, BadCredentialsError) else error.reason
                fresh = _with_ready(
                    conditions.false(CREDENTIALS_VALID, reason, str(error)),
                    conditions.unknown(
                        SUBNET_READY, Reason.NOT_CHECKED, "The subnets are read once the credentials work."
                    ),
                )
                await self._hub.status.write(store, subject, fresh, networks=(), unreadable=(), problems=())
            raise
        busy = None
        try:
            found = await self._pool.call(
                subject.spec.account, partial(preflight.check, subject.spec, networks, wanted)
            )
        except CloudBusyError as error:  # launches go on meanwhile, and what was found for this spec stands
            known = subject.status.problems if subject.status.observed_generation == subject.metadata.generation else ()
            busy, found = error, preflight.Findings([one for one in known if one.reason != Reason.SUBNET_SHARED])
        subnets = _subnet_condition(unreadable, shared, found)
        fresh = _with_ready(
            conditions.true(CREDENTIALS_VALID, Reason.ACCEPTED, "The cloud accepts the credentials."), subnets
        )
        await self._hub.status.write(
            store,
            subject,
            fresh,
            networks=tuple(networks),
            unreadable=tuple(unreadable),
            problems=(*shared, *found.problems),
            inventory=await self._inventory(subject),
        )
        if unreadable or busy:
            raise busy or Failure(subnets.message)
        return self._hub.now() + _RECHECK

    async def _inventory(self, subject: AgentHostClass) -> Inventory | None:
        """Taken once for each value of the annotation."""
        request, last = subject.metadata.annotations.get(keys.TAKE_INVENTORY, "")[:64], subject.status.inventory
        if not request or (last and last.request == request):
            return last if request else None
        try:
            owned = await self._pool.call(subject.spec.account, methodcaller("list_owned"))
        except Blocked as error:
            return Inventory(request=request, error=str(error))
        unowned = sweep.unclaimed(owned, await self._hub.host_records.all_from_server())
        unowned.sort(key=lambda entry: -entry.created_at.timestamp() if entry.created_at else 0)
        listed = tuple(CloudResource(kind=entry.kind, id=entry.id) for entry in unowned[:_MOST_LISTED])
        machines = sum(entry.kind == "instance" for entry in owned)
        return Inventory(request=request, machines=machines, unowned=len(unowned), newest_unowned=listed)


class WindowReconciler:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub

    async def reconcile(self, key: Key) -> datetime | None:
        if (window := self._hub.cache.windows.get(key)) is None:
            return None
        try:
            upcoming = Schedule.of(window.spec).upcoming(self._hub.now(), 5)
            ready = conditions.true(READY, Reason.SCHEDULED, "The schedule can be evaluated.")
        except Blocked as error:
            upcoming, ready = (), conditions.false(READY, error.reason, str(error))
        await self._hub.status.write(self._hub.cache.windows, window, [ready], upcoming=upcoming)
        return upcoming[0].end if upcoming else None
