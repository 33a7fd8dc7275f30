"""`legation trust`."""

import typer

from legation.cli.common import (
    Context,
    Format,
    Kubeconfig,
    Output,
    connect,
    print_document,
    print_items,
    printable,
    run,
)
from legation.errors import Failure

app = typer.Typer(help="See what agents trust.", no_args_is_help=True)


@app.command()
def status(output: Output = Format.TABLE, kubeconfig: Kubeconfig = None, context: Context = None) -> None:
    """Show the CA rotation's phase, who is behind and since when, and the next expiry."""
    from legation.api import conditions, times, trust
    from legation.api.trust import AgentTrust
    from legation.hub.resources import resource_of

    async def look_up() -> AgentTrust:
        async with await connect(kubeconfig, context) as client:
            if (body := await client.get(resource_of(AgentTrust), trust.DEFAULT)) is None:
                raise Failure("there is no AgentTrust yet; check that the operator runs, and is not on hold")
            return AgentTrust.model_validate(body)

    found = run(look_up()).status
    if output is not Format.TABLE:
        print_document(found.wire(), output)
        return
    ready, hosts, clusters = found.condition(conditions.READY), found.agents, found.clusters
    if not found.is_current:
        why = ready.message if ready else "The operator has written no status."
        typer.echo(f"Who has the present trust is unknown. {printable(why)}")
        return
    lines = {
        "Phase": f"{found.phase}" + (f", since {times.stamp(found.phase_since)}" if found.phase_since else ""),
        "Waiting for": ", ".join(found.waiting_for),
        "CA expires": times.stamp(found.ca_expires_at) if found.ca_expires_at else "",
        "Hosts": f"{hosts.current} of {hosts.total} current, {hosts.behind} behind, {hosts.need_recreate} to recreate",
        "Targets": f"{clusters.current} of {clusters.total} current, {clusters.behind} behind",
        "Trouble": ready.message if ready and not ready.holds else "",
    }
    typer.echo("\n".join(f"{name + ':':<13}{printable(text)}" for name, text in lines.items() if text))
    if found.behind:
        typer.echo()
        columns = {"KIND": "kind", "NAME": "name", "SINCE": "since", "RECREATE": "needsRecreate", "WHY": "why"}
        print_items([entry.wire() for entry in found.behind], output, columns)
