"""`legation target add`: Targets for many clusters at once."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from legation.cli.common import (
    Context,
    Kubeconfig,
    ManifestFormat,
    ManifestOutput,
    Namespace,
    connect,
    fetch,
    namespace_of,
    print_manifests,
    printable,
    run,
)
from legation.errors import Failure

if TYPE_CHECKING:
    from legation.cli.cluster_list import Cluster
    from legation.kube.client import Client

_AT_ONCE = 8


def add(
    names: Annotated[list[str] | None, typer.Argument(help="The Targets' names.", show_default=False)] = None,
    file: Annotated[
        typer.FileBinaryRead | None,
        typer.Option("--file", "-f", help="A name on each line, a CSV table, or a YAML list. - is standard input."),
    ] = None,
    from_context: Annotated[
        list[str] | None, typer.Option(help="A kubeconfig context, or a pattern such as 'prod-*'. May be repeated.")
    ] = None,
    from_kubeconfig: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="Where those contexts are. Defaults to kubectl's.")
    ] = None,
    registry: Annotated[str, typer.Option(help="The Registry for their charts, as NAME or NAMESPACE/NAME.")] = "",
    label: Annotated[list[str] | None, typer.Option(help="KEY=VALUE, for all of them. May be repeated.")] = None,
    apply: Annotated[bool, typer.Option("--apply", help="Also create them. One that exists is left as it is.")] = False,
    join: Annotated[
        bool, typer.Option("--join", help="Also apply `legation target join` in each one's context.")
    ] = False,
    flux_namespace: Annotated[str, typer.Option(help="With --join, the namespace for the bootstrap.")] = "flux-system",
    output: ManifestOutput = ManifestFormat.YAML,
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Print a Target for each of many clusters, as YAML for Git. It holds no secret, and needs no hub.

    With --apply or --join, a cluster that fails does not hold up the others, and the exit code is 1.
    """
    import asyncio

    from legation.cli import cluster_list

    clusters = _clusters(names or [], file, from_context or [], from_kubeconfig)
    if wrong := [pair for pair in label or () if "=" not in pair]:
        raise Failure(f"--label is {wrong[0]!r}; write KEY=VALUE")
    cluster_list.check_labels(labels := dict(pair.split("=", 1) for pair in label or ()), "--label")
    if join and (lacking := [cluster.origin for cluster in clusters if not cluster.context]):
        raise Failure(f"--join needs a context for each cluster, and {lacking[0]} has none")
    if join and apply and not registry:
        raise Failure("--join needs --registry, since a cluster follows its charts there")
    targets = [_target(cluster, labels, registry, namespace) for cluster in clusters]

    async def onboard() -> int:
        turns = asyncio.Semaphore(_AT_ONCE)

        async def one(cluster: "Cluster", body: dict[str, Any]) -> bool:
            async with turns:
                try:
                    said = [await _create(client, body, namespace)] if apply else []
                    if join:
                        said.append(await _join(client, cluster, namespace, from_kubeconfig, flux_namespace))
                except Failure as error:
                    typer.echo(f"{cluster.name}: error: {printable(str(error))}", err=True)
                    return False
            typer.echo(f"{cluster.name}: {' '.join(said)}", err=True)
            return True

        async with await connect(kubeconfig, context) as client:
            return (await asyncio.gather(*map(one, clusters, targets))).count(False)

    print_manifests(targets, output)
    if (apply or join) and (failed := run(onboard())):
        raise Failure(f"{failed} of {len(clusters)} clusters failed; see above. Running this again repeats nothing")


def _clusters(
    names: list[str], file: typer.FileBinaryRead | None, patterns: list[str], kubeconfig: Path | None
) -> list["Cluster"]:
    from fnmatch import fnmatchcase

    from legation.cli import cluster_list
    from legation.kube import config

    clusters = [cluster_list.Cluster(name, f"argument {number}") for number, name in enumerate(names, 1)]
    clusters += cluster_list.read(file.read(cluster_list.MAX_BYTES + 1), file.name) if file else []
    known, chosen = config.context_names(kubeconfig) if patterns else [], dict[str, None]()
    for pattern in patterns:
        if not (matching := [name for name in known if name == pattern or fnmatchcase(name, pattern)]):
            raise Failure(f"no context matches {pattern!r}; see `kubectl config get-contexts`")
        chosen |= dict.fromkeys(matching)
    if not (clusters := [*clusters, *map(cluster_list.of_context, chosen)]):
        raise Failure("give names, --file or --from-context")
    cluster_list.check_distinct(clusters)
    return clusters


def _target(cluster: "Cluster", labels: dict[str, str], registry: str, namespace: str | None) -> dict[str, Any]:
    from legation.api import keys

    home, _, name = registry.rpartition("/")
    metadata = {"name": cluster.name, "namespace": namespace, "labels": {**labels, **cluster.labels}}
    spec = {"renderRegistryRef": {"name": name} | ({"namespace": home} if home else {})} if name else {}
    placed = {field: value for field, value in metadata.items() if value}
    return {"apiVersion": keys.API_VERSION, "kind": "Target", "metadata": placed, "spec": spec}


async def _create(client: "Client", body: dict[str, Any], namespace: str | None) -> str:
    from legation.api.target import Target
    from legation.hub.resources import resource_of
    from legation.kube.client import ApiError

    try:
        await client.request("POST", resource_of(Target).path(namespace_of(client, namespace)), body)
    except ApiError as error:
        if error.status != 409:
            raise
        return "Its Target exists already."
    return "Its Target is created."


async def _join(
    hub: "Client", cluster: "Cluster", namespace: str | None, kubeconfig: Path | None, flux_namespace: str
) -> str:
    """The ConfigMap that names the Target goes first, so that a cluster of another Target keeps its key."""
    from legation.api.target import Target
    from legation.cli import delivery_key, joining
    from legation.delivery.joining import first_contact
    from legation.kube import resources
    from legation.kube.client import ApiError, Client

    target = await fetch(hub, Target, namespace, cluster.name)
    objects = first_contact(target, await joining.registry_of(hub, target), namespace=flux_namespace, interval="1m")
    objects.sort(key=lambda body: body["kind"] != resources.CONFIG_MAPS.kind)
    if key := await delivery_key.read(hub, target, needed=False):
        objects.insert(1, key.on_cluster(flux_namespace))
    kinds = {one.kind: one for one in vars(resources).values() if isinstance(one, resources.Resource)}
    async with await Client.from_file(kubeconfig, cluster.context) as there:
        if there.server == hub.server:
            raise Failure(f"the context {cluster.context} is the hub itself; to join that, use `legation target join`")
        for body in objects:
            try:
                await there.apply(kinds[body["kind"]], body)
            except ApiError as error:
                if error.status == 422 and "immutable" in str(error):
                    raise Failure("the cluster is joined as another Target; see spec.formerName") from None
                if error.status == 404:
                    raise Failure(f"the cluster needs Flux 2.7 or later, and the namespace {flux_namespace}") from None
                raise
    return f"It is joined through the context {cluster.context}."
