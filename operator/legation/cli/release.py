"""`legation release`: how far a Release has come, what it gives each Target, and the steps of its rollout."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from legation.cli.common import (
    Context,
    Format,
    Kubeconfig,
    Namespace,
    Output,
    connect,
    fetch,
    print_document,
    print_items,
    printable,
    run,
)
from legation.errors import Failure

if TYPE_CHECKING:
    from legation.api.release import Release
    from legation.client.releases import TargetRow
    from legation.kube.client import Client

T = TypeVar("T")

app = typer.Typer(help="Follow, approve and roll back the rollout of a Release.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(help="The Release's name.")]
_ROWS = 50
_COUNTS = {count.upper(): count for count in ("total", "updated", "healthy", "failed", "offline")}


def _with_release(
    name: str,
    namespace: str | None,
    kubeconfig: Path | None,
    context: str | None,
    work: Callable[["Client", "Release"], Awaitable[T]],
) -> T:
    from legation.api.release import Release

    async def connected() -> T:
        async with await connect(kubeconfig, context) as client:
            return await work(client, await fetch(client, Release, namespace, name))

    return run(connected())


async def _itself(_: "Client", release: "Release") -> "Release":
    return release


@app.command()
def status(
    name: Name,
    output: Output = Format.TABLE,
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show the rollout's stages, and each Target's revision and health."""
    from dataclasses import asdict

    from pydantic.alias_generators import to_camel

    from legation.api import conditions

    release, rows, unread = _with_release(name, namespace, kubeconfig, context, _with_rows)
    found, health = release.status, release.status.condition(conditions.HEALTHY)
    items = [{to_camel(key): value for key, value in asdict(row).items()} for row in rows]
    if output is not Format.TABLE:
        shown = {key: value for key, value in found.wire().items() if key not in ("snapshots", "history")}
        print_document({**shown, "items": items, "forbidden": unread}, output)
        return
    if found.observed_generation != release.metadata.generation:
        typer.secho("The operator has not seen the present spec, so this may be out of date.", fg="yellow")
    lines = {
        "Revision": found.revision and f"{found.revision}{', suspended' * release.spec.suspend}",
        "Rollout": found.rollout and f"{found.rollout.phase}. {found.rollout.message}",
        "Healthy": health
        and f"{health.status}. {'' if found.rollout and health.message == found.rollout.message else health.message}",
    }
    typer.echo("\n".join(f"{label + ':':<10}{printable(text).rstrip()}" for label, text in lines.items() if text))
    if found.rollout and found.rollout.stages:
        typer.echo()
        stages = [stage.wire() | stage.targets.wire() for stage in found.rollout.stages]
        print_items(stages, output, {"STAGE": "name", **_COUNTS, "APPROVED-BY": "approvedBy"})
    if len(items) > _ROWS:
        items.sort(key=lambda item: (item["health"] != "Failed", item["health"] == "Healthy"))
    if items:
        typer.echo()
        columns = {"NAMESPACE": "namespace"} if any(row.namespace != release.key[0] for row in rows) else {}
        columns |= {"TARGET": "name"} | ({"STAGE": "stage"} if release.spec.rollout else {})
        columns |= {"REVISION": "revision", "CHART": "chartVersion", "HEALTH": "health", "MESSAGE": "message"}
        print_items(items[:_ROWS], output, columns)
    if len(items) > _ROWS:
        typer.echo(f"and {len(items) - _ROWS} more; -o yaml has them all")
    if unread:
        typer.secho(f"\nYou may not list: {', '.join(unread)}.", fg="yellow")


async def _with_rows(client: "Client", release: "Release") -> tuple["Release", list["TargetRow"], list[str]]:
    from legation.api.binding import ReleaseBinding
    from legation.api.target import Target
    from legation.client import releases
    from legation.hub.resources import resource_of
    from legation.kube.client import ApiError

    unread = []

    async def listed(kind: Any, namespace: str) -> list[Any]:
        try:
            return list(map(kind.model_validate, await client.list(resource_of(kind), namespace)))
        except ApiError as error:
            if error.status != 403:
                raise
            unread.append(f"{kind.plural} in {namespace}")
            return []

    bindings = await listed(ReleaseBinding, home := release.key[0])
    places = {home, *(binding.target_key[0] for binding in bindings if binding.release_key == release.key)}
    targets = [target for place in sorted(places) for target in await listed(Target, place)]
    return release, releases.rows(release, targets, bindings), unread


