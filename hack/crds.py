"""CustomResourceDefinitions from the pydantic models."""

import inspect
import re
from typing import Any

from hack.descriptions import WithDocstrings
from legation.api import keys
from legation.api.base import Column, Json, Object, Reconciled, rules

_AGE = Column("Age", ".metadata.creationTimestamp", "date")


def schema_of(kind: type[Object]) -> Json:
    raw = kind.model_json_schema(schema_generator=WithDocstrings)
    shown = {name: raw["properties"][name] for name in ("spec", "status") if name in raw["properties"]}
    properties = {name: _structural(node, raw["$defs"]) for name, node in shown.items()}
    if issubclass(kind, Reconciled):
        # kstatus would read an object that the operator has not seen yet as finished.
        properties["status"]["default"] = {"observedGeneration": -1}
    return {
        "type": "object",
        "description": _line(inspect.getdoc(kind) or ""),
        **(rules((f"self.metadata.name == '{name}'", f"the name must be {name}")) if (name := kind.only_name) else {}),
        **({"required": ["spec"]} if "spec" in raw["required"] else {}),
        "properties": {
            "apiVersion": {"type": "string"},
            "kind": {"type": "string"},
            "metadata": {"type": "object"},
            **properties,
        },
    }


def crd_of(kind: type[Object]) -> Json:
    columns = [
        {"name": column.name, "type": column.type, "jsonPath": column.path, **({"priority": 1} if column.wide else {})}
        for column in (*kind.columns, _AGE)
    ]
    version = {
        "name": keys.VERSION,
        "served": True,
        "storage": True,
        **({"subresources": {"status": {}}} if "status" in kind.model_fields else {}),
        "additionalPrinterColumns": columns,
        "schema": {"openAPIV3Schema": schema_of(kind)},
    }
    names = {
        "kind": kind.__name__,
        "listKind": f"{kind.__name__}List",
        "plural": kind.plural,
        "singular": kind.__name__.lower(),
        "shortNames": [kind.short_name],
        "categories": ["legation"],
    }
    scope = "Namespaced" if kind.namespaced else "Cluster"
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{kind.plural}.{keys.GROUP}", "annotations": {"helm.sh/resource-policy": "keep"}},
        "spec": {"group": keys.GROUP, "scope": scope, "names": names, "versions": [version]},
    }


def _structural(node: Json, definitions: Json) -> Json:
    """A CRD takes no `$ref`, no `null` type and no `const`."""
    node = dict(node)
    if {"integer", "string"} <= {option.get("type") for option in node.get("anyOf", ())}:
        del node["anyOf"]
        node["x-kubernetes-int-or-string"] = True
    if "anyOf" in node:
        (only,) = (option for option in node.pop("anyOf") if option.get("type") != "null")
        return _structural({**only, **node}, definitions)
    if "$ref" in node:
        return _structural({**definitions[node.pop("$ref").rpartition("/")[2]], **node}, definitions)
    node.pop("title", None)
    if not _is_worth_storing(node.get("default")):
        node.pop("default", None)
    if "const" in node:
        node["enum"] = [node.pop("const")]
    if "description" in node:
        node["description"] = _line(node["description"])
    if node.get("additionalProperties") is True:
        del node["additionalProperties"]
        node["x-kubernetes-preserve-unknown-fields"] = True
    for nested in ("items", "additionalProperties"):
        if nested in node:
            node[nested] = _structural(node[nested], definitions)
    if "properties" in node:
        node["properties"] = {name: _structural(child, definitions) for name, child in node["properties"].items()}
    return node


def _is_worth_storing(default: Any) -> bool:
    """An empty default would only clutter every stored object."""
    return bool(default) and not isinstance(default, dict | list)


def _line(text: str) -> str:
    return re.sub(r"\s+", " ", text).strip()
