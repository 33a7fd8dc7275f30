"""What an inspection may read, its sealed answer, and how the CLI shares its arguments with kubectl."""

import zlib
from unittest.mock import AsyncMock

import pytest
import typer
from hypothesis import given
from hypothesis import strategies as st

from legation.agent.abilities.changes import Changes
from legation.agent.abilities.inspections import Inspections
from legation.api.change import StepResult
from legation.api.inspection import TargetInspectionSpec
from legation.changes.records import ChangeRecord
from legation.cli.main import app
from legation.errors import Failure
from legation.protocol import inspection, sealing
from legation.protocol.changes import Journal, Task
from legation.protocol.inspection import Answer, NotInspectableError

SHOP = "/api/v1/namespaces/shop"


def check(path, **query):
    request = TargetInspectionSpec(target_ref={"name": "a"}, path=path, query=query, recipient="1" * 64)
    return inspection.check(request, ["shop"])


@pytest.mark.parametrize(
    ("path", "namespace"),
    [
        ("/api", None),
        ("/apis/networking.k8s.io/v1", None),
        (f"{SHOP}/pods", "shop"),
        (f"{SHOP}/pods/web-0/log", "shop"),
        (f"{SHOP}/configmaps/secrets", "shop"),
        ("/apis/apps/v1/namespaces/shop/deployments/web.eu/scale", "shop"),
    ],
)
def test_discovery_and_objects_of_a_listed_namespace_may_be_read(path, namespace):
    assert check(path) == namespace


@pytest.mark.parametrize(
    ("path", "words"),
    [
        (f"{SHOP}/secrets", "Secrets"),
        (f"{SHOP}/secrets/a", "Secrets"),
        ("/api/v1/secrets", "one namespace"),
        ("/api/v1/nodes/a/proxy", "one namespace"),
        ("/api/v1/watch/namespaces/shop/pods", "one namespace"),
        ("/api/v1/namespaces/shopping/pods", "shopping cannot"),
        (f"{SHOP}/pods/a/exec", "subresources"),
        (f"{SHOP}/services/a/proxy", "subresources"),
        (f"{SHOP}/pods/../secrets", "one namespace"),
        (f"{SHOP}/pods/a/log/../../../secrets", "one namespace"),
        (f"{SHOP}/pods/%2e%2e/status", "one namespace"),
        (f"{SHOP}/pods?watch=1", "one namespace"),
        (f"{SHOP}/pods\n", "one namespace"),
        (f"@example.com{SHOP}/pods", "one namespace"),
        ("/metrics", "one namespace"),
    ],
)
def test_nothing_else_may(path, words):
    with pytest.raises(NotInspectableError, match=words):
        check(path)


@pytest.mark.parametrize("parameter", ["watch", "follow", "command", "insecureSkipTLSVerifyBackend"])
def test_it_neither_streams_nor_takes_an_unknown_parameter(parameter):
    with pytest.raises(NotInspectableError, match=parameter):
        check(f"{SHOP}/pods/a/log", **{parameter: "true"})


@given(st.binary(), st.booleans())
def test_an_answer_opens_only_for_its_key_and_its_inspection(body, is_cut):
    key, answer = sealing.new_key(), Answer(200, "text/plain", body, is_cut)
    sealed = answer.seal(sealing.recipient_of(key), "a")
    assert Answer.unseal(sealed, key, "a") == answer
    for other in ((key, "b"), (sealing.new_key(), "a")):
        with pytest.raises(Failure, match="cannot be read"):
            Answer.unseal(sealed, *other)


def test_an_answer_that_unpacks_to_too_much_is_refused():
    key, content = sealing.new_key(), zlib.compress(b'[200, "", false]\n' + bytes(2 * inspection.MAX_BODY))
    with pytest.raises(Failure, match="cannot be read"):
        Answer.unseal(sealing.seal(content, sealing.recipient_of(key), ["inspection", "a"]), key, "a")


@pytest.mark.parametrize(
    ("line", "passed_on"),
    [
        ("edge pods -ojson --in shop -n team", "pods -ojson"),
        ("-nteam --in=shop edge pods -l app=nginx --no-headers", "pods -l app=nginx --no-headers"),
        ("edge --namespace=team --in shop -- pods --help", "pods --help"),
    ],
)
def test_kubectl_gets_every_argument_that_is_not_ours(line, passed_on):
    command = typer.main.get_command(app).commands["target"].commands["get"]
    found = command.make_context("get", line.split()).params
    assert (found["name"], found["namespace"], found["there"]) == ("edge", "team", "shop")
    assert list(found["arguments"]) == passed_on.split()


def test_a_journal_that_arrives_late_takes_nothing_back():
    def journal(*states):
        return Journal(steps=[StepResult(state=state) for state in states])

    record = ChangeRecord(id="a", change=("a", "b"), target=("a", "c"), journal=journal("Applied", "Started"))
    assert record.with_journal(journal("Started", "NotRun"), None) == record
    assert record.with_journal(journal("Applied", "Applied"), None).journal == journal("Applied", "Applied")


@pytest.mark.parametrize("path", [f"{SHOP}/secrets", "/api/v1/namespaces/kube-system/pods"])
async def test_the_agent_refuses_by_itself_a_read_that_the_hub_has_let_through(path):
    key, account = sealing.new_key(), AsyncMock(namespaces=("shop",))
    request = TargetInspectionSpec(target_ref={"name": "a"}, path=path, recipient=sealing.recipient_of(key))
    answer = Answer.unseal((await Inspections(account).answer("a" * 24, request)).answer, key, "a" * 24)
    assert answer.status == 403 and b"the agent refuses it" in answer.body and not account.login.called


async def test_the_agent_screens_by_itself_a_change_that_the_hub_has_let_through():
    patch = {"kind": "Pod", "namespace": "shop", "name": "a", "patch": {"spec": {"hostPID": True}}}
    task = Task(stage="Apply", target=("a", "b"), namespaces=["shop"], steps=[{"patch": patch}])
    with pytest.raises(Failure, match=r"The agent refuses it: .*hostPID"):
        await Changes(AsyncMock(namespaces=("shop",)), restart_and_scale_only=False).login_for("a", task, None)
