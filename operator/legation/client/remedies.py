"""What each reason means and what to do about it, from the docstrings in `reasons.py`."""

import ast
import inspect
import re
from functools import cache
from itertools import pairwise

from legation.reasons import Reason


@cache
def docstrings() -> dict[Reason, str]:
    """Python keeps no attribute's docstring, so they are read from the source."""
    (definition,) = ast.parse(inspect.getsource(Reason)).body
    return {
        Reason(ast.literal_eval(member.value)): " ".join(ast.literal_eval(after.value).split())
        for member, after in pairwise(ast.iter_child_nodes(definition))
        if isinstance(member, ast.Assign) and isinstance(after, ast.Expr)
    }


def remedy(reason: str) -> str:
    """As plain text, without the kinds that it begins with."""
    text = next((text for known, text in docstrings().items() if known == reason), "")
    return re.sub(r"\[(.+?)]\(.+?\)", r"\1", text.partition(": ")[2])
