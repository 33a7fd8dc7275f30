"""Keeps an AgentRoute for each of a host's ranges."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from ipaddress import ip_network

from legation.api import conditions, keys, names
from legation.api.base import Condition, Json, Key, LocalRef
from legation.api.host import AgentHost
from legation.api.route import AgentRoute, AgentRouteSpec, Location
from legation.hub.context import Hub
from legation.hub.host_records import LaunchTemplate
from legation.reasons import Reason

# A digest of the spec as we last wrote it. A route that no longer matches has been edited, and is a person's.
_WRITTEN = f"{keys.GROUP}/written"


def _mark(spec: AgentRouteSpec) -> str:
    return names.digest(spec.model_dump_json(by_alias=True, exclude_none=True))


def _is_as_written(route: AgentRoute) -> bool:
    return keys.is_ours(route.metadata.labels) and route.metadata.annotations.get(_WRITTEN) == _mark(route.spec)


def _owner_of(route: AgentRoute) -> Key | None:
    owners = (owner.name for owner in route.metadata.owner_references if owner.kind == AgentHost.__name__)
    return (
        next(((route.metadata.namespace, name) for name in owners), None)
        if keys.is_ours(route.metadata.labels)
        else None
    )


def clashes(other: Location | None, template: LaunchTemplate | None) -> bool:
    """Whether a route for the same range already serves this host's place. On-premises is a place of its own."""
    if other is None or template is None:
        return other is None and template is None
    account = template.account
    return (other.cloud, other.region) == (account.cloud, account.region) and other.network in (
        None,
        template.network.id,
    )


class Routes:
    def __init__(self, hub: Hub) -> None:
        self._store = hub.cache.routes
        self._by_owner = hub.cache.routes.index(_owner_of)
        self._by_range = hub.cache.routes.index(lambda route: (route.metadata.namespace, ip_network(route.spec.range)))
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def remove(self, host: Key) -> None:
        for route in self._by_owner[host]:
            await self._store.delete(route.key, route.metadata.uid)

    async def keep(
        self, host: AgentHost, ranges: Sequence[str], template: LaunchTemplate | None, proven: str | None
    ) -> Condition:
        """`template` is None for a self-hosted agent, and `proven` is the network where the host has been online."""
        wanted = {names.route(host.metadata.name, entry): entry for entry in ranges if host.spec.create_routes}
        skipped = []
        async with self._locks[host.metadata.namespace]:  # two hosts with one range must not both find it free
            for route in self._by_owner[host.key]:
                if route.metadata.name not in wanted and _is_as_written(route):
                    await self._store.delete(route.key, route.metadata.uid)
            for name, entry in wanted.items():
                spec = AgentRouteSpec(
                    range=entry, location=_location(template, proven), agent_host_ref=LocalRef(name=host.key[1])
                )
                if holder := await self._keep_one(host, name, spec, template):
                    skipped.append(f"{entry} already has the AgentRoute {holder}")
        if skipped:
            return conditions.true(conditions.ROUTES_READY, Reason.RANGES_SKIPPED, f"Skipped: {'; '.join(skipped)}.")
        message = "Each range has its AgentRoute." if wanted else "No AgentRoute is asked for."
        return conditions.true(conditions.ROUTES_READY, Reason.ROUTED if wanted else Reason.NO_ROUTES, message)

    async def _keep_one(
        self, host: AgentHost, name: str, spec: AgentRouteSpec, template: LaunchTemplate | None
    ) -> str | None:
        """Returns the name of the route for whose sake this one is skipped."""
        key = host.metadata.namespace, name
        metadata = {"annotations": {_WRITTEN: _mark(spec)}, "ownerReferences": [host.as_owner()]}
        if (own := self._store.get(key)) is None:
            for other in self._by_range[key[0], ip_network(spec.range)]:
                if clashes(other.spec.location, template):
                    return other.metadata.name
            named: Json = {"namespace": key[0], "name": name, "labels": keys.labels("host-route")}
            await self._store.create({"metadata": named | metadata, "spec": spec.wire()})
        elif not keys.is_ours(own.metadata.labels):
            return name
        elif _is_as_written(own) and own.spec != spec:
            guarded = {**metadata, "resourceVersion": own.metadata.resource_version}
            await self._store.patch(
                key, own.metadata.uid, {"metadata": guarded, "spec": spec.model_dump(by_alias=True)}
            )
        elif [owner.uid for owner in own.metadata.owner_references] != [host.metadata.uid]:
            await self._store.patch(key, own.metadata.uid, {"metadata": {"ownerReferences": [host.as_owner()]}})
        return None


def _location(template: LaunchTemplate | None, proven: str | None) -> Location | None:
    if template is None:
        return None
    network = proven if proven == template.network.id else None
    return Location(cloud=template.account.cloud, region=template.account.region, network=network)
