from datetime import UTC, datetime

import pytest

from legation.agent import observe
from legation.api import keys
from legation.api.report import MAX_RELEASES, TargetReportSpec


def helm_release(name, revision=None, ready="True", seen=2, message="m"):
    annotations = {keys.RELEASE: "agent", keys.REVISION: revision} if revision else {}
    condition = {
        "type": "Ready",
        "status": ready,
        "reason": f"Is{ready}",
        "message": message,
        "observedGeneration": seen,
    }
    status = {"observedGeneration": seen, "conditions": [condition], "lastAttemptedRevision": "6.0.0"}
    metadata = {"namespace": "flux", "name": name, "generation": 2, "annotations": annotations}
    return observe.read_helm_release({"metadata": metadata, "status": status})


@pytest.mark.parametrize(
    ("wrapper", "inner", "expected"),
    [
        pytest.param({}, {}, (True, "IsTrue"), id="both ready"),
        pytest.param({}, {"ready": "False"}, (False, "IsFalse"), id="the chart fails"),
        pytest.param({"ready": "False"}, {}, (False, "IsFalse"), id="the wrapper fails"),
        pytest.param({}, {"seen": 1}, (False, "Progressing"), id="Ready is left over from the last spec"),
        pytest.param({}, {"revision": "0.0.1"}, (False, "Progressing"), id="the inner release is the old one"),
        pytest.param({}, None, (False, "Progressing"), id="there is no inner release yet"),
    ],
)
def test_a_release_is_ready_only_when_both_its_helm_releases_are(wrapper, inner, expected):
    parts = [helm_release("agent.wrapper", **{"revision": "0.0.2", **wrapper})]
    parts += [helm_release("agent", **{"revision": "0.0.2", **inner})] if inner is not None else []
    (state,) = observe.release_states(parts)
    assert (state.name, state.revision, state.ready, state.reason) == ("agent", "0.0.2", *expected)


def state_of(*conditions, observed, unready=None):
    """Of a Release whose HelmRelease is at generation 2. Each condition is a type, status, reason and generation."""
    fields = ("type", "status", "reason", "observedGeneration")
    found = [dict(zip(fields, condition, strict=True), message=condition[2]) for condition in conditions]
    annotations = {keys.RELEASE: "agent", keys.REVISION: "1"}
    body = {
        "metadata": {"namespace": "flux", "name": "agent", "generation": 2, "annotations": annotations},
        "spec": {"releaseName": "agent", "targetNamespace": "apps"},
        "status": {"observedGeneration": observed, "conditions": found},
    }
    parts = [helm_release("agent.wrapper", "1"), observe.read_helm_release(body)]
    (state,) = observe.release_states(parts, (unready or {}).get)
    return state


@pytest.mark.parametrize(
    ("conditions", "observed", "reason"),
    [
        pytest.param([("Ready", "False", "InstallFailed", 2)], -1, "InstallFailed", id="a first install fails"),
        pytest.param([("Ready", "False", "SourceNotReady", 2)], 1, "SourceNotReady", id="the new chart is missing"),
        pytest.param([("Ready", "False", "InstallFailed", 1)], 1, "Progressing", id="the spec before failed"),
        pytest.param([("Ready", "True", "InstallSucceeded", 2)], 1, "Progressing", id="success is not confirmed"),
        pytest.param(
            [("Ready", "Unknown", "Progressing", 2), ("Released", "False", "UpgradeFailed", 2)],
            2,
            "UpgradeFailed",
            id="a retry is running",
        ),
        pytest.param(
            [("Ready", "False", "RetryAfterInterval", 2), ("Released", "False", "InstallFailed", 2)],
            2,
            "InstallFailed",
            id="Flux 2.7.0 waits to retry",
        ),
        pytest.param(
            [("Ready", "Unknown", "Progressing", 2), ("Released", "False", "UpgradeFailed", 1)],
            1,
            "Progressing",
            id="a corrected spec is being tried",
        ),
    ],
)
def test_a_failure_of_the_present_spec_is_reported_whatever_observed_generation_says(conditions, observed, reason):
    state = state_of(*conditions, observed=observed)
    assert (state.ready, state.reason) == (False, reason)


def test_a_source_that_has_not_been_tried_yet_is_no_failure():
    message = "OCIRepository 'flux/a' is not ready: latest generation of object has not been reconciled"
    (state,) = observe.release_states([helm_release("agent", "1", "False", message=message)])
    assert (state.ready, state.reason, state.message) == (False, "Progressing", message)


def test_an_installed_release_is_ready_only_when_its_own_workloads_are():
    installed = ("Ready", "True", "InstallSucceeded", 2)
    assert state_of(installed, observed=2, unready={("flux", "agent"): "another release's"}).ready
    state = state_of(installed, observed=2, unready={("apps", "agent"): "x" * 9999})
    assert (state.ready, state.reason) == (False, "WorkloadNotReady")


def test_a_crowded_cluster_still_reports_ours_and_the_failing_ones():
    crowd = [helm_release(f"a{number}") for number in range(MAX_RELEASES)]
    states = observe.release_states(
        [*crowd, helm_release("z", ready="False", message="x" * 9999), helm_release("agent", "1")]
    )
    assert [state.name for state in states[:2]] == ["agent", "flux/z"]
    assert len(TargetReportSpec(releases=states).releases) == MAX_RELEASES


@pytest.mark.parametrize("quoted", ["token: eyJhbGciOiJFUzI1NiJ9.eyJhdWQiOl", "data: " + "YXBpVmVyc2lvbjogdjEK" * 9])
def test_what_helm_quotes_of_a_credential_stays_on_the_cluster(quoted):
    (state,) = observe.release_states([helm_release("agent", "1", "False", message=f"cannot patch {quoted} here")])
    assert state.message == f"cannot patch {quoted.split()[0]} [masked] here"


def test_capacity_adds_up_in_any_unit():
    nodes = [
        {"cpu": "2", "memory": "1Gi", "hugepages-1Gi": "0"},
        {"cpu": "500m", "memory": "512Mi", "example.com/gpu": "1k"},
    ]
    assert observe.capacity(nodes).wire() == {
        "nodeCount": 2,
        "allocatable": {"cpu": "2500m", "memory": "1536Mi", "example.com/gpu": "1000"},
    }


def test_the_chart_version_is_the_last_that_was_installed():
    history = [{"status": "failed", "chartVersion": "2.0.0+aa"}, {"status": "deployed", "chartVersion": "1.0.0+bb"}]
    metadata = {"namespace": "flux", "name": "shop", "generation": 1}
    body = {"metadata": metadata, "spec": {"chartRef": {"kind": "OCIRepository"}}, "status": {"history": history}}
    assert observe.read_helm_release(body).state.chart_version == "1.0.0"


def test_a_failure_stays_in_the_report_until_the_next_revision():
    moment, states, seen = datetime(2026, 1, 1, tzinfo=UTC), (), []
    for revision, ready in (("1", "False"), ("1", "True"), ("1", "False"), ("1", "True"), ("2", "False")):
        states = observe.with_failures(observe.release_states([helm_release("agent", revision, ready)]), states, moment)
        seen.append(states[0].last_failure_time)
    assert seen == [None, None, moment, moment, None]
