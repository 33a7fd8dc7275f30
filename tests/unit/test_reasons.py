"""The source takes its reasons from the enum, and the enum has none that is unused."""

import ast
import re
from pathlib import Path

from hack.conditions import meanings
from legation.reasons import Reason

SOURCE = Path(__file__).parents[2] / "operator/legation"
_TAKE_A_REASON = {"Waiting": 0, "Stalled": 0, "ImageError": 0, "true": 1, "false": 1, "unknown": 1, "ended": 1}


def sources():
    paths = (path for path in SOURCE.rglob("*.py") if not {"sandbox", "bundled"} & set(path.parts))
    return {path.relative_to(SOURCE): path.read_text() for path in paths}


def literal_reasons(source):
    for call in (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call)):
        name = getattr(call.func, "id", None) or getattr(call.func, "attr", None)
        given = [word.value for word in call.keywords if word.arg == "reason"]
        given += call.args[_TAKE_A_REASON[name] :][:1] if name in _TAKE_A_REASON else []
        if name == "Blocked":  # it would say neither to wait nor to stop
            yield "Blocked"
        yield from (ast.unparse(node) for node in given if isinstance(node, ast.Constant | ast.JoinedStr))


def test_no_reason_is_written_as_a_literal():
    assert list(literal_reasons("Waiting(f'{kind}Lost', 'a'); Blocked(r, 'a'); End(reason='Gone')")) == [
        "f'{kind}Lost'",
        "Blocked",
        "'Gone'",
    ]
    found = {str(path): literals for path, text in sources().items() if (literals := list(literal_reasons(text)))}
    assert found == {}


def test_every_reason_has_a_meaning_and_is_used():
    assert [reason for reason, _, text in meanings() if text] == list(Reason)
    used = {name for text in sources().values() for name in re.findall(r"\bReason\.([A-Z_]+)", text)}
    phases = {"PARKED", "ONLINE", "DRAINING"}  # of a host, which are turned into reasons by value
    assert set(Reason.__members__) - used - phases == set()
