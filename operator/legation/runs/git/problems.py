"""The ways in which a fetch fails. Only GitUnreachable is worth retrying."""

import re

from legation.errors import Blocked, Stalled, Waiting
from legation.reasons import Reason

_TRANSIENT = re.compile(
    r"(?i)(returned error:|HTTP Error|HTTP Code:|RPC failed; HTTP) (408|429|5\d\d)|timed out|early EOF|Empty reply"
    r"|Connection (reset|closed)|closed connection|Recv failure|transfer closed|unexpected (disconnect|EOF)"
    r"|non-properly terminated|IncompleteRead|No space left"
)
_REMEDIES = (
    (
        "Host key verification failed",
        "Put the server's present key in the Secret's known_hosts, as ssh-keyscan prints it.",
    ),
    ("(?i)certificate", "Put the server's CA in the Secret's ca.crt, and use a name that its certificate has."),
    (
        "Authentication failed|could not read (Username|Password)|Permission denied|returned error: 40[13]",
        "Give secretRef a login that may read it; a login goes only to the repository's own scheme, host and port.",
    ),
    (
        "couldn't find remote ref|not our ref|unadvertised object",
        "Set ref to a branch, a tag or a whole commit ID that the repository has.",
    ),
    ("dumb http", "Serve the repository with Git's smart protocol."),
)


def refused(message: str) -> Blocked:
    return Stalled(Reason.GIT_REFUSED, message)


def unreachable(message: str) -> Blocked:
    return Waiting(Reason.GIT_UNREACHABLE, message)


def unmet(message: str) -> Blocked:
    return Stalled(Reason.REQUIREMENTS_FAILED, message)


def too_large(what: str, limit: int) -> Blocked:
    return refused(f"{what} is over {limit >> 20} MiB; use a smaller repository, or fewer roles and collections.")


def explain(what: str, output: str, otherwise: Blocked) -> Blocked:
    """From what a program said. `otherwise` has the reason for a lasting failure, and the remedy of last resort."""
    said = f"{what}: {output.rstrip('.')}."
    if _TRANSIENT.search(output):
        return unreachable(f"{said} Check that the server is up.")
    remedy = next((remedy for sign, remedy in _REMEDIES if re.search(sign, output)), str(otherwise))
    return otherwise.reworded(f"{said} {remedy}")
