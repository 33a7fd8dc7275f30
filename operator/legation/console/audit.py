"""The page Audit."""

from operator import attrgetter

from legation.api.base import Json
from legation.client import audit
from legation.console.forms import Form, sentence
from legation.console.page import Page
from legation.console.tables import Columns, table
from legation.console.view import View
from legation.errors import Failure

_FIELDS = {
    "Time": "time",
    "Who": "user",
    "What": "action",
    "Object": "subject",
    "Outcome": "outcome",
    "Detail": "detail",
}
_COLUMNS: Columns = {heading: attrgetter(field) for heading, field in _FIELDS.items()}


async def _show(view: View, form: Form) -> Json:
    records, unknown = [], " ".join(view.standing.doubts)
    try:
        records = [] if view.standing.hub_trouble else await audit.records(view.client, view.namespace)
    except Failure as error:
        unknown = sentence(error)
    return {"records": table("records", records[::-1], form, _COLUMNS, state="What", unknown=unknown)}


PAGES = {"audit": Page(_show)}
