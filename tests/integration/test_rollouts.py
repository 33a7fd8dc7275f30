"""Health, stages, approvals and rollbacks, on the real API server and registry."""

import json

import yaml

from tests.rig.api import GROUP, annotations, decoded, eventually, refused
from tests.rig.rollouts import Shop, staged
from tests.rig.world import ANNOTATED

CANARY = {"ring": "canary"}
EDITOR = ("get create patch", "releases componentversions")


def test_a_failure_shows_on_the_hub_in_every_place(hub, world):
    shop = Shop(world, a={}, b={})
    world.kubectl("wait", "--for=condition=Healthy", "release/shop", "--timeout=5s")
    shop.change(values={"version": 2})
    assert world.kubectl("wait", "--for=condition=Healthy", "release/shop", "--timeout=1s", check=False).returncode
    shop.healthy("a", 2, chartVersion="0.1.0")
    shop.failing("b", 2)
    assert "Target " + world.namespace + "/b: UpgradeFailed: Helm upgrade failed: no such image" in shop.says(
        "ReleaseFailed"
    )
    counts = {"total": 2, "updated": 2, "healthy": 1, "failed": 1, "offline": 0}
    eventually(lambda: shop.status["targets"] == counts)
    assert (shop.entry("a")["health"], shop.entry("a")["chartVersion"]) == ("Healthy", "0.1.0")
    assert "no such image" in world.api.wait("Target", "b", "ReleaseFailed", "ReleasesHealthy")["message"]
    assert world.api.condition("Target", "b")["status"] == "True"
    assert " shop 2 Complete 2 2 1 1 0 " in " ".join(world.kubectl("get", "releases").stdout.split())
    trouble = json.loads(world.legation("status", "-n", world.namespace, "-o", "json").stdout)["trouble"]
    assert {(row["kind"], row["name"]) for row in trouble} == {("Release", "shop"), ("Target", "b")}
    assert hub.metrics()["legation_release_targets", world.namespace, "shop", "failed"] == 1
    assert [(row["name"], row["health"]) for row in shop.json("status")["items"]] == [("a", "Healthy"), ("b", "Failed")]
    eventually(lambda: "ReleaseFailed" in world.events("shop"))

    shop.disconnect("b")
    shop.says("Healthy")
    assert (shop.entry("b")["health"], shop.status["targets"]) == ("Unknown", counts | {"failed": 0, "offline": 1})


def test_a_halted_agent_gets_new_tokens_with_the_revision_that_it_had_and_a_rollback_mends_it(hub, world):
    shop = Shop(world, annotated=True, rollout=staged(), canary=CANARY, main={})
    before = shop.entry("main")
    shop.change(values={"version": 2})
    shop.failing("canary", 2)
    shop.in_phase("Halted", "canary", "no such image")
    assert shop.entry("main") == before

    shop.tokens["main"] = token = world.rotate(2, "main")
    eventually(lambda: world.delivered_token(world.status("main")["delivery"], "shop") == token)
    assert shop.values("main") == {"version": 1}
    shop.healthy("main", 1)
    eventually(lambda: world.serials("main") == [2])

    editor, spec = world.user("editor", EDITOR), world.api.get("Release", "shop")["spec"]
    refused(403, "inject-target-credential", editor.annotate, "Release", "shop", "rollback-to", "1")
    refused(400, "those that are kept are 1, 2", world.api.annotate, "Release", "shop", "rollback-to", "7")
    refused(400, "must be a revision's number", world.api.annotate, "Release", "shop", "rollback-to", "last")
    assert "+    version: 2" in shop.cli("diff").stdout
    assert "Revision 2 is rolled back to 1" in shop.cli("rollback").stdout
    shop.healthy("canary", 1)
    assert (shop.values("canary"), world.api.get("Release", "shop")["spec"]) == ({"version": 1}, spec)
    assert [(row["revision"], row["current"]) for row in shop.json("history")["items"]] == [(1, True), (2, False)]
    assert shop.json("values", "--target=canary")["values"] == {"version": 1}

    # Flux removes what kubectl annotated, and a restart forgets nothing.
    world.api.annotate("Release", "shop", "rollback-to", None)
    hub.wait_until_idle()
    eventually(lambda: shop.status["targets"]["healthy"] == 2)
    writes = hub.writes(world.namespace)
    with hub.operator_down():
        pass
    hub.wait_until_idle()
    assert (shop.in_phase("RolledBack")["revision"], hub.writes(world.namespace)) == (1, writes)

    shop.change(values={"version": 3})
    shop.healthy("canary", 3)
    shop.healthy("main", 3)
    shop.in_phase("Complete")
    shop.says("Healthy")


