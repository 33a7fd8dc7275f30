"""The form for a new run or a new schedule."""

from urllib.parse import urlencode

from legation.api.base import Json
from legation.api.host import AgentHost
from legation.api.run import AgentRun
from legation.api.run_schedule import AgentRunSchedule
from legation.api.window import ChangeWindow
from legation.client.actions import words
from legation.client.runs import submit
from legation.console.page import Done, Form, Page, given, metadata, with_warnings
from legation.console.view import View
from legation.errors import Failure


async def _show(view: View, _: Form) -> Json:
    return {"windows": view.all(ChangeWindow), "hosts": view.all(AgentHost)}


def _text(form: Form, field: str) -> str:
    return form.get(field, "").replace("\r\n", "\n") if form.get(field, "").strip() else ""


def _word(form: Form, field: str) -> str:
    return form.get(field, "").strip()


def _ref(form: Form, field: str) -> Json:
    return given(name=_word(form, field))


def _template(form: Form) -> Json:
    def tags(field: str) -> list[str]:
        return [tag.strip() for tag in form.get(field, "").split(",") if tag.strip()]

    git = given(
        url=_word(form, "git"), ref=_word(form, "ref"), path=_word(form, "path"), secretRef=_ref(form, "gitSecret")
    )
    ansible = given(
        playbook=_text(form, "playbook"),
        git=git,
        hosts=words(form.get("hosts", "")),
        inventory=given(path=_word(form, "inventory")),
        limit=_word(form, "limit"),
        tags=tags("tags"),
        skipTags=tags("skipTags"),
        credentialsSecretRef=_ref(form, "secret"),
        vaultSecretRef=_ref(form, "vault"),
        varsFromSecrets=[{"name": name} for name in words(form.get("vars", ""))],
        check="check" in form,
        diff="diff" in form,
    )
    return {"ansible": ansible} | given(
        agentHostRef=_ref(form, "agent"), approval=_word(form, "approval"), timeout=_word(form, "timeout")
    )


async def _book(view: View, form: Form) -> Done:
    placed, template, at = metadata(view, form), _template(form), form.get("at", "")
    timing = given(windowRef=_ref(form, "window"))
    warnings: list[str] = []
    if "repeat" not in form and not _word(form, "cron"):
        await submit(
            view.client, AgentRun, placed, template | timing | given(runAt=at and f"{at}:00Z"), warnings.append
        )
        return Done(with_warnings("The run was booked.", warnings), f"run?{urlencode(placed)}")
    if at:
        raise Failure("a schedule has no single time; empty that field")
    timing |= given(schedule=_word(form, "cron"), timeZone=_word(form, "zone"))
    await submit(view.client, AgentRunSchedule, placed, timing | {"template": template}, warnings.append)
    return Done(with_warnings("The schedule was made.", warnings), "runs")


PAGES = {"book": Page(_show, _book)}