@app.command()
def history(
    name: Name,
    output: Output = Format.TABLE,
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """List the revisions that are kept."""
    from legation.client import releases

    release = _with_release(name, namespace, kubeconfig, context, _itself)
    wanted = releases.wanted(release)
    items = [one.wire() | {"current": one.revision == wanted} for one in release.status.history]
    columns = {"REVISION": "revision", "CREATED": "createdAt", "CHART": "chart", "AUTHORS": "authors"}
    print_items(items, output, columns | {"PASSED": "passed", "CURRENT": "current"})


@app.command()
def diff(
    name: Name,
    before: Annotated[int | None, typer.Argument(help="Defaults to the last one before that passed.")] = None,
    after: Annotated[int | None, typer.Argument(help="Defaults to the newest.")] = None,
    output: Output = Format.TABLE,
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show what differs between two revisions."""
    from legation.client import releases

    release = _with_release(name, namespace, kubeconfig, context, _itself)
    after = after or release.status.revision or releases.wanted(release)
    before = releases.earlier(release, after) if before is None else before
    if output is Format.TABLE:
        _print_diff(release, before, after)
    else:
        print_document({"before": before, "after": after, "diff": releases.diff(release, before, after)}, output)


def _print_diff(release: "Release", before: int | None, after: int) -> None:
    from legation.client import releases

    lines = releases.diff(release, before, after)
    typer.secho(f"--- {f'revision {before}' if before else 'nothing'}\n+++ revision {after}", bold=True)
    for line in lines:
        typer.secho(line, fg={"+": "green", "-": "red"}.get(line[:1]))


@app.command()
def values(
    name: Name,
    target: Annotated[str, typer.Option(help="The Target, as NAME or NAMESPACE/NAME.")],
    output: Output = Format.TABLE,
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Print the values that a Target gets, and where each comes from."""
    import json

    from legation.api.target import Target
    from legation.hub import values as layers
    from legation.hub.revisions import unpack_snapshots

    async def look_up(client: "Client", release: "Release") -> tuple["Release", Target]:
        place, _, plain = target.rpartition("/")
        return release, await fetch(client, Target, place or release.key[0], plain)

    release, found = _with_release(name, namespace, kubeconfig, context, look_up)
    number = entry.release_revision if (entry := found.delivered(release.key)) else None
    spec, note = (
        release.spec,
        "" if number else "It has no revision yet, so this is what the present spec would give it.",
    )
    is_held = release.is_gated or (
        release.status.rollout and release.status.rollout.revision != release.status.revision
    )
    if number and number != release.status.revision and is_held:
        if (revision := unpack_snapshots(release).get(number)) is None:
            raise Failure(f"Target {target} has revision {number}, which is too large to be shown")
        spec, note = revision.spec, f"It has revision {number}, and not the present spec's."
    fields, labels = layers.fields_of(spec, found), found.metadata.labels
    merged, sources = layers.merged(spec, labels, fields), layers.sources(spec, labels, fields)
    if output is not Format.TABLE:
        beneath = [reference.wire() for reference in spec.values_from]
        print_document({"revision": number, "values": merged, "sources": sources, "valuesFrom": beneath}, output)
        return
    items = [
        {"path": path, "value": json.dumps(value, ensure_ascii=False), "source": sources[path]}
        for path, value in layers.leaves(merged)
    ]
    print_items(items, output, {"PATH": "path", "VALUE": "value", "SOURCE": "source"})
    for reference in spec.values_from:
        typer.echo(
            f"These go over {reference.values_key} of {reference.kind} {reference.name}, which stays on the cluster."
        )
    if note:
        typer.echo(note, err=True)


@app.command()
def approve(
    name: Name,
    stage: Annotated[str | None, typer.Option(help="Defaults to the next that needs an approval.")] = None,
    revision: Annotated[
        int | None, typer.Option(help="The revision that you have read. Without it, this asks.")
    ] = None,
    yes: Annotated[
        bool, typer.Option("--yes", "-y", help="Approve whichever is being rolled out, and do not ask.")
    ] = False,
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Approve one stage of one revision. This needs the verb `approve`, and is refused to the revision's author."""
    from legation.client import releases

    release = _with_release(name, namespace, kubeconfig, context, _itself)
    number, chosen = revision or releases.wanted(release), stage or next(iter(releases.unapproved(release)), "")
    if not chosen:
        raise Failure(f"no stage of Release {name} needs an approval. {printable(releases.outcome(release))}")
    if revision is None and not yes:
        _print_diff(release, releases.earlier(release), number)
        typer.confirm(f"\nApprove revision {number} for stage {chosen}?", abort=True, err=True)
    done = _with_release(name, namespace, kubeconfig, context, lambda c, one: releases.approve(c, one, chosen, number))
    typer.echo(f"Stage {chosen} is approved for revision {number}. {printable(releases.outcome(done))}")


@app.command()
def rollback(
    name: Name,
    to: Annotated[int | None, typer.Option(help="The revision. Defaults to the last before that passed.")] = None,
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Give the Targets an earlier revision, until the spec next changes. The spec is not touched."""
    from legation.client import releases

    async def roll_back(client: "Client", release: "Release") -> "Release":
        if (number := releases.earlier(release) if to is None else to) is None:
            raise Failure(f"no earlier revision of Release {name} has passed every stage; name one with --to")
        return await releases.roll_back(client, release, number)

    typer.echo(printable(releases.outcome(_with_release(name, namespace, kubeconfig, context, roll_back))))


@app.command()
def suspend(name: Name, namespace: Namespace = None, kubeconfig: Kubeconfig = None, context: Context = None) -> None:
    """Let every Target keep the revision that it has. If the Release is kept in Git, set `spec.suspend` there."""
    from legation.client.releases import set_suspended

    _with_release(name, namespace, kubeconfig, context, lambda client, one: set_suspended(client, one, suspended=True))
    typer.echo(f"Release {name} is suspended. New tokens still reach its Targets.")


@app.command()
def resume(name: Name, namespace: Namespace = None, kubeconfig: Kubeconfig = None, context: Context = None) -> None:
    """Let a suspended rollout go on."""
    from legation.client.releases import outcome, set_suspended

    done = _with_release(name, namespace, kubeconfig, context, lambda c, one: set_suspended(c, one, suspended=False))
    typer.echo(f"Release {name} is resumed. {printable(outcome(done))}")
