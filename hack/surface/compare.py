"""What a later surface takes away from an earlier one, and whether each such change is accounted for."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from hack.surface import WITHIN, Facts, Surface, item

_GROWING = ("names", "labels", "members", "bases")
_ALLOWANCES = ("open", "repeatable", "keyword", "position")
_UNDECIDABLE = ("default", "value", "annotation")


@dataclass(frozen=True)
class Change:
    text: str
    is_certain: bool = True
    """False where only a person can tell whether it breaks anything, as for a new pattern."""


def changes(old: Surface, new: Surface) -> list[Change]:
    found = []
    for name in sorted(old.keys() | new.keys()):
        parent = name.rpartition(WITHIN)[0]
        if name not in new:
            found += [Change(f"{name}: removed")] if parent in new or parent not in old else []
        elif name in old:
            rules = [rule for rule in new[name].get("rules", ()) if not _needs_a_new_field(rule, name, old)]
            narrowed = _narrowed(old[name], new[name] | {"rules": rules})
            found += [Change(f"{name}: {text}", is_certain) for text, is_certain in narrowed]
        elif parent in old and new[name].get("required"):
            found.append(Change(f"{name}: new, and required"))
        elif parent in old and old[parent].get("open"):
            found.append(Change(f"{name}: new, where anything was allowed", is_certain=False))
    return found


def _needs_a_new_field(rule: str, name: str, old: Surface) -> bool:
    """`!has(self.new) || ...` holds for every object that was written before there was such a field."""
    guard = re.match(r"!has\(self\.(\w+)\) \|\| ", rule)
    return guard is not None and " ? " not in rule and item(name, guard[1]) not in old


def _narrowed(old: Facts, new: Facts) -> Iterator[tuple[str, bool]]:
    for fact in sorted(old.keys() | new.keys()):
        before, after = old.get(fact), new.get(fact)
        if before == after:
            continue
        went = f"{fact} went from {_shown(before)} to {_shown(after)}"
        if fact in _GROWING or (fact == "enum" and before and after):
            yield from ((f"{fact} lost {one}", True) for one in before or () if one not in (after or ()))
        elif fact == "rules":
            yield from ((f"new rule {rule}", False) for rule in after or () if rule not in (before or ()))
        elif fact in _UNDECIDABLE or (fact in ("pattern", "format") and before and after):
            yield went, False
        elif fact.startswith(("min", "max")) and before is not None and after is not None:
            yield from [(went, True)] * (after > before if fact.startswith("min") else after < before)
        elif fact.startswith(("min", "max")) or fact in ("enum", "pattern", "format", "required"):
            yield from [(went, True)] * (after is not None)
        elif fact not in _ALLOWANCES or before is not None:
            yield went, True


def _shown(value: Any) -> str:
    return "none" if value is None else json.dumps(value, sort_keys=True)


def problems(found: list[Change], listed: Facts, changelog: str) -> Iterator[str]:
    """`listed` has `breaks`, each with words from its upgrade step, and `compatible` changes, each with why it is."""
    breaks, compatible = listed.get("breaks") or {}, listed.get("compatible") or {}
    steps = re.search(r"(?ms)^### Upgrade steps$(.*?)(?=^###? |\Z)", re.split(r"(?m)^## ", changelog + "\n## ")[1])
    for change in found:
        if change.text in breaks:
            if not (words := (breaks[change.text] or "").split()) or " ".join(words) not in " ".join(
                steps[1].split() if steps else ()
            ):
                yield f"{change.text} (its step is not among the changelog's newest upgrade steps)"
        elif change.is_certain:
            yield f"{change.text} (undo it, or list it under `breaks`)"
        elif not compatible.get(change.text):
            yield f"{change.text} (undo it, or list it under `breaks` or `compatible`)"
    for text in sorted({*breaks, *compatible} - {change.text for change in found}):
        yield f"{text} (listed, but there is no such change)"
