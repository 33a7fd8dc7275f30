"""`legation run`: submits work, follows it, and cancels it."""

from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from legation.cli.common import Context, Kubeconfig, Namespace, connect, fetch, namespace_of, printable, run
from legation.errors import Failure

if TYPE_CHECKING:
    from legation.api.run import AgentRun
    from legation.kube.client import Client

app = typer.Typer(help="Run playbooks through agents, and read their output.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(help="The AgentRun's name.")]
_LOOK_SECONDS = 0.25
_MAX_PLAYBOOK = 256 * 1024


@app.command()
def logs(
    name: Name,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the run has ended.")] = False,
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Print a run's output. This needs `get` on ConfigMaps."""
    from legation.api.run import AgentRun

    async def show() -> None:
        async with await connect(kubeconfig, context) as client:
            await _show(client, await fetch(client, AgentRun, namespace, name), follow=follow)

    run(show())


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
def playbook(
    file: Annotated[Path, typer.Argument(help="The playbook. Only this one file is sent.")],
    hosts: Annotated[list[str], typer.Option(help="Addresses, separated by commas. May be repeated.")],
    secret: Annotated[str | None, typer.Option(help="The Secret with the SSH or WinRM login.")] = None,
    agent: Annotated[str | None, typer.Option(help="The AgentHost, in place of routing.")] = None,
    cloud: Annotated[str | None, typer.Option(help="The hosts' cloud, if their addresses are not enough.")] = None,
    region: Annotated[str | None, typer.Option(help="Their region.")] = None,
    network: Annotated[str | None, typer.Option(help="Their network.")] = None,
    window: Annotated[str | None, typer.Option(help="Book it into this ChangeWindow.")] = None,
    at: Annotated[datetime | None, typer.Option(formats=["%Y-%m-%dT%H:%M:%S%z"], help="Book it for this time.")] = None,
    extra_var: Annotated[
        list[str] | None,
        typer.Option(
            "--extra-vars",
            "--extra-var",
            "-e",
            help="As for Ansible: NAME=VALUE pairs, JSON, YAML or @FILE. May be repeated.",
        ),
    ] = None,
    check: Annotated[bool, typer.Option(help="Only show what would change.")] = False,
    host_key_checking: Annotated[bool, typer.Option(help="Check host keys against the Secret's known_hosts.")] = True,
    winrm: Annotated[bool, typer.Option(help="Connect by WinRM, and not by SSH.")] = False,
    timeout: Annotated[str, typer.Option(help="How long it may run.")] = "1h",
    name: Annotated[str | None, typer.Option(help="The AgentRun's name. Defaults to a new one.")] = None,
    follow: Annotated[bool, typer.Option(help="Print its output, and exit with 1 unless it succeeds.")] = True,
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Submit a playbook, follow it, and exit with its result. Interrupting this does not cancel the run."""
    import re

    from legation.api.run import AgentRun
    from legation.cli import extra_vars
    from legation.client.actions import words
    from legation.hub.resources import resource_of

    if (region or network) and not cloud:
        raise Failure("--region and --network need --cloud")
    ansible = _given(
        hosts=words(*hosts),
        playbook=_read(file),
        credentialsSecretRef=secret and {"name": secret},
        location=cloud and _given(cloud=cloud, region=region, network=network),
        **extra_vars.read(extra_var or ()),
        check=check,
        hostKeyChecking=host_key_checking,
        connection="winrm" if winrm else "ssh",
    )
    refs = _given(agentHostRef=agent and {"name": agent}, windowRef=window and {"name": window})
    spec = _given(ansible=ansible, timeout=timeout, runAt=at and at.isoformat(), **refs)
    stem = "-".join(re.findall("[a-z0-9]+", file.stem.lower()))[:40].rstrip("-") or "playbook"

    async def submit() -> AgentRun:
        async with await connect(kubeconfig, context) as client:
            metadata = {
                "namespace": namespace_of(client, namespace),
                **({"name": name} if name else {"generateName": f"{stem}-"}),
            }
            runs = resource_of(AgentRun)
            path, body = runs.path(metadata["namespace"]), runs.typed({"metadata": metadata, "spec": spec})
            # Strictly, or an older hub would drop a field that it does not know, and run without it.
            made = AgentRun.model_validate(
                await client.request("POST", path, body, query={"fieldValidation": "Strict"})
            )
            typer.echo(f"agentrun/{made.key[1]} created", err=follow)
            return await _show(client, made, follow=True) if follow else made

    if run(submit()).status.phase != "Succeeded" and follow:
        raise typer.Exit(1)


def _given(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _read(file: Path) -> str:
    try:
        with file.open(encoding="utf-8-sig") as source:
            text = source.read(_MAX_PLAYBOOK + 1)
    except OSError as error:
        raise Failure(f"cannot read {file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise Failure(f"{file} is not UTF-8 text; save it as UTF-8") from None
    if not text.strip() or len(text) > _MAX_PLAYBOOK:
        raise Failure(f"{file} is {'over 256 KiB; keep it in Git' if text.strip() else 'empty'}")
    return text


async def _show(client: "Client", subject: "AgentRun", *, follow: bool) -> "AgentRun":
    """The run is read before its output, so nothing that came before its end is missed."""
    import asyncio

    from legation.api import conditions
    from legation.api.run import ENDINGS, AgentRun
    from legation.client.run_output import OutputReader

    transcript, said, uid = OutputReader(client, subject), "", subject.metadata.uid
    while True:
        async for text in transcript.more(subject):
            typer.echo(printable(text, "\n\t"), nl=False)
        status, ready = subject.status, subject.status.condition(conditions.READY)
        if ready and status.phase != "Running" and (state := printable(f"{status.phase}: {ready.message}")) != said:
            typer.echo(said := state, err=True)
        if not follow or status.phase in ENDINGS:
            return subject
        await asyncio.sleep(_LOOK_SECONDS * (8 if status.phase == "Booked" else 1))
        if (subject := await fetch(client, AgentRun, *subject.key)).metadata.uid != uid:
            raise Failure(f"AgentRun {subject.key[1]} was deleted")
