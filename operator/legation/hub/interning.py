"""Lets cached objects share what they have in common, which is more than half of their memory."""

from typing import Any, TypeVar

from legation.api.base import Model
from legation.kube.resources import shared

M = TypeVar("M", bound=Model)

_LONGEST = 256  # a list of a tenant's, such as a selector's values, must not hold up the event loop
_FIELD_SETS: dict[frozenset[str], set[str]] = {}


def interned(model: M) -> M:
    """Changes `model` in place, to an equal one. Models are frozen and a copy gets its own set, so sharing is safe."""
    given, fields = model.__pydantic_fields_set__, model.__dict__
    object.__setattr__(model, "__pydantic_fields_set__", _FIELD_SETS.setdefault(frozenset(given), given))
    for name in given:
        fields[name] = _interned_value(fields[name])
    return model


def _interned_value(value: Any) -> Any:
    kind = type(value)
    if kind is str:
        return shared(value) if len(value) <= 256 else value
    if kind is tuple:
        return tuple(map(_interned_value, value)) if len(value) <= _LONGEST else value
    return interned(value) if hasattr(kind, "model_config") else value
