"""`legation status`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from legation.cli.common import (
    Context,
    Format,
    Kubeconfig,
    Namespace,
    Output,
    connect,
    namespace_of,
    print_document,
    print_items,
    run,
)
from legation.cli.selection import Everywhere, Selection, Selector
from legation.errors import Failure

if TYPE_CHECKING:
    from legation.api.base import Reconciled
    from legation.kube.client import Client

_ROWS = 20
_SILENT_LEADER_SECONDS = 15
_SECTIONS = {
    "trouble": ("Trouble", "kind name reason message"),
    "targets": ("Targets", "name reason agent tokens"),
    "releases": ("Releases", "name revision rollout stage health healthy failed offline total"),
    "hosts": ("Hosts", "name phase identity version nextUp nextDown"),
    "runs": ("Runs that have not ended", "name phase reason executor notBefore"),
    "schedules": ("Schedules", "name reason next lastRun result missed"),
    "changes": ("Pending changes", "name target reason by why"),
    "expiries": ("Coming expiries", "kind name what at renewAt"),
}


def status(
    selector: Selector = None,
    namespace: Namespace = None,
    everywhere: Everywhere = False,
    check: Annotated[
        bool, typer.Option("--check", help="Exit with 1 if there is trouble, or if you may not see whether there is.")
    ] = False,
    grace: Annotated[str, typer.Option(help="How long a new Target may go without an agent.")] = "10m",
    output: Output = Format.TABLE,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show what is in trouble, which agents and Releases exist, what waits, and what expires next."""
    from legation.api import times
    from legation.api.base import Reconciled
    from legation.api.kinds import KINDS
    from legation.client.overview import overview
    from legation.kube.client import ApiError

    selection = Selection(None, selector, selector is None, namespace, everywhere)
    patience = times.duration_setting("--grace", grace, "0s", "87600h")

    async def look() -> dict[str, Any]:
        objects, unread = list[Reconciled](), []
        async with await connect(kubeconfig, context) as client:
            for kind in (kinds := [kind for kind in KINDS if issubclass(kind, Reconciled)]):
                try:
                    objects += await selection.of(client, kind)
                except ApiError as error:
                    if error.status != 403:
                        raise
                    unread.append(kind.plural)
                    if len(unread) == len(kinds):
                        raise Failure(f"you may list nothing that this shows. {error}") from None
            doubts = await _doubts(client, "" if everywhere else namespace_of(client, namespace), objects, unread)
        found = overview(objects, times.now(), patience)
        return {**found, "trouble": [*doubts, *found["trouble"]], "forbidden": unread}

    found = run(look())
    if output is Format.TABLE:
        _print(found, namespaces=everywhere)
    else:
        print_document(found, output)
    if check and (found["trouble"] or found["forbidden"]):
        raise typer.Exit(1)


async def _doubts(client: "Client", namespace: str, objects: list["Reconciled"], unread: list[str]) -> list[Any]:
    """Trouble that makes the rest doubtful. If the operator's Lease cannot be read, that is added to `unread`."""
    from legation.api.trust import AgentTrust
    from legation.client import standing

    rows = []
    if namespace and await standing.is_missing(client, namespace):
        rows.append(("Namespace", "", namespace, "NotFound", "It does not exist; see `kubectl get namespaces`."))
    lease = standing.lease_of(next((one for one in objects if isinstance(one, AgentTrust)), None))
    if lease is None and AgentTrust.plural not in unread:
        rows.append(
            ("AgentTrust", "", "default", "NoLeader", "No operator of this version has run; see `legation doctor`.")
        )
    elif lease is None or (renewal := await standing.last_renewal(client, lease)) is None:
        unread.append("leases")
    elif renewal.age.total_seconds() > _SILENT_LEADER_SECONDS:
        rows.append(("Lease", *lease, "NoLeader", standing.NO_LEADER))
    return [dict(zip(("kind", "namespace", "name", "reason", "message"), row, strict=True)) for row in rows]


def _print(found: dict[str, Any], *, namespaces: bool) -> None:
    if not found["trouble"]:
        is_partial = bool(found["forbidden"])
        typer.secho(
            "No trouble in what you may read." if is_partial else "No trouble.", fg=None if is_partial else "green"
        )
    gap = "" if found["trouble"] else "\n"
    for section, (title, keys) in _SECTIONS.items():
        if rows := found[section]:
            typer.secho(f"{gap}{title}: {len(rows)}", bold=True, fg="red" if section == "trouble" else None)
            shown, gap = ["namespace"] * namespaces + keys.split(), "\n"
            print_items(rows[:_ROWS], Format.TABLE, {_heading(key): key for key in shown})
            if len(rows) > _ROWS:
                typer.echo(f"and {len(rows) - _ROWS} more; -o yaml has them all")
    if found["forbidden"]:
        typer.secho(f"\nYou may not list: {', '.join(found['forbidden'])}.", fg="yellow")


def _heading(key: str) -> str:
    return "".join(f"-{letter}" if letter.isupper() else letter.upper() for letter in key)
