"""`legation operator`. Its flags are those that the features declare, and a few of its own."""

import inspect
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import typer

from legation.cli.serve import POD_ACCOUNT, AccountDir, HealthPort, Listen, LogLevel, serve


def _run(
    service_account_dir: AccountDir = POD_ACCOUNT,
    listen: Listen = "",
    health_port: HealthPort = 8080,
    log_level: LogLevel = "info",
    json_logs: Annotated[bool, typer.Option(help="Log one JSON object a line.")] = False,
    sandbox_dir: Annotated[Path | None, typer.Option(hidden=True)] = None,
    **flags: Any,
) -> None:
    if json_logs:
        log_as_json()

    from legation import app
    from legation.settings import read

    settings = read(flags | {"service_account_dir": service_account_dir, "listen": listen, "health_port": health_port})
    if sandbox_dir is None:
        serve(app.run(settings), log_level)
    else:
        from legation.sandbox import plug_in

        serve(app.run(*plug_in.install(settings, sandbox_dir)), log_level)


class _Operator:
    """Run the operator, in a pod of the hub."""

    __name__ = "operator"

    def __call__(self, **flags: Any) -> None:
        _run(**flags)

    @cached_property
    def __signature__(self) -> inspect.Signature:
        """Worked out on first use, since importing the features would slow the start of every other command."""
        from legation.settings import flags

        own = (one for one in inspect.signature(_run).parameters.values() if one.kind != one.VAR_KEYWORD)
        declared = (
            flag.replace(annotation=Annotated[flag.annotation.__origin__, typer.Option(help=help)])
            for flag, help in flags()
        )
        return inspect.Signature([one.replace(kind=one.KEYWORD_ONLY) for one in (*declared, *own)])

    @property
    def __annotations__(self) -> dict[str, Any]:  # type: ignore[override]
        return {name: one.annotation for name, one in self.__signature__.parameters.items()}


operator = _Operator()


def log_as_json() -> None:
    """Call it before `serve`, which keeps a handler that is there already."""
    import logging

    from pythonjsonlogger.orjson import OrjsonFormatter

    names = {"levelname": "level", "name": "logger", "exc_info": "traceback"}
    handler = logging.StreamHandler()
    handler.setFormatter(OrjsonFormatter("%(levelname)s %(name)s %(message)s", rename_fields=names, timestamp="time"))
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)
