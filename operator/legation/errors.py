"""Expected failures, named for what happens next. Anything else is a bug and keeps its traceback."""

from collections.abc import Iterator
from contextlib import contextmanager

from legation.reasons import Reason


class Failure(Exception):
    """Something a person can read and act on. The message names the remedy and never holds a secret."""


class Blocked(Failure):
    """A failure whose `reason` goes into a condition. Raise `Waiting` or `Stalled`, and catch this for both."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason

    def reworded(self, message: str) -> "Blocked":
        """A new error with the same reason, which waits or stalls as this one does."""
        return (Waiting if isinstance(self, Waiting) else Stalled)(self.reason, message)


class Waiting(Blocked):
    """The cause may go away by itself, as when Flux has yet to apply an object. The object shows `Reconciling`."""


class Stalled(Blocked):
    """A person must act. A run or a change ends with it, and any other object shows `Stalled`."""


class NotAssignedError(Failure):
    """The run or change has ended, is gone, or is not this executor's to carry out now."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Around the import of a heavy part."""
    try:
        yield
    except ImportError:
        raise Stalled(Reason.MISSING_EXTRA, f"This needs the extra {extra}: install legation[{extra}].") from None
