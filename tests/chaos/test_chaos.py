"""Targets, rollouts, hosts, runs and changes at work on two replicas, while everything around them fails."""

import base64
import itertools
import threading
import time
from collections import Counter
from functools import partial

import pytest

from legation.api import times
from legation.api.hostclass import Aws
from legation.hosts.clouds.aws import hosts as aws
from legation.hosts.clouds.provider import Launch
from tests.rig import clouds, runs
from tests.rig.api import Api, eventually
from tests.rig.chaos import faults
from tests.rig.chaos.actors import Change, Cluster, Host, Run
from tests.rig.chaos.checker import LEAKED, LOCKED_OUT, REPEATED, REVIVED, RUSHED, VM_ASTRAY, Violation
from tests.rig.chaos.estate import Account
from tests.rig.chaos.rollouts import Rollout
from tests.rig.chaos.through_agents import Edge, SelfHosted
from tests.rig.chaos.wires import Cut

CLUSTER = ["rotate", "rotate_twice", "rotate", "revoke", "reinstate", "rotate", "rotate", "delete", "mint"]
ROLLOUT = ["roll_out", "fail", "change_twice"]
EDGE = ["inspect", "rotate", "inspect", "inspect", "rotate", "revoke", "reinstate"]
SELF_HOSTED = ["enrol", "rotate", "revoke"]
HOST = ["rotate", "stop", "start", "revoke", "reinstate", "stop", "change_of_mind", "start", "delete", "start"]


@pytest.fixture(scope="module")
def executor(stage):
    host = Host(stage, Account(stage, "aws"))
    host.start()
    Run.prepare(stage, host.world)
    return host


@pytest.fixture(scope="module")
def edge(stage):
    return Edge(stage)


@pytest.fixture(scope="module")
def worker_run(stage):
    """Makes a run for the hub's worker."""
    return partial(Run, stage, Run.prepare(stage, stage.hub.world()), "127.0.0.2")


def test_a_storm_of_faults(stage, clusters, shop, executor, edge, worker_run, full, seed):
    calm, flows = threading.Event(), Counter()
    accounts = [Account(stage, kind) for kind in (clouds.NAMES if full else ["aws"])]
    targets = [Cluster(stage, clusters) for _ in range(6 if full else 3)]
    hosts = [Host(stage, account) for account in accounts for _ in range(2)]  # each pair shares a NAT
    rollout = Rollout(stage)
    stage.together(rollout.prepare, *(target.mint for target in targets), *(host.start for host in hosts))

    def live(actor, story, number, pause=0):
        story = [flow for flow in story if full or flow != "change_of_mind"]  # which may take three minutes
        for flow in itertools.islice(itertools.cycle(story), number, None):
            if calm.wait(pause):
                return
            getattr(actor, flow)()
            flows[f"{type(actor).__name__} {flow}"] += 1

    def keep_asking(name, make, flow, pause=2):
        while not calm.wait(pause):
            getattr(actor := make(), flow)()
            flows[f"{name} {actor.phase}"] += 1

    work = [partial(live, target, CLUSTER, number % 4) for number, target in enumerate(targets)]
    work += [partial(live, host, HOST, 3 * (number % 2)) for number, host in enumerate(hosts)]
    work += [partial(live, rollout, ROLLOUT, 0)]
    work += [partial(live, edge, EDGE, 0, 4), partial(live, SelfHosted(stage), SELF_HOSTED, 0, 4)]
    work += [partial(keep_asking, "Run", lambda: Run(stage, executor.world), "book")]
    work += [partial(keep_asking, "WorkerRun", worker_run, "book", 15)]
    work += [partial(keep_asking, "Change", lambda: Change(stage, shop), "carry_out")]
    work += [partial(keep_asking, "AgentChange", lambda: Change(stage, edge.shop), "carry_out", 4)]
    threads = [stage.begin(one) for one in work]
    try:
        hits = faults.storm(stage, seed, 200 if full else 0)
    finally:
        calm.set()
    stage.join(threads)
    stage.together(edge.reinstate, *(host.delete for host in hosts))
    stage.checker.audit()
    print(f"Seed {seed}: {hits.total()} faults, {dict(hits)}\n{flows.total()} flows, {dict(sorted(flows.items()))}")
    assert {flow.split()[0] for flow in flows} == {
        *("Cluster", "Rollout", "Host", "Edge", "SelfHosted", "Run", "WorkerRun", "Change", "AgentChange")
    }
    assert not full or (flows["WorkerRun Succeeded"] and flows["AgentChange Applied"])


