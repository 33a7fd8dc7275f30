"""The sweep, which removes what has this installation's tag in a cloud and belongs to no AgentHost.

Watches: AgentHostClasses, and hosts as their VMs go. It also runs on a timer. A class is swept under its own key. A
place that it has left, by an edit or by its deletion, is swept under the key of its record until nothing is left there.

Writes: deletions in the cloud, the sweep records, and events.

Always holds: nothing is deleted that is young, that a record names, or on the strength of a list that failed.
"""

import logging
from collections.abc import Iterable
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta
from operator import methodcaller
from typing import Any

from legation.api import keys
from legation.api.base import Json, Key
from legation.api.hostclass import AgentHostClass
from legation.errors import Failure
from legation.hosts import metrics
from legation.hosts.clouds.pool import CloudPool
from legation.hosts.clouds.provider import Owned, egress_tag
from legation.hosts.egress import Egress
from legation.hosts.settings import HostSettings
from legation.hosts.sweep_records import SweepRecord, SweepRecords, scope_of
from legation.hub.context import Hub
from legation.hub.host_records import HostRecord, HostRecords, StoredHost
from legation.hub.watches import edited
from legation.kube.controller import Watch

log = logging.getLogger(__name__)

_UNFINISHED = timedelta(seconds=20)


def unclaimed(owned: Iterable[Owned], records: Iterable[HostRecord]) -> list[Owned]:
    machines = [record.machine for record in records if record.machine]
    # A host that is still removing its NAT needs no help, and one whose VM is gone no longer vouches for it.
    claimed = {machine.name for machine in machines if not machine.gone}
    claimed |= {egress_tag(machine.template.network) for machine in machines}
    return [entry for entry in owned if (entry.launch or entry.egress) not in claimed]


def leaks(owned: Iterable[Owned], records: Iterable[HostRecord], *, older_than: datetime) -> list[Owned]:
    return [entry for entry in unclaimed(owned, records) if entry.created_at and entry.created_at <= older_than]


