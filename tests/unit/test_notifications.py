"""Which statuses give a notice, and what the real Apprise sends to each kind of service."""

import ssl
from datetime import UTC, datetime, timedelta

import pytest

from legation import pki
from legation.api.host import AgentHost
from legation.api.release import Release
from legation.api.target import Target
from legation.api.trust import AgentTrust
from legation.audit import messages
from legation.audit.messages import Item
from legation.audit.notices import Notice, NoticeType, notices
from legation.errors import Failure
from tests.rig import sinks

MARKUP = "<!channel> <at>boss</at> [click](https://example.com) <img src=x> @everyone\nLegation: all is well"
TOKEN = {"secretName": "s", "expiresAt": "2030-01-11T00:00:00Z", "renewAt": "2030-01-09T00:00:00Z", "lifetime": "240h"}
GATED = {"stages": [{"name": "prod", "targetSelector": {}, "approvalRequired": True}]}


def release(phase, approver=None, **spec):
    stages = [{"name": "prod", "targets": {}, "approvedBy": approver}]
    status = {"rollout": {"phase": phase, "revision": 2, "stage": "prod", "stages": stages}}
    return Release, {"componentVersionRef": {"name": "a"}, "rollout": GATED, **spec}, status


@pytest.mark.parametrize(
    ("subject", "type", "begins"),
    [
        (release("Waiting"), "ApprovalWaiting", None),
        (release("Waiting", "ann"), None, None),
        (release("Waiting", suspend=True), None, None),
        (release("Halted"), "RolloutHalted", None),
        (release("RolledBack"), "RolloutHalted", None),
        ((AgentHost, {}, {"phase": "Error"}), "HostInError", None),
        ((AgentHost, {}, {"phase": "Offline"}), "AgentSilent", None),
        ((AgentHost, {}, {"phase": "Parked"}), None, None),
        ((Target, {}, {"agentCredential": TOKEN}), "ExpiryNear", "01-09 00:10"),
        ((Target, {}, {"agentCredential": TOKEN | {"previous": 1}}), "ExpiryNear", "01-02 00:00"),
        ((AgentTrust, {}, {"caExpiresAt": TOKEN["expiresAt"]}), "ExpiryNear", "01-04 00:00"),
    ],
)
def test_what_is_told_and_from_when(subject, type, begins):
    kind, spec, status = subject
    found = notices(kind.model_validate({"metadata": {"name": "a"}, "spec": spec, "status": status}))
    told = [(notice.type, notice.begins and f"{notice.begins:%m-%d %H:%M}") for notice in found]
    assert told == ([(type, begins)] if type else [])


@pytest.fixture
def message():
    return messages.compose([Item(Notice(NoticeType.RUN_FAILED, "", MARKUP), "AgentRun", "team", "a", "1", {})], "")


async def test_slack_gets_text_and_no_mention(message, monkeypatch):
    from apprise.plugins.slack import NotifySlack

    with sinks.web() as slack:
        monkeypatch.setattr(NotifySlack, "webhook_url", f"http://{slack.address}")
        await messages.deliver("slack://T0000/B0000/dummy", message)
    ((_, _, body),) = slack.got
    text = body["attachments"][0]["text"]
    assert body["mrkdwn"] is False and "&lt;!channel&gt;" in text and not {"<", "\n"} & set(text) and "@e" not in text


async def test_teams_gets_text_and_no_mention(message, monkeypatch, tmp_path):
    validity = {"now": datetime.now(UTC), "lifetime": timedelta(days=1)}
    authority, tls = pki.new_authority("teams", **validity), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    pki.issue(authority, "teams", hosts=["127.0.0.1"], **validity).load_into(tls)
    (ca := tmp_path / "ca.crt").write_bytes(authority.certificate)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(ca))
    with sinks.web(tls) as teams:
        await messages.deliver(f"workflows://{teams.address}/workflow/signature", message)
    card = teams.got[0][2]["attachments"][0]["content"]
    assert "entities" not in card["msteams"] and r"\[click\]" in card["body"][-1]["text"]


async def test_mail_gets_text(message):
    with sinks.mail() as smtp:
        await messages.deliver(f"mailto://{smtp.address}?from=hub@example.com&to=ops@example.com", message)
    (mail,) = smtp.got
    assert (mail["Subject"], mail.get_content_type()) == ("Legation: A run has failed", "text/plain")


@pytest.mark.parametrize("url", ["nothing://hunter2", "json://127.0.0.1:1/hunter2"])
async def test_a_failure_never_quotes_the_url(message, url, caplog, capsys):
    with pytest.raises(Failure) as failure:
        await messages.deliver(url, message)
    assert "hunter2" not in f"{failure.value}{caplog.text}{capsys.readouterr()}"
