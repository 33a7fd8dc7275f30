"""A chart's values schema and reference table, from the comments and defaults in its values.yaml."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from legation.api.base import LABEL, Json
from legation.api.report import MAX_NAMESPACES
from legation.api.times import DURATION_PATTERN
from legation.audit.notices import NoticeType

_TYPES = {str: "string", bool: "boolean", int: "integer", list: "array", dict: "object"}
_PORT = {"minimum": 1024, "maximum": 65535}
_NAME = {"pattern": "^[-a-z0-9.]*$"}
_HTTPS = {"pattern": r"^(https://[^\s@?#]+)?$"}
_DURATION = {"pattern": DURATION_PATTERN}
_IMAGE = {"pattern": r"^([\w\[][-\w.:/@\]]*)?$"}
_REQUIRED_NAME = {"pattern": "^[-a-z0-9.]+$"}
_STRINGS = {"type": "array", "items": {"type": "string"}}
_NAMED = {"items": {"type": "object", "required": ["name"]}}
_NAMESPACES = {
    "maxItems": MAX_NAMESPACES,
    "uniqueItems": True,
    "items": {"type": "string", "maxLength": 63, "pattern": f"^{LABEL}$"},
}
_TEXTS = {"additionalProperties": {"type": "string"}}
# What a default cannot say, by the end of the value's path.
_CONSTRAINTS: dict[str, Json] = {
    "repository": {"pattern": r"^[^\s\"\\@]+$"},
    "tag": {"pattern": r"^[\w.-]*$"},
    "digest": {"pattern": "^(sha256:[0-9a-f]{64})?$"},
    "pullPolicy": {"enum": ["Always", "IfNotPresent", "Never"]},
    "imagePullSecrets": _NAMED,
    "extraEnv": _NAMED,
    "extraVolumes": _NAMED,
    "extraVolumeMounts": _NAMED,
    "podAnnotations": _TEXTS,
    "podLabels": _TEXTS,
    "nodeSelector": _TEXTS,
    "serviceMonitor.labels": _TEXTS,
    "prometheusRule.labels": _TEXTS,
    "dashboard.labels": _TEXTS,
    "metrics.job": {"pattern": r"^[-\w./:]*$"},
    "certificateDays": {"minimum": 0},
    "metricsFrom": {"items": {"type": "object", "minProperties": 1}},
    "logLevel": {"enum": ["debug", "info", "warning", "error"]},
    "replicas": {"minimum": 0},
    "port": _PORT,
    "gateway.url": {"pattern": r"^(https://[^\s@?#/]+/?)?$"},
    "console.url": {"pattern": r"^((https://[^\s@?#/]+|http://(localhost|127\.0\.0\.1)(:[0-9]+)?)/?)?$"},
    "cloudEvents.endpoint": {"pattern": r"^(https?://[^\s@?#]+)?$"},
    "oidc.issuer": _HTTPS,
    "oidc.scopes": _STRINGS,
    "sessionTTL": _DURATION,
    "notifications.routes": {
        "maxItems": 256,
        "items": {
            "type": "object",
            "required": ["to"],
            "additionalProperties": False,
            "properties": {
                "to": _STRINGS | {"minItems": 1},
                "types": {"type": "array", "items": {"enum": list(NoticeType)}},
                "namespaces": _STRINGS,
                "selector": {"type": "object", "propertyNames": {"enum": ["matchLabels", "matchExpressions"]}},
            },
        },
    },
    "url": _HTTPS,
    "service.type": {"enum": ["ClusterIP", "NodePort", "LoadBalancer"]},
    "nodePort": {"minimum": 0, "maximum": 65535},
    "annotations": _TEXTS,
    "images.agent": _IMAGE,
    "images.runner": _IMAGE,
    "images.kubernetes": _IMAGE,
    "retention": _DURATION,
    "runs.approval": {
        "propertyNames": {"pattern": r"^(\*|[-a-z0-9]+)$"},
        "additionalProperties": {"enum": ["Required", "AfterCheck"]},
    },
    "proposalTTL": _DURATION,
    "approvalTTL": _DURATION,
    "caLifetime": _DURATION,
    "upgrades.timeout": _DURATION,
    "batchSize": {"minimum": 1},
    "gatewayURL": _HTTPS,
    "worker.namespace": _NAME,
    "worker.namespaces": {"items": {"type": "string", "pattern": r"^(\*|[-a-z0-9]+)$"}},
    "inspect.namespaces": _NAMESPACES,
    "changes.namespaces": _NAMESPACES,
    "maxConcurrentRuns": {"minimum": 1},
    "flowControl.shares": {"minimum": 1},
    "startTimeout": _DURATION,
    "sweep.interval": _DURATION,
    "minAge": _DURATION,
    "apiserverURL": _HTTPS,
    "tokenTTL": _DURATION,
    "reportInterval": _DURATION,
    "target.name": _NAME,
    "target.namespace": _NAME,
    "existingSecret": _NAME,
    "trustDomain": {"pattern": "^[-a-z0-9._]*$"},
    "serverAddress": {"pattern": r"^(([-\w.]+|\[[0-9A-Fa-f:.]+\]):[1-9][0-9]{0,4})?$"},
    "clusterName": {"pattern": r"^[-\w.]*$"},
    "hostTokenTTL": _DURATION,
    "restartDelay": _DURATION,
    "maxEntriesPerTarget": {"minimum": 1, "maximum": 10000},
    "images.spireAgent": _IMAGE,
    "caTTL": _DURATION,
    "agentTTL": _DURATION,
    "serviceAccount": _REQUIRED_NAME,
    "hub.namespace": _REQUIRED_NAME,
    "server.namespace": _REQUIRED_NAME,
    "aws.partition": {"enum": ["aws", "aws-cn", "aws-us-gov"]},
    "azure.tenants": {"additionalProperties": _STRINGS},
    "gcp.projects": _STRINGS,
    "persistence.size": {"pattern": r"^[0-9]+(\.[0-9]+)?([KMGT]i|[kMGT])?$"},
    "storageClass": _NAME,
    "existingClaim": _NAME,
    "persistence.hostPath": {"pattern": "^(/.+)?$"},
    "socket.hostPath": {"pattern": "^/.+$"},
    "host": _NAME,
    "csi.driverName": {"pattern": "^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$", "maxLength": 63},
    "kubeletPath": {"pattern": "^/.*[^/]$"},
    "registryIdentities": {
        "maxItems": 64,
        "items": {"type": "object", "required": ["provider", "hostname", "allowedNamespaces"]},
    },
    "runAsUser": {"minimum": 1},
}


def documented(chart: Path) -> Iterator[tuple[str, Any, str]]:
    """Each value's path, default and description. A value is a key under a `# --` comment; others are groups."""
    text = (chart / "values.yaml").read_text()
    lines = text.splitlines()

    def walk(node: Any, values: Json, path: str) -> Iterator[tuple[str, Any, str]]:
        for key, child in node.value:
            comment = re.fullmatch(r"\s*# -- (.+)", lines[key.start_mark.line - 1]) if key.start_mark.line else None
            if comment:
                yield path + key.value, values[key.value], comment[1]
            elif isinstance(child, yaml.MappingNode) and child.value:
                yield from walk(child, values[key.value], f"{path}{key.value}.")
            else:
                raise SystemExit(f"{chart.name}: the value {path}{key.value} has no `# --` comment")

    return walk(yaml.compose(text), yaml.safe_load(text), "")


def schema(chart: Path) -> str:
    def group() -> Json:
        return {"type": "object", "additionalProperties": False, "properties": {}}

    root = {"$schema": "http://json-schema.org/draft-07/schema#", **group()}
    root["properties"]["global"] = {"type": "object"}
    for path, default, description in documented(chart):
        *parents, name = path.split(".")
        node = root
        for parent in parents:
            node = node["properties"].setdefault(parent, group())
        constraint = next((rule for end, rule in _CONSTRAINTS.items() if f".{path}".endswith(f".{end}")), {})
        node["properties"][name] = {"type": _TYPES[type(default)], "description": description, **constraint}
    return json.dumps(root, indent=2) + "\n"


def table(chart: Path) -> str:
    rows = (
        f"| `{path}` | `{json.dumps(default)}` | {description} |\n" for path, default, description in documented(chart)
    )
    return f"## {chart.name}\n\n| Value | Default | Meaning |\n|---|---|---|\n{''.join(rows)}"
