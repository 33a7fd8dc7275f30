"""`legation change`: shows and decides proposals, and makes, seals and checks the logins that carry them out."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from legation.cli.common import Context, Kubeconfig, Namespace, connect, fetch, print_manifests, printable, run
from legation.errors import Failure
from legation.reasons import Reason

if TYPE_CHECKING:
    from legation.api.change import ClusterChange
    from legation.api.login import Login

app = typer.Typer(help="Approve changes to clusters, and set up their logins.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(help="The ClusterChange's name.")]
TargetName = Annotated[str, typer.Argument(help="The Target's name.")]
Namespaces = Annotated[list[str], typer.Option(help="The namespaces, separated by commas. May be repeated.")]
_PATIENCE = 30


@app.command()
def show(name: Name, namespace: Namespace = None, kubeconfig: Kubeconfig = None, context: Context = None) -> None:
    """Show why a change was proposed, what it would do, and what became of it."""
    _print(run(_look_up(name, namespace, kubeconfig, context)))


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


@app.command()
def login(
    namespaces: Namespaces,
    read_only: Annotated[bool, typer.Option("--read-only", help="For previews.")] = False,
    restart_and_scale_only: Annotated[
        bool, typer.Option("--restart-and-scale-only", help="For those two steps.")
    ] = False,
    name: Annotated[str | None, typer.Option(help="The objects' name. Defaults to one for each kind of login.")] = None,
    account_namespace: Annotated[str, typer.Option(help="The namespace for its ServiceAccount.")] = "legation-changes",
    print_kubeconfig: Annotated[
        bool, typer.Option("--print-kubeconfig", help="Once those objects are applied, print the login instead.")
    ] = False,
    server: Annotated[str | None, typer.Option(help="The cluster's address for the login, if not your own.")] = None,
    kubeconfig: Annotated[Path | None, typer.Option(help="The target cluster's kubeconfig.")] = None,
    context: Context = None,
) -> None:
    """Print the objects that give a login just the rights it needs. Apply them on the target cluster."""
    import re

    from legation.api.base import LABEL
    from legation.changes import rights

    if read_only and restart_and_scale_only:
        raise Failure("give --read-only or --restart-and-scale-only, and not both")
    purpose: rights.Purpose = "reader" if read_only else "restarter" if restart_and_scale_only else "changer"
    listed, name = _split(namespaces), name or f"legation-{purpose}"
    if wrong := [
        text for text in (*listed, name, account_namespace) if not re.fullmatch(LABEL, text) or len(text) > 63
    ]:
        raise Failure(f"{wrong[0]!r} is not a valid name")
    if account_namespace in listed:
        raise Failure("--account-namespace must be outside --namespaces, or a change could read the login's token")
    if print_kubeconfig:
        typer.echo(run(_built((account_namespace, name), server, kubeconfig, context)).kubeconfig())
    else:
        print_manifests(rights.manifests(purpose, name, account_namespace, listed))


async def _built(key: tuple[str, str], server: str | None, kubeconfig: Path | None, context: str | None) -> "Login":
    import asyncio

    from legation.api.login import Login
    from legation.kube import resources, secrets

    async with await connect(kubeconfig, context) as client:
        detours = [name for name in client.config.cluster.fields_in_use() if name in ("proxy-url", "tls-server-name")]
        if detours and not server:
            raise Failure(f"a login cannot have your kubeconfig's {detours[0]}; give the cluster's own --server")
        for _ in range(_PATIENCE * 4):
            if (secret := await client.get(resources.SECRETS, key)) is None:
                raise Failure(
                    f"{client.server} has no Secret {'/'.join(key)}; apply what this prints without that flag"
                )
            if "token" in (data := secrets.decode(secret)):
                made = Login(server or client.server, data["ca.crt"].decode(), data["token"].decode())
                return Login.read(made.kubeconfig(), "The login")
            await asyncio.sleep(0.25)
    raise Failure(f"the cluster has not put a token in Secret {'/'.join(key)}")


@app.command()
def seal(
    target: TargetName,
    file: Annotated[typer.FileBinaryRead, typer.Argument(help="The login, or - for standard input.")],
    agent: Annotated[str, typer.Option(help="The self-hosted AgentHost that is to keep it.")],
    key: Annotated[str, typer.Option(help="Needed: what `legation agent changes-key` prints on that machine.")] = "",
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Print a login sealed to one agent and one Target, for `changes.runner.sealedLogin`. The hub cannot read it."""
    from legation.api.host import AgentHost
    from legation.api.login import Login
    from legation.protocol import changes, sealing

    if not (key := key.strip()):
        raise Failure(
            "--key is needed, since a key from the hub could be the hub's own; "
            "give what `docker exec legation-agent legation agent changes-key` prints on the agent's machine"
        )
    content = Login.read(file.read(1 << 20), "The file").kubeconfig()

    async def look_up() -> AgentHost:
        async with await connect(kubeconfig, context) as client:
            return await fetch(client, AgentHost, namespace, agent)

    if (host := run(look_up())).class_key is not None:
        raise Failure(f"AgentHost {agent} is built by the hub; only a self-hosted agent keeps a login")
    typer.echo(sealing.seal(content, key, changes.login_purpose(host.agent_id, (host.key[0], target))))
    if host.status.changes_key not in (None, key.lower()):
        typer.echo(f"warning: the hub shows another key for {agent}; check that --key is from that machine", err=True)


