"""`legation host`: starts, stops and upgrades agents, enrols a self-hosted one, and moves it to SPIRE."""

from typing import TYPE_CHECKING, Annotated

import typer

from legation.cli import commands
from legation.cli.common import Context, Kubeconfig, Namespace, connect, fetch, run
from legation.cli.selection import Every, Everywhere, Names, Selection, Selector
from legation.errors import Failure

if TYPE_CHECKING:
    from legation.api.host import AgentHost, Enrolment
    from legation.kube.client import Client

app = typer.Typer(help="Work with an agent in a private network.", no_args_is_help=True)
app.command("start", help="Bring hosts up now. This also ends the phase Error.")(commands.command("start", "host"))
app.command("stop", help="Wait for running jobs, and destroy the VMs.")(commands.command("stop", "host"))
app.command("restart", help="Restart agents once their runs have ended.")(commands.command("restart", "host"))

SelfHosted = Annotated[str, typer.Argument(help="The AgentHost's name. It must have no className.")]
_OFFER_MINUTES = 15
_PATIENCE = 20


@app.command()
def enrol(
    name: SelfHosted, namespace: Namespace = None, kubeconfig: Kubeconfig = None, context: Context = None
) -> None:
    """Print a one-time code, in a script that starts the agent with Docker. This needs the verb `enrol`."""
    from legation.api import keys
    from legation.api.host import AgentHost
    from legation.hosts import scripts
    from legation.protocol import codes

    async def script() -> str:
        async with await connect(kubeconfig, context) as client:
            host, code = await fetch(client, AgentHost, namespace, name), codes.new_code()
            return scripts.enrol(host, await _offer(client, host, keys.ENROL, codes.digest_of(code)), code)

    typer.echo(run(script()))


@app.command()
def migrate(
    name: SelfHosted, namespace: Namespace = None, kubeconfig: Kubeconfig = None, context: Context = None
) -> None:
    """Print a script that moves the agent from its code to SPIRE, by a join token. This needs the verb `enrol`."""
    from legation.api import keys
    from legation.api.host import AgentHost
    from legation.hosts import scripts
    from legation.protocol import sealing

    async def script() -> str:
        async with await connect(kubeconfig, context) as client:
            host, key = await fetch(client, AgentHost, namespace, name), sealing.new_key()
            if host.class_key is not None:
                raise Failure(f"AgentHost {name} has a className; stop and start it, and its next VM uses SPIRE")
            if host.status.phase == "Online" and host.status.identity != "EnrolmentCode":
                raise Failure(f"AgentHost {name} attests through SPIRE already, and is online")
            enrolment = await _offer(client, host, keys.MIGRATE, sealing.recipient_of(key))
        if (spire := enrolment.spire) is None:
            raise Failure("somebody enrolled this host at the same moment; try again")
        token = sealing.unseal(spire.sealed_token, key, ["join-token", host.agent_id]).decode()
        return scripts.migrate(host, enrolment, spire, token)

    typer.echo(run(script()))


async def _offer(client: "Client", host: "AgentHost", annotation: str, public: str) -> "Enrolment":
    import asyncio
    from datetime import timedelta

    from legation.api import conditions, times
    from legation.api.host import AgentHost
    from legation.hub.resources import resource_of
    from legation.protocol import codes

    if host.revoked:
        raise Failure(f"AgentHost {host.key[1]} is revoked; remove its agent-credential annotation first")
    expires_at = (times.now() + client.clock_offset() + timedelta(minutes=_OFFER_MINUTES)).replace(microsecond=0)
    if host.status.enrolment and host.status.enrolment.expires_at >= expires_at:
        expires_at = host.status.enrolment.expires_at + timedelta(seconds=1)  # it tells this offer from the last
    annotations = {annotation: codes.offer(public, expires_at, host.metadata.uid)}
    await client.patch(resource_of(AgentHost), host.key, {"metadata": {"annotations": annotations}})
    for _ in range(_PATIENCE * 5):
        host = await fetch(client, AgentHost, *host.key)
        if host.status.enrolment and host.status.enrolment.expires_at == expires_at:
            return host.status.enrolment
        await asyncio.sleep(0.2)
    ready = host.status.condition(conditions.READY)
    raise Failure(f"the operator did not answer in {_PATIENCE} s. {ready.message if ready else ''}")


@app.command()
def upgrade(
    to: Annotated[str, typer.Option(help="The AgentRelease.")],
    names: Names = None,
    selector: Selector = None,
    every: Every = False,
    allow_downgrade: Annotated[bool, typer.Option(help="Even if that release is older.")] = False,
    wait: Annotated[bool, typer.Option(help="Follow it, and exit with 1 if any host does not get there.")] = True,
    namespace: Namespace = None,
    everywhere: Everywhere = False,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Set agentReleaseRef, and so upgrade agents in place. The hub goes in batches, and halts at the first failure."""
    from legation.api.host import AgentHost, AgentRelease
    from legation.client.commands import upgrade
    from legation.hub.resources import resource_of

    selection = Selection(names, selector, every, namespace, everywhere)

    async def order() -> bool:
        async with await connect(kubeconfig, context) as client:
            if not to or await client.get(resource_of(AgentRelease), ("", to)) is None:
                raise Failure(f"there is no AgentRelease {to!r}; see `kubectl get agentreleases`")
            hosts = await selection.some(client, AgentHost)
            attempt = await upgrade(client, hosts, to, allow_downgrade=allow_downgrade)
            return not wait or await _follow(client, selection, hosts, attempt)

    if not run(order()):
        raise typer.Exit(1)


async def _follow(client: "Client", selection: Selection, hosts: list["AgentHost"], attempt: str) -> bool:
    """Whether each runs the release now, or has no agent and will start with it."""
    import asyncio
    import time

    from legation.api import conditions
    from legation.api.host import AgentHost

    said: dict[tuple[str, str], str] = {}
    patience = time.monotonic() + _PATIENCE

    def say(host: AgentHost, text: str) -> None:
        if said.get(host.key) != text:
            said[host.key] = text
            commands.say(host, text)

    while True:
        reasons, present = [], await selection.again(client, AgentHost, hosts)
        for then in hosts:
            if (host := present.get(then.metadata.uid)) is None:
                reasons.append("Deleted")
                say(then, "It was deleted meanwhile.")
                continue
            status, found = host.status, host.status.condition(conditions.UPGRADED)
            if (status.observed_generation, status.handled_upgrade) != (host.metadata.generation, attempt):
                if time.monotonic() > patience and status.handled_upgrade != attempt:
                    cause = ready.message if (ready := status.condition(conditions.READY)) else ""
                    raise Failure(f"the operator did not answer for {'/'.join(host.key)} in {_PATIENCE} s. {cause}")
                reasons.append("Queued")
                continue
            coming = "Queued" if status.phase == "Starting" else "Offline" if status.phase == "Offline" else "UpToDate"
            reasons.append(found.reason if found else coming)
            say(host, found.message if found else f"It is {status.phase}.")
        if not {"Queued", "Upgrading"} & set(reasons):
            return set(reasons) == {"UpToDate"}
        await asyncio.sleep(0.5)
