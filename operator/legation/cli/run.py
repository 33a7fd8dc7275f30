"""`legation run`: submits work, follows it, decides it, retries it and cancels it."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from legation.cli import following
from legation.cli.common import (
    Context,
    Format,
    Kubeconfig,
    Namespace,
    Output,
    connect,
    fetch,
    print_document,
    printable,
    run,
)
from legation.cli.following import Follow
from legation.cli.playbook import playbook
from legation.errors import Failure

if TYPE_CHECKING:
    from legation.api.run import AgentRun
    from legation.client.runs import Preview

app = typer.Typer(help="Run playbooks through agents, approve them, and read their output.", no_args_is_help=True)
app.command()(playbook)

Name = Annotated[str, typer.Argument(help="The AgentRun's name.")]


@app.command()
def logs(
    name: Name,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the run has ended.")] = False,
    output: Output = Format.TABLE,
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Print a run's output. This needs `get` on ConfigMaps."""
    from legation.api.run import AgentRun
    from legation.client.run_output import OutputReader

    if follow and output is not Format.TABLE:
        raise Failure(f"--follow cannot go with -o {output}, which prints one document")

    async def read() -> None:
        async with await connect(kubeconfig, context) as client:
            subject = await fetch(client, AgentRun, namespace, name)
            if output is Format.TABLE:
                await following.show(client, subject, follow=follow)
                return
            text = "".join([chunk async for chunk in OutputReader(client, subject).more(subject)])
            print_document({"phase": subject.status.phase, "output": text}, output)

    run(read())


@app.command()
def cancel(name: Name, namespace: Namespace = None, kubeconfig: Kubeconfig = None, context: Context = None) -> None:
    """Cancel a run, whether it waits or is running."""
    from legation.api.run import AgentRun
    from legation.client import actions

    async def annotate() -> None:
        async with await connect(kubeconfig, context) as client:
            await actions.cancel(client, await fetch(client, AgentRun, namespace, name))

    run(annotate())


@app.command()
def retry(
    name: Name,
    failed: Annotated[bool, typer.Option("--failed", help="Only the hosts that failed or were not reached.")] = False,
    now: Annotated[bool, typer.Option("--now", help="Do not wait for its window.")] = False,
    follow: Follow = True,
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Make a new run like one that has ended, at the same commit."""
    from legation.api.run import AgentRun
    from legation.client import runs

    async def submit() -> AgentRun | None:
        async with await connect(kubeconfig, context) as client:
            first = await fetch(client, AgentRun, namespace, name)
            made = await runs.retry(client, first, following.warn, only_failed=failed, now=now)
            return await following.announce(client, made, follow=follow)

    if (ended := run(submit())) and ended.status.phase != "Succeeded":
        raise typer.Exit(1)


@app.command()
def show(
    name: Name,
    save: Annotated[Path | None, typer.Option(help="Write the project that was sent with it to this tar.gz.")] = None,
    output: Output = Format.TABLE,
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show what a run would do and who has decided it, or how it ended."""
    subject, shown = run(_look_up(name, namespace, kubeconfig, context))
    if output is Format.TABLE:
        _print(subject, shown)
    else:
        print_document(subject.wire() | {"files": shown.files, "output": shown.output}, output)
    if save is not None:
        if not shown.archive:
            raise Failure("only a run that awaits approval, and was sent with a project, has one to save")
        try:
            save.write_bytes(shown.archive)
        except OSError as error:
            raise Failure(f"cannot write {save}: {error.strerror}") from None


@app.command()
def approve(
    name: Name,
    preview: Annotated[str | None, typer.Option(help="The preview that `show` named. Without it, this asks.")] = None,
    follow: Annotated[
        bool, typer.Option(help="Unless it is booked for later, print its output and its result.")
    ] = True,
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Approve a run, under your own name. This needs the verb `approve`, and cannot be undone."""
    from legation.api import keys, times
    from legation.client.commands import decide

    subject, shown = run(_look_up(name, namespace, kubeconfig, context))
    if subject.status.phase != "AwaitingApproval":
        raise Failure(f"AgentRun {name} is {subject.status.phase or 'new'}, and awaits no approval now")
    if preview is None:
        _print(subject, shown)
        typer.confirm("\nApprove exactly this?", abort=True, err=True)
    elif preview != subject.status.preview_digest:
        raise Failure(f"that is not the preview of AgentRun {name}; see `legation run show` again")

    async def annotate() -> "AgentRun | None":
        async with await connect(kubeconfig, context) as client:
            approved = await decide(client, subject, keys.APPROVED_BY)
            typer.echo("Approved.", err=True)
            if not follow or (approved.status.not_before or times.now()) > times.now():
                return None
            unsaid = approved.model_copy(update={"status": approved.status.model_copy(update={"conditions": ()})})
            return await following.show(client, unsaid, follow=True, seen=len(shown.output))

    if (ended := run(annotate())) and ended.status.phase != "Succeeded":
        raise typer.Exit(1)


@app.command()
def reject(name: Name, namespace: Namespace = None, kubeconfig: Kubeconfig = None, context: Context = None) -> None:
    """Reject a run, under your own name. This needs the verb `approve`, and cannot be undone."""
    from legation.api import keys
    from legation.api.run import AgentRun
    from legation.client.commands import decide

    async def annotate() -> None:
        async with await connect(kubeconfig, context) as client:
            await decide(client, await fetch(client, AgentRun, namespace, name), keys.REJECTED_BY)

    run(annotate())
    typer.echo("Rejected.", err=True)


async def _look_up(
    name: str, namespace: str | None, kubeconfig: Path | None, context: str | None
) -> tuple["AgentRun", "Preview"]:
    from legation.api.run import AgentRun
    from legation.client import runs

    async with await connect(kubeconfig, context) as client:
        subject = await fetch(client, AgentRun, namespace, name)
        return subject, await runs.preview(client, subject)


def _print(subject: "AgentRun", shown: "Preview") -> None:
    """All of it is the proposer's text or a host's, so none may move the cursor or pose as one of our lines."""
    from legation.api import conditions, times
    from legation.client.runs import spec_text

    def section(title: str, text: str) -> None:
        typer.secho(f"\n{printable(title)}", bold=True)
        typer.echo("\n".join(f"   {printable(line, chr(9))}".rstrip() for line in text.rstrip("\n").split("\n")))

    status, ready = subject.status, subject.status.condition(conditions.READY)
    is_open = status.phase == "AwaitingApproval"
    section("Spec", spec_text(subject))
    for name, text in shown.files.items():
        section(f"File {name}", text)
    if is_open and shown.output:
        section("Output so far", shown.output)
    if status.failures:
        section("Failures", "\n".join(f"{one.host}: task '{one.task}': {one.message}" for one in status.failures))
    when = f" at {times.stamp(status.decided_at)}" if status.decided_at else ""
    lines = {
        "Commit": status.commit,
        "Executor": status.executor,
        "Proposed": status.proposed_by and f"by {status.proposed_by}",
        "Approved": status.approved_by and f"by {status.approved_by}{when}",
        "Rejected": status.rejected_by and f"by {status.rejected_by}{when}",
        "Preview": status.preview_digest,
        "Expires": times.stamp(status.not_after) if is_open and status.not_after else None,
        "Phase": f"{status.phase}. {ready.message}" if ready else None,
    }
    typer.echo("\n" + "\n".join(f"{label + ':':<10}{printable(text)}" for label, text in lines.items() if text))
