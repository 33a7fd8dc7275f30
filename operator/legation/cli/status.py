"""`legation status`."""

from typing import Any

import typer

from legation.cli.common import (
    Context,
    Format,
    Kubeconfig,
    Namespace,
    Output,
    connect,
    print_document,
    print_items,
    run,
)
from legation.cli.selection import Everywhere, Selection, Selector
from legation.errors import Failure

_ROWS = 20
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
    output: Output = Format.TABLE,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show what is in trouble, which agents and Releases exist, what waits, and what expires next."""
    selection = Selection(None, selector, selector is None, namespace, everywhere)

    async def look() -> dict[str, Any]:
        from legation.api import times
        from legation.api.base import Reconciled
        from legation.api.kinds import KINDS
        from legation.client.overview import overview
        from legation.kube.client import ApiError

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
        return {**overview(objects, times.now()), "forbidden": unread}

    found = run(look())
    if output is Format.TABLE:
        _print(found, namespaces=everywhere)
    else:
        print_document(found, output)


def _print(found: dict[str, Any], *, namespaces: bool) -> None:
    if not found["trouble"]:
        typer.secho("No trouble in what you may read." if found["forbidden"] else "No trouble.", fg="green")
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
