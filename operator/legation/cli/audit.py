"""`legation audit`."""

from typing import TYPE_CHECKING, Annotated

import typer

from legation.cli.common import Context, Format, Kubeconfig, Namespace, Output, connect, namespace_of, print_items, run
from legation.cli.selection import Everywhere
from legation.errors import Failure

if TYPE_CHECKING:
    from legation.api.audit import AuditRecord
    from legation.api.base import Object

_COLUMNS = {
    "TIME": "time",
    "WHO": "who",
    "WHAT": "action",
    "OBJECT": "object",
    "OUTCOME": "outcome",
    "DETAIL": "detail",
}


def audit(
    subject: Annotated[
        str | None, typer.Argument(metavar="[KIND[/NAME]]", help="Only this kind or object, such as target/edge.")
    ] = None,
    user: Annotated[str | None, typer.Option("--user", "-u", help="Only what this person did.")] = None,
    since: Annotated[str | None, typer.Option(help="Only this far back, such as 30m.")] = None,
    namespace: Namespace = None,
    everywhere: Everywhere = False,
    output: Output = Format.TABLE,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show who did what lately. The hub keeps these records as long as its Events, by default for an hour."""
    from legation.api import times
    from legation.client.audit import records

    word, _, name = (subject or "").partition("/")
    kind = _kind(word) if subject else None
    earliest = times.now() - times.duration_setting("--since", since, "1s", "87600h") if since else None

    async def read() -> list["AuditRecord"]:
        async with await connect(kubeconfig, context) as client:
            place = "default" if kind and not kind.namespaced else namespace_of(client, namespace)
            return await records(client, "" if everywhere else place)

    def is_wanted(record: "AuditRecord") -> bool:
        is_about = kind is None or (record.kind == kind.__name__ and name in ("", record.name))
        is_by = user is None or user in (record.user, record.impersonator)
        return is_about and is_by and (earliest is None or record.time >= earliest)

    found = list(filter(is_wanted, run(read())))
    if output is not Format.TABLE:
        print_items([record.wire() for record in found], output, {})
    elif found:
        print_items(list(map(_row, found)), output, _COLUMNS)
    else:
        typer.echo("The hub has no such record. Older ones are in the operator's log.", err=True)


def _row(record: "AuditRecord") -> dict[str, object]:
    from legation.api import times

    who = f"{record.impersonator} as {record.user}" if record.impersonator else record.user
    return record.wire() | {"time": times.stamp(record.time), "who": who, "object": record.subject}


def _kind(word: str) -> type["Object"]:
    """By any name that kubectl knows it by, or by that of its command here."""
    from legation.api.kinds import KINDS

    for kind in KINDS:
        if word.lower() in (kind.__name__.lower(), kind.plural, kind.short_name, kind.short_name.removeprefix("l")):
            return kind
    raise Failure(f"{word!r} is no kind of Legation's; write KIND or KIND/NAME, such as target/edge or change/fix")
