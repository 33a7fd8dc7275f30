"""Follows the references between Profiles, bindings, Releases, ComponentVersions and Targets, in the cache."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from legation.api.base import Key
from legation.api.binding import Profile, ReleaseBinding
from legation.api.registry import Registry
from legation.api.release import ComponentVersion, Release
from legation.api.target import Target
from legation.delivery.assignment import assigned
from legation.delivery.selection import Candidate, Installed, Selection, select
from legation.errors import Waiting
from legation.hub.context import Hub
from legation.hub.grants import not_granted
from legation.reasons import Reason


class Graph:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self.bindings_by_target = hub.cache.bindings.index(lambda binding: binding.target_key)
        self.own_bindings_by_release = hub.cache.bindings.index(
            lambda one: None if one.profile_key else one.release_key
        )
        """Those that no Profile made."""
        self.bindings_by_profile = hub.cache.bindings.index(lambda binding: binding.profile_key)
        self.profiles_in = hub.cache.profiles.index(lambda profile: profile.metadata.namespace)
        self.profiles_by_release = hub.cache.profiles.index(lambda profile: profile.release_key)
        self._deleted_but_kept: set[Key] = set()
        hub.cache.releases.listen(self._note_deletion)
        self._near: dict[str, list[Profile]] = {}
        self._selected: dict[tuple[Key, str], list[Key]] = {}  # by a Profile's key and resourceVersion
        for informer in (hub.cache.profiles, hub.cache.grants):
            informer.listen(self._forget_profiles)
        hub.cache.targets.listen(self._note_labels)

    def profiles_near(self, namespace: str) -> list[Profile]:
        """The Profiles that could select a Target of this namespace."""
        if namespace not in self._near:
            origins = (entry for grant in self._hub.cache.grants_in[namespace] for entry in grant.spec.from_)
            namespaces = {namespace, *(entry.namespace for entry in origins if entry.kind == "Profile")}
            self._near[namespace] = [profile for near in sorted(namespaces) for profile in self.profiles_in[near]]
        return self._near[namespace]

    def selects(self, profile: Profile, target: Target) -> bool:
        matches = profile.spec.target_selector.matches(target.metadata.labels)
        return matches and self._hub.grants.may_refer(profile, Target, target.key)

    def targets_of_profile(self, profile: Profile) -> Sequence[Key]:
        """Several controllers ask at each edit, and the fleet is gone through only for the first."""
        cache, version = self._hub.cache, (profile.key, profile.metadata.resource_version)
        if version not in self._selected:
            namespaces = {profile.metadata.namespace, *(grant.metadata.namespace for grant in cache.grants)}
            targets = (target for namespace in sorted(namespaces) for target in cache.targets_in[namespace])
            self._selected[version] = [target.key for target in targets if self.selects(profile, target)]
        return self._selected[version]

    def _forget_profiles(self, *_: object) -> None:
        self._near.clear()
        self._selected.clear()

    def _note_labels(self, _: Key, old: Target | None, new: Target | None) -> None:
        if old is None or new is None or old.metadata.labels != new.metadata.labels:
            self._selected.clear()

    def targets_of_release(self, release: Key) -> set[Key]:
        selected = (key for profile in self.profiles_by_release[release] for key in self.targets_of_profile(profile))
        return {*selected, *(binding.target_key for binding in self.own_bindings_by_release[release])}

    def candidates(self, target: Target) -> list[Candidate]:
        return self._resolve(self._references(target))

    def select(self, target: Target, pushed: Mapping[str, Installed], handed_over: Collection[str] = ()) -> Selection:
        """A Profile or binding that comes to name a missing Release keeps in place the one that it named before."""
        references = self._references(target)
        missing = {via: key for via, key in references.items() if self._hub.cache.releases.get(key) is None}
        gone = []
        for label, installed in pushed.items():
            if not (via := [v for v in installed.via if v in missing]):
                continue
            if (previous := installed.stand_in(label)).key in references.values():
                continue
            if self._hub.cache.releases.get(previous.key):
                references |= dict.fromkeys(via, previous.key)
            else:
                gone.append(
                    Candidate(previous, None, Waiting(Reason.RELEASE_NOT_FOUND, "it is gone, and left installed."))
                )
        dangling = (
            Waiting(
                Reason.RELEASE_NOT_FOUND,
                f"{via} names Release {key[1]}, which does not exist; create it or correct that.",
            )
            for via, key in sorted(missing.items())
        )
        shown = target.status.delivery.releases if target.status.delivery else ()
        bound = (assigned(self._hub, one, target, pushed.get(one.label)) for one in self._resolve(references))
        pushed = {label: self._with_keep_on_delete(label, installed) for label, installed in pushed.items()}
        return select([*bound, *gone], pushed, dangling, shown, handed_over)

    def _with_keep_on_delete(self, label: str, installed: Installed) -> Installed:
        """It counts even if it has never been rendered, as when the same commit unbinds the Release."""
        namespace, _, name = label.partition("/")
        release = self._hub.cache.releases.get((namespace, name))
        is_kept = release.spec.helm.keep_on_delete if release else (namespace, name) in self._deleted_but_kept
        return installed.model_copy(update={"keep_on_delete": True}) if is_kept else installed

    def _note_deletion(self, key: Key, old: Release | None, new: Release | None) -> None:
        self._deleted_but_kept.discard(key)
        if old and not new and old.spec.helm.keep_on_delete:
            self._deleted_but_kept.add(key)

    def releases_of(self, target: Target) -> list[Key]:
        return list(self._references(target).values())

    def _references(self, target: Target) -> dict[str, Key]:
        """Profiles are read directly. Waiting for their bindings would uninstall a Release whenever one is late."""
        profiles = (p for p in self.profiles_near(target.metadata.namespace) if self.selects(p, target))
        bindings = (
            binding
            for binding in self.bindings_by_target[target.key]
            if binding.profile_key is None and self._hub.grants.may_refer(binding, Target, target.key)
        )
        sources: list[Profile | ReleaseBinding] = [*profiles, *bindings]
        return {f"{type(source).__name__} {'/'.join(source.key)}": source.release_key for source in sources}

    def _resolve(self, references: Mapping[str, Key]) -> list[Candidate]:
        bound: defaultdict[Key, list[str]] = defaultdict(list)
        for via, key in sorted(references.items()):
            bound[key].append(via)
        releases = filter(None, map(self._hub.cache.releases.get, bound))
        return [replace(self.candidate(release), via=tuple(bound[release.key])) for release in releases]

    def candidate(self, release: Release) -> Candidate:
        key = release.component_key
        if not self._hub.grants.may_refer(release, ComponentVersion, key):
            return Candidate(release, None, Waiting(Reason.NOT_GRANTED, not_granted(release, ComponentVersion, key)))
        if (component := self._hub.cache.components.get(key)) is None:
            message = f"ComponentVersion {'/'.join(key)} does not exist; create it or correct componentVersionRef."
            return Candidate(release, None, Waiting(Reason.COMPONENT_VERSION_NOT_FOUND, message))
        return Candidate(release, release.spec.unique_name or component.spec.component_ref.name, component.spec.chart)

    def registry_of(self, target: Target, key: Key) -> Registry:
        if not self._hub.grants.may_refer(target, Registry, key):
            raise Waiting(Reason.NOT_GRANTED, not_granted(target, Registry, key))
        if (registry := self._hub.cache.registries.get(key)) is None:
            raise Waiting(
                Reason.REGISTRY_NOT_FOUND,
                f"Registry {'/'.join(key)} does not exist; create it or correct renderRegistryRef.",
            )
        return registry