@app.command()
def check(
    target: Annotated[str | None, typer.Argument(help="The Target whose saved logins to check.")] = None,
    file: Annotated[typer.FileBinaryRead | None, typer.Option("--login", help="Or a login in a file.")] = None,
    namespaces: Annotated[list[str] | None, typer.Option(help="For --login, where it is meant to act.")] = None,
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Ask the cluster what a login can do, and warn of whatever is too much."""
    from legation.api import conditions
    from legation.api.login import KEY, Login
    from legation.api.target import Target
    from legation.changes import rights
    from legation.kube import resources, secrets
    from legation.kube.remote import Remote

    if (target is None) == (file is None) or (file is None) != (not namespaces):
        raise Failure("name a Target, or give --login and --namespaces")

    async def describe(title: str, found: Login, listed: list[str]) -> None:
        typer.secho(f"{title}, for {found.server}", bold=True)
        async with Remote(found.server, found.ca, found.token) as cluster:
            for place in listed:
                for verb, kinds in (await rights.abilities(cluster, place)).items():
                    typer.echo(f"  {place}: {verb} {', '.join(kinds) or 'nothing'}")
            async for excess in rights.excesses(cluster, listed):
                typer.secho(f"  WARNING: {printable(excess)}", fg="yellow")

    async def each() -> None:
        if file is not None:
            await describe("The login", Login.read(file.read(1 << 20), "The file"), _split(namespaces or []))
            return
        async with await connect(kubeconfig, context) as client:
            subject = await fetch(client, Target, namespace, target or "")
            shown = subject.status.condition(conditions.CHANGES_READY)
            if shown is not None and shown.reason == Reason.CHANGES_OFF:
                raise Failure(f"a saved login is not used now. {shown.message}")
            setup = subject.changes_in_force(installation=True)
            for title, ref in (
                ("The read-only login", setup.read_login_secret_ref),
                ("The changes login", setup.login_secret_ref),
            ):
                if ref is not None:
                    data = secrets.decode(await client.get(resources.SECRETS, (subject.key[0], ref.name)) or {})
                    await describe(title, Login.read(data.get(KEY), f"Secret {ref.name}"), list(setup.namespaces))

    run(each())


def _split(given: list[str]) -> list[str]:
    from legation.client.actions import words

    if not (names := words(*given)):
        raise Failure("--namespaces names none")
    return names
