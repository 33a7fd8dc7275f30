"""What a check says."""

from dataclasses import dataclass
from typing import Literal

Result = Literal["failed", "warning", "not checked", "ok"]
WORST_FIRST: tuple[Result, ...] = ("failed", "warning", "not checked", "ok")


@dataclass(frozen=True)
class Finding:
    result: Result
    detail: str
    fix: str = ""


def ok(detail: str) -> Finding:
    return Finding("ok", detail)


def warning(detail: str, fix: str) -> Finding:
    return Finding("warning", detail, fix)


def failed(detail: str, fix: str) -> Finding:
    return Finding("failed", detail, fix)


def not_checked(detail: str) -> Finding:
    return Finding("not checked", detail)


class CannotCheckError(Exception):
    """This user cannot find out, which says nothing against the installation."""
