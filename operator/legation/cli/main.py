"""The command tree."""

import gc
import sys
from typing import Annotated

import typer

from legation import __version__
from legation.cli import (
    audit,
    backup,
    change,
    commands,
    console,
    doctor,
    host,
    identity,
    operator,
    publish,
    release,
    run,
    sandbox,
    serve,
    spire,
    status,
    target,
    trust,
)
from legation.errors import Failure

app = typer.Typer(
    help="Posts agents where a hub cannot reach, keeps their identity fresh, and takes it back.",
    no_args_is_help=True,
    rich_markup_mode=None,  # or it would take the brackets of `HOST[:PORT][/PATH]` for markup
    pretty_exceptions_enable=False,  # it would print local variables, and tokens with them
)
app.command()(sandbox.demo)
app.add_typer(sandbox.app, name="sandbox")
app.command()(publish.publish)
app.command()(status.status)
app.command()(audit.audit)
app.command()(doctor.doctor)
app.command()(backup.backup)
app.command()(backup.restore)
app.command()(console.console)
app.add_typer(commands.group("rotate", "Replace agents' credentials, with no request failed."), name="rotate")
app.add_typer(commands.group("revoke", "Cut agents off at once. A host's VM is destroyed."), name="revoke")
app.add_typer(commands.group("reinstate", "Lift revocations."), name="reinstate")
app.add_typer(target.app, name="target")
app.add_typer(release.app, name="release")
app.add_typer(host.app, name="host")
app.add_typer(run.app, name="run")
app.add_typer(change.app, name="change")
app.add_typer(trust.app, name="trust")
app.add_typer(spire.app, name="spire")
app.add_typer(serve.agent, name="agent")
identity.add_options(app)
app.command()(operator.operator)
app.command()(console.console_server)


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    pass


def _prune(word: str) -> None:
    """Typer builds every command before it runs one, which slows the start."""
    groups = [group for group in app.registered_groups if group.name == word]
    commands = [one for one in app.registered_commands if one.callback and one.callback.__name__ == word]
    if groups or commands or word == "--version":
        app.registered_groups, app.registered_commands = groups, commands


def main() -> None:
    # By default, a third of the time that imports take goes to collecting, and a large input starts a full pass.
    # With more young objects than this, a pass over them holds a large fleet's operator for over 50 ms.
    gc.set_threshold(3500, 5, 900)
    # Beside a busy thread, such as a scrape's, the event loop waits this long after each read and write.
    sys.setswitchinterval(0.0002)
    _prune("".join(sys.argv[1:2]))
    try:
        app(prog_name="legation")
    except* Failure as failures:
        error: BaseException = failures
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        typer.echo(f"error: {error}", err=True)
        sys.exit(1)
    finally:
        gc.freeze()  # or the exit would spend a sixth of a command's time on collecting modules
