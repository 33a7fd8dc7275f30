"""A HelmRelease's values: those of `valuesFrom` in order, and its own over them."""

import json
import sys
from typing import Any

import yaml

from legation.errors import Blocked
from legation.kube import resources, secrets
from legation.kube.client import Client
from legation.kube.resources import Json
from legation.oci.chart import digest_of


class _Loader(yaml.SafeLoader):
    """Helm has no type for dates."""


_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


async def compose(client: Client, namespace: str, spec: Json) -> Json:
    values: Json = {}
    for reference in spec.get("valuesFrom", ()):
        values = _merged(values, await _read(client, namespace, reference))
    return _merged(values, spec.get("values") or {})


def digest(values: Json) -> str:
    """The same for values that Helm has stored, where every number has been a float."""
    return digest_of(json.dumps(json.loads(json.dumps(values), parse_int=float), sort_keys=True).encode())


def as_file(values: Json) -> str:
    """YAML with everything quoted and escaped. JSON can hold characters that Helm's YAML parser refuses."""
    return yaml.safe_dump(values, default_style='"', width=sys.maxsize)


def _merged(base: Json, over: Json) -> Json:
    def value(key: str) -> Any:
        both = isinstance(base.get(key), dict) and isinstance(over[key], dict)
        return _merged(base[key], over[key]) if both else over[key]

    return base | {key: value(key) for key in over}


async def _read(client: Client, namespace: str, reference: Json) -> Json:
    kind, name, key = reference["kind"], reference["name"], reference.get("valuesKey", "values.yaml")
    failed = f"could not resolve {kind} chart values reference '{namespace}/{name}' with key '{key}'"
    body = await client.get(resources.SECRETS if kind == "Secret" else resources.CONFIG_MAPS, (namespace, name))
    data = secrets.decode(body or {}) if kind == "Secret" else (body or {}).get("data", {})
    if key not in data:
        if reference.get("optional"):
            return {}
        missing = "key" if body else f'{kind.lower()}s "{name}"'
        raise Blocked("ValuesError", f"{failed}: {missing} not found")
    try:
        return dict(_parsed(data[key]) or {})
    except (yaml.YAMLError, ValueError, TypeError):
        raise Blocked("ValuesError", f"{failed}: it is not a YAML mapping") from None


def _parsed(content: str | bytes) -> Any:
    try:
        return json.loads(content)
    except ValueError:
        return yaml.load(content, _Loader)
