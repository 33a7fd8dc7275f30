"""Real playbooks, through the real agent of a `local` host and through the hub's worker."""

import contextlib
import subprocess

import psutil

from legation.sandbox.pod import LEGATION
from tests.rig.api import eventually
from tests.rig.hosts import Host
from tests.rig.runs import Run, ansible, playbook

WORKER = "solar-worker"


def gated(gate, *before):
    """A playbook that goes on until a file exists."""
    return playbook(*before, {"name": "held", "raw": f"until [ -e {gate} ]; do sleep 0.1; done"})


def command_of(process):
    with contextlib.suppress(psutil.NoSuchProcess):  # which a zombie is too
        return " ".join(process.cmdline())
    return ""


def test_an_agent_runs_playbooks_shows_them_live_and_is_not_stopped_under_one(hub, world, tmp_path):
    host = Host(hub, world, className="local", maxConcurrentRuns=3)
    name = host.phase("Online")["instanceID"]
    eventually(host.routes)
    world.api.create("Secret", "ssh", stringData={"username": "deploy", "password": "s3same-open"})
    told = {"debug": {"msg": "{{ word }} {{ ansible_password }} {{ groups.web }}"}}
    more = {
        "credentialsSecretRef": {"name": "ssh"},
        "extraVars": {"word": "{{ 6 * 7 }}"},
        "groups": {"web": ["127.0.0.2"]},
    }
    run = Run(world, **ansible("127.0.0.1", "127.0.0.2", playbook=gated(tmp_path / "go", told), **more))
    command = [*LEGATION, "run", "logs", "-f", "run", "-n", world.namespace]
    with subprocess.Popen(command, env=world.env, stdout=subprocess.PIPE, text=True) as follower:
        live = ""
        while "TASK [held]" not in live and follower.poll() is None:
            live += follower.stdout.readline()
        assert "{{ 6 * 7 }}" in live and "s3same" not in live and run.status["phase"] == "Running"

        outside = Run(world, "outside", agentHostRef={"name": "shop"}, **ansible("192.0.2.1"))
        assert outside.ended() == ("Failed", "PolicyDenied")
        cancelled = Run(world, "cancelled", **ansible("127.0.0.1", playbook=gated(tmp_path / "never")))
        late = Run(world, "late", timeout="2s", **ansible("127.0.0.1", playbook=gated(tmp_path / "never")))
        eventually(lambda: "TASK [held]" in cancelled.output())
        world.legation("run", "cancel", "cancelled", "-n", world.namespace)
        assert [cancelled.ended(), late.ended()] == [("Cancelled", "Cancelled"), ("Failed", "TimedOut")]
        eventually(lambda: not any("never" in command_of(child) for child in host.process().children(True)))

        host.order("rotate-agent-credential", "stop")
        host.phase("Draining")
        with hub.operator_down(gently=False):
            (tmp_path / "go").touch()
        live += follower.stdout.read()
    assert (follower.returncode, live) == (0, run.succeeds())
    assert [(entry["host"], entry["ok"]) for entry in run.status["recap"]] == [("127.0.0.1", 2), ("127.0.0.2", 2)]
    host.phase("Parked")
    assert host.process(name) is None


def test_a_worker_that_ends_before_it_has_claimed_the_run_is_replaced(hub, world, tmp_path):
    (tmp_path / "go").touch()
    world.api.create("ChangeWindow", "window", spec={"schedule": "0 0 29 2 *", "duration": "1m"})
    run = Run(world, windowRef={"name": "window"}, **ansible("192.0.2.1", playbook=gated(tmp_path / "go")))
    worker, name = hub.api.within(WORKER), f"legation-run-{run.id}"
    (hub.directory / f"data/pods/job.{name}").mkdir(parents=True)  # so its first Job gets no process
    world.api.patch("ChangeWindow", "window", {"spec": {"schedule": "* * * * *", "duration": "1h"}})
    eventually(lambda: "has not claimed" in run.reason("AwaitingWorker"))
    (hub.directory / f"run/job.{name}.uid").write_text(worker.get("Job", name)["metadata"]["uid"])
    assert "PLAY RECAP" in run.succeeds()


def test_with_no_route_the_worker_takes_it_in_a_confined_job_and_the_cli_exits_with_the_result(hub, world, tmp_path):
    worker = hub.api.within(WORKER)
    run = Run(world, **ansible("192.0.2.1", playbook=gated(tmp_path / "go")))
    run.reason("Running")
    pod = worker.get("Job", name := f"legation-run-{run.id}")["spec"]["template"]
    assert pod["spec"]["automountServiceAccountToken"] is False
    worker.call("POST", worker.path("Pod"), {"metadata": {"name": "a"}, "spec": pod["spec"]}, dryRun="All")
    policy = worker.call("GET", f"/apis/networking.k8s.io/v1/namespaces/{WORKER}/networkpolicies/worker")["spec"]
    assert (policy["podSelector"], policy["egress"][-1]["to"][0]["ipBlock"]["cidr"]) == ({}, "127.0.0.0/8")
    (tmp_path / "go").touch()
    assert "PLAY RECAP" in run.succeeds() and run.status["executor"] == "hub-worker"
    eventually(lambda: not worker.exists("Job", name) and not worker.exists("Secret", name))

    (file := tmp_path / "My Site.yml").write_bytes(
        playbook({"fail": {"msg": "{{ why }}"}}).replace("\n", "\r\n").encode("utf-8-sig")
    )
    arguments = ["--hosts", "192.0.2.1, 192.0.2.2", "-e", "why={{ left }}=b left=a", "-n", world.namespace]
    done = world.legation("run", "playbook", file, *arguments, check=False)
    assert (done.returncode, done.stdout.count("a=b") >= 2, "Failed:" in done.stderr) == (1, True, True), done
