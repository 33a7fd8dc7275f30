"""The token that Kubernetes work gets on a managed cluster, against the sandbox's second cluster."""

import asyncio
import base64
import json
import subprocess
import sys
import time

import pytest

from legation.agent.execution import execute
from legation.agent.gateway import GatewayClient, GoneError
from legation.kube.remote import Remote
from legation.protocol import run_account, work
from legation.protocol.settings import SETTINGS_FILE, WORKER_KEYS_FILE, Settings
from legation.protocol.signing import PrivateKeys
from legation.sandbox import programs
from tests.rig.api import decoded, eventually
from tests.rig.runner import WORKER
from tests.rig.runs import Run, playbook

MANAGED = {"managed": {"className": "local", "cluster": "target"}}
NAMESPACES = "/api/v1/namespaces"


def claims(token):
    return json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))


def left_of(hub, run_id):
    there, name = hub.cluster.within("legation-runs"), f"legation-run-{run_id}"
    return [kind for kind in ("ClusterRoleBinding", "Job", "ServiceAccount") if there.exists(kind, name)]


def holding(world, name, folder):
    """A run on the worker that has shown and saved its kubeconfig, and goes on until a file of its name exists."""
    saved = folder / f"{name}.json"
    wait = f"cat $KUBECONFIG; cp $KUBECONFIG {saved}.new; mv {saved}.new {saved}; until [ -e {folder / name} ]; do"
    tasks = {"raw": f"{wait} sleep 0.1; done", "register": "shown"}, {"debug": {"var": "shown.stdout"}}
    run = Run(world, name, timeout="3h", kubernetes={"targetRef": {"name": "shop"}, "playbook": playbook(*tasks)})
    eventually(saved.exists, 90)
    return run, json.loads(saved.read_text())["users"][0]["user"]["token"]


def test_a_runs_token_is_its_own_and_dies_with_it_however_it_ends(hub, world, tmp_path):
    world.target("shop", access=MANAGED)
    runs = {name: holding(world, name, tmp_path) for name in ("done", "cancelled", "crashed")}
    for run, token in runs.values():
        assert claims(token)["sub"] == f"system:serviceaccount:legation-runs:legation-run-{run.id}"
        assert claims(token)["exp"] > time.time() + 3 * 3600
        assert hub.cluster.with_token(token).status_of("GET", NAMESPACES) == 200

    (tmp_path / "done").touch()
    done, token = runs["done"]
    output = done.succeeds()
    assert hub.cluster.with_token(token).status_of("GET", NAMESPACES) in (401, 403)
    assert "********" in output and token[-40:] not in output

    runs["cancelled"][0].cancel()
    crashed = runs["crashed"][0]
    hub.processes.stop(f"job.legation-run-{crashed.id}", gently=False)
    assert len(left_of(hub, crashed.id)) == 3
    crashed.last_heard(hub, 721)
    for run, token in runs.values():
        eventually(lambda run=run: not left_of(hub, run.id), 90)
        assert hub.cluster.with_token(token).status_of("GET", NAMESPACES) in (401, 403)


async def test_an_executor_that_would_pass_the_clouds_token_on_is_given_none(hub, world):
    world.target("shop", access=MANAGED)
    steps = [{"helmUninstall": {"release": "a", "namespace": "b"}}]
    world.api.create("ChangeWindow", "window", spec={"schedule": "0 0 29 2 *", "duration": "1m"})
    run = Run(world, windowRef={"name": "window"}, kubernetes={"targetRef": {"name": "shop"}, "steps": steps})
    (hub.directory / f"data/pods/job.legation-run-{run.id}").mkdir(parents=True)  # so the test plays the Job's pod
    world.api.patch("ChangeWindow", "window", {"spec": {"schedule": "* * * * *", "duration": "1h"}})
    files = eventually(lambda: decoded(hub.api.within("solar-worker").get("Secret", f"legation-run-{run.id}")))
    eventually(lambda: "has not claimed" in run.reason("AwaitingWorker"))
    settings = Settings.model_validate_json(files[SETTINGS_FILE])
    keys = PrivateKeys.model_validate_json(files[WORKER_KEYS_FILE])
    async with GatewayClient(settings) as gateway:
        with pytest.raises(GoneError):
            await gateway.call_run(run.id, "claim", work.Claim(claim="0" * 32), keys)
    assert run.ended() == ("Failed", "Unsupported") and "this version's image" in run.reason("Unsupported")


def test_the_worker_closes_its_memory_before_it_reads_its_key(tmp_path):
    script = (
        "import asyncio, contextlib, ctypes, pathlib; from legation.agent import once\n"
        "with contextlib.suppress(FileNotFoundError): asyncio.run(once.run(pathlib.Path('none'), ''))\n"
        "print(ctypes.CDLL(None).prctl(3, 0, 0, 0, 0))"  # PR_GET_DUMPABLE
    )
    assert sys.platform != "linux" or subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path) == b"0\n"


