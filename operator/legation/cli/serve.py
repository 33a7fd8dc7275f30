"""`legation agent`, and how a long-running program is served."""

import os
from collections.abc import Coroutine
from pathlib import Path
from typing import Annotated, Any

import typer

from legation.cli.common import ManifestFormat, ManifestOutput, print_yaml
from legation.errors import Failure

agent = typer.Typer(help="Run an agent.", no_args_is_help=True)

POD_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")

AccountDir = Annotated[Path, typer.Option(help="The folder with the pod's token and ca.crt.")]
Listen = Annotated[str, typer.Option(envvar="LEGATION_LISTEN", help="The address to listen on. Empty means all.")]
HealthPort = Annotated[int, typer.Option(help="The port for /healthz, /readyz and /metrics.")]
_HOME = Path("/var/lib/legation")
Home = Annotated[Path, typer.Option(help="The folder with config/ and state/.")]
LogLevel = Annotated[str, typer.Option(help="debug, info, warning or error.")]


def serve(work: Coroutine[Any, Any, None], log_level: str = "info") -> None:
    """Run until SIGTERM or SIGINT, which cancel `work`."""
    import asyncio
    import contextlib
    import logging
    import signal

    import uvloop

    from legation import loop_errors

    if log_level not in ("debug", "info", "warning", "error"):
        work.close()
        raise Failure(f"the log level is {log_level!r}; use debug, info, warning or error")
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    logging.getLogger("legation").setLevel(log_level.upper())  # libraries stay quiet: at debug some log whole bodies

    async def until_signalled() -> None:
        asyncio.get_running_loop().set_exception_handler(loop_errors.report)
        task = asyncio.ensure_future(work)
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        with contextlib.suppress(asyncio.CancelledError):
            await task

    uvloop.run(until_signalled())


@agent.command()
def cluster(
    hub_kubeconfig: Annotated[Path | None, typer.Option(help="The credential. Without one it runs standalone.")] = None,
    recipient_dir: Annotated[
        Path | None, typer.Option(help="The folder with `key` and `target`, which open a sealed credential.")
    ] = None,
    target_namespace: Annotated[str, typer.Option(help="Defaults to the one that the credential names.")] = "",
    target_name: Annotated[str, typer.Option(help="Defaults to the one that the credential names.")] = "",
    report_interval: Annotated[str, typer.Option(help="The heartbeat, from 1s to 1h.")] = "60s",
    report_workloads: Annotated[bool, typer.Option(help="Report which ServiceAccounts have pods.")] = True,
    inspect_namespaces: Annotated[str, typer.Option(help="Where it answers inspections, separated by commas.")] = "",
    inspect_account: Annotated[str, typer.Option(help="The ServiceAccount for that, as NAMESPACE/NAME.")] = "",
    changes_namespaces: Annotated[str, typer.Option(help="Where it carries out changes, separated by commas.")] = "",
    changes_account: Annotated[str, typer.Option(help="The ServiceAccount for that, as NAMESPACE/NAME.")] = "",
    restart_and_scale_only: Annotated[
        bool, typer.Option("--restart-and-scale-only", help="Refuse every other step of a change.")
    ] = False,
    kubeconfig: Annotated[Path | None, typer.Option(help="The cluster to report on, when not run in it.")] = None,
    service_account_dir: AccountDir = POD_ACCOUNT,
    listen: Listen = "",
    health_port: HealthPort = 8080,
    log_level: LogLevel = "info",
) -> None:
    """Report this cluster's Flux releases, capacity and workloads to its hub, and do the work that is switched on."""
    from legation.agent.abilities.account import Account
    from legation.agent.abilities.changes import Changes
    from legation.agent.abilities.inspections import Inspections
    from legation.agent.abilities.worker import Worker
    from legation.agent.cluster import ClusterAgent
    from legation.agent.link import Link
    from legation.api.times import duration_setting
    from legation.kube.client import Client

    interval = duration_setting("reportInterval", report_interval, "1s", "1h")

    async def work() -> None:
        in_pod = kubeconfig is None and "KUBERNETES_SERVICE_HOST" in os.environ
        async with Client.in_cluster(service_account_dir) if in_pod else await Client.from_file(kubeconfig) as local:
            link = Link(hub_kubeconfig, target_namespace, target_name, recipient_dir)
            reader = Account.from_flags(local, "inspect", inspect_account, inspect_namespaces)
            changer = Account.from_flags(local, "changes", changes_account, changes_namespaces)
            changes = Changes(changer, restart_and_scale_only=restart_and_scale_only) if changer else None
            worker = Worker(link, Inspections(reader) if reader else None, changes)
            await ClusterAgent(local, link, interval, worker, workloads=report_workloads).run(listen, health_port)

    serve(work(), log_level)


@agent.command()
def host(
    home: Home = _HOME, sandbox: Annotated[bool, typer.Option(hidden=True)] = False, log_level: LogLevel = "info"
) -> None:
    """Enrol with the hub's gateway, and carry out the runs that it offers."""
    from legation.agent import host
    from legation.agent.execution import ProcessEngine

    serve(host.run(home, engine=ProcessEngine() if sandbox else None, allow_loopback=sandbox), log_level)


@agent.command()
def updater(home: Home = _HOME, log_level: LogLevel = "info") -> None:
    """Beside a host agent, verify the signature of the image that its policy names."""
    from legation.agent import updater

    serve(updater.run(home), log_level)


@agent.command()
def changes_key(home: Home = _HOME) -> None:
    """Print the public key that logins for changes are sealed to."""
    from legation.agent.host_changes import lasting_key
    from legation.protocol import sealing

    typer.echo(sealing.recipient_of(lasting_key(home)))


@agent.command(hidden=True)
def once(config: Annotated[Path, typer.Option()], via: str = "") -> None:
    """As the hub's worker, carry out one run."""
    from legation.agent import once

    serve(once.run(config, via))


@agent.command()
def check_policy(
    file: Annotated[Path, typer.Argument(help="A policy.yaml.")], output: ManifestOutput = ManifestFormat.YAML
) -> None:
    """Print a host agent's policy as the agent reads it."""
    from legation.protocol.policy import Policy

    print_yaml(Policy.read(file).text(), output)
