"""When the hub ends a run by itself, and which runs may start."""

from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from legation.api import gitops
from legation.api.run import AgentRun
from legation.errors import Blocked
from legation.hub import eligibility
from legation.hub.run_records import Lease, RunRecord
from legation.protocol.messages import Report
from legation.runs import liveness

START = datetime(2030, 1, 1, tzinfo=UTC)
CANCEL = {"annotations": {"solar.opendefense.cloud/cancel": "true"}}
FLUX = {"labels": {"kustomize.toolkit.fluxcd.io/name": "apps"}}
INSTANCE = {"labels": {"app.kubernetes.io/instance": "apps"}}


def at(seconds):
    return START + timedelta(seconds=seconds)


def new_run(metadata=(), **spec):
    metadata = {"name": "run", "namespace": "a", "creationTimestamp": START, **dict(metadata)}
    return AgentRun.model_validate({"metadata": metadata, "spec": spec})


def agent(enrolment="first", reported_at=None, runs=(), built=False, machine=None):
    return liveness.Agent(
        host=SimpleNamespace(class_key=("", "aws") if built else None),
        host_record=SimpleNamespace(agent=enrolment and SimpleNamespace(enrolment=enrolment), machine=machine),
        heartbeat=reported_at and SimpleNamespace(at=at(reported_at), report=Report(boot="b", runs=runs)),
    )


VM = SimpleNamespace(gone=False, created_at=at(-60))


@pytest.mark.parametrize(
    ("run", "holder", "second", "expected"),
    [
        pytest.param(new_run(), None, 89, "Wait", id="heard"),
        pytest.param(new_run(), None, 90, "Silent", id="not heard for 90 s"),
        pytest.param(new_run(), agent(), 719, "Silent", id="it may work on for ten minutes and a hung request"),
        pytest.param(new_run(), agent(), 720, "HeartbeatLost", id="it must have stopped"),
        pytest.param(new_run(), agent(reported_at=60), 90, "HeartbeatLost", id="the agent is back without it"),
        pytest.param(new_run(), agent(reported_at=5), 90, "Silent", id="a report from the time of the claim"),
        pytest.param(new_run(), agent(reported_at=60, runs=[new_run().id]), 90, "Silent", id="the agent still has it"),
        pytest.param(new_run(CANCEL), agent(), 10, "Wait", id="cancelled, and it has not been told"),
        pytest.param(new_run(CANCEL), agent(), 30, "Silent", id="cancelled out of touch"),
        pytest.param(new_run(CANCEL), agent(), 720, "Cancelled", id="cancelled, and it must have stopped"),
        pytest.param(new_run(), agent(None), 10, "AgentLost", id="revoked while in touch"),
        pytest.param(new_run(), agent(None, built=True, machine=VM), 60, "Silent", id="revoked out of touch"),
        pytest.param(new_run(), agent("second", reported_at=50), 60, "Silent", id="another agent says nothing of it"),
        pytest.param(new_run(), agent(None, built=True), 60, "AgentLost", id="its VM is gone"),
        pytest.param(new_run(timeout="5s"), None, 20, "TimedOut", id="overdue while in touch"),
        pytest.param(new_run(timeout="60s"), None, 239, "Silent", id="overdue out of touch"),
        pytest.param(new_run(timeout="60s"), None, 240, "HeartbeatLost", id="its own timeout has stopped it"),
    ],
)
def test_a_run_ends_only_once_its_work_stops(run, holder, second, expected):
    lease = Lease(claim="c", enrolment="first", started_at=START, heard_at=START)
    verdict = liveness.decide(run, RunRecord(id=run.id, run=run.key), lease, holder, not_before=START, now=at(second))
    assert getattr(verdict, "reason", type(verdict).__name__) == expected


def test_a_cancelled_run_ends_once_its_executor_has_been_told():
    run, lease = new_run(CANCEL), Lease(claim="c", started_at=START, heard_at=START, told_to_stop=True)
    verdict = liveness.decide(run, RunRecord(id=run.id, run=run.key), lease, None, not_before=START, now=at(1))
    assert verdict.phase == "Cancelled"


def test_a_new_leader_gives_executors_time_to_be_heard():
    run, lease = new_run(), Lease(claim="c", started_at=START, heard_at=START)
    verdict = liveness.decide(run, RunRecord(id=run.id, run=run.key), lease, None, not_before=at(930), now=at(900))
    assert verdict == liveness.Wait(at(930))


@pytest.mark.parametrize(
    ("metadata", "spec", "expected"),
    [
        pytest.param({}, {}, None, id="by hand"),
        pytest.param({}, {"runAt": at(-600)}, None, id="by hand and late"),
        pytest.param(FLUX, {}, "RunAtRequired", id="a Kustomization"),
        pytest.param(FLUX, {"windowRef": {"name": "a"}}, "RunAtRequired", id="a window opens again"),
        pytest.param({"labels": {"helm.toolkit.fluxcd.io/name": "a"}}, {}, "RunAtRequired", id="a HelmRelease"),
        pytest.param({"annotations": {"argocd.argoproj.io/tracking-id": "a"}}, {}, "RunAtRequired", id="Argo CD 3"),
        pytest.param(INSTANCE, {}, "RunAtRequired", id="Argo CD 2"),
        pytest.param(INSTANCE | {"annotations": {"meta.helm.sh/release-name": "a"}}, {}, None, id="helm install"),
        pytest.param(FLUX | {"ownerReferences": [{"kind": "A", "name": "a", "uid": "1"}]}, {}, None, id="a controller"),
        pytest.param(FLUX, {"runAt": at(60)}, None, id="to come"),
        pytest.param(FLUX, {"runAt": at(-30)}, None, id="now, by another clock"),
        pytest.param(FLUX, {"runAt": at(-31)}, "WindowPassed", id="past, although within startWithin"),
    ],
)
def test_a_run_from_git_starts_only_at_a_time_that_was_still_to_come(metadata, spec, expected):
    reason = None
    try:
        gitops.check_time(new_run(metadata, **spec), at(3000))
    except Blocked as error:
        reason = error.reason
    assert reason == expected


def test_an_agent_that_would_pass_the_clouds_token_on_does_not_qualify():
    host = SimpleNamespace(class_key=("", "aws"), spec=SimpleNamespace(allow_kubernetes_work=True))
    machine = SimpleNamespace(ends_by=None, template=SimpleNamespace(identity="SPIRE"), kubernetes=object())
    record = SimpleNamespace(machine=machine, agent=SimpleNamespace(attested=True))
    lack = eligibility.obstacle(host, record, SimpleNamespace(report=Report(job_types=["agent_k8s"])))
    assert (lack.reason, "newer AgentRelease" in str(lack)) == ("Unsupported", True)
