"""`legation spire`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from legation.cli.common import Context, Format, Kubeconfig, Output, connect, print_document, print_items, run
from legation.cli.serve import POD_ACCOUNT, AccountDir, serve
from legation.errors import Failure

if TYPE_CHECKING:
    from legation.protocol.spire_admin import AdminAction

app = typer.Typer(help="Look into the SPIRE server, through the gateway.", no_args_is_help=True)

_REFUSED = "ClusterUnscreened"

Via = Annotated[str | None, typer.Option(help="Another https:// way to the gateway, such as a forwarded port.")]
AgentId = Annotated[str, typer.Argument(help="The agent's SPIFFE ID, as `legation spire agents` shows it.")]


def _ask(
    topic: "AdminAction", kubeconfig: Path | None, context: str | None, via: str | None, **question: Any
) -> list[dict[str, Any]]:
    from legation.cli import spire_client
    from legation.protocol.spire_admin import AdminRequest

    async def pages() -> list[dict[str, Any]]:
        async with await connect(kubeconfig, context) as client:
            # Unchecked here, so that the gateway's word on a value that is too long is the only one.
            return [
                page async for page in spire_client.ask(client, topic, AdminRequest.model_construct(**question), via)
            ]

    return run(pages())


@app.command()
def agents(
    output: Output = Format.TABLE, kubeconfig: Kubeconfig = None, context: Context = None, via: Via = None
) -> None:
    """List the attested nodes."""
    items = [item for page in _ask("agents", kubeconfig, context, via) for item in page["items"]]
    print_items(items, output, {"ID": "id", "ATTESTOR": "attestor", "EXPIRES": "expiresAt", "BANNED": "banned"})


@app.command()
def entries(
    output: Output = Format.TABLE, kubeconfig: Kubeconfig = None, context: Context = None, via: Via = None
) -> None:
    """List the registration entries."""
    items = [item for page in _ask("entries", kubeconfig, context, via) for item in page["items"]]
    columns = {"SPIFFE-ID": "spiffeID", "PARENT": "parent", "SELECTORS": "selectors", "ENTRY": "id"}
    print_items(sorted(items, key=lambda item: item["spiffeID"]), output, columns)


@app.command()
def bundle(
    output: Output = Format.TABLE, kubeconfig: Kubeconfig = None, context: Context = None, via: Via = None
) -> None:
    """Print the trust domain's certificates, as PEM."""
    certificates = _ask("bundle", kubeconfig, context, via)[0]["certificates"]
    if output is Format.TABLE:
        typer.echo(certificates, nl=False)
    else:
        print_document({"certificates": certificates}, output)


@app.command()
def ban(agent: AgentId, kubeconfig: Kubeconfig = None, context: Context = None, via: Via = None) -> None:
    """Stop a node from renewing its identity and from attesting again."""
    _ask("ban", kubeconfig, context, via, id=agent)
    typer.echo("Banned. What it has been issued stays valid until it expires.", err=True)


@app.command()
def evict(agent: AgentId, kubeconfig: Kubeconfig = None, context: Context = None, via: Via = None) -> None:
    """Forget a node. This lifts a ban, and a cloud VM or a cluster's node that still runs can attest afresh."""
    _ask("evict", kubeconfig, context, via, id=agent)
    typer.echo("Evicted.", err=True)


@app.command()
def create_entry(
    spiffe_id: Annotated[str, typer.Argument(help="The ID to give, whole or as /PATH.")],
    parent: Annotated[str, typer.Option(help="The ID of the node or alias, likewise.")],
    selector: Annotated[list[str], typer.Option(help="TYPE:VALUE, such as k8s:ns:shop. May be repeated.")],
    x509_ttl: Annotated[str, typer.Option(help="The life of an X.509-SVID.")] = "1h",
    jwt_ttl: Annotated[str, typer.Option(help="The life of a JWT-SVID.")] = "5m",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    via: Via = None,
) -> None:
    """Make an entry by hand, outside the IDs that Legation manages, and print the entry's own ID."""
    from legation.api.times import duration_setting

    lifetimes = {
        name: int(duration_setting(f"--{name.replace('_', '-')}", text, "1m", "24h").total_seconds())
        for name, text in (("x509_ttl", x509_ttl), ("jwt_ttl", jwt_ttl))
    }
    fields = {"id": spiffe_id, "parent": parent, "selectors": tuple(selector), **lifetimes}
    typer.echo(_ask("create-entry", kubeconfig, context, via, **fields)[0]["id"])


