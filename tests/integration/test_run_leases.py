"""Booking and leasing, with the test as the agent."""

import base64
import io
import json
import tarfile
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
import yaml

from legation import bundled
from legation.api.login import Login
from tests.rig.api import GROUP, eventually, refused
from tests.rig.git import repository
from tests.rig.hosts import Host, open_window
from tests.rig.runs import HELLO, Executor, Run, ansible, at, offers

LOGIN = {"username": "deploy\n", "password": "s3same-open\r\n"}


@pytest.fixture
def host(hub, world):
    host = Host(hub, world, ranges=["10.0.0.0/24"])
    host.agent = host.enrol().online()
    host.phase("Online")
    eventually(host.routes)
    return host


def files_in(executor, job):
    parts = (base64.b64decode(executor.call("content", number=n)[1]["data"]) for n in range(job["parts"]))
    with tarfile.open(fileobj=io.BytesIO(b"".join(parts))) as archive:
        return {member.name: archive.extractfile(member).read() for member in archive if member.isfile()}


def test_an_agent_that_would_drop_variables_is_not_given_the_run(world, host):
    run = Run(world, **ansible(extraVarsYAML="a: '{{ b }}'"))
    eventually(lambda: offers(host.agent))
    assert Executor(host.agent, run).call("claim")[0] == 410
    assert run.ended() == ("Failed", "Unsupported") and "newer AgentRelease" in run.reason("Unsupported")


def test_a_login_whose_namespace_a_run_would_drop_is_refused(hub, world):
    login = Login("https://127.0.0.1:1", hub.hub.ca.read_text(), "token", "shop").kubeconfig().decode()
    world.api.create("Secret", "admin", stringData={"kubeconfig": login})
    world.target("shop", access={"adminLoginSecretRef": {"name": "admin"}})
    steps = [{"helmUninstall": {"release": "a", "namespace": "b"}}]
    assert "remove namespace" in Run(world, kubernetes={"targetRef": {"name": "shop"}, "steps": steps}).reason(
        "LoginInvalid"
    )


def test_a_run_is_held_once_within_the_limit_and_only_its_holder_gets_the_credentials(hub, world, host):
    world.api.create("Secret", "ssh", stringData=LOGIN)
    with ThreadPoolExecutor() as pool:
        held = pool.submit(offers, host.agent, wait=25)
        first = Run(world, "a", **ansible(credentialsSecretRef={"name": "ssh"}))
        assert held.result() == [first.id]
        rivals = [Executor(host.agent, first) for _ in range(4)]
        answers = list(pool.map(lambda rival: rival.call("claim")[0], rivals))
    assert sorted(answers) == [200, 410, 410, 410]
    winner, loser = rivals[answers.index(200)], rivals[answers.index(410)]
    job = winner.claim()  # as after a lost answer
    assert (job["credentials"]["username"], job["credentials"]["password"]) == ("deploy", "s3same-open")
    assert files_in(winner, job) == {"playbook.yml": HELLO.encode()}
    assert [loser.call("content", number=0)[0], loser.call("progress", text="x")[0], loser.finish()] == [410] * 3
    stranger = Host(hub, world, "other").enrol().online()
    assert Executor(stranger, first).call("claim")[0] == 401

    second, third = (Run(world, name, **ansible()) for name in "bc")
    (other := Executor(host.agent, second)).claim()
    third.reason("Queued")
    assert (offers(host.agent), Executor(host.agent, third).call("claim")[0]) == ([], 410)
    for number in (0, 0, 1):
        assert winner.call("progress", number=number, text=f"line {number}\n")[1]["chunks"] == number + 1
    assert [winner.finish(), winner.finish()] == [200, 410]
    assert (first.succeeds(), first.status["executor"]) == ("line 0\nline 1\n", "shop")
    assert offers(host.agent) == [third.id]
    assert host.agent.send(*host.agent.sign("poll", {"report": {}}))[1]["offers"] == []  # an agent from before runs
    assert "s3same" not in json.dumps([job["sealed"], world.api.list("AgentRun"), world.api.list("Event")])

    third.cancel()
    assert third.ended() == ("Cancelled", "Cancelled")
    host.revoke()
    assert second.ended() == ("Failed", "AgentLost")
    assert other.call("progress")[0] == 410  # on which it stops at once, where a 401 is tried again


