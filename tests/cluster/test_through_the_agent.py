"""A crashing pod on a cluster that the hub cannot dial is looked into and fixed through its own agent."""

import shutil
from pathlib import Path

from playwright.sync_api import expect

from legation.sandbox.nodes import images
from tests.rig import console
from tests.rig.api import GROUP, annotations, eventually
from tests.rig.changes import BOT
from tests.rig.installs import add_release
from tests.rig.nodes import PATIENCE, ready_pods
from tests.rig.world import run

HAS_TOKEN = f"{GROUP}/target-credential"
CAUSE = "no such database: typo"
SCRIPT = """
i=0
while [ $i -lt 9000 ]; do echo "line $i of a long start, with enough words to pass a log's limit"; i=$((i+1)); done
[ "$DATABASE" = orders ] || { echo "no such database: $DATABASE"; exit 1; }
exec sleep infinity
"""


def checkout(image, database):
    container = {
        "name": "app",
        "image": image,
        "args": ["-c", SCRIPT],
        "env": [{"name": "DATABASE", "value": database}],
    }
    pod = {"containers": [container], "terminationGracePeriodSeconds": 0}
    template = {"metadata": {"labels": {"app": "checkout"}}, "spec": pod}
    return {"selector": {"matchLabels": {"app": "checkout"}}, "minReadySeconds": 2, "template": template}


def test_a_user_reads_its_log_a_bot_proposes_the_fix_and_a_person_approves_it(hub, edge, tmp_path):
    def legation(user, *arguments, **options):
        return edge.legation(*arguments, "-n", edge.namespace, f"--as={user}", **options)

    there, allowed = hub.cluster.within("store"), {"namespaces": ["store"]}
    there.create("Namespace", "store")
    programs = {f"/bin/{name}": Path(shutil.which(name)) for name in ("dash", "sleep")}
    images.push(image := f"{hub.registry}/sandbox/sh:1", programs, ["/bin/dash"])
    app = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "checkout"}}
    with hub.target_unreachable():
        dial = "curl", "--noproxy", "*", "--silent", "--insecure", f"{hub.target.url_for_pods}/version"
        assert [run(*side.inside, *dial, check=False).returncode for side in (hub.hub, hub.target)] == [7, 0]
        (agent,) = (one["metadata"]["name"] for one in edge.api.list("Release") if HAS_TOKEN in annotations(one))
        edge.api.patch("Release", agent, {"spec": {"values": {"inspect": allowed, "changes": allowed}}})
        edge.api.patch("Target", "edge", {"spec": {"changes": {"enabled": True, "clusterAgent": {}, **allowed}}})
        manifest = app | {"spec": checkout(image, "typo")}
        add_release(edge, tmp_path, "store", manifest, targetNamespace="store", everywhere=False)
        edge.api.create(
            "ReleaseBinding", "store", spec={"releaseRef": {"name": "store"}, "targetRef": {"name": "edge"}}
        )
        edge.api.wait("Target", "edge", "Enabled", "ChangesReady", PATIENCE)
        for user, role in (("oli", "fleet-operator"), ("ann", "approver")):
            edge.member(user, f"solar-{role}")
        edge.kubectl("create", "rolebinding", "bot", "--clusterrole=solar-change-proposer", f"--user={BOT}")

        def log(*flags):
            done = legation("oli", "target", "logs", "edge", "deployment/checkout", "--in=store", *flags)
            return done if CAUSE in done.stdout else None

        assert eventually(lambda: log("--tail=1"), PATIENCE).stdout == f"{CAUSE}\n"
        whole = eventually(log)
        assert "only its end" in whole.stderr and whole.stdout.startswith("line ") and len(whole.stdout) <= 512 * 1024
        assert "Started" in legation("oli", "target", "events", "edge").stdout
        assert "typo" in legation("oli", "target", "describe", "edge", "pods", "-lapp=checkout").stdout
        assert "cannot follow" in legation("oli", "target", "logs", "edge", "deploy/checkout", "-f", check=False).stderr
        with console.serving(edge) as url, console.browsing(url) as page:
            console.follow(page, "Releases", "store")
            with page.expect_navigation():
                page.get_by_role("row").filter(has_text="edge").get_by_role("link", name="Pods, events").click()
            (pod,) = there.names("Pod")
            console.follow(page, f"Log of {pod} app")
            expect(page.locator("#events")).to_contain_text("Started")
            eventually(lambda: CAUSE in page.locator("#log").inner_text() or not page.reload())
            console.look(page, "crashing-pod")

        fix = {
            "kind": "Deployment",
            "namespace": "store",
            "name": "checkout",
            "patch": {"spec": checkout(image, "orders")},
        }
        spec = {"targetRef": {"name": "edge"}, "reason": CAUSE, "steps": [{"patch": fix}]}
        edge.api.as_user(BOT).create("ClusterChange", "fix", spec=spec)
        edge.api.wait("ClusterChange", "fix", "AwaitingApproval")
        shown = legation("ann", "change", "approve", "fix", stdin="y\n").stdout
        assert "value: orders" in shown and "Applied" in shown
        ready_pods(there, 1)
        eventually(lambda: "1/1" in legation("oli", "target", "get", "edge", "deployments").stdout)
        eventually(lambda: not log())
