"""The check that the public surface only grows. docs/stability.md says what it holds, and how to use it.

A surface maps each item, such as `crd > Target > spec > userdata`, to the facts about it that a user can depend on.
"""

from collections.abc import Iterator
from typing import Any

Facts = dict[str, Any]
Surface = dict[str, Facts]
Items = Iterator[tuple[str, Facts]]

WITHIN = " > "


def item(*parts: str) -> str:
    return WITHIN.join(parts)