def test_a_silent_executor_fails_its_run_for_good_and_a_restored_run_is_never_offered(hub, world, host):
    run, waiting = Run(world, **ansible()), Run(world, "later", runAt=at(600), **ansible())
    (executor := Executor(host.agent, run)).claim()
    run.last_heard(hub, 91)
    assert "may still be working" in run.reason("ExecutorSilent") and run.status["phase"] == "Running"
    assert executor.call("progress", text="back\n")[0] == 200
    run.reason("Running")
    run.last_heard(hub, 721)
    assert run.ended() == ("Failed", "HeartbeatLost")
    assert (executor.finish(), offers(host.agent)) == (410, [])

    cancelled = Run(world, "cancelled", **ansible())
    (executor := Executor(host.agent, cancelled)).claim()
    cancelled.last_heard(hub, 91)
    cancelled.reason("ExecutorSilent")
    cancelled.cancel()
    eventually(lambda: "It was cancelled" in cancelled.reason("ExecutorSilent"))
    assert (executor.call("progress")[0], cancelled.ended()) == (410, ("Cancelled", "Cancelled"))

    done = Run(world, "done", **ansible())
    (executor := Executor(host.agent, done)).claim()
    executor.finish()
    done.succeeds()
    for kept, phase in ((done, "Succeeded"), (waiting, "Failed")):
        assert kept.id
        body = world.api.get("AgentRun", kept.name)
        world.api.delete("AgentRun", kept.name)
        again = Run(world, kept.name, {"annotations": body["metadata"]["annotations"]}, **body["spec"])
        assert again.ended() == (phase, "Restored")
        world.api.patch("AgentRun", kept.name, {"metadata": {"annotations": None}})
    eventually(lambda: not hub.system.exists("Secret", f"legation-run-{executor.id}"))
    hub.wait_until_idle()
    assert offers(host.agent) == []


def test_a_booking_keeps_to_its_window_and_its_content_through_a_restart(hub, world, host):
    closed = {"schedule": f"0 {(datetime.now(UTC).hour + 12) % 24} * * *", "duration": "1h"}
    world.api.apply("ChangeWindow", "window", "test", spec=closed)
    run = Run(world, windowRef={"name": "window"}, **ansible(configMapRef={"name": "plays", "key": "site.yml"}))
    run.reason("ConfigMapNotFound")
    world.api.create("ConfigMap", "plays", data={"site.yml": HELLO, "motd": "hi"})
    run.reason("Booked")
    world.api.patch("ConfigMap", "plays", {"data": {"site.yml": "changed"}})
    world.api.delete("AgentRoute", world.api.names("AgentRoute")[0])
    assert (offers(host.agent), Executor(host.agent, run).call("claim")[0]) == ([], 410)

    with hub.operator_down():
        world.api.patch("AgentRun", "run", {"status": None}, "status")
    run.reason("Booked")
    open_window(world, 12)
    missed = Run(world, "missed", windowRef={"name": "window"}, agentHostRef={"name": "shop"}, **ansible())
    soon = Run(world, "soon", runAt=at(3), agentHostRef={"name": "shop"}, **ansible())
    job = (executor := Executor(host.agent, run)).claim()
    assert files_in(executor, job) == {"site.yml": HELLO.encode(), "motd": b"hi"}
    assert offers(host.agent, wait=25, runs=[run.id]) == [missed.id]
    assert missed.ended() == ("Failed", "WindowPassed")
    assert (Executor(host.agent, missed).call("claim")[0], offers(host.agent)) == (410, [soon.id])
    assert executor.finish() == 200
    eventually(lambda: not hub.system.names("Secret", labelSelector=f"{GROUP}/run={run.id}"))


def test_a_private_repository_is_fetched_when_the_run_is_booked(world, host):
    with repository({"plays/site.yml": HELLO, "roles/web/tasks/main.yml": "[]"}) as git:
        world.api.create("Secret", "git", stringData={key: value.decode() for key, value in git.login.items()})
        source = {"url": git.url, "path": "plays/site.yml"}
        run, pinned = Run(world, **ansible(git=source | {"secretRef": {"name": "git"}})), git.head
        assert eventually(lambda: run.status["commit"]) == pinned
        git.commit({"plays/site.yml": "changed"})
        lost = Run(world, "lost", **ansible(git=source | {"secretRef": {"name": "git"}, "ref": "nowhere"}))
        assert lost.ended() == ("Failed", "GitRefused")
    job = (executor := Executor(host.agent, run)).claim()
    files = files_in(executor, job)
    assert (files[job["play"]["path"]], files["roles/web/tasks/main.yml"]) == (HELLO.encode(), b"[]")


def test_output_is_capped_with_the_cut_marked_and_replayed_as_text(world, host):
    run = Run(world, **ansible())
    (executor := Executor(host.agent, run)).claim()
    executor.call("progress", text="\x1b]0;title\x07start\n")
    number = 1
    while not (taken := executor.call("progress", number=number, text="\U0001f600" * 32767 + "\n")[1])["cut"]:
        number = taken["chunks"]
    assert executor.call("progress", number=number + 1, text="more")[1] == taken
    assert executor.call("progress", text="x" * 32769)[0] == 400
    executor.finish()
    run.ended()
    shown = world.legation("run", "logs", "run", "-n", world.namespace).stdout
    assert shown.startswith("\\x1b]0;title\\x07start\n") and shown.endswith("cut here, at 4 MiB. The run goes on.]\n")
    assert abs(len(shown.encode()) - (4 << 20)) < 2000


