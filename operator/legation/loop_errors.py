"""What the event loop logs of errors that no task has caught."""

import asyncio
from typing import Any


def report(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """Log all but TLS's own write to a connection that has just been lost.

    uvloop is silent about a lost connection when the error is an OSError, but that write raises a RuntimeError. Either
    way, whoever uses the connection is told that it is lost.
    """
    is_in_tls = context.get("message") == "Fatal error on SSL protocol"
    if not (is_in_tls and str(context.get("exception")).endswith("the handler is closed")):
        loop.default_exception_handler(context)
