"""The parts of the surface that are read from a tree's files."""

import ast
import json
import re
import tomllib
from pathlib import Path
from typing import Any

import yaml

from hack.surface import Facts, Items, item

_LIMITS = ("Length", "Items", "Properties", "imum")
_KEYWORDS = ("type", "format", "enum", "pattern", *(f"{end}{what}" for end in ("min", "max") for what in _LIMITS))
_METRICS = ("Counter", "Gauge", "Histogram", "Summary")


def items(tree: Path) -> Items:
    for part in (_crds, _values, _annotations, _reasons, _metrics, _entry_points):
        yield from part(tree)


def _crds(tree: Path) -> Items:
    for file in sorted((tree / "crds").glob("*.yaml")):
        if (crd := yaml.load(file.read_bytes(), yaml.CSafeLoader))["kind"] != "CustomResourceDefinition":
            continue
        spec, names = crd["spec"], crd["spec"]["names"]
        kind = item("crd", names["kind"])
        aliases = [names["plural"], names["singular"], *names["shortNames"], *names["categories"]]
        yield kind, {"group": spec["group"], "scope": spec["scope"], "names": aliases}
        for version in (version for version in spec["versions"] if version["served"]):
            yield from _schema(root := item(kind, version["name"]), version["schema"]["openAPIV3Schema"])
            for name in version.get("subresources", ()):
                yield item(root, f"/{name}"), {}


def _values(tree: Path) -> Items:
    for file in sorted(tree.glob("charts/*/values.schema.json")):
        defaults = yaml.load(file.with_name("values.yaml").read_bytes(), yaml.CSafeLoader)
        yield from _schema(item("values", file.parent.name), json.loads(file.read_bytes()), defaults)


def _schema(path: str, node: Facts, default: Any = None, *, required: bool = False) -> Items:
    facts = {keyword: node[keyword] for keyword in _KEYWORDS if keyword in node}
    facts |= {key.removeprefix("x-kubernetes-"): node[key] for key in node if key.startswith("x-kubernetes-list-")}
    facts["rules"] = [rule["rule"] for rule in node.get("x-kubernetes-validations", ())]
    facts["required"] = required and "default" not in node
    if path.startswith("values"):
        facts["open"] = node.get("type") == "object" and "additionalProperties" not in node
    else:
        facts["open"] = node.get("x-kubernetes-preserve-unknown-fields", False)
    facts = {name: value for name, value in facts.items() if value is not False and value != []}
    if (own := node.get("default", None if "properties" in node else default)) is not None:
        facts["default"] = own
    yield path, facts
    needed = node.get("required", ())
    for name, child in (dict.fromkeys(needed, {}) | node.get("properties", {})).items():  # noqa: RUF024
        inherited = default.get(name) if isinstance(default, dict) else None
        yield from _schema(item(path, name), child, inherited, required=name in needed)
    for keyword, name in (("items", "[]"), ("additionalProperties", "*")):
        if isinstance(node.get(keyword), dict):
            yield from _schema(item(path, name), node[keyword])


def _sources(tree: Path) -> list[str]:
    return [file.read_text() for file in sorted((tree / "operator/legation").rglob("*.py"))]


def _annotations(tree: Path) -> Items:
    """Labels and finalizers too, since they are spelt alike."""
    for source in _sources(tree):
        for name in re.findall(r'"(?:\{(?:keys\.)?GROUP\}|solar\.opendefense\.cloud)/([-a-z0-9]+)"', source):
            yield item("annotation", name), {}


def _reasons(tree: Path) -> Items:
    """That page is generated from the enum, and leaves out the reasons that no condition shows."""
    rows = (line.split("|") for line in (tree / "docs/conditions.md").read_text().splitlines() if line.startswith("|"))
    return ((item("reason", reason), {}) for row in rows for reason in re.findall(r"`(\w+)`", row[-3]))


def _metrics(tree: Path) -> Items:
    for source in (source for source in _sources(tree) if "prometheus_client" in source):
        nodes = list(ast.walk(ast.parse(source)))
        for call in (node for node in nodes if isinstance(node, ast.Call) and node.args):
            maker = ast.unparse(call.func).rpartition(".")[2]
            if (kind := maker.removesuffix("MetricFamily")) not in _METRICS:
                continue
            # A collector takes its families' names from a table in its module.
            names = _metric_names(call.args[:1]) or (_metric_names(nodes) if kind != maker else [])
            given = [*call.args[2:3], *(word.value for word in call.keywords if word.arg in ("labels", "labelnames"))]
            for name in names:
                yield item("metric", name), {"type": kind, "labels": ast.literal_eval(given[0]) if given else []}


def _metric_names(nodes: Any) -> list[str]:
    texts = (node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str))
    return [text for text in texts if re.fullmatch(r"legation_\w+", text)]


def _entry_points(tree: Path) -> Items:
    for stage in re.split(r"(?m)^FROM ", (tree / "Dockerfile").read_text())[1:]:
        settings = dict(re.findall(r"(?m)^(ENTRYPOINT|USER) (.*)", stage))
        if "ENTRYPOINT" in settings:
            image, command = item("image", stage.splitlines()[0].split()[-1]), json.loads(settings["ENTRYPOINT"])
            yield image, {"entrypoint": command, "user": settings.get("USER", "")}
            if "-m" in command and (tree / "operator" / command[-1].replace(".", "/") / "__main__.py").exists():
                yield item(image, command[-1]), {}
    for name in tomllib.loads((tree / "pyproject.toml").read_text())["project"]["scripts"]:
        yield item("program", name), {}
