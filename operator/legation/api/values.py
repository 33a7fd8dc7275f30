"""Where a Release's values come from, besides `spec.values`."""

from typing import Annotated, Literal

from pydantic import Field

from legation.api.base import Json, Model, Name
from legation.api.selector import Selector

_WORD = r"[-a-zA-Z0-9_]+"
_QUOTED = r"""\[('[^']+'|"[^"]+")\]"""
_KEY = rf"(\.{_WORD}|{_QUOTED})"


class ValuesReference(Model):
    kind: Literal["Secret", "ConfigMap"]
    """The object's kind."""
    name: Name
    """Its name. A Secret that may hold a credential of Legation's needs the verb `inject-target-credential`."""
    values_key: Annotated[str, Field(max_length=253, pattern=r"^[-._a-zA-Z0-9]+$")] = "values.yaml"
    """The key that holds the values, as YAML."""
    optional: bool = False
    """Install without these values while the object is missing."""


class Override(Model):
    target_selector: Selector
    """The Targets that get these values."""
    values: Json
    """Maps are merged with those before, and anything else replaces what was there."""


class ValueFromTarget(Model):
    path: Annotated[str, Field(max_length=512, pattern=rf"^({_WORD}|{_QUOTED}){_KEY}{{0,31}}$")]
    """Where the value goes, such as `ingress.host` or `podLabels['example.com/site']`."""
    field_path: Annotated[
        str,
        Field(
            max_length=512,
            pattern=rf"^(metadata\.(name|namespace)|metadata\.(labels|annotations){_KEY}?"
            rf"|spec\.userdata({_KEY}|\[[0-9]{{1,5}}\])*)$",
        ),
    ]
    """The Target's field: `metadata.name`, `metadata.namespace`, `metadata.labels['KEY']`,
    `metadata.annotations['KEY']`, or a path within `spec.userdata`. The value keeps its type."""
    optional: bool = False
    """Leave the value out where the field is missing. Otherwise that Target keeps what it has."""
