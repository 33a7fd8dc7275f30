"""`legation console`, and the server that shares it with a team."""

from pathlib import Path
from typing import Annotated

import typer

from legation.cli.common import Context, Kubeconfig, Namespace, connect, namespace_of, run
from legation.cli.selection import Everywhere
from legation.cli.serve import Listen, serve
from legation.cli.spire import Via
from legation.errors import Failure


def console(
    port: Annotated[int, typer.Option(min=0, max=65535, help="On 127.0.0.1. Defaults to a free one.")] = 0,
    namespace: Namespace = None,
    everywhere: Everywhere = False,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    via: Via = None,
) -> None:
    """Serve the web console on this machine, with your own rights, and print its address."""
    from functools import partial

    from legation.cli import spire_client
    from legation.console import local
    from legation.console.view import View

    async def work() -> None:
        async with await connect(kubeconfig, context) as client:
            ask = partial(spire_client.ask, via=via)
            await local.serve(
                View(client, namespace_of(client, namespace), ask, everywhere=everywhere), port, typer.echo
            )

    _quiet_watches()
    typer.echo("Whoever has this address acts as you until you press Ctrl-C:", err=True)
    run(work())


def console_server(
    url: Annotated[str, typer.Option(help="The address at which people open it.")],
    hub_ca_file: Annotated[Path, typer.Option(help="The CA of the pod's own cluster.")],
    http_port: Annotated[int, typer.Option(help="The port to serve on.")] = 8080,
    session_ttl: Annotated[str, typer.Option(help="How long a login lasts at most.")] = "8h",
    token_login: Annotated[bool, typer.Option(help="Let people log in by pasting a token.")] = True,
    oidc_issuer: Annotated[str, typer.Option(help="An issuer whose ID tokens the hub accepts.")] = "",
    oidc_client_id: Annotated[str, typer.Option(help="The console's client there.")] = "",
    oidc_scope: Annotated[list[str] | None, typer.Option(help="A scope to ask for. May be repeated.")] = None,
    oidc_secret_dir: Annotated[Path | None, typer.Option(help="A folder with `clientSecret` and `ca.crt`.")] = None,
    listen: Listen = "",
) -> None:
    """Serve the web console to a team, in a pod of the hub. It acts only with the token of whoever has logged in."""
    import re

    from legation.api.times import duration_setting
    from legation.cli import spire_client
    from legation.console.oidc import Provider
    from legation.console.sessions import Sessions
    from legation.console.shared import SharedConsole

    if not re.fullmatch(r"https://[^\s@?#/]+|http://(localhost|127\.0\.0\.1)(:[0-9]+)?", url := url.rstrip("/")):
        raise Failure(
            "console.url must be https://HOST, or a port of http://localhost, since it carries people's tokens"
        )
    lifetime = duration_setting("console.sessionTTL", session_ttl, "1s", "168h")
    provider = None
    if oidc_issuer:
        provider = Provider(oidc_issuer, oidc_client_id, oidc_scope or (), oidc_secret_dir, f"{url}/callback")
    sessions = Sessions(provider, hub_ca_file, lifetime)
    _quiet_watches()
    serve(SharedConsole(url, sessions, provider, spire_client.ask, token_login=token_login).serve(listen, http_port))


def _quiet_watches() -> None:
    """The pages say which kinds are refused, and when they are stale."""
    import logging

    logging.getLogger("legation.kube.informer").setLevel(logging.ERROR)
