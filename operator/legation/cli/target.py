"""`legation target`: first contact with a cluster, and its credential."""

from typing import Annotated

import typer

from legation.cli import inspecting, onboarding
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
    run,
)
from legation.errors import Failure

app = typer.Typer(help="Work with a remote cluster.", no_args_is_help=True)
app.command()(onboarding.add)
inspecting.add_commands(app)

Name = Annotated[str, typer.Argument(help="The Target's name.")]


@app.command()
def join(
    name: Name,
    namespace: Namespace = None,
    flux_namespace: Annotated[str, typer.Option(help="The namespace on the target for the bootstrap.")] = "flux-system",
    interval: Annotated[str, typer.Option(help="How often Flux looks for a new bootstrap chart.")] = "1m",
    sealed: Annotated[
        bool, typer.Option("--sealed", help="Make a key pair, print its private half, and seal the token to it.")
    ] = False,
    replace_key: Annotated[
        bool,
        typer.Option("--replace-key", help="Replace the delivery key or, with --sealed, the key pair. This rotates."),
    ] = False,
    no_key: Annotated[bool, typer.Option("--no-key", help="Print only the objects that may go into Git.")] = False,
    key_only: Annotated[bool, typer.Option("--key-only", help="Print only the Secret with the key.")] = False,
    agent_namespace: Annotated[
        str | None,
        typer.Option(help="With --sealed, the agent's namespace on the target. Defaults to that of its Release."),
    ] = None,
    output: ManifestOutput = ManifestFormat.YAML,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Print what to apply once on the target cluster: a Secret with its key, and the Flux objects."""
    import re

    from legation.api import times
    from legation.api.base import LABEL
    from legation.api.registry import RegistrySpec
    from legation.api.target import Target
    from legation.cli import delivery_key, joining
    from legation.delivery.encryption import DeliveryKey
    from legation.delivery.joining import first_contact
    from legation.protocol import sealing

    times.duration_setting("--interval", interval, "1s", "24h")
    if no_key and (key_only or sealed):
        other = "--key-only" if key_only else "--sealed, whose key is printed only once"
        raise Failure(f"--no-key cannot go with {other}")
    for flag, value in (("--flux-namespace", flux_namespace), ("--agent-namespace", agent_namespace)):
        if value is not None and (len(value) > 63 or not re.fullmatch(LABEL, value)):
            raise Failure(f"{flag} is {value!r}, which is not a namespace's name")

    async def look_up() -> tuple[Target, RegistrySpec, joining.NewKey | DeliveryKey | None]:
        async with await connect(kubeconfig, context) as client:
            target = await fetch(client, Target, namespace, name)
            registry = await joining.registry_of(client, target)
            if sealed:  # last, since nothing may fail between this and printing the key
                agents = await joining.annotated_releases(client, target)
                pair = joining.new_key(agents, flux_namespace=flux_namespace, asked=agent_namespace)
                await joining.set_recipient(client, target, sealing.recipient_of(pair.private), replace=replace_key)
                return target, registry, pair
            if replace_key:
                replaced = await delivery_key.replace(client, target)
                return target, registry, None if no_key else replaced
            return target, registry, None if no_key else await delivery_key.read(client, target, needed=key_only)

    target, registry, key = run(look_up())
    objects = [] if key_only else first_contact(target, registry, namespace=flux_namespace, interval=interval)
    for line in joining.instructions(target, registry, flux_namespace, key, key_only=key_only):
        typer.echo(f"# {line}", err=output is ManifestFormat.JSON)
    if isinstance(key, DeliveryKey):
        objects.insert(0, key.on_cluster(flux_namespace))
    elif key:
        objects[:0] = key.objects(target, flux_namespace)
    print_manifests(objects, output)
    if warning := joining.incomplete(target):
        typer.echo(warning, err=True)
    if isinstance(key, joining.NewKey):
        typer.echo(
            f"The key goes into the namespace {key.secret[0]}, {key.because}.\n"
            f"Target {'/'.join(target.key)} is sealed from its next token on. If it is kept in Git, put in its spec:\n"
            f'  credentialRecipient: "{sealing.recipient_of(key.private)}"',
            err=True,
        )


@app.command("kubeconfig")
def credential(
    name: Name,
    output: ManifestOutput = ManifestFormat.YAML,
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Print the Target's newest credential. This needs `get` on its Secret."""
    from legation.api import conditions
    from legation.api.target import Target
    from legation.kube import resources, secrets

    async def read() -> bytes:
        async with await connect(kubeconfig, context) as client:
            target = await fetch(client, Target, namespace, name)
            if target.revoked:
                raise Failure(f"Target {name} is revoked; remove its agent-credential annotation to mint afresh")
            if (held := target.status.agent_credential) is None:
                why = target.status.condition(conditions.CREDENTIAL_READY) or target.status.condition(conditions.READY)
                raise Failure(f"Target {name} has no credential. {why.message if why else 'Is the operator running?'}")
            secret = await client.get(resources.SECRETS, (target.metadata.namespace, held.secret_name))
            if not (content := secrets.decode(secret or {}).get("kubeconfig")):
                raise Failure(f"Secret {held.secret_name} is gone; the operator mints another, so try again")
            return content

    print_yaml(run(read()).decode(), output)


@app.command()
def executors(
    name: Name,
    output: Output = Format.TABLE,
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """List the AgentHosts that could do Kubernetes work on this Target, each with the reason if it cannot."""
    from legation.api.host import AgentHost
    from legation.api.hostclass import AgentHostClass
    from legation.api.target import Target
    from legation.hub import eligibility
    from legation.hub.resources import resource_of

    async def look_up() -> list[dict[str, object]]:
        async with await connect(kubeconfig, context) as client:
            target = await fetch(client, Target, namespace, name)
            hosts = map(AgentHost.model_validate, await client.list(resource_of(AgentHost), target.key[0]))
            classes = map(AgentHostClass.model_validate, await client.list(resource_of(AgentHostClass)))
        if (access := target.spec.access) is None:
            raise Failure(f"Target {name} has no spec.access; say there how its cluster is reached")
        clouds = {found.metadata.name: found.spec.cloud for found in classes}
        return [
            {
                "name": host.key[1],
                "chosen": access.executor_ref is not None and access.executor_ref.name == host.key[1],
                "qualifies": (obstacle := eligibility.as_shown(host, access, clouds)) is None,
                "reason": obstacle,
            }
            for host in hosts
        ]

    print_items(
        run(look_up()), output, {"NAME": "name", "CHOSEN": "chosen", "QUALIFIES": "qualifies", "REASON": "reason"}
    )
