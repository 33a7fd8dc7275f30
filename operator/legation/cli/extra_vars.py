"""`-e`, read as ansible-playbook reads it, without Ansible. What a run cannot carry unchanged is refused."""

import json
import math
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import yaml

from legation.errors import Failure

_MAX_FILE = 1 << 20
_MAX_VALUES = 200_000
_ESCAPE = re.compile(r"""\\(?:U[0-9a-fA-F]{8}|u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|N\{[^}]+\}|[\\'"abfnrtv])""")
_QUOTE = re.compile(r"""(?<!\\)['"]""")
_BLOCKS = (("{{", "}}"), ("{%", "%}"), ("{#", "#}"))
_TEMPLATE = re.compile(r"\{[{%#]|^#jinja2:")
_VAULT = "has a value from Ansible Vault, and a run has no password for it; decrypt it first"


class _Unsafe(str):
    """Text that is marked as no template."""


def read(options: Iterable[str]) -> dict[str, Any]:
    """A later option replaces a variable whole. Errors name a variable and never its value, which may be secret."""
    variables: dict[str, Any] = {}
    for number, option in enumerate(options, 1):
        try:
            variables |= _one(option)
        except ValueError as error:
            raise Failure(f"-e {option if option.startswith('@') else f'number {number}'} {error}") from None
    try:
        return dict(_carried(variables, "", iter(range(_MAX_VALUES))))
    except (StopIteration, RecursionError):
        raise Failure("-e has too many values, or nests them too deeply") from None


def _one(option: str) -> dict[str, Any]:
    if option.startswith("@"):
        return _mapping(_file(Path(os.path.expandvars(option[1:])).expanduser()))
    if option.startswith(("/", ".")):
        raise ValueError("looks like a file; put @ before its name")
    return _mapping(option) if option.startswith(("{", "[")) else dict(map(_pair, _words(option)))


def _file(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig", newline="") as source:
            text = source.read(_MAX_FILE + 1)
    except OSError as error:
        raise ValueError(f"cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ValueError("is not UTF-8 text; save it as UTF-8") from None
    if len(text) > _MAX_FILE:
        raise ValueError("is over 1 MiB; keep such variables in Git")
    if text.startswith("$ANSIBLE_VAULT"):
        raise ValueError(_VAULT)
    return text


class _Loader(yaml.SafeLoader):
    def unsafe(self, node: Any) -> Any:
        """The tag changes no type: what is under it is read as if it were not there."""
        if isinstance(node, yaml.ScalarNode):
            plain = self.resolve(yaml.ScalarNode, node.value, (True, False))  # type: ignore[no-untyped-call]
            return _marked(self.construct_object(yaml.ScalarNode(plain, node.value)))
        is_mapping = isinstance(node, yaml.MappingNode)
        return _marked(self.construct_mapping(node, True) if is_mapping else self.construct_sequence(node, True))

    def vault(self, _: Any) -> None:
        raise ValueError(_VAULT)


_Loader.add_constructor("!unsafe", _Loader.unsafe)
for _tag in ("!vault", "!vault-encrypted"):
    _Loader.add_constructor(_tag, _Loader.vault)


def _marked(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _marked(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_marked(item) for item in value]
    return _Unsafe(value) if isinstance(value, str) else value


def _tagged(found: dict[str, Any]) -> Any:
    """How JSON spells the two tags."""
    if "__ansible_vault" in found:
        raise ValueError(_VAULT)
    return _marked(found["__ansible_unsafe"]) if "__ansible_unsafe" in found else found


def _mapping(text: str) -> dict[str, Any]:
    """JSON is tried first, since YAML reads some of it otherwise: `1e3` is text there."""
    try:
        try:
            found = json.loads(text, object_hook=_tagged)
        except json.JSONDecodeError:
            found = yaml.load(text, _Loader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        raise ValueError(f"is not valid JSON or YAML{f' at line {mark.line + 1}' if mark else ''}") from None
    if not isinstance(found, dict):
        raise ValueError("is not a mapping of names to values")
    return found


def _words(text: str) -> Iterator[str]:
    """A space or a line break ends a word, but not within quotes or a Jinja block. A lone backslash joins two lines."""
    word, quote, depths = "", "", [0] * len(_BLOCKS)
    for piece, gap in re.findall(r"([^ \n]*)([ \n]|\Z)", text):
        if piece == "\\" and not quote:
            continue
        for mark in _QUOTE.findall(piece):
            quote = "" if mark == quote else quote or mark
        depths = [
            max(0, depth + piece.count(a) - piece.count(b)) for depth, (a, b) in zip(depths, _BLOCKS, strict=True)
        ]
        word += piece
        if quote or any(depths):
            word += gap
        elif word:
            yield word
            word = ""
    if word:
        raise ValueError("has a quote or a Jinja block that is not closed; write a quote that is text as \\' or \\\"")


def _pair(word: str) -> tuple[str, str]:
    word = _ESCAPE.sub(lambda escape: escape[0].encode().decode("unicode_escape"), word)
    if not (found := re.fullmatch(r"(.+?)(?<!\\)=(.*)", word, re.DOTALL)):
        raise ValueError(
            "has a word that is not NAME=VALUE, which Ansible would drop; quote a value with spaces: a='b c'"
        )
    value = found[2].strip()
    return found[1].strip(), value[1:-1] if re.fullmatch(r"""(['"]).*(?<!\\)\1""", value, re.DOTALL) else value


def _carried(value: Any, path: str, budget: Iterator[int]) -> Any:
    """The value as JSON that comes back the same from the API server."""
    next(budget)
    if isinstance(value, dict):
        if not all(isinstance(key, str) for key in value):
            raise Failure(f"-e has a key that is not text{path and f' in {path}'}; put it in quotes")
        return {key: _carried(item, f"{path}.{key}" if path else key, budget) for key, item in value.items()}
    if isinstance(value, list):
        return [_carried(item, f"{path}[{index}]", budget) for index, item in enumerate(value)]
    if isinstance(value, str):
        if _TEMPLATE.search(value) and not isinstance(value, _Unsafe):
            remedy = "set it in the playbook's vars, or keep it as text with -e '{NAME: !unsafe \"TEXT\"}'"
            raise Failure(f"-e gives {path} a template, and a run evaluates none in its variables; {remedy}")
        if re.search("[\ud800-\udfff]", value):
            raise Failure(f"-e gives {path} a value that is not UTF-8 text")
        return str(value)
    is_exact_float = isinstance(value, float) and math.isfinite(value) and not value.is_integer()  # 1.0 would become 1
    if value is None or is_exact_float or (isinstance(value, int) and abs(value) < 1 << 63):
        return value
    raise Failure(f"-e gives {path} a value of type {type(value).__name__} that a run would alter; put it in quotes")
