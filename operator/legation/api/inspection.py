"""TargetInspection: one read of a cluster's API, which the cluster's own agent makes."""

from typing import Annotated

from pydantic import ConfigDict, Field

from legation.api import names
from legation.api.base import Column, Key, LocalRef, Model, Object, rules
from legation.api.bounds import keys_within

MAX_ANSWER = 720 * 1024
"""Sealed, and in base64."""
LONGEST_TIMEOUT = 300


class TargetInspectionSpec(Model):
    model_config = ConfigDict(
        json_schema_extra=rules(("self == oldSelf", "an inspection's spec cannot be edited; make another"))
    )

    target_ref: LocalRef
    """The cluster. Creating this needs the verb `inspect` on its Target."""
    path: Annotated[str, Field(min_length=1, max_length=1024)]
    """What to GET there, such as `/api/v1/namespaces/shop/pods`."""
    query: Annotated[
        dict[str, Annotated[str, Field(max_length=4096)]],
        Field(max_length=16, json_schema_extra=keys_within(32, "a parameter's name")),
    ] = {}
    """The request's parameters, such as `labelSelector` or `tailLines`."""
    accept: Annotated[str, Field(max_length=512, pattern="^[ -~]*$")] = ""
    """The request's Accept header. Defaults to JSON."""
    recipient: Annotated[str, Field(max_length=64, pattern="^[0-9a-f]{64}$")]
    """An X25519 public key in hex, which the answer is sealed to."""
    timeout_seconds: Annotated[int, Field(ge=1, le=LONGEST_TIMEOUT)] = 30
    """How long it waits for the agent."""


class TargetInspectionStatus(Model):
    answer: Annotated[str | None, Field(max_length=MAX_ANSWER, repr=False)] = None
    """The cluster's answer, which only the holder of the recipient's private key can open."""


class TargetInspection(Object):
    """One read of a Target's cluster, by its agent. The CLI and the console make these, and the operator deletes each
    soon after its answer or its deadline."""

    plural = "targetinspections"
    short_name = "linspection"
    columns = (Column("Target", ".spec.targetRef.name"), Column("Path", ".spec.path"))

    spec: TargetInspectionSpec
    """The request."""
    status: TargetInspectionStatus = TargetInspectionStatus()
    """The answer."""

    @property
    def id(self) -> str:
        return names.digest("TargetInspection", self.metadata.uid, length=24)

    @property
    def target_key(self) -> Key:
        return self.metadata.namespace, self.spec.target_ref.name