class Engine:
    """In place of a runner: notes its plan, and works until it is told to end."""

    def __init__(self):
        self.plan, self.ends = asyncio.get_running_loop().create_future(), asyncio.Event()

    async def run(self, launch, stdout, stderr):
        self.plan.set_result(launch.plan.decode())
        await self.ends.wait()
        stderr(b'{"reason": "Succeeded", "message": ""}')


@pytest.fixture
def cloud(hub, world):
    """Stands for the cloud's identity, which is cluster-admin."""
    name, kubectl = f"cloud-{world.namespace}", hub.target.kubectl
    kubectl("create", "serviceaccount", name)
    kubectl("create", "clusterrolebinding", name, "--clusterrole=cluster-admin", f"--serviceaccount=default:{name}")
    return work.Credentials(ca=hub.target.ca.read_text(), cloud_token=kubectl("create", "token", name).strip())


def start(hub, run_id, credentials, engine):
    steps = [{"helmUninstall": {"release": "a", "namespace": "b"}}]
    job = work.Job(id=run_id, type=work.KUBERNETES, timeout=120, endpoint=hub.target.url, steps=steps)
    return asyncio.create_task(execute(job, credentials, b"", engine=engine, limits=WORKER, emit=print))


async def test_without_the_hub_the_cluster_ends_a_dead_executors_token_and_keeps_a_live_ones(
    hub, world, cloud, monkeypatch
):
    monkeypatch.setattr(run_account, "LAPSE_SECONDS", 6)
    live, dead, later = (digit * 24 for digit in "123")
    running = start(hub, live, cloud, engine := Engine())
    plan = await asyncio.wait_for(engine.plan, 60)
    assert cloud.cloud_token not in plan
    hub.cluster.delete("ClusterRoleBinding", f"cloud-{world.namespace}")  # as when the cloud's token expires
    token = json.loads(json.loads(plan)["files"]["kubeconfig"])["users"][0]["user"]["token"]
    async with Remote(hub.target.url, cloud.ca, token) as cluster:
        abandoned = await run_account.create(cluster, dead, 3600)

    flags = [f"--kubeconfig={hub.target.kubeconfig}", "--leader-elect=false", "--secure-port=0"]
    program = programs.ensure() / "kube-controller-manager"
    hub.processes.start("target-timers", [program, "--controllers=job,ttl-after-finished", *flags])
    try:
        await asyncio.to_thread(eventually, lambda: left_of(hub, dead) == ["ClusterRoleBinding"], 90)
    finally:
        hub.processes.stop("target-timers", gently=False)
    assert hub.cluster.with_token(abandoned).status_of("GET", NAMESPACES) == 401
    assert len(left_of(hub, live)) == 3 and not hub.cluster.within("legation-runs").list("Pod")

    await asyncio.sleep(1)  # timestamps are whole seconds
    cancelled = start(hub, later, cloud.model_copy(update={"cloud_token": token}), other := Engine())
    await asyncio.wait_for(other.plan, 60)
    assert left_of(hub, dead) == []
    cancelled.cancel()
    await asyncio.wait([cancelled])
    engine.ends.set()
    assert ((result := await running).succeeded, result.account_removed) == (True, True)
    eventually(lambda: left_of(hub, live) == left_of(hub, later) == [])


async def test_nothing_runs_and_nothing_is_left_if_the_cluster_refuses_the_account(hub, world, cloud):
    async with Remote(hub.target.url, cloud.ca, cloud.cloud_token) as cluster:
        await run_account.create(cluster, "4" * 24, 60)
        await run_account.remove(cluster, "4" * 24)
    there, run_id = hub.cluster.within("legation-runs"), "5" * 24
    there.create("ServiceAccount", name := f"legation-run-{run_id}")
    result = await start(hub, run_id, cloud, engine := Engine())
    assert (result.reason, "already exists" in result.message, engine.plan.done()) == ("AccountRefused", True, False)
    eventually(lambda: left_of(hub, run_id) == ["ServiceAccount"])
    there.delete("ServiceAccount", name)

    there.patch("Namespace", "legation-runs", {"metadata": {"labels": {"app.kubernetes.io/managed-by": "them"}}})
    try:
        assert "is somebody else's" in (await start(hub, run_id, cloud, engine)).message
    finally:
        there.patch(
            "Namespace", "legation-runs", {"metadata": {"labels": {"app.kubernetes.io/managed-by": "legation"}}}
        )
    assert left_of(hub, run_id) == []
