"""`legation backup` and `legation restore`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from legation.cli.common import Context, Kubeconfig, connect, printable, run
from legation.errors import Failure

if TYPE_CHECKING:
    from legation.doctor.install import Operator
    from legation.kube.client import Client

OperatorNamespace = Annotated[str, typer.Option(help="Where the operator is. By default it is searched for.")]


def backup(
    file: Annotated[Path, typer.Option("--file", "-f", help="Where to write it, or - for standard output.")],
    operator_namespace: OperatorNamespace = "",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Save all that an empty hub needs to take this one's place. The file holds keys and logins, so encrypt it."""
    from legation.agent import files
    from legation.api.base import Json
    from legation.client import backup

    async def collect() -> list[Json]:
        async with await connect(kubeconfig, context) as client:
            operator = await _operator(client, operator_namespace)
            objects = await backup.collect(client, operator.namespace)
            await backup.check_installation(client, objects, operator.namespace, operator.release)
            return objects

    text = backup.dumps(objects := run(collect()))
    if file == Path("-"):
        typer.echo(text, nl=False)
    elif file.exists() and not file.is_file():
        raise Failure(f"{file} is not a regular file; for a pipe, give --file -")
    else:
        files.write(file, text)
    typer.echo(f"Saved {len(objects)} objects.", err=True)


def restore(
    file: Annotated[typer.FileBinaryRead, typer.Option("--file", "-f", help="The backup, or - for standard input.")],
    operator_namespace: OperatorNamespace = "",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Create a backup's objects on a hub that is on hold. Nothing is overwritten, so it may be run again."""
    from collections import Counter

    from legation.client import backup

    objects = backup.loads(file.read())

    async def create() -> tuple[Counter[str], list[str]]:
        async with await connect(kubeconfig, context) as client:
            if not (operator := await _operator(client, operator_namespace)).flag("hold"):
                raise Failure("the operator would act on a half-restored hub; install it with --set hold=true")
            await backup.check_installation(client, objects, operator.namespace, operator.release)
            return await backup.create_all(client, objects)

    counts, refusals = run(create())
    for refusal in refusals:
        typer.echo(printable(refusal), err=True)
    typer.echo(f"Created {counts['created']} objects; {counts['there']} were there already.", err=True)
    if refusals:
        raise Failure(f"{len(refusals)} were refused; fix the cause and run this again, before you end the hold")
    typer.echo("Before you end the hold, revoke again every agent that was revoked after the backup.", err=True)


async def _operator(client: "Client", namespace: str) -> "Operator":
    from legation.doctor.install import Install

    found = await Install(client, namespace="", operator_namespace=namespace).operators
    if len(found) != 1:
        remedy = "name its namespace with --operator-namespace" if found else "install the chart, or check --context"
        raise Failure(f"this cluster has {len(found) or 'no'} Deployments of the operator; {remedy}")
    return found[0]
