"""The reconcilers of Profiles and ReleaseBindings.

Watches: those kinds, and the Releases, Targets, ComponentVersions and ReferenceGrants that they refer to.

Writes: a ReleaseBinding for each Target that a Profile selects, and the status of both kinds.

Always holds: a ReleaseBinding without our label is never changed or deleted.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from functools import partial
from itertools import islice

from legation.api import conditions, keys, names
from legation.api.base import Condition, Json, Key
from legation.api.binding import Profile, ReleaseBinding
from legation.api.target import Target
from legation.delivery.graph import Graph
from legation.delivery.selection import rank
from legation.errors import Blocked, Stalled, Waiting
from legation.hub.context import Hub
from legation.hub.grants import not_granted
from legation.kube.client import ApiError
from legation.kube.resources import key_of
from legation.reasons import Reason

_LOOKED_AT_ONCE, _WRITES_AT_ONCE = 256, 16


def _not_ready(reason: str, message: str) -> Condition:
    return conditions.false(conditions.READY, reason, message)


class BindingReconcilers:
    def __init__(self, hub: Hub, graph: Graph) -> None:
        self._hub = hub
        self._graph = graph

    async def reconcile_profile(self, key: Key) -> None:
        profile = self._hub.cache.profiles.get(key)
        if profile is None or profile.metadata.deletion_timestamp:
            return  # its bindings are the garbage collector's
        targets = self._graph.targets_of_profile(profile)
        writes, failures = self._writes(profile, targets), list[BaseException]()
        while steps := list(islice(writes, _LOOKED_AT_ONCE)):
            due = filter(None, steps)
            while batch := [write() for write in islice(due, _WRITES_AT_ONCE)]:
                failures += filter(None, await asyncio.gather(*batch, return_exceptions=True))
            await asyncio.sleep(0)  # so that a large fleet holds up no revocation
        ready = self._release_problem(profile.release_key)
        if error := next(iter(failures), None):
            if isinstance(error, ApiError):
                error = Waiting(Reason.BIND_FAILED, str(error))
            ready = _not_ready(error.reason if isinstance(error, Blocked) else Reason.BIND_FAILED, str(error))
        ready = ready or conditions.true(conditions.READY, Reason.BOUND, "Every matching Target has a ReleaseBinding.")
        await self._hub.status.write(self._hub.cache.profiles, profile, [ready], matched_targets=len(targets))
        if error:
            raise error

    def _writes(self, profile: Profile, targets: Sequence[Key]) -> Iterator[Callable[[], Awaitable[None]] | None]:
        """For each binding that is wanted or is there, the write that it needs, if any."""
        store, (namespace, name), wanted = self._hub.cache.bindings, profile.key, set()
        for target in targets:
            wanted.add(key := (namespace, names.profile_binding(name, *target)))
            is_right = _agrees(store.get(key), profile, target)
            yield None if is_right else partial(self._put, _binding(profile, key, target))
        for binding in self._graph.bindings_by_profile[profile.key]:
            if binding.key not in wanted and keys.is_ours(binding.metadata.labels):
                yield partial(store.delete, binding.key, binding.metadata.uid)

    async def _put(self, body: Json) -> None:
        store, key = self._hub.cache.bindings, key_of(body)
        if (binding := store.get(key)) is None:
            try:
                await store.create(body)
            except ApiError as error:
                if error.status != 409:  # the watch will bring it, and with it another reconcile
                    raise
        elif keys.is_ours(binding.metadata.labels):
            await store.patch(key, binding.metadata.uid, body)
        else:
            raise Stalled(Reason.CONFLICT, f"ReleaseBinding {key[1]} exists without the label {keys.OURS}; delete it.")

    async def reconcile_binding(self, key: Key) -> None:
        if binding := self._hub.cache.bindings.get(key):
            await self._hub.status.write(self._hub.cache.bindings, binding, [self._binding_state(binding)])

    def _binding_state(self, binding: ReleaseBinding) -> Condition:
        source = self._hub.cache.profiles.get(binding.profile_key) or binding
        if not self._hub.grants.may_refer(source, Target, binding.target_key):
            return _not_ready(Reason.NOT_GRANTED, not_granted(source, Target, binding.target_key))
        if (target := self._hub.cache.targets.get(binding.target_key)) is None:
            name = "/".join(binding.target_key)
            return _not_ready(Reason.TARGET_NOT_FOUND, f"Target {name} does not exist; create it or correct targetRef.")
        if problem := self._release_problem(binding.release_key):
            return problem
        own = self._graph.candidate(self._hub.cache.releases[binding.release_key])
        rivals = (other for other in self._graph.candidates(target) if other.unique_name == own.unique_name)
        winner = min([own, *rivals], key=lambda candidate: rank(candidate.release))
        if winner.release.key != own.release.key:
            return _not_ready(
                Reason.SUPERSEDED,
                f"Release {winner.label} holds the uniqueName {own.unique_name}; change uniqueName or priority.",
            )
        return conditions.true(conditions.READY, Reason.BOUND, "The Release is among those rendered for the Target.")

    def _release_problem(self, key: Key) -> Condition | None:
        if (release := self._hub.cache.releases.get(key)) is None:
            return _not_ready(
                Reason.RELEASE_NOT_FOUND, f"Release {'/'.join(key)} does not exist; create it or correct releaseRef."
            )
        chart = self._graph.candidate(release).chart
        return _not_ready(chart.reason, str(chart)) if isinstance(chart, Blocked) else None


def _binding(profile: Profile, key: Key, target: Key) -> Json:
    metadata = {
        "namespace": key[0],
        "name": key[1],
        "labels": keys.labels("profile-binding"),
        "ownerReferences": [profile.as_owner()],
    }
    target_ref = {"namespace": target[0], "name": target[1]}
    return {"metadata": metadata, "spec": {"releaseRef": profile.spec.release_ref.wire(), "targetRef": target_ref}}


def _agrees(binding: ReleaseBinding | None, profile: Profile, target: Key) -> bool:
    return (
        binding is not None
        and (binding.release_key, binding.target_key) == (profile.release_key, target)
        and [owner.uid for owner in binding.metadata.owner_references] == [profile.metadata.uid]
    )
