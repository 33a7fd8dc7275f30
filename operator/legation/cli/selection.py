"""Which objects a command is for: some by name, or those that match a selector."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import typer

from legation.cli.common import Kind, fetch, namespace_of
from legation.errors import Failure

if TYPE_CHECKING:
    from legation.kube.client import Client

Names = Annotated[list[str] | None, typer.Argument(help="The names.", show_default=False)]
Selector = Annotated[str | None, typer.Option("--selector", "-l", help="Those with these labels.")]
Every = Annotated[bool, typer.Option("--all", help="Every one.")]
Everywhere = Annotated[bool, typer.Option("--all-namespaces", "-A", help="In every namespace.")]


@dataclass(frozen=True)
class Selection:
    names: list[str] | None
    selector: str | None
    every: bool
    namespace: str | None
    everywhere: bool

    def __post_init__(self) -> None:
        if self.selector is not None and not self.selector.strip():  # an unset shell variable must not mean all
            raise Failure("--selector is empty; give labels, or --all")
        if bool(self.names) + bool(self.selector) + self.every != 1:
            raise Failure("give either names, --selector or --all")
        if self.everywhere and (self.names or self.namespace):
            raise Failure("--all-namespaces goes with neither names nor --namespace")

    async def of(self, client: "Client", kind: type[Kind]) -> list[Kind]:
        from legation.hub.resources import resource_of

        if self.names:
            return [await fetch(client, kind, self.namespace, name) for name in dict.fromkeys(self.names)]
        namespace = "" if self.everywhere or not kind.namespaced else namespace_of(client, self.namespace)
        labels = {"labelSelector": self.selector} if self.selector and kind.namespaced else {}
        return [kind.model_validate(body) for body in await client.list(resource_of(kind), namespace, **labels)]

    async def some(self, client: "Client", kind: type[Kind]) -> list[Kind]:
        if not (chosen := await self.of(client, kind)):
            raise Failure(f"no {kind.__name__} matches; see `legation status -A`")
        return chosen

    async def again(self, client: "Client", kind: type[Kind], earlier: Iterable[Kind]) -> dict[str, Kind]:
        """Those of `earlier` that still exist, by UID and as they are now, even if their labels have changed."""
        from legation.hub.resources import resource_of

        listed = {} if self.names else {one.key: one for one in await self.of(client, kind)}
        present = {}
        for then in earlier:
            if (now := listed.get(then.key)) is None and (body := await client.get(resource_of(kind), then.key)):
                now = kind.model_validate(body)
            if now is not None and now.metadata.uid == then.metadata.uid:
                present[then.metadata.uid] = now
        return present
