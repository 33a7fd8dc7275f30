import pytest

from legation.agent import readiness
from legation.kube.resources import DAEMON_SETS, DEPLOYMENTS, JOBS, STATEFUL_SETS, VOLUME_CLAIMS

RELEASE = {"meta.helm.sh/release-namespace": "apps", "meta.helm.sh/release-name": "shop"}
TWO = {"replicas": 2}
UPDATED = {"replicas": 2, "updatedReplicas": 2}


def read(kind, spec, status, **metadata):
    metadata = {"namespace": "apps", "name": "web", "generation": 3, "annotations": RELEASE, **metadata}
    return readiness.read(kind, {"metadata": metadata, "spec": spec, "status": {"observedGeneration": 3, **status}})


def having(*conditions):
    return {"conditions": [dict(zip(("type", "status", "reason"), entry, strict=True)) for entry in conditions]}


ROLLED_OUT = ("Progressing", "True", "NewReplicaSetAvailable")


@pytest.mark.parametrize(
    ("kind", "spec", "status", "lack"),
    [
        pytest.param(DEPLOYMENTS, TWO, UPDATED | {"availableReplicas": 2}, None, id="rolled out"),
        pytest.param(DEPLOYMENTS, {"replicas": 0}, {}, None, id="scaled to zero"),
        pytest.param(DEPLOYMENTS, TWO | {"paused": True}, {}, None, id="paused"),
        pytest.param(
            DEPLOYMENTS,
            TWO,
            UPDATED | {"availableReplicas": 2, "observedGeneration": 2},
            "has not seen",
            id="the status is the last version's",
        ),
        pytest.param(
            DEPLOYMENTS, TWO, UPDATED | {"replicas": 3, "availableReplicas": 2}, "old pods", id="old pods serve"
        ),
        pytest.param(
            DEPLOYMENTS,
            TWO,
            UPDATED | having(("Progressing", "False", "ProgressDeadlineExceeded")),
            "0 of 2 pods are available (ProgressDeadlineExceeded",
            id="the new pods crash",
        ),
        pytest.param(
            DEPLOYMENTS, TWO, having(("ReplicaFailure", "True", "FailedCreate")), "FailedCreate", id="pods are refused"
        ),
        pytest.param(
            DEPLOYMENTS,
            TWO,
            UPDATED | {"availableReplicas": 1} | having(ROLLED_OUT, ("Available", "True", "")),
            None,
            id="scaling up",
        ),
        pytest.param(
            DEPLOYMENTS,
            TWO,
            UPDATED | {"availableReplicas": 1} | having(ROLLED_OUT, ("Available", "False", "")),
            "1 of 2",
            id="below its minimum",
        ),
        pytest.param(STATEFUL_SETS, TWO, {"updatedReplicas": 1, "readyReplicas": 2}, "updated", id="half way"),
        pytest.param(STATEFUL_SETS, TWO, {"updatedReplicas": 2, "readyReplicas": 1}, "1 of 2", id="one is down"),
        pytest.param(
            STATEFUL_SETS,
            TWO | {"updateStrategy": {"rollingUpdate": {"partition": 1}}},
            {"updatedReplicas": 1, "readyReplicas": 2},
            None,
            id="partitioned",
        ),
        pytest.param(
            DAEMON_SETS, {}, {"desiredNumberScheduled": 1, "updatedNumberScheduled": 1}, "0 of 1", id="no pod is up"
        ),
        pytest.param(
            DAEMON_SETS,
            {"updateStrategy": {"type": "OnDelete"}},
            {"desiredNumberScheduled": 1, "numberAvailable": 1},
            None,
            id="updated by hand",
        ),
        pytest.param(JOBS, {}, {}, "not completed", id="a running job"),
        pytest.param(JOBS, {}, having(("Complete", "True", "")), None, id="a finished job"),
        pytest.param(JOBS, {}, having(("Failed", "True", "BackoffLimitExceeded")), "Backoff", id="a failed job"),
        pytest.param(VOLUME_CLAIMS, {}, {"phase": "Pending"}, "Pending", id="no volume"),
        pytest.param(VOLUME_CLAIMS, {}, {"phase": "Bound"}, None, id="bound"),
    ],
)
def test_what_a_workload_lacks(kind, spec, status, lack):
    message = readiness.by_release([read(kind, spec, status)]).get(("apps", "shop"))
    assert message is None if lack is None else message.startswith(f"{kind.kind} apps/web: ") and lack in message


@pytest.mark.parametrize(
    "metadata",
    [
        {"annotations": {}},
        {"annotations": RELEASE | {"helm.sh/hook": "test"}},
        {"ownerReferences": [{"controller": True}]},
    ],
)
def test_only_a_releases_own_objects_count(metadata):
    assert read(JOBS, {}, {}, **metadata) is None


def test_a_workloads_own_pods_say_why_it_is_not_ready():
    def pod(app, **container):
        metadata = {"namespace": "apps", "labels": {"app": app, "pod-template-hash": "1"}}
        return readiness.FailingPod.read(
            {"metadata": metadata, "status": {"containerStatuses": [{"name": app, **container}]}}
        )

    crash = {"terminated": {"reason": "OOMKilled", "exitCode": 137, "message": "the pod's own words"}}
    pods = [pod("other", state=crash), pod("web", state={"waiting": {"reason": "CrashLoopBackOff"}}, lastState=crash)]
    unready = read(DEPLOYMENTS, TWO | {"template": {"metadata": {"labels": {"app": "web"}}}}, UPDATED)
    assert readiness.by_release([unready], pods)["apps", "shop"] == (
        "Deployment apps/web: 0 of 2 pods are available, and its container web crashes (OOMKilled, exit code 137)"
    )
    assert (
        pod("web", state={"waiting": {"reason": "ContainerCreating"}})
        is pod("web", ready=True, lastState=crash)
        is None
    )
