"""`legation target get|describe|logs|events`: kubectl's reads, through the cluster's own agent."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from legation.cli.common import Context, Kubeconfig, Namespace, connect, fetch, run
from legation.errors import Failure

if TYPE_CHECKING:
    from legation.api.target import Target

_VERBS = {
    "get": "List or print objects of the cluster, as `kubectl get` does.",
    "describe": "Describe objects of the cluster, as `kubectl describe` does.",
    "logs": "Print a container's log, as `kubectl logs` does.",
    "events": "List a namespace's events, as `kubectl events` does.",
}
_NEEDS = "The agent must have inspect on, and you need kubectl and the verb `inspect` on the Target."


class _PassingOn(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Whatever is not one of our options is kubectl's. Left to itself, the parser would find our -n in -ojson."""
        options = {flag for param in self.params for flag in param.opts if flag.startswith("-")}
        ours, others, rest = list[str](), list[str](), iter(args)
        for word in rest:
            if word == "--":
                others += rest
            elif word in options:
                ours += [word, *([value] if (value := next(rest, None)) is not None else [])]
            elif word.startswith("-n"):
                ours += ["-n", word[2:].removeprefix("=")]
            else:
                (ours if word == "--help" or word.partition("=")[0] in options else others).append(word)
        return super().parse_args(ctx, [*ours, "--", *others])


def add_commands(app: typer.Typer) -> None:
    for verb, text in _VERBS.items():
        app.command(verb, cls=_PassingOn, help=f"{text} {_NEEDS}")(_command(verb))


def _command(verb: str) -> Callable[..., None]:
    def command(
        name: Annotated[str, typer.Argument(help="The Target's name.")],
        arguments: Annotated[list[str] | None, typer.Argument(help=f"Those of `kubectl {verb}`.")] = None,
        there: Annotated[
            str | None, typer.Option("--in", help="The namespace on the cluster, unless the agent allows only one.")
        ] = None,
        timeout: Annotated[str, typer.Option(help="How long to wait for the agent, up to 5m.")] = "30s",
        namespace: Namespace = None,
        kubeconfig: Kubeconfig = None,
        context: Context = None,
    ) -> None:
        from legation.api import times
        from legation.api.target import Target
        from legation.cli import kubectl_proxy
        from legation.client.inspection import Inspector

        if name.startswith("-"):
            raise Failure(f"name the Target first, and then the arguments of `kubectl {verb}`")
        seconds = int(times.duration_setting("--timeout", timeout, "1s", "5m").total_seconds())

        async def inspect() -> int:
            async with await connect(kubeconfig, context) as client:
                target = await fetch(client, Target, namespace, name)
                inspector = Inspector(client, target, seconds, kubectl_proxy.warn)
                place = there or _only_namespace(target)
                return await kubectl_proxy.run_kubectl(inspector, place, [verb, *(arguments or ())])

        raise typer.Exit(run(inspect()))

    return command


def _only_namespace(target: "Target") -> str:
    """For an agent that allows none, the hub says why."""
    allowed = target.inspectable
    if len(allowed) > 1:
        raise Failure(f"name a namespace with --in; the agent allows {', '.join(allowed)}")
    return next(iter(allowed), "default")
