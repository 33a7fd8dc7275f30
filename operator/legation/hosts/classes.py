"""The reconcilers of AgentHostClasses and ChangeWindows.

Watches: those kinds. A class is also checked on a timer, and a window when an occurrence ends.

Writes: their status, which has what the cloud says of a class's subnets, and a window's next occurrences. In the cloud
this only reads.
"""

import contextlib
from datetime import datetime, timedelta
from functools import partial

from legation.api import conditions
from legation.api.base import Condition, Key
from legation.api.conditions import CREDENTIALS_VALID, READY, SUBNET_READY
from legation.api.hostclass import Account, Network, UnreadableSubnet
from legation.api.schedule import Schedule
from legation.errors import Blocked, Failure
from legation.hosts.clouds.pool import CloudPool
from legation.hosts.clouds.provider import BadCredentialsError, CloudBusyError, CloudRefusedError, Provider
from legation.hosts.egress import SharedSubnetError, host_subnets
from legation.hub.context import Hub
from legation.reasons import Reason

_RECHECK = timedelta(minutes=10)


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
) -> tuple[list[Network], list[UnreadableSubnet], list[str]]:
    """With why a launch would be refused its NAT, so that an administrator hears of it before a window opens."""
    (networks, unreadable), shared = _describe(subnets, cloud), []
    for network in networks if account.builds_nat and not account.may_share_nat else ():
        with contextlib.suppress(CloudRefusedError):  # a launch reports it
            if sharers := cloud.nat_sharers(network, all_subnets):
                shared.append(str(SharedSubnetError(account, network, sharers)))
    return networks, unreadable, shared


def _with_ready(*details: Condition) -> list[Condition]:
    problem = next((condition for condition in details if not condition.holds), None)
    fine = conditions.true(READY, Reason.USABLE, "The credentials and the subnets work.")
    return [conditions.false(READY, problem.reason, problem.message) if problem else fine, *details]


class ClassReconciler:
    def __init__(self, hub: Hub, pool: CloudPool) -> None:
        self._hub = hub
        self._pool = pool

    async def reconcile(self, key: Key) -> datetime | None:
        store = self._hub.cache.host_classes
        if (subject := store.get(key)) is None:
            return None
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
                await self._hub.status.write(store, subject, fresh, networks=(), unreadable=())
            raise
        subnets = conditions.true(SUBNET_READY, Reason.READABLE, "Every subnet can be read.")
        if unreadable:
            subnets = conditions.false(
                SUBNET_READY, Reason.SUBNET_UNREADABLE, " ".join(entry.message for entry in unreadable)
            )
        elif shared:
            subnets = conditions.false(SUBNET_READY, Reason.SUBNET_SHARED, " ".join(shared))
        fresh = _with_ready(
            conditions.true(CREDENTIALS_VALID, Reason.ACCEPTED, "The cloud accepts the credentials."), subnets
        )
        await self._hub.status.write(store, subject, fresh, networks=tuple(networks), unreadable=tuple(unreadable))
        if unreadable:
            raise Failure(subnets.message)
        return self._hub.now() + _RECHECK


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