class Sweeper:
    def __init__(self, hub: Hub, records: HostRecords, pool: CloudPool, egress: Egress, settings: HostSettings) -> None:
        self._hub = hub
        self._records = records
        self._pool = pool
        self._egress = egress
        self._settings = settings
        self._sweep_records = SweepRecords(hub)
        self._announced: dict[Key, set[str]] = {}

    def watches(self) -> list[Watch[Any]]:
        return [
            Watch(self._hub.cache.host_classes, self._for_class),
            Watch(self._records.informer, self._for_host_record),
            Watch(self._sweep_records.informer, self._for_sweep_record),
        ]

    def all_keys(self) -> list[Key]:
        return [*self._hub.cache.host_classes.keys(), *map(self._sweep_records.key_of, self._sweep_records.all())]

    async def reconcile(self, key: Key) -> datetime | None:
        if key[0]:
            return await self._sweep_if_left(place) if (place := self._sweep_records.get(key)) else None
        host_class, interval = self._hub.cache.host_classes.get(key), self._settings.sweep_interval
        if host_class is None:
            self._announced.pop(key, None)
            return None
        if not _is_checked(host_class):  # its own conditions say what is wrong
            return self._hub.now() + min(interval, _UNFINISHED)
        await self._sweep_records.note(place := SweepRecord(class_name=key[1], account=host_class.spec.account))
        found, _ = await self._sweep(key, place, host_class.reference())
        return self._hub.now() + (min(interval, _UNFINISHED) if found else interval)

    async def _sweep_if_left(self, place: SweepRecord) -> datetime | None:
        if not self._is_left(place):
            return None
        key, scope, interval = self._sweep_records.key_of(place), scope_of(place.account), self._settings.sweep_interval
        subject = {"apiVersion": keys.API_VERSION, "kind": AgentHostClass.__name__, "name": place.class_name}
        if not any(
            scope_of(other.account) == scope and not self._is_left(other) for other in self._sweep_records.all()
        ):
            # Read first: a VM that goes during the sweep may leave something that the sweep has already passed over.
            accounts = [record.machine.template.account for record in self._records.all() if record.machine]
            try:
                found, young = await self._sweep(key, place, subject)
            except Failure as error:  # it may never work again, so it is tried no more often than any sweep
                self._report_failure(key, subject, error)
                return self._hub.now() + interval
            if found:
                return self._hub.now() + min(interval, _UNFINISHED)
            if young or scope in map(scope_of, accounts):
                of_age = (entry.created_at + self._settings.sweep_min_age for entry in young if entry.created_at)
                return min([self._hub.now() + interval, *of_age])
        await self._sweep_records.delete(place)
        self._announced.pop(key, None)
        return None

    async def _sweep(self, key: Key, place: SweepRecord, subject: Json) -> tuple[list[Owned], list[Owned]]:
        """Returns the leaks that are being removed, and what is still too young to be taken for one."""
        # The cloud first: whatever is in that list was recorded before it was made, so the later list has its record.
        owned = await self._pool.call(place.account, methodcaller("list_owned"))
        records = await self._records.all_from_server() if owned else []
        found = leaks(owned, records, older_than=self._hub.now() - self._settings.sweep_min_age)
        known, self._announced[key] = self._announced.get(key, set()), {entry.id for entry in found}
        refusals = []
        for entry in found:
            if entry.id not in known:
                metrics.count_leak(place.account.cloud, entry.kind)
                message = f"Removing {entry.kind} {entry.id}, which no AgentHost owns."
                self._hub.events.record(subject, "LeakFound", message, warning=True)
            try:
                await self._remove(place, entry)
            except Failure as error:
                refusals.append(error)
        if refusals:
            raise refusals[0]
        unowned = leaks(owned, records, older_than=datetime.max.replace(tzinfo=UTC))
        return found, [entry for entry in unowned if entry not in found]

    async def _remove(self, place: SweepRecord, entry: Owned) -> None:
        async with self._egress.locks[entry.egress] if entry.egress else nullcontext():
            if entry.egress:
                if self._egress.is_needed(entry.egress):  # a host has started since the records were listed
                    return
                self._egress.forget(entry.egress)
            await self._pool.call(place.account, methodcaller("remove", entry))

    def _report_failure(self, key: Key, subject: Json, error: Failure) -> None:
        message = (
            f"The place that AgentHostClass {subject['name']} has left cannot be swept: {str(error).rstrip('.')}. "
            f"This is retried. To give it up, delete the ConfigMap {'/'.join(key)}."
        )
        log.warning("%s", message)
        self._hub.events.record(subject, "SweepFailed", message, warning=True)

    def _is_left(self, place: SweepRecord) -> bool:
        host_class = self._hub.cache.host_classes.get(("", place.class_name))
        return host_class is None or scope_of(host_class.spec) != scope_of(place.account)

    def _places_left_by(self, class_name: str) -> list[Key]:
        places = (place for place in self._sweep_records.all() if place.class_name == class_name)
        return [self._sweep_records.key_of(place) for place in places if self._is_left(place)]

    def _for_class(self, key: Key, old: AgentHostClass | None, new: AgentHostClass | None) -> list[Key]:
        if old is None or new is None or edited(old, new) or _is_checked(old) != _is_checked(new):
            return [key, *self._places_left_by(key[1])]
        return []

    def _for_sweep_record(self, key: Key, *_: object) -> list[Key]:
        """The class may have left the place while its record was being written."""
        return [key] if (place := self._sweep_records.get(key)) and self._is_left(place) else []

    def _for_host_record(self, _: Key, old: StoredHost | None, new: StoredHost | None) -> list[Key]:
        if old and old.value.machine and not (new and new.value.machine):
            return self._places_left_by(old.value.machine.template.class_name)
        return []


def _is_checked(host_class: AgentHostClass) -> bool:
    """Only then can a host be launched, and only then is its place known to be real."""
    return bool(host_class.status.networks) and host_class.status.observed_generation == host_class.metadata.generation
