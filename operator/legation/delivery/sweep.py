"""Removes the charts that a Target no longer uses, where the registry allows it."""

import logging
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager

from legation.delivery.records import ChartLocation, DeliveryRecord, DeliveryRecords
from legation.delivery.registries import Registries
from legation.errors import Blocked
from legation.hub.context import Hub
from legation.oci import versions
from legation.oci.access import Access
from legation.oci.client import RegistryClient

log = logging.getLogger(__name__)

Charts = Collection[tuple[str, versions.Version]]


class Sweeper:
    def __init__(self, hub: Hub, registries: Registries, records: DeliveryRecords) -> None:
        self._hub = hub
        self._registries = registries
        self._records = records

    async def sweep(self, record: DeliveryRecord, in_use: ChartLocation | None, kept: Charts = ()) -> DeliveryRecord:
        """Empty every recorded repository but those `in_use`. A place that cannot be reached stays on record.

        An old place may be the one in use under another host name, so the charts `kept` are spared everywhere.
        """
        left = [in_use] if in_use else []
        for place in record.leftovers(in_use):
            try:
                record = await self._empty(record, place, kept)
            except Blocked as error:
                log.warning("Removing the charts of %s/%s: %s", *record.target, error)
                left.append(place)
        record = record.model_copy(update={"places": tuple(left)})
        await self._records.write(record)
        return record

    async def _empty(self, record: DeliveryRecord, place: ChartLocation, kept: Charts) -> DeliveryRecord:
        async with self._client_for(place) as client:
            paths = map(place.spec.path, place.repositories)
            charts = [(path, version) for path in paths for version in versions.among(await client.tags(path))]
            # A Target of this name may come again, and its versions must go on from here.
            floor = max(versions.among([record.floor]) + [version for _, version in charts])
            record = record.model_copy(update={"floor": str(floor)})
            await self._records.write(record)
            for path, version in charts:
                if (path, version) not in kept:
                    await client.remove(path, str(version))
        return record

    @asynccontextmanager
    async def _client_for(self, place: ChartLocation) -> AsyncIterator[RegistryClient]:
        """A login is used only for the host that it was given for."""
        registry, host = self._hub.cache.registries.get(place.registry), place.spec.hostname
        if registry is not None and registry.spec.hostname == host:
            yield await self._registries.client_for(registry)
        else:
            access = self._registries.last_access(place.registry, host) or Access(host, place.spec.plain_http)
            async with RegistryClient(access) as client:
                yield client