def test_a_run_from_git_says_when_and_a_past_one_is_accepted_and_never_starts(hub, world, host):
    flux = {"labels": {"kustomize.toolkit.fluxcd.io/name": "apps"}}
    refused(400, "Flux applies it.*Set spec.runAt", Run, world, "timeless", flux, **ansible())
    for name, seconds in (("recent", -300), ("old", -7200)):
        assert Run(world, name, flux, runAt=at(seconds), **ansible()).ended() == ("Failed", "WindowPassed")
    coming = Run(world, "coming", flux, runAt=at(1), **ansible())
    assert eventually(lambda: offers(host.agent)) == [coming.id]


def test_what_is_refused_at_apply(hub, world, host):
    def run(spec, api=world.api):
        return api.create("AgentRun", "refused", spec=spec)

    world.api.create("ChangeWindow", "new-year", spec={"schedule": "0 0 1 1 *", "duration": "1h"})
    world.api.create("ChangeWindow", "july", spec={"schedule": "0 0 1 7 *", "duration": "1h"})
    lifecycle = {"type": "Window", "windowRef": {"name": "july"}}
    parked = Host(hub, world, "parked", className="local", lifecycle=lifecycle)
    next_up, there = parked.phase("Parked")["nextUp"], {"agentHostRef": {"name": "parked"}}
    eventually(parked.routes)
    steps = {"targetRef": {"name": "shop"}, "steps": [{"helmUninstall": {"release": "--kubeconfig", "namespace": "a"}}]}
    for status, words, spec in (
        (400, "10.0.0.1 to AgentHost shop; 127.0.0.1 to AgentHost parked", ansible("10.0.0.1", "127.0.0.1")),
        (400, f"is Parked. It is next up at {next_up}", ansible("127.0.0.1")),
        (400, f"will not be up .* next up at {next_up}", ansible() | there | {"windowRef": {"name": "new-year"}}),
        (400, "further in the past", ansible() | {"runAt": at(-7200)}),
        (400, "does not list", ansible(groups={"web": ["10.0.0.2"]})),
        (400, "the limit is", ansible(extraVars={"big": "x" * 600_000})),
        (422, "hosts", ansible("-oProxyCommand=id")),
        (422, "exactly one of playbook", ansible(playbook=HELLO, configMapRef={"name": "a"})),
        (422, "release", {"kubernetes": steps}),
    ):
        refused(status, words, run, spec)
    Run(world, "july", windowRef={"name": "july"}, **there, **ansible()).reason("Booked")
    refused(422, "cannot be changed", world.api.patch, "AgentRun", "july", {"spec": {"timeout": "2h"}})

    tenant = world.user("tenant", ("create", "agentruns targets"))
    steps["steps"][0]["helmUninstall"]["release"] = "a"
    for words, spec in (
        ("`get` on it", ansible(credentialsSecretRef={"name": "ssh"})),
        ("`get` on it", ansible(configMapRef={"name": "plays"})),
        ("`get` on it", ansible(git={"url": "https://example.com/a", "path": "a.yml", "secretRef": {"name": "git"}})),
        ("the verb administer", {"kubernetes": steps}),
    ):
        refused(403, words, run, spec, tenant)
    access = {"access": {"managed": {"className": "local", "cluster": "unlisted"}}}
    refused(403, "the verb administer", tenant.create, "Target", "shop", spec=access)
    world.api.create("Target", "shop", spec=access)
    world.api.wait("Target", "shop", "Reconciled")
    refused(403, "does not list the cluster unlisted", run, {"kubernetes": steps})

    world.api.delete("Target", "shop")
    eventually(lambda: world.api.status_of("POST", world.api.path("AgentRun") + "?dryRun=All", examples()[0]) == 200)
    for example in examples():
        world.api.call("POST", world.api.path("AgentRun"), example, dryRun="All", fieldValidation="Strict")


def examples():
    return [yaml.safe_load(path.read_text()) for path in sorted((bundled.EXAMPLES / "runs").iterdir())]


def test_without_a_worker_an_unrouted_run_is_refused_and_only_runs_that_nobody_manages_are_pruned(hub, world, host):
    with hub.configured("--set=worker.namespaces={other},runs.retention=1s"):
        refused(400, "does not serve namespace", Run, world, **ansible("192.0.2.1"))
        flux = {"labels": {"kustomize.toolkit.fluxcd.io/name": "apps"}}
        runs = [
            Run(world, name, metadata, runAt=at(600), **ansible()) for name, metadata in (("git", flux), ("hand", ()))
        ]
        names = [f"legation-run-{run.id}" for run in runs]
        for run in runs:
            run.cancel()
            runs[0].ended()
        eventually(lambda: world.api.names("AgentRun") == ["git"])
        eventually(lambda: [hub.system.exists("Secret", name) for name in names] == [True, False])
