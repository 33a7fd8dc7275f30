"""`legation change`: shows and decides proposals."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from legation.cli import change_logins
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
from legation.errors import Failure

if TYPE_CHECKING:
    from legation.api.change import ClusterChange

app = typer.Typer(help="Approve changes to clusters, and set up their logins.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(help="The ClusterChange's name.")]


@app.command()
def show(
    name: Name,
    output: Output = Format.TABLE,
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show why a change was proposed, what it would do, and what became of it."""
    change = run(_look_up(name, namespace, kubeconfig, context))
    if output is Format.TABLE:
        _print(change)
    else:
        print_document(change.wire(), output)


@app.command()
def approve(
    name: Name,
    preview: Annotated[str | None, typer.Option(help="The preview that `show` named. Without it, this asks.")] = None,
    wait: Annotated[bool, typer.Option(help="Wait for the outcome, and exit with 1 unless it is applied.")] = True,
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Approve a change, under your own name. This needs the verb `approve`, and cannot be undone."""
    from legation.api import keys

    change = run(_look_up(name, namespace, kubeconfig, context))
    if preview is None:
        _print(change)
        if change.status.preview_digest is None:
            raise Failure(f"ClusterChange {name} has no preview to approve")
        typer.confirm("\nApprove exactly this?", abort=True, err=True)
    elif preview != change.status.preview_digest:
        raise Failure(f"that is not the preview of ClusterChange {name}; see `legation change show` again")
    change = run(_decide(keys.APPROVED_BY, change, kubeconfig, context, wait=wait))
    _print(change, diffs=False)
    if wait and change.status.phase != "Applied":
        raise typer.Exit(1)


@app.command()
def reject(name: Name, namespace: Namespace = None, kubeconfig: Kubeconfig = None, context: Context = None) -> None:
    """Reject a change, under your own name. This needs the verb `approve`, and cannot be undone."""
    from legation.api import keys

    change = run(_look_up(name, namespace, kubeconfig, context))
    run(_decide(keys.REJECTED_BY, change, kubeconfig, context, wait=False))
    typer.echo("Rejected.", err=True)


async def _look_up(name: str, namespace: str | None, kubeconfig: Path | None, context: str | None) -> "ClusterChange":
    from legation.api.change import ClusterChange

    async with await connect(kubeconfig, context) as client:
        return await fetch(client, ClusterChange, namespace, name)


async def _decide(
    annotation: str, change: "ClusterChange", kubeconfig: Path | None, context: str | None, *, wait: bool
) -> "ClusterChange":
    import asyncio

    from legation.api.change import ENDINGS, ClusterChange
    from legation.client.commands import decide

    async with await connect(kubeconfig, context) as client:
        change = await decide(client, change, annotation)
        while wait and change.status.phase not in ENDINGS:
            await asyncio.sleep(0.25)
            change = await fetch(client, ClusterChange, *change.key)
        return change


def _print(change: "ClusterChange", *, diffs: bool = True) -> None:
    """All of it is the proposer's text or the cluster's, so none may move the cursor or pose as one of our lines."""
    from legation.api import conditions, times

    status, ready = change.status, change.status.condition(conditions.READY)
    when = f" at {times.stamp(status.decided_at)}" if status.decided_at else ""
    lines = {
        "Target": change.spec.target_ref.name,
        "Reason": change.spec.reason,
        "Proposed": f"by {status.proposed_by} at {times.stamp(status.proposed_at)}" if status.proposed_at else "",
        "Approved": f"by {status.approved_by}{when}" if status.approved_by else "",
        "Rejected": f"by {status.rejected_by}{when}" if status.rejected_by else "",
        "Preview": status.preview_digest or "",
        "Expires": times.stamp(status.expires_at) if status.expires_at else "",
        "Phase": f"{status.phase}. {ready.message}" if ready else "",
    }
    typer.echo("\n".join(f"{label + ':':<10}{printable(text)}" for label, text in lines.items() if text))
    for number, step in enumerate(change.spec.steps):
        result = f": {status.steps[number].state} {status.steps[number].message}" if number < len(status.steps) else ""
        typer.secho("\n" + printable(f"{number + 1}. {step.subject}{result}".rstrip()), bold=True)
        for preview in status.preview[number : number + 1] if diffs else ():
            for warning in preview.notices:
                typer.secho(f"   WARNING: {printable(warning)}", fg="yellow")
            for line in preview.diff.split("\n")[2:-1]:
                typer.secho(f"   {printable(line)}", fg={"+": "green", "-": "red"}.get(line[:1]))


for _command in (change_logins.login, change_logins.seal, change_logins.check):
    app.command()(_command)