def test_a_replica_whose_watches_are_frozen_serves_no_revoked_agent_and_catches_up_to_lead(
    stage, clusters, executor, edge
):
    host, target = Host(stage, executor.account), Cluster(stage, clusters)
    stage.together(host.start, target.mint)
    (standby,) = set(stage.replicas) - {stage.leader()}
    standby.wire.watches.update(dict.fromkeys(standby.wire.watches, True))
    stage.together(host.revoke, target.rotate, edge.revoke)
    assert any(standby.wire.watches.values())
    host.check()
    edge.check()
    faults.stop_leader(stage, None)
    target.rotate()
    assert (clusters.serials(target.name), len(stage.checker.tokens[clusters.namespace, target.name])) == ([3], 3)
    assert not any(standby.wire.watches.values())
    stage.together(host.delete, edge.reinstate)


def test_a_replica_whose_watches_are_frozen_finds_a_run_that_it_has_not_seen(stage, executor):
    (standby,) = set(stage.replicas) - {stage.leader()}
    standby.wire.watches.update(dict.fromkeys(standby.wire.watches, True))
    try:
        later = runs.Run(
            executor.world,
            "later",
            runAt=runs.at(3600),
            agentHostRef={"name": executor.name},
            **runs.ansible("10.20.1.5"),
        )
        agent, url = executor.working_copy(), f"https://127.0.0.1:{standby.ports['gateway']}"
        request = agent.sign("progress", {"claim": "0" * 32}, path=f"/v1/runs/{later.id}")
        assert agent.send(*request, url) == (410, {"error": "the run is not held under this claim"})
        assert any(standby.wire.watches.values())
    finally:
        standby.wire.watches.update(dict.fromkeys(standby.wire.watches, False))
    later.cancel()


def test_a_replica_that_has_not_seen_a_run_booked_hands_it_to_the_worker(stage, worker_run, monkeypatch):
    def freeze(replica, frozen):
        replica.wire.watches.update({path: frozen for path in list(replica.wire.watches) if "/agentruns?" in path})

    (standby,) = set(stage.replicas) - {leader := stage.leader()}
    monkeypatch.setattr(leader, "probe", lambda: setattr(leader, "ready", False))  # the worker reaches only the other
    try:
        freeze(leader, True)
        booking = stage.begin((run := worker_run()).book)
        run.until(lambda: run.api.exists(run.kind, run.name), "exists")
        time.sleep(1)
        freeze(standby, True)
        freeze(leader, False)
        stage.join([booking])
    finally:
        for replica in stage.replicas:
            freeze(replica, False)
    assert (run.phase, run.executor) == ("Succeeded", "hub-worker")


def crash_in(stage, *flows):
    """Each flow is a list of like actors, and what they do. The nth is cut off after its nth write.

    To all that is outside the operator, that is a crash just there. Then both replicas are killed, so one restart
    serves for every point. A crash after a read leaves what one before it would.
    """
    trials = []
    for actors, flow in flows:
        for number, actor in enumerate(actors, 1):
            trials.append((Cut(number, actor.owns, actor.is_crash_point), getattr(actor, flow)))
    stage.tap.cuts = cuts = [cut for cut, _ in trials]
    threads = [stage.begin(work) for _, work in trials]
    pairs = list(zip(cuts, threads, strict=True))
    stage.until(lambda: all(cut.fallen or not thread.is_alive() for cut, thread in pairs), "each flow is cut or over")
    for replica in stage.replicas:
        replica.stop(gently=False)
    stage.tap.cuts, stage.restarted_at = [], time.monotonic()
    for replica in stage.replicas:
        replica.start()
    stage.join(threads)
    stage.wait_for_replicas()
    stage.checker.audit()
    points, remaining = 0, iter(cuts)
    for actors, flow in flows:
        own, what = list(itertools.islice(remaining, len(actors))), actors[0]
        points += (fallen := sum(cut.fallen for cut in own))
        print(f"{what.kind} {what.account.kind if what.account else ''} {flow}: crashed at {fallen} points")
        assert own[0].fallen and not own[-1].fallen, f"{flow} needs more actors, for it makes {own[-1].made}"
    return points


def crash_in_rollouts(stage):
    rollouts = [Rollout(stage, offline=False) for _ in range(16)]
    stage.together(*(rollout.prepare for rollout in rollouts))
    points = crash_in(stage, (rollouts, "roll_out")) + crash_in(stage, (rollouts, "fail"))
    for rollout in rollouts:
        for actor in (rollout, rollout.canary, rollout.main):
            stage.checker.actors.remove(actor)
    return points


def crash_in_work_of_agents(stage, worker_run):
    edges, racks = [Edge(stage) for _ in range(3)], [SelfHosted(stage) for _ in range(14)]
    changes, runs = [Change(stage, edges[number % 3].shop) for number in range(36)], [worker_run() for _ in range(24)]
    points = crash_in(stage, (changes, "carry_out"), (racks, "enrol"), (runs, "book"))
    assert {run.executor for run in runs if run.phase == "Succeeded"} == {"hub-worker"}
    stage.together(*(rack.revoke for rack in racks))
    for actor in racks:
        stage.checker.actors.remove(actor)
    return points


