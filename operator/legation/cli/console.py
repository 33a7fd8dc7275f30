"""`legation console`."""

from typing import Annotated

import typer

from legation.cli.common import Context, Kubeconfig, Namespace, connect, namespace_of, run
from legation.cli.selection import Everywhere
from legation.cli.spire import Via


def console(
    port: Annotated[int, typer.Option(min=0, max=65535, help="On 127.0.0.1. Defaults to a free one.")] = 0,
    namespace: Namespace = None,
    everywhere: Everywhere = False,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    via: Via = None,
) -> None:
    """Serve the web console on this machine, with your own rights, and print its address."""
    import logging
    from functools import partial

    from legation.cli import spire_client
    from legation.console import server
    from legation.console.view import View

    async def serve() -> None:
        async with await connect(kubeconfig, context) as client:
            view = View(
                client,
                namespace_of(client, namespace),
                partial(spire_client.ask, client, via=via),
                everywhere=everywhere,
            )
            await server.serve(view, port, typer.echo)

    logging.getLogger("legation.kube.store").setLevel(logging.ERROR)  # the pages say when they are stale
    typer.echo("Whoever has this address acts as you until you press Ctrl-C:", err=True)
    run(serve())
