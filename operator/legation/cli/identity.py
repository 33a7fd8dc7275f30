"""Who a command acts as. Every command with `--context` is given `--as`, `--as-group` and `--as-uid` here."""

import functools
import inspect
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from legation.errors import Failure

if TYPE_CHECKING:
    from legation.kube.auth.authenticator import Authenticator

_OPTIONS = {
    "as_user": Annotated[str | None, typer.Option("--as", help="The user to impersonate.")],
    "as_group": Annotated[
        list[str] | None, typer.Option("--as-group", help="A group to impersonate. May be repeated.")
    ],
    "as_uid": Annotated[str | None, typer.Option("--as-uid", help="The UID to impersonate.")],
}


@dataclass(frozen=True)
class _Invocation:
    user: str
    groups: tuple[str, ...]
    uid: str
    authenticators: dict[tuple[Path | None, str | None], "Authenticator"] = field(default_factory=dict)


_invocation = ContextVar[_Invocation]("invocation")


def add_options(app: typer.Typer) -> None:
    """In one place, so that no command can take the flags and then connect without them."""
    for command in app.registered_commands:
        if command.callback and "context" in command.callback.__annotations__:
            command.callback = _with_options(command.callback)
    for group in app.registered_groups:
        if group.typer_instance:
            add_options(group.typer_instance)


def authenticator(kubeconfig: Path | None, context: str | None) -> "Authenticator":
    """The same one for the whole command, so a context that is switched during a question changes nothing."""
    from legation.kube import config
    from legation.kube.auth.authenticator import Authenticator

    given = _invocation.get()
    if (kubeconfig, context) not in given.authenticators:
        selected = config.from_files(kubeconfig, context, config.Impersonation(given.user, given.groups, given.uid))
        given.authenticators[kubeconfig, context] = Authenticator(selected)
    return given.authenticators[kubeconfig, context]


def _with_options(command: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(command)
    def invoke(*, as_user: str | None, as_group: list[str] | None, as_uid: str | None, **arguments: Any) -> Any:
        if as_user is not None and not as_user.strip():  # an unset shell variable must not mean your own rights
            raise Failure("--as is empty; name a user, or leave it out")
        _invocation.set(_Invocation(as_user or "", tuple(as_group or ()), as_uid or ""))
        return command(**arguments)

    signature = inspect.signature(command)
    added = (
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in _OPTIONS.items()
    )
    invoke.__signature__ = signature.replace(parameters=[*signature.parameters.values(), *added])  # type: ignore[attr-defined]
    invoke.__annotations__ = command.__annotations__ | _OPTIONS
    return invoke
