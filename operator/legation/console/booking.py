"""The form for a new run or a new schedule."""

from legation.api.base import Json
from legation.api.host import AgentHost
from legation.api.run import AgentRun
from legation.api.run_schedule import AgentRunSchedule
from legation.api.window import ChangeWindow
from legation.client.actions import words
from legation.client.runs import submit
from legation.console.forms import FieldError, Form, blaming, check_exists, given, metadata, word
from legation.console.page import Done, Page, address, with_warnings
from legation.console.view import View

_WORK = {
    "ansible.git": "git",
    "ansible.git.ref": "ref",
    "ansible.git.path": "path",
    "ansible.git.secretRef": "gitSecret",
    "ansible.playbook": "playbook",
    "ansible.hosts": "hosts",
    "ansible.inventory": "inventory",
    "ansible.limit": "limit",
    "ansible.tags": "tags",
    "ansible.skipTags": "skipTags",
    "ansible.credentialsSecretRef": "secret",
    "ansible.vaultSecretRef": "vault",
    "ansible.varsFromSecrets": "vars",
    "agentHostRef": "agent",
    "approval": "approval",
    "timeout": "timeout",
}
_FIELDS = {f"{prefix}.{path}": field for prefix in ("spec", "spec.template") for path, field in _WORK.items()}
_FIELDS |= {"spec.windowRef": "window", "spec.runAt": "at", "spec.schedule": "cron", "spec.timeZone": "zone"}


async def _show(view: View, _: Form) -> Json:
    return {"windows": view.all(ChangeWindow), "hosts": view.all(AgentHost)}


def _text(form: Form, field: str) -> str:
    return form.get(field, "").replace("\r\n", "\n") if form.get(field, "").strip() else ""


def _ref(form: Form, field: str) -> Json:
    return given(name=word(form, field))


def _template(form: Form) -> Json:
    def tags(field: str) -> list[str]:
        return [tag.strip() for tag in form.get(field, "").split(",") if tag.strip()]

    git = given(
        url=word(form, "git"), ref=word(form, "ref"), path=word(form, "path"), secretRef=_ref(form, "gitSecret")
    )
    ansible = given(
        playbook=_text(form, "playbook"),
        git=git,
        hosts=words(form.get("hosts", "")),
        inventory=given(path=word(form, "inventory")),
        limit=word(form, "limit"),
        tags=tags("tags"),
        skipTags=tags("skipTags"),
        credentialsSecretRef=_ref(form, "secret"),
        vaultSecretRef=_ref(form, "vault"),
        varsFromSecrets=[{"name": name} for name in words(form.get("vars", ""))],
        check="check" in form,
        diff="diff" in form,
    )
    return {"ansible": ansible} | given(
        agentHostRef=_ref(form, "agent"), approval=word(form, "approval"), timeout=word(form, "timeout")
    )


async def _book(view: View, form: Form) -> Done:
    placed, template, at = metadata(view, form), _template(form), form.get("at", "")
    timing = given(windowRef=_ref(form, "window"))
    warnings: list[str] = []
    await check_exists(view, form, "window", ChangeWindow, placed["namespace"])
    await check_exists(view, form, "agent", AgentHost, placed["namespace"])
    if "repeat" not in form and not word(form, "cron"):
        with blaming(_FIELDS):
            spec = template | timing | given(runAt=at and f"{at}:00Z")
            run = await submit(view.client, AgentRun, placed, spec, warnings.append)
        return with_warnings("The run was booked.", warnings, address("run", run.key))
    if at:
        raise FieldError("at", "A schedule has no single time, so leave this empty.")
    timing |= given(schedule=word(form, "cron"), timeZone=word(form, "zone"))
    with blaming(_FIELDS):
        await submit(view.client, AgentRunSchedule, placed, timing | {"template": template}, warnings.append)
    return with_warnings("The schedule was made.", warnings, "runs#schedules")


PAGES = {"book": Page(_show, _book)}
