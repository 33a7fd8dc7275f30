"""Checks each AgentHostClass against its cloud, and shows each ChangeWindow's occurrences."""

import contextlib
from datetime import datetime, timedelta
from functools import partial

from legation.api import conditions, times
from legation.api.base import Condition, Key
from legation.api.conditions import CREDENTIALS_VALID, READY, SUBNET_READY
from legation.api.hostclass import Account, Network, UnreadableSubnet
from legation.api.schedule import Schedule
from legation.errors import Blocked, Failure
from legation.hub.context import Hub
from legation.hosts.clouds.pool import Clouds
from legation.hosts.clouds.provider import BadCredentialsError, CloudBusyError, Provider, CloudRefusedError
from legation.hosts.egress import SharedSubnetError, host_subnets
from legation.kube.queue import WorkQueue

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
    fine = conditions.true(READY, "Usable", "The credentials and the subnets work.")
    return [conditions.false(READY, problem.reason, problem.message) if problem else fine, *details]


class ClassReconciler:
    def __init__(self, hub: Hub, clouds: Clouds) -> None:
        self._hub = hub
        self._clouds = clouds
        self.queue = WorkQueue("classes", self._reconcile, hub.cache.host_classes.keys, workers=8, max_backoff=120)

    async def _reconcile(self, key: Key) -> datetime | None:
        store = self._hub.cache.host_classes
        if (subject := store.get(key)) is None:
            return None
        try:
            check = partial(_check, subject.spec.account, subject.spec.subnets, host_subnets(self._hub))
            networks, unreadable, shared = await self._clouds.call_for_class(subject.spec.account, check)
        except (CloudBusyError, BadCredentialsError, Blocked) as error:
            checked = subject.status.observed_generation == subject.metadata.generation and subject.status.networks
            if not (isinstance(error, CloudBusyError) and checked):  # a busy cloud says nothing against what was read before
                reason = (
                    error.reason
                    if isinstance(error, Blocked)
                    else "CloudBusy"
                    if isinstance(error, CloudBusyError)
                    else "BadCredentials"
                )
                fresh = _with_ready(
                    conditions.false(CREDENTIALS_VALID, reason, str(error)),
                    conditions.unknown(SUBNET_READY, "NotChecked", "The subnets are read once the credentials work."),
                )
                await self._hub.status.write(store, subject, fresh, networks=(), unreadable=())
            raise
        subnets = conditions.true(SUBNET_READY, "Readable", "Every subnet can be read.")
        if unreadable:
            subnets = conditions.false(
                SUBNET_READY, "SubnetUnreadable", " ".join(entry.message for entry in unreadable)
            )
        elif shared:
            subnets = conditions.false(SUBNET_READY, "SubnetShared", " ".join(shared))
        fresh = _with_ready(
            conditions.true(CREDENTIALS_VALID, "Accepted", "The cloud accepts the credentials."), subnets
        )
        await self._hub.status.write(store, subject, fresh, networks=tuple(networks), unreadable=tuple(unreadable))
        if unreadable:
            raise Failure(subnets.message)
        return times.now() + _RECHECK


class WindowReconciler:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self.queue = WorkQueue("windows", self._reconcile, hub.cache.windows.keys, workers=4)

    async def _reconcile(self, key: Key) -> datetime | None:
        if (window := self._hub.cache.windows.get(key)) is None:
            return None
        try:
            upcoming = Schedule.of(window.spec).upcoming(times.now(), 5)
            ready = conditions.true(READY, "Scheduled", "The schedule can be evaluated.")
        except Blocked as error:
            upcoming, ready = (), conditions.false(READY, error.reason, str(error))
        await self._hub.status.write(self._hub.cache.windows, window, [ready], upcoming=upcoming)
        return upcoming[0].end if upcoming else None
