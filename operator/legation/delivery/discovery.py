"""The reconciler of what a Registry discovers.

Watches: Registries, and the deletion of a ComponentVersion that it made. It also runs at each Registry's interval.

Writes: ComponentVersions beside the Registry, and an outcome that the Registry reconciler puts into the status.

Always holds: a ComponentVersion is never changed, so moving a tag changes nothing. One that a Release names, or that
is somebody else's, is never deleted.
"""

from datetime import datetime, timedelta

from legation.api import conditions, keys, times
from legation.api.base import Condition, Key
from legation.api.registry import DiscoveredRepository, Registry
from legation.api.release import ComponentVersion
from legation.delivery import catalogue
from legation.delivery.registries import Registries
from legation.errors import Blocked, Failure
from legation.hub.context import Hub
from legation.hub.published import Published
from legation.kube.client import ApiError
from legation.oci import ranges
from legation.oci.client import RegistryClient
from legation.reasons import Reason

_NEWEST = 100
_RETRY = timedelta(seconds=30)


def _origin(component: ComponentVersion) -> list[str]:
    """The Registry, the repository and the tag that it was made from."""
    meta = component.metadata
    parts = meta.annotations.get(keys.DISCOVERED_FROM, "").split()
    return parts if keys.is_ours(meta.labels) and len(parts) == 3 else []


def registry_of(component: ComponentVersion) -> list[Key]:
    return [(component.key[0], name) for name in _origin(component)[:1]]


class Discoverer:
    def __init__(self, hub: Hub, registries: Registries, outcomes: Published[Condition]) -> None:
        self._hub = hub
        self._registries = registries
        self._outcomes = outcomes
        self._made = hub.cache.components.index(lambda component: next(iter(registry_of(component)), None))

    async def reconcile(self, key: Key) -> datetime | None:
        registry = self._hub.cache.registries.get(key)
        if registry is None or (discovery := registry.spec.discovery) is None:
            self._outcomes.publish(key, None)
            return None
        problems, pause = list[str](), times.parse_duration(discovery.interval)
        for repository in discovery.repositories:
            try:
                problems += await self._scan(registry, repository, await self._registries.client_for(registry))
            except Failure as error:
                problems.append(f"{repository.name}: {error}")
                pause = min(pause, _RETRY)
        if problems:
            outcome = conditions.false(conditions.DISCOVERED, Reason.DISCOVERY_FAILED, " ".join(problems))
        else:
            message = f"ComponentVersions made of its repositories: {len(self._made.keys(key))}."
            outcome = conditions.true(conditions.DISCOVERED, Reason.DISCOVERED, message)
        self._outcomes.publish(key, outcome.model_copy(update={"observed_generation": registry.metadata.generation}))
        return self._hub.now() + pause

    async def _scan(self, registry: Registry, repository: DiscoveredRepository, client: RegistryClient) -> list[str]:
        """Returns what was left out, and why."""
        path, allowed = repository.name, ranges.parse(repository.semver)
        if not (tags := await client.tags(path, "pull")):
            return [f"{path}: it does not exist, or has no tag."]
        versions = ((version, tag) for tag in tags if (version := ranges.version_of(tag)) and version in allowed)
        wanted, problems = [tag for _, tag in sorted(versions, reverse=True)[:_NEWEST]], []
        for component in self._made[registry.key]:
            _, its_path, tag = _origin(component)
            if its_path == path and tag not in wanted and not self._hub.cache.releases_by_component.keys(component.key):
                await self._hub.cache.components.delete(component.key, component.metadata.uid)
        for tag in wanted:
            try:
                await self._ensure(registry, path, tag, client)
            except (Blocked, ApiError):
                raise
            except Failure as error:
                problems.append(f"{path}:{tag}: {error}.")
        return problems

    async def _ensure(self, registry: Registry, path: str, tag: str, client: RegistryClient) -> None:
        (namespace, own), name, components = registry.key, catalogue.version_name(path, tag), self._hub.cache.components
        if there := components.get((namespace, name)):
            if _origin(there) != [own, path, tag]:
                raise Failure(f"ComponentVersion {name} exists and was not made of it; delete that one to replace it")
            return
        spec = await catalogue.read(client, registry.spec, path, tag)
        notes = {keys.DISCOVERED_FROM: f"{own} {path} {tag}"}
        metadata = {"namespace": namespace, "name": name, "labels": keys.labels("discovered"), "annotations": notes}
        await components.create({"metadata": metadata, "spec": spec.wire()})