def test_an_old_revision_never_gets_the_credential_that_its_author_could_not_have(hub, world):
    shop = Shop(world, values={"stolen": True}, edge={})
    shop.cli("suspend")
    world.api.patch("Release", "shop", {"metadata": ANNOTATED, "spec": {"values": None}})
    shop.in_phase("Waiting", words="suspended")
    hub.wait_until_idle()
    assert (shop.values("edge"), world.delivered_token(world.status()["delivery"], "shop")) == ({"stolen": True}, None)
    shop.cli("resume")
    shop.gets("edge", 2)
    assert world.delivered_token(world.status()["delivery"], "shop") == shop.tokens["edge"]
    refused(400, "from before the annotation", world.api.annotate, "Release", "shop", "rollback-to", "1")

    # Taking the annotation away waits for no rollout.
    world.api.patch("Release", "shop", {"spec": {"suspend": True}})
    world.api.annotate("Release", "shop", "target-credential", None)
    eventually(lambda: world.delivered_token(world.status()["delivery"], "shop") is None)
    assert shop.entry("edge")["releaseRevision"] == 2
    editor = world.user("editor", EDITOR)
    refused(403, "inject-target-credential", editor.annotate, "Release", "shop", "rollback-to", "2")
    notes = editor.annotate("Release", "shop", "spire-agent", "true")["metadata"]["annotations"]
    assert notes[f"{GROUP}/written-by"] == "editor"


def test_an_approval_is_for_one_stage_of_one_revision_and_not_by_its_author(hub, world):
    shop = Shop(world, rollout=staged(production={"approvalRequired": True}), canary=CANARY, main={})
    author, approver = (world.user(name, EDITOR, ("approve", "releases")) for name in ("author", "approver"))
    editor = world.user("editor", EDITOR)

    def approve(api, value):
        return api.annotate("Release", "shop", "approve-stage", value)

    shop.change(author, values={"version": 2})
    shop.healthy("canary", 2)
    shop.in_phase("Waiting", "production", "waits for an approval of revision 2")
    refused(403, "needs the verb approve", approve, editor, "production@2")
    refused(403, "author wrote revision 2", approve, author, "production@2")
    refused(400, "revision 3 is not being rolled out", approve, approver, "production@3")
    refused(400, "canary is no stage that needs an approval", approve, approver, "canary@2")
    refused(400, "must be STAGE@REVISION", approve, approver, "yes")
    both = {"metadata": {"annotations": {f"{GROUP}/approve-stage": "production@2"}}, "spec": {"values": {"more": 1}}}
    refused(400, "cannot come with a change of the spec", approver.patch, "Release", "shop", both)
    for forged in ("written-by", "approval-request"):
        notes = annotations(author.annotate("Release", "shop", forged, "production@2 x y approver"))
        assert notes == {f"{GROUP}/written-by": "author"}
    assert shop.revisions() == {"canary": 2, "main": 1}

    asked = shop.cli("approve", "--as=approver", stdin="y\n")
    assert "+    version: 2" in asked.stdout and "Stage production is approved for revision 2" in asked.stdout
    shop.healthy("main", 2)
    assert shop.in_phase("Complete")["stages"][1]["approvedBy"] == "approver"

    # The annotation stays, as it would in Git, and the chart is changed behind the Release.
    approver.patch("ComponentVersion", "shop", {"spec": {"resources": {"chart": {"tag": "0.2.0"}}}})
    shop.healthy("canary", 3)
    shop.in_phase("Waiting", "production", "waits for an approval of revision 3")
    refused(403, "approver wrote revision 3", approve, approver, "production@3")
    approve(editor, None)
    stale = world.kubectl("annotate", "release/shop", f"{GROUP}/approve-stage=production@2", "--as=editor")
    assert "names an earlier revision, so it does nothing" in stale.stderr
    hub.wait_until_idle()
    assert shop.revisions() == {"canary": 3, "main": 2}


def test_an_approval_that_comes_with_a_new_release_approves_nothing_and_its_first_revision_is_staged(hub, world):
    shop = Shop(world, canary=CANARY, main={})
    body = world.api.get("Release", "shop")
    # Its Targets keep the first revision 1 while their Profile names something else that is missing.
    world.api.patch("Profile", "shop", {"spec": {"releaseRef": {"name": "missing"}}})
    world.api.delete("Release", "shop")
    hub.wait_until_idle()
    body["metadata"] = {"name": "shop", "annotations": {f"{GROUP}/approve-stage": "production@1"}}
    body["spec"] |= {"values": {"version": 2}, "rollout": staged(production={"approvalRequired": True})}
    assert "came with a new Release" in world.kubectl("apply", "--filename=-", stdin=yaml.safe_dump(body)).stderr
    world.api.patch("Profile", "shop", {"spec": {"releaseRef": {"name": "shop"}}})
    eventually(lambda: shop.values("canary") == {"version": 2})
    shop.in_phase("Progressing", "canary", "0 of 1")
    shop.healthy("canary", 1)
    shop.in_phase("Waiting", "production", "waits for an approval of revision 1")
    assert (shop.values("main"), world.api.condition("Target", "main")["status"]) == ({"version": 1}, "True")


