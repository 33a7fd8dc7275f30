"""A chart whose pod crashes, on two clusters with nodes. The hub's own cluster is the second Target."""

import shutil
from pathlib import Path

from legation.sandbox.flux import launch
from legation.sandbox.nodes import flux, images
from tests.rig import scenarios
from tests.rig.api import eventually
from tests.rig.installs import add_release
from tests.rig.nodes import PATIENCE, ready_pods, restarts
from tests.rig.rollouts import staged


def deployment(image):
    container = {"name": "web", "image": image, "args": ["{{ .Values.sleep }}"]}
    pod = {
        "metadata": {"labels": {"app": "web"}},
        "spec": {"containers": [container], "terminationGracePeriodSeconds": 0},
    }
    spec = {"selector": {"matchLabels": {"app": "web"}}, "minReadySeconds": 2, "template": pod}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": spec}


def test_a_crash_halts_at_the_canary_while_a_token_rotates_and_a_rollback_mends_it(hub, edge, tmp_path):
    hub.hub.kubectl("apply", "--server-side", "--validate=false", "--filename=-", stdin=launch.definitions())
    flux.start(hub.hub, hub.processes, hub.registry)
    images.push_program(image := f"{hub.registry}/sandbox/sleep:1", Path(shutil.which("sleep")))
    edge.api.patch("Target", "edge", {"metadata": {"labels": {"ring": "canary"}}})
    add_release(edge, tmp_path, "shop", deployment(image), targetNamespace="shop", values={"sleep": "infinity"})
    first = edge.target("main", delivered=True)
    edge.delivery("agent", "shop", name="main")
    printed = edge.legation("target", "join", "main", f"--namespace={edge.namespace}", "--interval=2s").stdout
    hub.hub.kubectl("apply", "--filename=-", stdin=printed)
    eventually(lambda: edge.api.get("Release", "shop")["status"]["targets"]["healthy"] == 2, PATIENCE)
    canary, main = hub.cluster.within("shop"), hub.api.within("shop")
    (before,) = ready_pods(main, 1)

    rollout = staged({"soak": "5s"}, progressDeadline="20s")
    edge.api.patch("Release", "shop", {"spec": {"values": {"sleep": "never"}, "rollout": rollout}})
    second = edge.rotate(2, "main")
    edge.api.wait("Release", "shop", "Halted", "Healthy", PATIENCE)
    crashes = "its container web crashes (Error, exit code 1)"
    eventually(lambda: crashes in edge.api.condition("Release", "shop", "Healthy")["message"], PATIENCE)
    scenarios.reports_with(edge, second, "main")
    eventually(lambda: edge.serials("main") == [2] and edge.answer_to(first, "main") == 401)
    assert edge.api.get("Release", "shop")["status"]["rollout"]["phase"] == "Halted"

    edge.legation("release", "rollback", "shop", f"--namespace={edge.namespace}")
    mended = {"total": 2, "updated": 2, "healthy": 2, "failed": 0, "offline": 0}
    eventually(lambda: edge.api.get("Release", "shop")["status"]["targets"] == mended, PATIENCE)
    assert [pod["spec"]["containers"][0]["args"] for pod in ready_pods(canary, 1)] == [["infinity"]]
    (after,) = ready_pods(main, 1)
    assert (after["metadata"]["uid"], restarts([after])) == (before["metadata"]["uid"], 0)
    assert main.get("Deployment", "web")["metadata"]["generation"] == 1
