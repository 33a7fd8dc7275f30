"""Options and helpers that several commands share."""

from collections.abc import Coroutine, Iterable, Mapping, Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from legation.api.text import manifests
from legation.api.text import printable as printable
from legation.cli import identity

if TYPE_CHECKING:
    from legation.api.base import Object
    from legation.kube.client import Client

T = TypeVar("T")
Kind = TypeVar("Kind", bound="Object")

Kubeconfig = Annotated[Path | None, typer.Option(help="The hub's kubeconfig. Defaults to kubectl's.")]
Context = Annotated[str | None, typer.Option(help="The kubeconfig context to use.")]
Namespace = Annotated[str | None, typer.Option("--namespace", "-n", help="Defaults to the context's namespace.")]


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    YAML = "yaml"


Output = Annotated[Format, typer.Option("--output", "-o", help="How to print it.")]


class ManifestFormat(StrEnum):
    YAML = "yaml"
    JSON = "json"


ManifestOutput = Annotated[ManifestFormat, typer.Option("--output", "-o", help="How to print it.")]


def run(work: Coroutine[Any, Any, T]) -> T:
    import asyncio

    return asyncio.run(work)


async def connect(kubeconfig: Path | None, context: str | None) -> "Client":
    from legation.kube.client import Client

    return Client(identity.authenticator(kubeconfig, context))


def namespace_of(client: "Client", given: str | None) -> str:
    return given or client.context.get("namespace") or "default"


async def fetch(client: "Client", kind: type[Kind], namespace: str | None, name: str) -> Kind:
    from legation.client import actions

    return await actions.fetch(client, kind, (namespace_of(client, namespace), name))


def print_document(document: dict[str, Any], output: Format) -> None:
    import json

    if output is Format.JSON:
        typer.echo(json.dumps(document, indent=2))
    else:
        print_manifests([document])


def print_items(items: Sequence[dict[str, Any]], output: Format, columns: Mapping[str, str]) -> None:
    """`columns` has each heading's key. A cell is only ever text, whatever control characters it was given."""

    def cell(value: object) -> str:
        text = ",".join(map(str, value)) if isinstance(value, list | tuple) else "" if value is None else str(value)
        return printable(text) or "-"

    if output is not Format.TABLE:
        print_document({"items": items}, output)
    else:
        rows = [list(columns), *([cell(item.get(key)) for key in columns.values()] for item in items)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        typer.echo("\n".join("   ".join(map(str.ljust, row, widths)).rstrip() for row in rows))


def print_manifests(objects: Iterable[dict[str, Any]], output: ManifestFormat = ManifestFormat.YAML) -> None:
    if output is ManifestFormat.JSON:
        print_document({"apiVersion": "v1", "kind": "List", "items": list(objects)}, Format.JSON)
    else:
        typer.echo(manifests(objects), nl=False)


def print_yaml(text: str, output: ManifestFormat) -> None:
    """One document that is YAML already."""
    import yaml

    if output is ManifestFormat.JSON:
        print_document(yaml.safe_load(text), Format.JSON)
    else:
        typer.echo(text, nl=not text.endswith("\n"))
