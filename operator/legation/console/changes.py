"""The page Changes, and one change's diff."""

from collections.abc import Iterable

from legation.api import keys
from legation.api.base import Json
from legation.api.change import ENDINGS, ClusterChange
from legation.client.commands import decide
from legation.console.forms import Form
from legation.console.page import Done, Page, named, same
from legation.console.tables import Columns, Table, by_key, labels_and_reasons, table
from legation.console.view import View
from legation.errors import Failure

_COLUMNS: Columns = {
    "Name": by_key,
    "Phase": lambda change: change.status.phase,
    "Target": lambda change: change.target_key[1],
    "Why": lambda change: change.spec.reason,
    "Proposed by": lambda change: change.status.proposed_by,
    "Expires": lambda change: change.status.expires_at,
}


def listing(view: View, form: Form, changes: Iterable[ClusterChange], namespace: str = "") -> Table:
    def newest(change: ClusterChange) -> tuple[bool, str]:
        return change.status.phase not in ENDINGS, str(change.metadata.creation_timestamp)

    rows, unknown = sorted(changes, key=newest, reverse=True), view.why_unknown(ClusterChange, namespace)
    return table("changes", rows, form, _COLUMNS, state="Phase", also=labels_and_reasons, unknown=unknown)


async def _show(view: View, form: Form) -> Json:
    return {"changes": listing(view, form, view.all(ClusterChange))}


async def _show_change(view: View, form: Form) -> Json:
    return {"change": await named(view, ClusterChange, form)}


async def _decide(view: View, form: Form) -> Done:
    change, approved = await same(view, ClusterChange, form), form.get("do") == "approve"
    if approved and form.get("preview") != change.status.preview_digest:
        raise Failure("that is not the change's preview; read it again")
    await decide(view.client, change, keys.APPROVED_BY if approved else keys.REJECTED_BY)
    return Done("You approved it." if approved else "You rejected it.")


PAGES = {"changes": Page(_show), "change": Page(_show_change, _decide)}
