"""Stores, in memory, for what one controller works out and another watches."""

from collections.abc import Callable
from typing import Generic, TypeVar

from legation.api.base import Key
from legation.api.target import Target

V = TypeVar("V")


class Published(Generic[V]):
    """Values by key. Listeners hear only of a value that differs from the last."""

    def __init__(self) -> None:
        self._values: dict[Key, V] = {}
        self._listeners: list[Callable[[Key, V | None, V | None], None]] = []

    def get(self, key: Key) -> V | None:
        return self._values.get(key)

    def publish(self, key: Key, value: V | None) -> None:
        """None removes the key."""
        if value == (old := self._values.get(key)):
            return
        if value is None:
            del self._values[key]
        else:
            self._values[key] = value
        for listener in self._listeners:
            listener(key, old, value)

    def keys(self) -> list[Key]:
        return list(self._values)

    def clear(self) -> None:
        """For a new leader, whose results from an earlier term may be out of date."""
        self._values.clear()

    def listen(self, listener: Callable[[Key, V | None, V | None], None]) -> None:
        self._listeners.append(listener)


class PublishedValue(Published[V]):
    """One value for the whole installation."""

    _KEY = "", ""

    @property
    def value(self) -> V | None:
        return self.get(self._KEY)

    def set(self, value: V | None) -> None:
        self.publish(self._KEY, value)


class PublishedForTargets(Published[tuple[str, int, V]]):
    """A value for each Target, which holds only for the UID and the generation that it was worked out for."""

    def of(self, target: Target) -> V | None:
        entry, meta = self.get(target.key), target.metadata
        return entry[2] if entry and entry[:2] == (meta.uid, meta.generation) else None

    def set(self, target: Target, value: V) -> None:
        self.publish(target.key, (target.metadata.uid, target.metadata.generation, value))

    def remove(self, key: Key) -> None:
        self.publish(key, None)