@app.command()
def delete_entry(
    entry: Annotated[str, typer.Argument(help="The entry's own ID, from `legation spire entries`.")],
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    via: Via = None,
) -> None:
    """Delete an entry that is outside the IDs that Legation manages."""
    _ask("delete-entry", kubeconfig, context, via, id=entry)
    typer.echo("Deleted.", err=True)


@app.command()
def clusters(
    folder: Annotated[str, typer.Option(help="Where the server will find the kubeconfigs.")] = "/run/spire/clusters",
    write: Annotated[
        Path | None,
        typer.Option(file_okay=False, help="Write the kubeconfigs here. This needs `get` on their Secrets."),
    ] = None,
    output: Output = Format.TABLE,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Print what to add to an existing server's configuration, for every Target with spec.spire."""
    import textwrap

    from legation.api import conditions, login
    from legation.api.target import Target
    from legation.hub.resources import resource_of
    from legation.kube import resources, secrets
    from legation.spire import psat

    async def gather() -> list[Target]:
        async with await connect(kubeconfig, context) as client:
            listed = list(filter(psat.is_listed, map(Target.model_validate, await client.list(resource_of(Target)))))
            for target in list(listed):
                if (shown := target.status.condition(conditions.WORKLOADS_REGISTERED)) and shown.reason == _REFUSED:
                    typer.echo(f"warning: Target {'/'.join(target.key)} is left out. {shown.message}", err=True)
                    listed.remove(target)
                elif write and target.spec.spire:
                    key = target.key[0], target.spec.spire.kubeconfig_secret_ref.name
                    content = secrets.decode(await client.get(resources.SECRETS, key) or {}).get(login.KEY)
                    try:
                        found = login.Login.read(content, f"Secret {'/'.join(key)}")
                    except Failure as error:  # one tenant's mistake must not hold up the others
                        typer.echo(f"warning: {error}", err=True)
                        continue
                    _write_secret(write / psat.file_of(target), found.kubeconfig())
            return listed

    typer.echo("warning: SPIRE lets a cluster in this list choose any ID. Add only those that you run.", err=True)
    blocks = textwrap.indent("".join(psat.block(target, folder.rstrip("/")) for target in run(gather())), " " * 6)
    section = f'NodeAttestor "k8s_psat" {{\n  plugin_data {{\n    clusters = {{\n{blocks}    }}\n  }}\n}}'
    if output is Format.TABLE:
        typer.echo(section)
    else:
        print_document({"configuration": section}, output)


def _write_secret(path: Path, content: bytes) -> None:
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.touch(mode=0o600)
        path.write_bytes(content)
    except OSError as error:
        raise Failure(f"cannot write {path}: {error.strerror}") from None


@app.command("keeper", hidden=True)
def run_sidecar(
    socket: Annotated[Path, typer.Option(help="The server's admin socket.")],
    namespace: Annotated[str, typer.Option(help="The operator's namespace.")],
    secret: Annotated[str, typer.Option(help="The Secret there for the operator's identity.")],
    bundle_config_map: Annotated[str, typer.Option(help="NAMESPACE/NAME of a ConfigMap for the trust bundle.")] = "",
    clusters: Annotated[Path, typer.Option(help="The folder with the Targets' logins.")] = Path("/run/spire/clusters"),
    screen_port: Annotated[int, typer.Option(help="The loopback port by which the server reaches them.")] = 8083,
    service_account_dir: AccountDir = POD_ACCOUNT,
) -> None:
    """Run beside the SPIRE server: keep the operator's admin identity current, and check what Targets tell it."""
    import asyncio

    from legation.kube.client import Client
    from legation.spire import cluster_proxy, sidecar

    elsewhere, _, name = bundle_config_map.partition("/")

    async def work() -> None:
        async with Client.in_cluster(service_account_dir) as client, asyncio.TaskGroup() as tasks:
            tasks.create_task(cluster_proxy.serve(clusters, screen_port))
            await sidecar.run(client, str(socket), (namespace, secret), (elsewhere, name) if name else None)

    serve(work())
