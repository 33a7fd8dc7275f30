"""`-e`, read as ansible-playbook reads it, without Ansible."""

import json
import math
import os
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import yaml

from legation.errors import Failure

_MAX_FILE = 1 << 20
_MAX_VALUES = 100_000
_ESCAPE = re.compile(r"""\\(?:U[0-9a-fA-F]{8}|u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|N\{[^}]+\}|[\\'"abfnrtv])""")
_QUOTE = re.compile(r"""(?<!\\)['"]""")
_BLOCKS = (("{{", "}}"), ("{%", "%}"), ("{#", "#}"))
_TEMPLATE = re.compile(r"\{[{%#]|^#jinja2:")
_VAULT = "has a value from Ansible Vault, and the run has no password for it; give --vault-secret"


class _Unsafe(str):
    """Text that is marked as no template."""


class _Encrypted(str):
    """A value from Ansible Vault, or a whole file of it."""


class _Dumper(yaml.SafeDumper):
    def unsafe(self, text: _Unsafe) -> yaml.ScalarNode:
        """Tagged only where that matters, since Ansible would read `!unsafe "6"` as a number."""
        return self.represent_scalar("!unsafe" if _TEMPLATE.search(text) else "tag:yaml.org,2002:str", str(text))


_Dumper.add_representer(_Unsafe, _Dumper.unsafe)
_Dumper.add_representer(_Encrypted, lambda dumper, text: dumper.represent_scalar("!vault", str(text), style="|"))


def read(options: Iterable[str], *, has_vault: bool = False) -> dict[str, Any]:
    """A run's `extraVars` and `extraVarsYAML`, each if it is needed. No error quotes a value, which may be secret."""
    variables: dict[str, Any] = {}
    encrypted = ""
    for number, option in enumerate(options, 1):
        try:
            found = _one(option)
            if not has_vault and any(isinstance(part, _Encrypted) for part in islice(_parts(found), _MAX_VALUES)):
                raise ValueError(_VAULT)
            if encrypted:
                raise ValueError("follows an encrypted file, which wins over the others; give that one last")
            if isinstance(found, _Encrypted):
                encrypted = str(found)
            else:
                variables |= found  # a later option replaces a variable whole
        except RecursionError:
            raise Failure("-e nests its values too deeply") from None
        except ValueError as error:
            raise Failure(f"-e {option if option.startswith('@') else f'number {number}'} {error}") from None
    plain, rest = {}, {}
    try:
        for name, value in variables.items():
            parts = list(islice(_parts({name: value}), _MAX_VALUES))
            if len(parts) == _MAX_VALUES:
                raise Failure(f"-e gives {name} too many values; keep such variables in Git")
            if any(isinstance(part, str) and re.search("[\ud800-\udfff]", part) for part in parts):
                raise Failure(f"-e gives {name!a} a value that is not UTF-8 text")
            if is_plain := all(map(_fits_json, parts)):
                plain[name] = value
            if not is_plain or any(isinstance(part, dict) and list(part) != sorted(part) for part in parts):
                rest[name] = value  # the API server sorts a mapping's keys, and a playbook may loop over them
        text = yaml.dump(rest, Dumper=_Dumper, sort_keys=False) if rest else ""
    except RecursionError:
        raise Failure("-e nests its values too deeply") from None
    if encrypted and text:
        raise Failure(f"-e gives {min(rest)} as YAML, which cannot go with an encrypted file; put it in the project")
    return {field: value for field, value in {"extraVars": plain, "extraVarsYAML": text or encrypted}.items() if value}


def _one(option: str) -> dict[str, Any] | _Encrypted:
    if option.startswith("@"):
        text = _file(Path(os.path.expandvars(option[1:])).expanduser())
        return _Encrypted(text) if text.startswith("$ANSIBLE_VAULT") else _mapping(text)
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
    return text


class _Loader(yaml.SafeLoader):
    def unsafe(self, node: Any) -> Any:
        """The tag changes no type: what is under it is read as if it were not there."""
        if isinstance(node, yaml.ScalarNode):
            plain = self.resolve(yaml.ScalarNode, node.value, (True, False))  # type: ignore[no-untyped-call]
            return _marked(self.construct_object(yaml.ScalarNode(plain, node.value)))
        is_mapping = isinstance(node, yaml.MappingNode)
        return _marked(self.construct_mapping(node, True) if is_mapping else self.construct_sequence(node, True))

    def vault(self, node: Any) -> _Encrypted:
        return _Encrypted(self.construct_scalar(node))


_Loader.add_constructor("!unsafe", _Loader.unsafe)
for _tag in ("!vault", "!vault-encrypted"):
    _Loader.add_constructor(_tag, _Loader.vault)


def _marked(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _marked(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_marked(item) for item in value]
    return _Unsafe(value) if type(value) is str else value


def _tagged(found: dict[str, Any]) -> Any:
    """How JSON spells the two tags."""
    if "__ansible_vault" in found:
        return _Encrypted(found["__ansible_vault"])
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
    word, quote, depths, is_joined = "", "", [0] * len(_BLOCKS), False
    for piece, gap in re.findall(r"([^ \n]*)([ \n]|\Z)", text):
        if piece == "\\" and not quote:
            is_joined = gap != "\n"
            continue
        for mark in _QUOTE.findall(piece):
            quote = "" if mark == quote else quote or mark
        depths = [
            max(0, depth + piece.count(a) - piece.count(b)) for depth, (a, b) in zip(depths, _BLOCKS, strict=True)
        ]
        word += piece
        if quote or any(depths):
            word += "" if gap == "\n" and is_joined else gap
        elif word:
            yield word
            word = ""
        is_joined = is_joined and gap != "\n"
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


def _parts(value: Any) -> Iterator[Any]:
    yield value
    if isinstance(value, dict | list):
        for part in (*value, *value.values()) if isinstance(value, dict) else value:
            yield from _parts(part)


def _fits_json(part: Any) -> bool:
    """Whether it means the same in `extraVars`, which the API server stores as JSON and a run takes as text."""
    if isinstance(part, dict):
        return all(isinstance(key, str) for key in part)
    if isinstance(part, _Encrypted):
        return False
    if isinstance(part, str):
        return isinstance(part, _Unsafe) or not _TEMPLATE.search(part)
    if isinstance(part, float):
        return math.isfinite(part) and not part.is_integer()  # 1.0 would come back as 1
    return part is None or isinstance(part, list) or (isinstance(part, int) and abs(part) < 1 << 63)
