"""Searching, filtering, sorting and paging a list. Each list on a page has its own parameters in the query."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from legation.api import conditions
from legation.api.base import Reconciled

PAGE_SIZE = 50
Columns = Mapping[str, Callable[[Any], object] | None]
"""Each heading, with the value that its cell shows. None is for a column of buttons."""


@dataclass(frozen=True)
class Table:
    name: str
    columns: Columns
    rows: Sequence[Any]
    """Those of the page that is shown."""
    page: int
    last_page: int
    total: int
    states: Mapping[str, int]
    """What the list can be narrowed to, with how many rows have each."""
    is_narrowed: bool
    unknown: str
    """Why it may have rows that are not here."""


def table(
    name: str,
    rows: Sequence[Any],
    form: Mapping[str, str],
    columns: Columns,
    *,
    state: str = "",
    also: Callable[[Any], Iterable[object]] = lambda _: (),
    unknown: str = "",
) -> Table:
    """`state` is the column to filter by. The search covers every column, and what `also` gives of a row."""
    words, only = form.get("q", "").lower().split(), form.get(f"{name}-only", "")
    if words:
        values = list(filter(None, columns.values()))
        texts = (" ".join(map(_text, [*(value(row) for value in values), *also(row)])).lower() for row in rows)
        rows = [row for row, text in zip(rows, texts, strict=True) if all(word in text for word in words)]
    states = [_text(state_of(row)) for row in rows] if (state_of := columns.get(state)) else []
    if only and states:
        rows = [row for row, found in zip(rows, states, strict=True) if found == only]
    order = form.get(f"{name}-sort", "")
    if sort_by := columns.get(order.removeprefix("-")):
        rows = sorted(rows, key=lambda row: _rank(sort_by(row)), reverse=order.startswith("-"))
    last, asked = max(1, -(-len(rows) // PAGE_SIZE)), form.get(name, "")
    page = min(max(int(asked), 1), last) if re.fullmatch("[0-9]{1,9}", asked) else 1
    shown, counts = rows[(page - 1) * PAGE_SIZE : page * PAGE_SIZE], dict(sorted(Counter(filter(None, states)).items()))
    return Table(name, columns, shown, page, last, len(rows), counts, bool(words or only), unknown)


def by_key(one: Any) -> str:
    return "/".join(one.key)


def reason_of(type: str = conditions.READY) -> Callable[[Reconciled], str | None]:
    return lambda one: found.reason if (found := one.status.condition(type)) else None


def labels_and_reasons(one: Reconciled) -> list[str]:
    return [*map("=".join, one.metadata.labels.items()), *(condition.reason for condition in one.status.conditions)]


def _text(value: object) -> str:
    return "" if value is None else f"{value:%Y-%m-%d %H:%M:%S}" if isinstance(value, datetime) else str(value)


def _rank(value: object) -> list[str | int]:
    """So that edge-9 comes before edge-10."""
    return [int(part) if number % 2 else part for number, part in enumerate(re.split("([0-9]{1,18})", _text(value)))]
