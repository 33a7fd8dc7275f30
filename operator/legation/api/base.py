"""What every kind is built from: metadata, references, conditions and the hooks that the CRD generator reads."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from legation.api import keys
from legation.api.times import DURATION_PATTERN

Json = dict[str, Any]
Key = tuple[str, str]
"""A namespace and a name."""

LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
Name = Annotated[str, Field(min_length=1, max_length=253, pattern=rf"^{LABEL}(\.{LABEL})*$")]
Namespace = Annotated[str, Field(min_length=1, max_length=63, pattern=rf"^{LABEL}$")]


def rules(*checks: tuple[str, str]) -> Json:
    """CEL rules for a schema, each with the message that `kubectl apply` shows."""
    return {"x-kubernetes-validations": [{"rule": rule, "message": message} for rule, message in checks]}


Cidr = Annotated[
    str,
    Field(
        max_length=43,
        json_schema_extra=rules(
            (
                "isCIDR(self) && cidr(self) == cidr(self).masked()",
                "must be a range such as 10.20.0.0/16, with no bits set after the prefix",
            )
        ),
    ),
]
SANE_TIME = ("self >= timestamp('1970-01-01T00:00:00Z')", "must be a time from 1970 on")
Duration = Annotated[str, Field(max_length=32, pattern=DURATION_PATTERN)]


ATOMIC: Json = {"x-kubernetes-map-type": "atomic"}
"""Otherwise the API server lists each key of a free-form map again in `managedFields`, which doubles the object."""


def keyed_by(field: str) -> Json:
    return {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": [field]}


class Model(BaseModel):
    """A model is never stricter than the CRD made from it, so whatever the API server stored can be read."""

    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True, frozen=True, defer_build=True)

    def wire(self) -> Json:
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)


class Changeable(Model):
    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class LocalRef(Model):
    name: Name
    """The name of an object in the same namespace."""


class Ref(Model):
    name: Name
    """The object's name."""
    namespace: Namespace | None = None
    """Defaults to this object's namespace. Another one needs a ReferenceGrant there."""

    def key(self, home: str) -> Key:
        return self.namespace or home, self.name


class Owner(Model):
    kind: str
    name: str
    uid: str


class Metadata(Model):
    name: str
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: datetime | None = None
    finalizers: tuple[str, ...] = ()
    deletion_timestamp: datetime | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[Owner, ...] = ()


class Condition(Model):
    type: Annotated[str, Field(max_length=316)]
    """What the condition is about."""
    status: Literal["True", "False", "Unknown"]
    """Whether it holds."""
    reason: Annotated[str, Field(max_length=1024)]
    """A stable CamelCase word for the cause."""
    message: Annotated[str, Field(max_length=32768)] = ""
    """The cause and the remedy, for people."""
    observed_generation: int | None = None
    """The generation of the spec that this describes."""
    last_transition_time: datetime | None = None
    """When the status last flipped."""

    @property
    def holds(self) -> bool:
        """Whether its status is True."""
        return self.status == "True"


class Status(Model):
    observed_generation: int = -1
    """The generation that the operator last acted on; -1 until it has seen the object."""
    conditions: Annotated[tuple[Condition, ...], Field(max_length=16, json_schema_extra=keyed_by("type"))] = ()
    """`Ready` sums up the others. `Reconciling` and `Stalled` appear only while true."""

    def condition(self, type: str) -> Condition | None:
        return next((condition for condition in self.conditions if condition.type == type), None)


@dataclass(frozen=True)
class Column:
    name: str
    path: str
    type: str = "string"
    wide: bool = False


def condition_column(name: str, type: str, field: str = "status", *, wide: bool = False) -> Column:
    return Column(name, f'.status.conditions[?(@.type=="{type}")].{field}', wide=wide)


READY = (condition_column("Ready", "Ready"), condition_column("Reason", "Ready", "reason"))


class Object(Model):
    """An object of one of our kinds. The class's name is the kind."""

    plural: ClassVar[str]
    short_name: ClassVar[str]
    columns: ClassVar[tuple[Column, ...]] = ()
    namespaced: ClassVar[bool] = True
    only_name: ClassVar[str | None] = None

    metadata: Metadata

    @property
    def key(self) -> Key:
        return self.metadata.namespace, self.metadata.name

    def reference(self) -> Json:
        kind, meta = type(self).__name__, self.metadata
        return {"apiVersion": keys.API_VERSION, "kind": kind, "name": meta.name, "uid": meta.uid}

    def as_owner(self) -> Json:
        return {**self.reference(), "controller": True}


class Reconciled(Object):
    """A kind with a status that the operator writes."""

    status: Status = Status()
    """What the operator last saw."""