def test_a_crash_after_each_write_of_each_flow(stage, clusters, shop, worker_run, full):
    targets = [Cluster(stage, clusters) for _ in range(36 if full else 0)]
    changes = ([Change(stage, shop) for _ in range(30)], "carry_out")
    if not full:
        crash_in(stage, changes)
        return
    widths = {"aws": 28, "azure": 11, "gcp": 6}
    hosts = [[Host(stage, Account(stage, kind)) for _ in range(width)] for kind, width in widths.items()]
    executors = [Host(stage, Account(stage, "aws")) for _ in range(3)]
    stage.together(*(host.start for host in executors))
    worlds = [Run.prepare(stage, host.world) for host in executors]
    runs = [Run(stage, worlds[number % 3]) for number in range(21)]
    points = crash_in(stage, (targets, "mint"), (runs, "book"), changes)
    points += crash_in_work_of_agents(stage, worker_run)
    points += crash_in(stage, (targets, "rotate"), *((like, "start") for like in hosts))
    points += crash_in(stage, (targets, "revoke"), (hosts[0][:8], "rotate"))
    points += crash_in(stage, (targets, "reinstate"), *((like, "stop") for like in hosts))
    stage.together(*(host.start for host in hosts[0]))
    points += crash_in(stage, (targets, "delete"), (hosts[0], "revoke"))
    stage.together(*(host.reinstate for host in hosts[0]))
    points += crash_in(stage, (hosts[0], "delete"))
    points += crash_in_rollouts(stage)
    print(f"{points} crash points")


def test_the_checker_catches_a_planted_violation_of_each_rule(stage, clusters, shop, executor):
    """Each is really done, behind the operator's back, and undone again."""
    checker, api = stage.checker, clusters.api

    def caught(rule, words):
        def found():
            try:
                checker.audit()
            except Violation as violation:
                return violation

        violation = eventually(found, 20)
        assert violation.rule == rule and words in str(violation), violation

    checker.on_watch = False
    working, revoked = Cluster(stage, clusters), Cluster(stage, clusters)
    run, change = Run(stage, executor.world), Change(stage, shop)
    rollout = Rollout(stage, offline=False)
    stage.together(rollout.prepare, working.mint, revoked.mint, run.book, change.carry_out)
    unbound = clusters.kubectl("create", "token", f"solar-agent-{revoked.name}").stdout.strip()
    checker.tokens[clusters.namespace, revoked.name].append(unbound)
    revoked.revoke()
    checker.audit()

    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"}
    account = {"kind": "ServiceAccount", "name": f"solar-agent-{revoked.name}"}
    api.create("RoleBinding", "planted", roleRef=role, subjects=[account])
    caught(REVIVED, revoked.name)
    checker.actors.remove(revoked)

    rollout.api.patch("Release", rollout.name, {"spec": {"rollout": None, "values": {"version": 7}}})
    rollout.until(lambda: rollout.main.version == 7, "has skipped its stages")
    caught(RUSHED, "version 7")
    checker.actors.remove(rollout)

    api.create("ConfigMap", "planted", data={"note": base64.b64encode(f"token: {working.token}".encode()).decode()})
    caught(LEAKED, f"a token of {working.name} is in an object of the kind ConfigMap")
    api.delete("ConfigMap", "planted")

    working.frozen = True
    api.delete("Secret", clusters.status(working.name)["agentCredential"]["secretName"])
    caught(LOCKED_OUT, working.name)
    checker.actors.remove(working)

    cloud = executor.account.cloud
    credentials = {key: value.encode() for key, value in cloud.credentials.items()}
    provider = aws.connect(Aws.model_validate(cloud.section), credentials, "planted", times.now)
    network, image = provider.describe(cloud.open_subnet), provider.image_for(cloud.size)
    for name, owner, words in (("twin", executor.id, "several VMs"), ("stray", "nobody", "no host wants")):
        provider.launch(Launch(name, owner, owner, times.now(), cloud.size, image, network, "#cloud-config\n"))
        caught(VM_ASTRAY, words)
        cloud.kill(name)

    executor.api.create("AgentRun", "again", spec=executor.api.get("AgentRun", run.name)["spec"])
    caught(REPEATED, f"{run.name} ran 2 times")
    checker.actors.remove(run)

    again = Api(stage.target.url, shop.there.ca, namespace=shop.name)
    again.status_of("DELETE", again.path("ConfigMap", f"{change.name}-deleted"))
    caught(REPEATED, f"{change.name}-deleted")
