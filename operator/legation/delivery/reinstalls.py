"""Warns at `kubectl apply` of a change that makes Flux uninstall an application before it installs it again."""

from collections.abc import Iterator

from legation.api import names
from legation.api.release import ComponentVersion, Release
from legation.hub.author import Author
from legation.hub.context import Hub


class ReinstallWarnings:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub

    async def release(self, author: Author, new: Release, old: Release | None) -> None:
        if old is not None:
            changed = _identifying((old, await self._component(old)), (new, await self._component(new)))
            author.warnings.extend(_warning(what, new) for what in changed)

    async def component(self, author: Author, new: ComponentVersion, old: ComponentVersion | None) -> None:
        for release in self._hub.cache.releases_by_component[new.key] if old else ():
            if self._hub.grants.may_refer(release, ComponentVersion, new.key):
                author.warnings.extend(_warning(what, release) for what in _identifying((release, old), (release, new)))

    async def _component(self, release: Release) -> ComponentVersion | None:
        """It may have been applied a moment ago, in the same file."""
        key, components = release.component_key, self._hub.cache.components
        if not self._hub.grants.may_refer(release, ComponentVersion, key):
            return None
        return components.get(key) or await components.refresh(key)


def _identifying(*forms: tuple[Release, ComponentVersion | None]) -> Iterator[str]:
    """Which of the things that Flux knows an installed release by differ between two forms."""
    before, after = (_identity(*form) for form in forms)
    if changed := [what for what in before if what in after and before[what] != after[what]]:
        yield changed[0]


def _identity(release: Release, component: ComponentVersion | None) -> dict[str, str | None]:
    spec = release.spec
    found = {"targetNamespace": spec.target_namespace}
    if unique_name := spec.unique_name or (component.spec.component_ref.name if component else None):
        found["the uniqueName"] = unique_name
    if release_name := spec.helm.release_name or (unique_name and names.install(unique_name)):
        found["helm.releaseName"] = release_name
    return found | ({"the chart's name": component.spec.chart.chart_name} if component else {})


def _warning(what: str, release: Release) -> str:
    return (
        f"changing {what} makes Flux uninstall Release {'/'.join(release.key)} on each cluster, "
        "volume claims included, before it installs it again"
    )
