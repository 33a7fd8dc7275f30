"""What holds for every command."""

import re

import pytest
import typer
from typer.testing import CliRunner

from legation.cli.main import app

# These act, serve, or print one thing in a form of its own: a script, a key, an ID, an address or kubectl's.
SHOW_NOTHING = """
    demo, backup, restore, console, console-server, operator, sandbox *, rotate *, revoke *, reinstate *, host *,
    release approve, release rollback, release suspend, release resume,
    run playbook, run cancel, run retry, run approve, run reject, change approve, change reject, change seal,
    spire ban, spire evict, spire create-entry, spire delete-entry, spire keeper,
    target get, target describe, target logs, target events,
    agent cluster, agent host, agent updater, agent once, agent changes-key
"""


def walk(command, path=()):
    yield " ".join(path), command
    for name, child in getattr(command, "commands", {}).items():
        yield from walk(child, (*path, name))


ROOT = typer.main.get_command(app)
COMMANDS = dict(walk(ROOT))


@pytest.mark.parametrize("path", COMMANDS)
def test_help_is_printed(path, capsys):
    assert ROOT.main([*path.split(), "--help"], "legation", standalone_mode=False) == 0
    assert f"Usage: legation {path}".strip() in capsys.readouterr().out


def test_help_keeps_its_brackets():
    assert "HOST[:PORT][/PATH]" in CliRunner().invoke(app, ["publish", "--help"]).output


def test_every_command_that_shows_something_takes_json_and_yaml(capsys):
    def formats(path):
        ROOT.main([*path.split(), "--help"], "legation", standalone_mode=False)
        return set(re.split(r"\W", "".join(re.findall(r"-o, --output (\S+)", capsys.readouterr().out))))

    leaves = [path for path, command in COMMANDS.items() if not hasattr(command, "commands")]
    excused = {part.strip() for part in SHOW_NOTHING.split(",")}
    showing = [path for path in leaves if not {path, f"{path.split()[0]} *"} & excused]
    assert [path for path in showing if not {"json", "yaml"} <= formats(path)] == [] and len(showing) > 15
