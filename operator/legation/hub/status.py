"""Writes the status and the events of every kind, and turns an error into conditions."""

import contextlib
from collections.abc import Awaitable, Callable, Iterable
from datetime import datetime
from typing import TypeVar

from legation.api import conditions
from legation.api.base import Condition, Key, Object, Reconciled, Status
from legation.api.conditions import READY, RECONCILING, STALLED
from legation.errors import Blocked, Failure, Stalled, Waiting
from legation.hub.interning import interned
from legation.hub.watches import edited
from legation.kube.client import ApiError
from legation.kube.events import Recorder
from legation.kube.store import Store
from legation.reasons import Reason

R = TypeVar("R", bound=Reconciled)

_SUMMARIES = (READY, RECONCILING, STALLED)
_UNREADABLE = Stalled(
    Reason.SPEC_UNREADABLE,
    "This version of the operator cannot read the stored object, so it goes on with the last spec that it could read. "
    "Upgrade the operator, or create the object again.",
)


def as_blocked(error: Failure | None) -> Blocked | None:
    """What a condition should say of an error. None for one that a retry settles, such as a conflict."""
    if isinstance(error, ApiError) and error.is_refusal:
        return Waiting(Reason.API_REFUSED, f"The API server refused a write, which is retried: {error}")
    return error if isinstance(error, Blocked) else None


def not_ready(error: Blocked) -> list[Condition]:
    """Ready as false, with Stalled or Reconciling as the error's type says."""
    return [
        conditions.false(READY, error.reason, str(error)),
        conditions.true(STALLED if isinstance(error, Stalled) else RECONCILING, error.reason, str(error)),
    ]


class StatusWriter:
    def __init__(self, events: Recorder, clock: Callable[[], datetime]) -> None:
        self._events = events
        self._clock = clock
        self._writing: dict[str, Status] = {}  # by the object's UID

    def unless_own_write(self, key: Key, old: Reconciled | None, new: Reconciled | None) -> list[Key]:
        """For a Watch. A status that a reconcile is writing needs no further one."""
        is_own = new is not None and new.status == self._writing.get(new.metadata.uid) and not edited(old, new)
        return [] if is_own else [key]

    async def write(
        self,
        store: Store[R],
        subject: R,
        desired: Iterable[Condition],
        *,
        now: datetime | None = None,
        **fields: object,
    ) -> bool:
        """Write the status if it changed, and say so. An event is posted for each condition that broke or recovered."""
        if subject.key in store.unreadable:
            desired = _replacing_ready(desired, _UNREADABLE)
        stored, generation = subject.status, subject.metadata.generation
        timed = conditions.stamped(stored, desired, generation=generation, now=now or self._clock())
        status = stored.model_copy(update={"observed_generation": generation, "conditions": timed, **fields})
        if status == stored:
            return False
        interned(status)  # so that the stored one shares its parts with the results that it was made from
        self._writing[uid := subject.metadata.uid] = status
        try:
            store.update(await store.client.replace_status(store.resource, subject.key, uid, status.wire()))
        except ApiError as error:
            if error.status == 404:
                return False
            raise
        finally:
            self._writing.pop(uid, None)
        details = [condition for condition in timed if condition.type not in _SUMMARIES]
        for new in details or timed:
            if _deserves_event(stored.condition(new.type), new):
                self.event(subject, new.reason, new.message, warning=not new.holds)
        return True

    def event(self, subject: Object, reason: str, message: str, *, warning: bool = False) -> None:
        reference = {**subject.reference(), "namespace": subject.metadata.namespace}
        self._events.record(reference, reason, message, warning=warning)

    def show_refusals(self, store: Store[R]) -> Callable[[Key, Failure], Awaitable[None]]:
        """A Controller's `on_failure`: a refusal by the API server becomes the Ready condition and an event.

        A reconcile that has shown a failure itself raises it as `Blocked`, which is left alone here.
        """

        async def show(key: Key, error: Failure) -> None:
            if not isinstance(error, ApiError) or not (problem := as_blocked(error)) or not (subject := store.get(key)):
                return
            stored, generation = subject.status, subject.metadata.generation
            summary = conditions.stamped(stored, not_ready(problem), generation=generation, now=self._clock())
            if stored.condition(READY) == summary[0]:
                return
            self.event(subject, problem.reason, str(problem), warning=True)
            # The other conditions keep their generation, since nothing has been found out about them.
            details = (condition for condition in stored.conditions if condition.type not in _SUMMARIES)
            status = stored.model_copy(update={"conditions": (*summary, *details)})
            with contextlib.suppress(ApiError):  # it may be the status that is refused
                store.update(
                    await store.client.replace_status(store.resource, key, subject.metadata.uid, status.wire())
                )

        return show


def _replacing_ready(desired: Iterable[Condition], error: Blocked) -> list[Condition]:
    return [*not_ready(error), *(condition for condition in desired if condition.type not in _SUMMARIES)]


def _deserves_event(old: Condition | None, new: Condition) -> bool:
    if new.type in (RECONCILING, STALLED) or new.reason in conditions.UNREMARKABLE:
        return False
    if new.holds:
        return old is not None and old.status == "False"
    return old is None or (old.status, old.reason) != (new.status, new.reason)
