"""The diff that an approver reads."""

import difflib
import re
from typing import Any

import yaml

from legation.api.base import Json
from legation.api.text import printable
from legation.changeset import validation

_NOISE = ("managedFields", "resourceVersion", "uid", "generation", "creationTimestamp")


class _Dumper(yaml.CSafeDumper):
    """Only in double quotes can an escape be told from a backslash that is in the text."""

    def represent_str(self, data: str) -> yaml.ScalarNode:
        has_escapes = printable(data) != data or "\\U" in data
        return self.represent_scalar("tag:yaml.org,2002:str", data, style='"' if has_escapes else None)


_Dumper.add_representer(str, _Dumper.represent_str)


def between(before: Json, after: Json) -> list[str]:
    """The lines of a unified diff, each with its line ending. Only characters that cannot be seen are escaped."""
    return list(difflib.unified_diff(_shown(before), _shown(after), "before", "after"))


def fitting(lines: list[str], size: int) -> list[str]:
    """As many whole lines as come to under `size` bytes."""
    for count, line in enumerate(lines):
        if (size := size - len(line.encode())) <= 0:
            return lines[:count]
    return lines


def _shown(body: Json) -> list[str]:
    if not body:
        return []
    metadata = {key: value for key, value in body.get("metadata", {}).items() if key not in _NOISE}
    if isinstance(notes := metadata.get("annotations"), dict):
        metadata["annotations"] = {key: text for key, text in notes.items() if key != validation.LAST_APPLIED}
    shown = {key: value for key, value in body.items() if key != "status"} | {"metadata": metadata}
    text = yaml.dump(_by_line(shown), Dumper=_Dumper, width=1 << 24, allow_unicode=True)
    # libyaml escapes every character above U+FFFF, and leaves some invisible ones below it as they are.
    text = re.sub(r"\\\\|\\U([0-9A-F]{8})", lambda found: chr(int(found[1], 16)) if found[1] else found[0], text)
    return printable(text, "\n").splitlines(keepends=True)


def _by_line(node: Any) -> Any:
    """A text of several lines becomes a list of them, so that an edit of one is a diff of one."""
    if isinstance(node, dict):
        return {key: _by_line(value) for key, value in node.items()}
    if isinstance(node, list):
        return [_by_line(item) for item in node]
    return {"(lines)": node.split("\n")} if isinstance(node, str) and "\n" in node else node
