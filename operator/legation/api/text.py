"""Text for people: what others wrote, made harmless, and objects as YAML."""

import re
from collections.abc import Iterable
from typing import Any

# What Python calls printable though it shows as nothing: Unicode's default ignorables, and the blank Braille pattern.
_BLANK = re.compile("[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]")


def printable(text: str, also: str = "") -> str:
    """With an escape for each character that cannot be seen, other than a space and those in `also`."""
    shown = "".join(one if one.isprintable() or one in also else ascii(one)[1:-1] for one in text)
    return _BLANK.sub(lambda blank: ascii(blank[0])[1:-1], shown)


def manifests(objects: Iterable[dict[str, Any]]) -> str:
    import yaml

    class Dumper(yaml.SafeDumper):
        def ignore_aliases(self, data: Any) -> bool:
            return True

    # Kubernetes reads more plain words as numbers or booleans than PyYAML does, such as `1e3` and `y`.
    Dumper.add_implicit_resolver(
        "tag:yaml.org,2002:float", re.compile(r"^([-+]?[0-9][0-9_]*e[-+]?[0-9]+|0o?[0-9]+|[yYnN])$"), None
    )
    return yaml.dump_all(objects, Dumper=Dumper, sort_keys=False)
