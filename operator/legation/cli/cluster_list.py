"""The clusters for `legation target add`: from a file as people save it, or from a kubeconfig's contexts. No I/O."""

import csv
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

import yaml

from legation.api.base import LABEL
from legation.errors import Failure

MAX_BYTES = 4 << 20
_NAME = re.compile(rf"(?=.{{1,253}}$){LABEL}(\.{LABEL})*")
_LIST = re.compile(r"(\s|#.*\n)*+[-\[]")
_NO_ROW = re.compile(r"[\s,;]*|\s*#.*\s*|sep=.\s*")  # the last is how Excel is told the delimiter
_LABEL_VALUE = r"[a-zA-Z0-9]([-a-zA-Z0-9_.]{0,61}[a-zA-Z0-9])?"
_LABEL_KEY = re.compile(rf"({LABEL}(\.{LABEL})*/)?{_LABEL_VALUE}")


@dataclass(frozen=True)
class Cluster:
    name: str
    origin: str
    """Where it was given, for a message."""
    context: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not _NAME.fullmatch(self.name):
            rule = "use lower-case letters, digits, dashes and dots, with a letter or a digit at each end"
            raise Failure(f"{self.origin}: {self.name[:300]!r} cannot be a Target's name; {rule}")
        check_labels(self.labels, self.origin)


def check_labels(labels: Mapping[str, str], origin: str) -> None:
    for key, value in labels.items():
        if not _LABEL_KEY.fullmatch(key) or not re.fullmatch(f"({_LABEL_VALUE})?", value):
            rule = "use up to 63 letters, digits, dashes, dots and underscores, with a letter or a digit at each end"
            raise Failure(f"{origin}: {f'{key}={value}'[:300]!r} cannot be a label; {rule}")


def check_distinct(clusters: Sequence[Cluster]) -> None:
    """Two clusters under one name would share a token, and one cluster under two would be joined twice."""
    for what in ("name", "context"):
        seen: dict[str, Cluster] = {}
        for cluster in clusters:
            if (value := getattr(cluster, what)) and (first := seen.setdefault(value, cluster)) is not cluster:
                raise Failure(f"{first.origin} and {cluster.origin} both have the {what} {value}; give each its own")


def of_context(context: str) -> Cluster:
    """Named for the end of the context, which for EKS is an ARN, in the letters that a name may have."""
    name = re.sub(r"[^a-z0-9]+", "-", context.rpartition("/")[2].lower()).strip("-")
    return Cluster(name, f"the context {context}", context)


def read(content: bytes, file: str) -> list[Cluster]:
    """YAML or JSON if the file's name or its first row says so, and otherwise a table."""
    if len(content) > MAX_BYTES:
        raise Failure(f"{file} is over {MAX_BYTES >> 20} MiB")
    try:
        text = content.decode(json.detect_encoding(content))
        found = list(
            _in_yaml(text, file)
            if file.lower().endswith((".yaml", ".yml", ".json")) or _LIST.match(text)
            else _in_table(text, file)
        )
    except UnicodeDecodeError:
        raise Failure(f"{file} is not text in UTF-8 or UTF-16; save it as UTF-8") from None
    except (yaml.YAMLError, csv.Error, RecursionError) as error:
        raise Failure(f"{file} cannot be read: {' '.join(str(error).split())}") from None
    if not found:
        raise Failure(f"{file} names no cluster")
    return found


def _in_yaml(text: str, file: str) -> Iterator[Cluster]:
    """Every value is read as text, so that `version: 1.30` and `country: no` stay as they are."""
    for document in filter(None, yaml.load_all(text.expandtabs(2), yaml.BaseLoader)):
        if not isinstance(document, list):
            raise Failure(f"{file} must be a list of names, or of entries with name, context and labels")
        for number, given in enumerate(document, 1):
            entry: Any = {"name": given} if isinstance(given, str) else given
            origin = f"{file}, entry {number}"
            if not isinstance(entry, dict) or not isinstance(labels := entry.get("labels") or {}, dict):
                raise Failure(f"{origin}: it must be a name, or have name, context and a mapping of labels")
            if unknown := sorted(entry.keys() - {"name", "context", "labels"}):
                raise Failure(f"{origin}: {unknown[0]!r} is not one of name, context and labels")
            name, context = entry.get("name", ""), entry.get("context", "")
            if not all(isinstance(value, str) for value in (name, context, *labels.values())):
                raise Failure(f"{origin}: a name, a context and a label's value are each one word")
            yield _cluster(name, context, labels, origin)


def _in_table(text: str, file: str) -> Iterator[Cluster]:
    """A first row with `name` or `context` is the heading, and its other columns are labels. Or each row is a name."""
    lines = [(n, line) for n, line in enumerate(text.splitlines(keepends=True), 1) if not _NO_ROW.fullmatch(line)]
    delimiter = max(",;\t", key=lines[0][1].strip().count) if lines else ","
    rows = csv.reader((line for _, line in lines), delimiter=delimiter, skipinitialspace=True, strict=True)
    heading: list[str] = []
    for row in rows:
        cells, origin = [cell.strip() for cell in row], f"{file}, line {lines[rows.line_num - 1][0]}"
        if not heading:
            heading = [cell.lower() if cell.lower() in ("name", "context") else cell for cell in cells]
            if len(set(filter(None, heading))) < len(list(filter(None, heading))):
                raise Failure(f"{origin}: two columns have the same heading")
            if {"name", "context"} & set(heading):
                continue
            heading = ["name"]
        if any(cell for key, cell in zip_longest(heading, cells) if not key):
            raise Failure(f"{origin}: a value has no heading; begin the file with a row such as name,context,region")
        values = {key: cell for key, cell in zip(heading, cells, strict=False) if cell}
        yield _cluster(values.pop("name", ""), values.pop("context", ""), values, origin)


def _cluster(name: str, context: str, labels: Mapping[str, str], origin: str) -> Cluster:
    return Cluster(name or (of_context(context).name if context else ""), origin, context, labels)
