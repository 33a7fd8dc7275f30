"""The page Changes, and one change's diff."""

from legation.api import keys
from legation.api.base import Json
from legation.api.change import ENDINGS, ClusterChange
from legation.client.commands import decide
from legation.console.page import Done, Form, Page, by_key, named, paged
from legation.console.view import View
from legation.errors import Failure


async def _show(view: View, form: Form) -> Json:
    def newest(change: ClusterChange) -> tuple[bool, str]:
        return change.status.phase not in ENDINGS, str(change.metadata.creation_timestamp)

    return {"changes": paged("changes", sorted(view.all(ClusterChange), key=newest, reverse=True), form, by_key)}


async def _show_change(view: View, form: Form) -> Json:
    return {"change": await named(view, ClusterChange, form)}


async def _decide(view: View, form: Form) -> Done:
    change, approved = await named(view, ClusterChange, form), form.get("do") == "approve"
    if form.get("uid") != change.metadata.uid or (approved and form.get("preview") != change.status.preview_digest):
        raise Failure("the change was replaced after you opened it; this is the new one")
    await decide(view.client, change, keys.APPROVED_BY if approved else keys.REJECTED_BY)
    return Done("You approved it." if approved else "You rejected it.")


PAGES = {"changes": Page(_show), "change": Page(_show_change, _decide)}
