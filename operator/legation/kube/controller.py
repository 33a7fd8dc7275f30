"""What a feature declares for the Manager to run: controllers, background services and lifecycle hooks."""

from collections.abc import Awaitable, Callable, Coroutine, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from legation.errors import Failure
from legation.kube.lease import Handover
from legation.kube.queue import Reconcile
from legation.kube.resources import Key

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class Source(Protocol[T_co]):
    """An informer, or a store of results."""

    def listen(self, listener: Callable[[Key, T_co | None, T_co | None], None]) -> None: ...


def same_key(key: Key, old: object, new: object) -> Iterable[Key]:
    return (key,)


@dataclass(frozen=True)
class Watch(Generic[T]):
    source: Source[T]
    to_keys: Callable[[Key, T | None, T | None], Iterable[Key]] = same_key
    """Given a changed object's key, and its old and new form, returns the keys to reconcile."""
    delay: float = 0
    """Seconds for which changes are gathered, so that those that come together share one reconcile."""


@dataclass(frozen=True, kw_only=True)
class Controller:
    name: str
    """The label `queue` of its metrics."""
    watches: Sequence[Watch[Any]]
    all_keys: Callable[[], Iterable[Key]]
    """What is reconciled when the controller starts."""
    reconcile: Reconcile
    on_failure: Callable[[Key, Failure], Awaitable[None]] | None = None
    """Shows what a reconcile raised. The reconcile is retried with back-off either way."""
    workers: int = 16
    group_of: Callable[[Key], Hashable] = lambda key: key[0]
    """Keys that wait for the same outside thing, such as a registry, form a group. By default a namespace is one."""
    group_workers: int | None = None
    """How many of the workers one group may take."""
    is_urgent: Callable[[Key], bool] = lambda key: False
    """Such a key is reconciled at once, on a worker of its own."""
    can_wait: Callable[[Key], bool] = lambda key: False
    """Such a key lets others of its group and namespace go first, but no more than ten in a row."""
    max_backoff: float = 30
    leader_only: bool = True
    runs_on_hold: bool = False


@dataclass(frozen=True)
class Service:
    """A task that runs for as long as a controller with the same two flags would."""

    run: Callable[[], Coroutine[Any, Any, None]]
    leader_only: bool = True
    runs_on_hold: bool = False
    why_unready: Callable[[], str | None] = lambda: None


@dataclass(frozen=True, kw_only=True)
class Hooks:
    on_synced: Callable[[], None] | None = None
    """Called once every informer has its first list."""
    on_elected: Callable[[Handover], None] | None = None
    """Called once the caches have caught up with the last leader, and before any controller of the leader starts."""
    handover_note: Callable[[], str | None] | None = None
    """What to leave on the Lease for the next leader. Only one feature may have this."""
    on_step_down: Callable[[], Awaitable[None]] | None = None
    """Called once the leader's controllers have stopped, and before the Lease is released."""
    on_exit: Callable[[], Awaitable[None]] | None = None
    """Called after the Lease has been released and everything has stopped."""
