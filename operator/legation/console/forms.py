"""Reading a form, and saying in plain words, at the field, why it was refused."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from legation.api.base import LABEL, Json, Object
from legation.console.view import View
from legation.errors import Failure
from legation.hub.resources import resource_of
from legation.kube.client import ApiError

Form = Mapping[str, str]
"""The query, and over it whatever was posted."""

_NAME_RULE = "Use lower-case letters, digits{}, and begin and end with a letter or a digit. It may have {} characters."
_FORBIDDEN = re.compile(
    r'User "(.+)" cannot (\S+) resource "(\S+)".*?( in the namespace "(\S+)"| at the cluster scope)'
)
_DENIED = re.compile(r"denied (?:the )?request: (.+)", re.DOTALL)


class FieldError(Failure):
    def __init__(self, field: str, message: str) -> None:
        super().__init__(message)
        self.field = field


def word(form: Form, field: str) -> str:
    return form.get(field, "").strip()


def given(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value}


def metadata(view: View, form: Form) -> Json:
    name, namespace = word(form, "name"), word(form, "namespace") or view.home
    if len(name) > 253 or not re.fullmatch(rf"{LABEL}(\.{LABEL})*", name):
        raise FieldError("name", _NAME_RULE.format(", dashes and dots", 253))
    if len(namespace) > 63 or not re.fullmatch(LABEL, namespace):
        raise FieldError("namespace", _NAME_RULE.format(" and dashes", 63))
    return {"name": name, "namespace": namespace}


async def check_exists(view: View, form: Form, field: str, kind: type[Object], namespace: str = "") -> None:
    """The hub lets an object wait for one that is yet to come, as Git needs. In a form, such a name is a slip."""
    try:
        if not (name := word(form, field)) or await view.client.get(resource_of(kind), (namespace, name)):
            return
    except ApiError as error:
        if error.status == 403:
            return
        if error.status != 400:
            raise
    where = f" in the namespace {namespace}" if namespace else ""
    raise FieldError(field, f"There is no {kind.__name__} named {name}{where}.")


@contextmanager
def blaming(fields: Mapping[str, str]) -> Iterator[None]:
    """Turns the hub's refusal of an object into a FieldError. `fields` has the form's field for each of its paths."""
    try:
        yield
    except ApiError as error:
        if error.status == 409:
            raise FieldError("name", "That name is taken.") from None
        if error.status == 404:
            raise FieldError("namespace", "There is no such namespace.") from None
        for path, cause in error.causes.items():
            if found := [known for known in fields if re.match(rf"{re.escape(known)}\b", path)]:
                raise FieldError(fields[max(found, key=len)], _plain_cause(cause)) from None
        named = [field for path, field in fields.items() if path in str(error)]
        raise (FieldError(named[0], sentence(error)) if named and error.status == 400 else error) from None


def sentence(error: Failure) -> str:
    text = str(error)
    if isinstance(error, ApiError):
        if found := _FORBIDDEN.search(text):
            where = f"in the namespace {found[5]}" if found[5] else "on the whole hub"
            return f"{found[1]} cannot {found[2]} {found[3]} {where}. An administrator can give a role that may."
        if found := _DENIED.search(text):
            text = found[1]
        elif "failed calling webhook" in text:
            text = "the operator must check this, and does not answer; try again once it runs"
        elif error.status == 422 and error.causes:
            text = _plain_cause(next(iter(error.causes.values())))
    return f"{text[:1].upper()}{text[1:].rstrip('.')}."


def _plain_cause(cause: str) -> str:
    """Without the path, and never with a regular expression."""
    if cause.startswith("Required value"):
        return "This is needed."
    value, rest = (
        found.groups() if (found := re.match(r'\w+ value: (".*?"|[^:]*): (.*)', cause, re.DOTALL)) else ("", cause)
    )
    if "should match" in rest or "regex" in rest:
        return f"{value or 'That'} is not in the form that this takes."
    rest = re.sub(r"^\S+ in body ", "", rest)
    return f"{'This ' + rest if re.match('(must|should|may) ', rest) else rest[:1].upper() + rest[1:]}."
