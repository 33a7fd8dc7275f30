"""The audit trail, on a real API server."""

import json
import signal

import pytest

from tests.rig.api import GROUP, Refused, eventually, refused
from tests.rig.hub import OPERATOR


def records(world, api=None):
    events = (api or world.api).list("Event", labelSelector="app.kubernetes.io/component=audit")
    found = (json.loads(event["metadata"]["annotations"][f"{GROUP}/audit-record"]) for event in events)
    own = (record for record in found if record["namespace"] == world.namespace)
    return sorted(own, key=lambda record: (record["after"], record["action"]))


def acts(world, count):
    eventually(lambda: len(records(world)) >= count, 90)
    return [(record["user"], record["action"]) for record in records(world)]


@pytest.fixture
def patient(hub):
    """On a full machine the operator can take longer than the 1 s that a revocation waits for it."""

    def wait(seconds):
        hooks = {"webhooks": [{"name": f"revocations.audit.{GROUP}", "timeoutSeconds": seconds}]}
        path = hub.api.path("MutatingWebhookConfiguration", "solar")
        hub.api.call("PATCH", path, hooks, "application/strategic-merge-patch+json")

    wait(10)
    yield
    wait(1)


def test_each_act_gives_one_record_that_outlives_its_object_and_that_nobody_can_alter(hub, world, patient):
    ann = world.user("ann", ("*", "events"), ("create patch delete get", "targets"))
    bob = world.user("bob", ("patch get", "targets"))
    ann.create("Target", "edge", spec={})
    token = world.token()
    revocation = {"metadata": {"annotations": {f"{GROUP}/agent-credential": "revoked"}}}
    dry = bob.call("PATCH", bob.path("Target", "edge"), revocation, "application/merge-patch+json", dryRun="All")
    assert dry["metadata"]["annotations"][f"{GROUP}/audit-id"] == records(world)[0]["id"].partition("-")[0]
    ann.call("DELETE", ann.path("Target", "edge"), dryRun="All")
    refused(422, "must be", bob.annotate, "Target", "edge", "agent-credential", "yes")
    refused(403, "needs `get`", bob.patch, "Target", "edge", {"spec": {"credentialDelivery": "Clear"}})
    refused(403, "cannot delete", bob.delete, "Target", "edge")
    bob.patch("Target", "edge", {"metadata": {"annotations": {"note": "no act", f"{GROUP}/audit-id": "mine"}}})
    world.api.patch("Target", "edge", {"spec": {"credentialDelivery": "Clear", "userdata": {"password": "hunter2"}}})
    bob.annotate("Target", "edge", "rotate-agent-credential", "hunter2")
    bob.patch("Target", "edge", {"metadata": {"labels": {"ring": "canary"}}})
    bob.annotate("Target", "edge", "agent-credential", "revoked")
    ann.annotate("Target", "edge", "agent-credential", None)
    ann.delete("Target", "edge")

    done = [("ann", "create"), ("admin", "edit"), ("bob", "rotate"), ("bob", "label"), ("bob", "revoke")]
    assert acts(world, 7) == (done := [*done, ("ann", "reinstate"), ("ann", "delete")])
    assert records(world)[1]["detail"] == "credentialDelivery, userdata"
    assert [action for _, action, _ in world.audit("target/edge", "--user=bob")] == ["rotate", "label", "revoke"]
    assert world.audit("host") == world.audit("target/other") == []
    assert f"revoke      Target/{world.namespace}/edge" in world.legation("audit", "-n", world.namespace).stdout
    logged = [json.loads(line) for line in hub.processes.log("operator").read_text().splitlines() if line[:1] == "{"]
    own = [line for line in logged if line["namespace"] == world.namespace]
    assert sorted(line["id"] for line in own) == sorted(record["id"] for record in records(world))
    assert "hunter2" not in str(own) and token not in str(own)

    event = world.api.list("Event", labelSelector="app.kubernetes.io/component=audit")[0]
    name, words = event["metadata"]["name"], "is an audit record"
    for author in (ann, world.api):
        refused(403, words, author.delete, "Event", name)
        refused(403, words, author.patch, "Event", name, {"metadata": {"labels": None}})
        forged = {"labels": event["metadata"]["labels"]}
        refused(403, words, author.create, "Event", "forged", forged, involvedObject=event["involvedObject"])
    other_group = f"/apis/events.k8s.io/v1/namespaces/{world.namespace}/events/{name}"
    refused(403, words, world.api.call, "DELETE", other_group)


def test_what_is_done_while_the_operator_is_down_is_recorded_once_and_as_by_nobody_known(hub, world):
    bob, token = world.user("bob", ("patch delete", "targets")), world.target()
    world.target("other")
    ledger = "app.kubernetes.io/component=audit-ledger"
    eventually(lambda: f"{world.namespace}/Target/other" in str(hub.system.list("ConfigMap", labelSelector=ledger)))
    with hub.operator_down():
        notes = {f"{GROUP}/agent-credential": "revoked"}
        bob.patch("Target", "edge", {"metadata": {"annotations": notes}})
        bob.delete("Target", "other")
    eventually(lambda: world.answer_to(token) in (401, 403))
    done = [("admin", "create"), ("admin", "create"), ("unknown", "revoke"), ("unknown", "delete")]
    assert sorted(acts(world, 4)) == sorted(done)
    with hub.operator_down(gently=False):  # before the ledger has all of it
        pass
    hub.wait_until_idle()
    assert sorted(acts(world, 4)) == sorted(done)


def test_an_operator_that_hangs_refuses_no_revocation(hub, world):
    token, operator = world.target(), hub.processes.find("operator")
    operator.send_signal(signal.SIGSTOP)
    try:
        world.revoke()
    finally:
        operator.send_signal(signal.SIGCONT)
    eventually(lambda: world.answer_to(token) in (401, 403))
    assert acts(world, 2) == [("admin", "create"), ("unknown", "revoke")]


def test_a_namespace_that_is_deleted_goes_and_its_last_records_are_kept_by_the_operator(hub, new_world):
    world = new_world()
    world.api.create("ChangeWindow", "night", spec={"schedule": "@daily", "duration": "1h"})
    acts(world, 1)
    hub.api.delete("Namespace", world.namespace)
    eventually(lambda: not hub.api.exists("Namespace", world.namespace), 90)
    (record,) = eventually(lambda: records(world, hub.system))
    assert (record["action"], record["name"]) == ("delete", "night") and record["user"] not in ("unknown", OPERATOR)
    with pytest.raises(Refused):
        hub.system.delete("Event", f"legation-audit-{record['id']}")
