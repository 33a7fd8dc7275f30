"""The form that proposes a change."""

from legation import clientconfig
from legation.api.base import Json
from legation.api.change import ClusterChange
from legation.api.target import Target
from legation.client.runs import submit
from legation.console.forms import FieldError, Form, blaming, check_exists, metadata, word
from legation.console.page import Done, Page, address, with_warnings
from legation.console.view import View

_FIELDS = {"spec.targetRef": "target", "spec.reason": "reason", "spec.steps": "steps"}


async def _show(view: View, _: Form) -> Json:
    return {"targets": [target.key[1] for target in view.all(Target) if target.spec.changes]}


async def _propose(view: View, form: Form) -> Done:
    placed = metadata(view, form)
    await check_exists(view, form, "target", Target, placed["namespace"])
    try:
        steps = clientconfig.document(form.get("steps", "").encode())
    except ValueError as error:
        raise FieldError("steps", f"This cannot be read: {error}.") from None
    if not isinstance(steps, list):
        raise FieldError("steps", "Write a list, with a dash before each step.")
    spec = {"targetRef": {"name": word(form, "target")}, "reason": word(form, "reason"), "steps": steps}
    warnings: list[str] = []
    with blaming(_FIELDS):
        made = await submit(view.client, ClusterChange, placed, spec, warnings.append)
    return with_warnings("It is proposed. Somebody else must approve it.", warnings, address("change", made.key))


PAGES = {"propose": Page(_show, _propose)}
