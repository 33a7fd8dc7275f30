"""What a feature's `setup` returns."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from legation.api.base import Json, Object
from legation.hub.author import Author
from legation.kube.controller import Controller, Hooks, Service

Kind = TypeVar("Kind", bound=Object)
Provided = TypeVar("Provided", covariant=True)


@dataclass(frozen=True)
class Rule(Generic[Kind]):
    """A validating admission rule."""

    kind: type[Kind]
    check: Callable[[Author, Kind, Kind | None], Awaitable[None]]
    """Given the author, the object as it would be, and as it was unless it is new. It raises an AdmissionError."""


@dataclass(frozen=True)
class Mutation(Generic[Kind]):
    """A mutating admission rule."""

    kind: type[Kind]
    annotations: Callable[[Author, Kind, Kind | None], Mapping[str, str | None]]
    """Returns the annotations to write over whatever was sent. None removes one."""


@dataclass(frozen=True)
class Answer:
    patch: Sequence[Json] = ()
    """A JSON patch."""
    audit_id: str | None = None
    """For the API server's own audit log, which also names whoever impersonated the author."""


@dataclass(frozen=True)
class Observer:
    """A mutating webhook that refuses nothing and waits for nothing, for any kind."""

    path: str
    answer: Callable[[Json], Answer]
    """Given the `request` of the AdmissionReview."""


@dataclass(frozen=True)
class Call:
    """A request to the gateway, whose caller has not been checked yet."""

    id: str
    """Of the agent or the run in its path."""
    path: str
    token: str = field(repr=False)
    svid: str = field(repr=False)
    body: bytes = field(repr=False)
    address: str = ""


@dataclass(frozen=True)
class Route:
    """A POST route of the gateway."""

    path: str
    """`{id}` stands for the ID of an agent or a run. The last segment is the label `route` of its metrics."""
    answer: Callable[[Call], Awaitable[Json]]
    max_body: int


@dataclass(frozen=True, kw_only=True)
class Feature(Generic[Provided]):
    provides: Provided
    """What other features' `setup` may be given: an implementation of a Protocol in `hub`, or None."""
    controllers: Sequence[Controller] = ()
    rules: Sequence[Rule[Any] | Mutation[Any] | Observer] = ()
    routes: Sequence[Route] = ()
    services: Sequence[Service] = ()
    hooks: Hooks = field(default_factory=Hooks)
