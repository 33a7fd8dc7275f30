"""Label selectors, as Kubernetes defines them."""

from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from legation.api.base import Model, rules
from legation.api.bounds import keys_within

Value = Annotated[str, Field(max_length=63, pattern=r"^([a-zA-Z0-9]([-a-zA-Z0-9_.]*[a-zA-Z0-9])?)?$")]


class Requirement(Model):
    model_config = ConfigDict(
        json_schema_extra=rules(
            (
                "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
                "values is required for In and NotIn, and not allowed for Exists and DoesNotExist",
            )
        )
    )

    key: Annotated[str, Field(min_length=1, max_length=317)]
    """The label."""
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    """How the label is compared."""
    values: Annotated[tuple[Value, ...], Field(max_length=1000)] = ()
    """The values for In and NotIn."""

    def matches(self, labels: Mapping[str, str]) -> bool:
        found = labels.get(self.key) in self.values if self.operator in ("In", "NotIn") else self.key in labels
        return found == (self.operator in ("In", "Exists"))


class Selector(Model):
    match_labels: Annotated[dict[str, Value], Field(max_length=64, json_schema_extra=keys_within(317, "a label"))] = {}
    """Labels that must all be present, with these values."""
    match_expressions: Annotated[tuple[Requirement, ...], Field(max_length=64)] = ()
    """Requirements that must all hold."""

    def matches(self, labels: Mapping[str, str]) -> bool:
        if not self.match_labels.items() <= labels.items():
            return False
        if not self.match_expressions:
            return True
        required, allowed, denied = self._by_label
        return required <= labels.keys() and all(
            (key not in allowed or value in allowed[key]) and value not in denied.get(key, ())
            for key, value in labels.items()
        )

    @cached_property
    def _by_label(self) -> tuple[set[str], dict[str, set[str]], dict[str, set[str]]]:
        """The expressions, merged. A fleet is matched at each edit, so a match must not cost more than its labels."""
        required, allowed, denied = set(), dict[str, set[str]](), dict[str, set[str]]()
        for one in self.match_expressions:
            if one.operator in ("In", "Exists"):
                required.add(one.key)
            if one.operator in ("In", "DoesNotExist"):
                allowed[one.key] = allowed.get(one.key, set(one.values)).intersection(one.values)
            elif one.operator == "NotIn":
                denied.setdefault(one.key, set()).update(one.values)
        return required, allowed, denied
