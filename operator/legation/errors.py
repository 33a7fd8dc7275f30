"""Expected failures, named for what happens next. Anything else is a bug and keeps its traceback."""

from collections.abc import Iterator
from contextlib import contextmanager


class Failure(Exception):
    """Something a person can read and act on. The message names the remedy and never holds a secret."""


class Blocked(Failure):
    """A reconcile cannot finish. `reason` goes into a condition, and the pass is retried with back-off."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason

    def __reduce__(self) -> tuple[type["Blocked"], tuple[str, str]]:
        return Blocked, (self.reason, str(self))


class NotAssignedError(Failure):
    """The run or change has ended, is gone, or is not this executor's to carry out now."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Around the import of a heavy part."""
    try:
        yield
    except ImportError:
        raise Blocked("MissingExtra", f"This needs the extra {extra}: install legation[{extra}].") from None
