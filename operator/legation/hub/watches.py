"""Predicates and mappings that the watches of several controllers share."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from legation.api.base import Key, Object
from legation.api.change import ClusterChange
from legation.api.host import AgentHost
from legation.api.run import AgentRun
from legation.kube.controller import Source, Watch

T = TypeVar("T")
Kind = TypeVar("Kind", bound=Object)


def edited(old: Object | None, new: Object | None) -> bool:
    """Whether an object appeared, went, or changed in anything but its status."""
    if old is None or new is None:
        return True
    before, after = old.metadata, new.metadata
    return before != after.model_copy(update={"resource_version": before.resource_version})


def on_edit(source: Source[Kind], to_keys: Callable[[Kind], Iterable[Key]] = lambda one: [one.key]) -> Watch[Kind]:
    """Ignores a change of status. The old form is also mapped, since a removed reference matters too."""
    return Watch(source, lambda _, old, new: _for_both(to_keys, old, new) if edited(old, new) else ())


def on_change(source: Source[T], to_keys: Callable[[T], Iterable[Key]], *, delay: float = 0) -> Watch[T]:
    """Like `on_edit`, for every change."""
    return Watch(source, lambda _, old, new: _for_both(to_keys, old, new), delay)


def on_missing_phase(source: Source[AgentHost | AgentRun | ClusterChange]) -> Watch[Any]:
    """For a status that somebody has erased."""
    return Watch(source, lambda key, _, new: [key] if new and new.status.phase is None else [])


def _for_both(to_keys: Callable[[T], Iterable[Key]], old: T | None, new: T | None) -> Iterable[Key]:
    return dict.fromkeys(key for form in (old, new) if form is not None for key in to_keys(form))
