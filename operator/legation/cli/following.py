"""Prints a run's output and its phases as they come."""

from typing import TYPE_CHECKING, Annotated

import typer

from legation.cli.common import fetch, printable
from legation.errors import Failure

if TYPE_CHECKING:
    from legation.api.run import AgentRun
    from legation.api.run_schedule import AgentRunSchedule
    from legation.kube.client import Client

Follow = Annotated[bool, typer.Option(help="Print its output, and exit with 1 unless it succeeds.")]
_LOOK_SECONDS = 0.25


def warn(warning: str) -> None:
    typer.echo(f"warning: {printable(warning)}", err=True)


async def announce(client: "Client", made: "AgentRun | AgentRunSchedule", *, follow: bool) -> "AgentRun | None":
    """Returns the run as it ended, if it was followed."""
    from legation.api.run import AgentRun

    follow = follow and isinstance(made, AgentRun)
    typer.echo(f"{type(made).__name__.lower()}/{made.key[1]} created", err=follow)
    return await show(client, made, follow=True) if follow and isinstance(made, AgentRun) else None


async def show(client: "Client", subject: "AgentRun", *, follow: bool, seen: int = 0) -> "AgentRun":
    """The run is read before its output, so nothing that came before its end is missed. It skips `seen` characters."""
    import asyncio

    from legation.api import conditions
    from legation.api.run import ENDINGS, AgentRun
    from legation.client.run_output import OutputReader

    transcript, said, uid = OutputReader(client, subject), "", subject.metadata.uid
    while True:
        async for text in transcript.more(subject):
            typer.echo(printable(text[seen:], "\n\t"), nl=False)
            seen = max(seen - len(text), 0)
        status, ready = subject.status, subject.status.condition(conditions.READY)
        if ready and status.phase != "Running" and (state := printable(f"{status.phase}: {ready.message}")) != said:
            typer.echo(said := state, err=True)
        if not follow or status.phase in ENDINGS:
            return subject
        await asyncio.sleep(_LOOK_SECONDS * (8 if status.phase in ("Booked", "AwaitingApproval") else 1))
        if (subject := await fetch(client, AgentRun, *subject.key)).metadata.uid != uid:
            raise Failure(f"AgentRun {subject.key[1]} was deleted")
