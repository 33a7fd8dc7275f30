"""`legation change login|seal|check`: makes, seals and checks the logins that carry changes out."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from legation.cli.common import (
    Context,
    Format,
    Kubeconfig,
    ManifestFormat,
    ManifestOutput,
    Namespace,
    Output,
    connect,
    fetch,
    print_items,
    print_manifests,
    print_yaml,
    printable,
    run,
)
from legation.errors import Failure
from legation.reasons import Reason

if TYPE_CHECKING:
    from legation.api.login import Login

TargetName = Annotated[str, typer.Argument(help="The Target's name.")]
Namespaces = Annotated[list[str], typer.Option(help="The namespaces, separated by commas. May be repeated.")]
_PATIENCE = 30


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
    output: ManifestOutput = ManifestFormat.YAML,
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
        print_yaml(run(_built((account_namespace, name), server, kubeconfig, context)).kubeconfig().decode(), output)
    else:
        print_manifests(rights.manifests(purpose, name, account_namespace, listed), output)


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


def check(
    target: Annotated[str | None, typer.Argument(help="The Target whose saved logins to check.")] = None,
    file: Annotated[typer.FileBinaryRead | None, typer.Option("--login", help="Or a login in a file.")] = None,
    namespaces: Annotated[list[str] | None, typer.Option(help="For --login, where it is meant to act.")] = None,
    output: Output = Format.TABLE,
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Ask the cluster what a login can do, and warn of whatever is too much."""
    from legation.api import conditions
    from legation.api.login import KEY, Login
    from legation.api.target import Target
    from legation.kube import resources, secrets

    if (target is None) == (file is None) or (file is None) != (not namespaces):
        raise Failure("name a Target, or give --login and --namespaces")

    async def examine() -> list[dict[str, Any]]:
        if file is not None:
            found = Login.read(file.read(1 << 20), "The file")
            return [await _examined("The login", found, _split(namespaces or []), "make another")]
        async with await connect(kubeconfig, context) as client:
            subject = await fetch(client, Target, namespace, target or "")
            shown = subject.status.condition(conditions.CHANGES_READY)
            if shown is not None and shown.reason == Reason.CHANGES_OFF:
                raise Failure(f"a saved login is not used now. {shown.message}")
            setup, items = subject.changes_in_force(installation=True), []
            if setup.cluster_agent is not None:
                raise Failure(f"Target {target} has no login to check, since its own agent carries changes out")
            for title, ref in (
                ("The read-only login", setup.read_login_secret_ref),
                ("The changes login", setup.login_secret_ref),
            ):
                if ref is not None:
                    data = secrets.decode(await client.get(resources.SECRETS, (subject.key[0], ref.name)) or {})
                    found, remedy = (
                        Login.read(data.get(KEY), f"Secret {ref.name}"),
                        f"put a new one in Secret {ref.name}",
                    )
                    items.append(await _examined(title, found, list(setup.namespaces), remedy))
            return items

    items = run(examine())
    if output is not Format.TABLE:
        print_items(items, output, {})
    for item in items if output is Format.TABLE else ():
        typer.secho(f"{item['login']}, for {item['server']}", bold=True)
        for place, verbs in item["abilities"].items():
            typer.echo("\n".join(f"  {place}: {verb} {', '.join(kinds) or 'nothing'}" for verb, kinds in verbs.items()))
        for excess in item["warnings"]:
            typer.secho(f"  WARNING: {printable(excess)}", fg="yellow")
    if errors := [printable(item["error"]) for item in items if item["error"]]:
        raise Failure(" ".join(errors))


async def _examined(title: str, login: "Login", namespaces: list[str], remedy: str) -> dict[str, Any]:
    """One login that is refused does not keep the other from being checked."""
    from legation.changes import rights
    from legation.kube.client import ApiError
    from legation.kube.remote import Remote

    found: dict[str, Any] = {"login": title, "server": login.server, "abilities": {}, "warnings": [], "error": None}
    try:
        async with Remote(login.server, login.ca, login.token) as cluster:
            found["abilities"] = {place: await rights.abilities(cluster, place) for place in namespaces}
            found["warnings"] = [excess async for excess in rights.excesses(cluster, namespaces)]
    except ApiError as error:
        refused = f"is refused by {login.server}; {remedy}, from `legation change login --print-kubeconfig`"
        found["error"] = f"{title} {refused if error.status == 401 else f'cannot be checked: {error}'}."
    return found


def _split(given: list[str]) -> list[str]:
    from legation.client.actions import words

    if not (names := words(*given)):
        raise Failure("--namespaces names none")
    return names
