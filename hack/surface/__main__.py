"""`python -m hack.surface check|record|show [TREE]`. TREE is a copy of the repository, and by default this one."""

import argparse
import json
import sys
from pathlib import Path

import yaml

from hack.surface import Surface, compare, files

RELEASED = Path(__file__).with_name("released.json")
LISTED = Path(__file__).with_name("changes.yaml")


def extract(tree: Path) -> Surface:
    sys.path.insert(0, str(tree / "operator"))
    import legation
    from hack.surface import code

    if not Path(legation.__file__).is_relative_to(tree):
        sys.exit(f"{tree} has no operator/legation")
    return dict(sorted(dict([*files.items(tree), *code.items()]).items()))


def as_text(surface: Surface) -> str:
    """An item to a line, so that a release's diff reads as a list of what it added."""
    lines = (f"{json.dumps(name)}: {json.dumps(facts, sort_keys=True)}" for name, facts in surface.items())
    return "{\n" + ",\n".join(lines) + "\n}\n"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m hack.surface")
    parser.add_argument("action", choices=("check", "record", "show"))
    parser.add_argument("tree", nargs="?", type=Path, default=Path(__file__).parents[2])
    arguments = parser.parse_args()
    tree = arguments.tree.resolve()
    text = as_text(extract(tree))
    if arguments.action == "show":
        sys.stdout.write(text)
    elif arguments.action == "record":
        RELEASED.write_text(text)
        LISTED.write_text("".join(line for line in LISTED.read_text().splitlines(True) if not line.startswith(" ")))
    else:
        found = compare.changes(json.loads(RELEASED.read_bytes()), json.loads(text))
        listed, changelog = yaml.safe_load(LISTED.read_bytes()), (tree / "CHANGELOG.md").read_text()
        if problems := list(compare.problems(found, listed, changelog)):
            sys.exit(
                "\n".join([*problems, f"The public surface may only grow. See {LISTED.name} and docs/stability.md."])
            )


if __name__ == "__main__":
    main()