def test_stages_wait_for_connected_targets_and_for_their_window_and_take_a_few_at_a_time(hub, world):
    production = {"maxConcurrent": "10%", "windowRef": {"name": "night"}}
    shop = Shop(world, rollout=staged(production=production), canary=CANARY, a={}, b={}, away={})
    shop.disconnect("away")
    shop.disconnect("canary")
    shop.change(values={"version": 2})
    shop.says("StageOffline")
    shop.healthy("canary", 2)
    shop.says("WindowNotFound")
    world.api.create("ChangeWindow", "night", spec={"schedule": "0 0 29 2 *", "duration": "1s"})
    shop.in_phase("Waiting", "production", "waits for ChangeWindow night, which opens at")
    shop.add("late", **CANARY)
    shop.gets("late", 2)
    assert shop.revisions() == {"canary": 2, "a": 1, "b": 1, "away": 1, "late": 2}

    world.api.patch("ChangeWindow", "night", {"spec": {"schedule": "* * * * *", "duration": "1h"}})
    shop.gets("a", 2)
    hub.wait_until_idle()
    assert shop.entry("b")["releaseRevision"] == 1
    shop.healthy("a", 2)
    shop.healthy("b", 2)
    shop.says("Healthy")
    shop.gets("away", 2)
    eventually(lambda: shop.status["targets"] == {"total": 5, "updated": 5, "healthy": 3, "failed": 0, "offline": 2})


def test_a_missed_deadline_rolls_back_and_that_outlasts_a_restore(hub, world):
    shop = Shop(world, rollout=staged(progressDeadline="2s", onFailure="RollBack"), canary=CANARY, main={})
    shop.change(values={"version": 2})
    shop.report("canary", 2, reason="WorkloadNotReady", message="0 of 1 pods are available")
    shop.in_phase("RolledBack", words="not healthy within 2s")
    shop.healthy("canary", 1)

    release, held = world.api.get("Release", "shop"), []
    with hub.operator_down():
        for secret in hub.system.list(
            "Secret", labelSelector="app.kubernetes.io/component in (rollout-record,revision-record)"
        ):
            hub.system.delete("Secret", name := secret["metadata"]["name"])
            held.append((name, {"labels": secret["metadata"]["labels"]}, secret["data"]))
        world.api.delete("Release", "shop")
        for name, metadata, data in held:
            hub.system.create("Secret", name, metadata, data=data)
        for name in shop.tokens:
            world.api.patch("Target", name, {"status": None}, "status")
    world.api.create("Release", "shop", {"annotations": release["metadata"]["annotations"]}, spec=release["spec"])
    assert shop.in_phase("RolledBack")["revision"] == 1
    eventually(lambda: shop.revisions() == {"canary": 1, "main": 1})
    assert (shop.status["revision"], shop.values("canary")) == (2, {"version": 1})


def test_history_is_bounded_and_goes_with_its_release(hub, world):
    def stored():
        held = hub.system.list(
            "Secret", labelSelector="app.kubernetes.io/component in (rollout-record,revision-record)"
        )
        return sum(world.namespace in str(decoded(secret)) for secret in held)

    shop = Shop(world, edge={})
    shop.change(suspend=True)
    for version in range(2, 14):
        shop.change(values={"version": version})
        eventually(lambda version=version: stored() == min(version, 11) + 1 and newest(hub, world) == version)
    eventually(lambda: [entry["revision"] for entry in shop.status["history"]] == [1, *range(4, 14)])
    world.api.delete("Release", "shop")
    eventually(lambda: stored() == 0)


def newest(hub, world):
    held = hub.system.list("Secret", labelSelector="app.kubernetes.io/component=rollout-record")
    records = (json.loads(decoded(secret)["rollout.v1.json"]) for secret in held)
    return next(record for record in records if record["release"][0] == world.namespace)["history"][-1]["number"]


def test_what_a_rollout_cannot_mean_is_refused(world):
    def create(**rollout):
        world.api.create("Release", "bad", spec={"componentVersionRef": {"name": "x"}, "rollout": rollout})

    for amount in (0, "0%", "101%", "3", "half"):
        refused(422, "must be a number from 1 on, or a percentage", create, **staged({"maxConcurrent": amount}))
    refused(422, "must be a number from 0 on", create, maxFailures=-1)
    refused(422, "Duplicate value", create, **staged({"name": "production"}))
    refused(422, "the name remaining is for", create, **staged({"name": "remaining"}))
    refused(422, "progressDeadline must be from 1s", create, progressDeadline="0s")
    wide = {"matchExpressions": [{"key": "a", "operator": "In", "values": ["x" * 60] * 1000}] * 2}
    refused(400, "spec.rollout is .* the limit is 65536", create, **staged({"targetSelector": wide}))
    create(**staged({"maxConcurrent": 3}, {"maxConcurrent": "100%"}, maxFailures="0%"))
