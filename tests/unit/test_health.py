from datetime import UTC, datetime, timedelta

import pytest

from legation.api import times
from legation.api.target import RenderedRelease, Target
from legation.hub import health
from legation.hub.reports import ReportSummary

NOW = datetime(2026, 1, 1, tzinfo=UTC)
RENDERED = RenderedRelease(name="shop", release="n/shop", repository="r", revision="0.0.2")


def report(last=None, *, at=NOW, **state):
    spec = {"lastReportTime": times.stamp(at), "releases": [{"name": "shop", "revision": "0.0.2", **state}]}
    return ReportSummary.read({"metadata": {"name": "t", "uid": "u"}, "spec": spec}, at, last)


def assess(summary, *, since=None, revision="0.0.2"):
    shown = RENDERED.model_copy(update={"progressing_since": since and NOW - since, "revision": revision})
    delivery = {"repository": "r", "version": "0.0.2", "releases": [shown]}
    target = Target.model_validate({"metadata": {"name": "t"}, "status": {"delivery": delivery}})
    return health.assess(RENDERED, None, target, summary, NOW).health


@pytest.mark.parametrize(
    ("summary", "stored", "expected"),
    [
        pytest.param(report(ready=True), {}, "Healthy", id="ready"),
        pytest.param(None, {}, "Unknown", id="no report"),
        pytest.param(report(ready=True, at=NOW - timedelta(minutes=3)), {}, "Unknown", id="a stale report"),
        pytest.param(report(ready=True, revision="0.0.1"), {}, "Progressing", id="ready on the last revision"),
        pytest.param(report(reason="UpgradeFailed", revision="0.0.1"), {}, "Progressing", id="the last one failed"),
        pytest.param(report(reason="UpgradeFailed"), {}, "Failed", id="Flux has failed"),
        pytest.param(report(reason="WorkloadNotReady"), {"since": timedelta(seconds=899)}, "Progressing", id="in time"),
        pytest.param(report(reason="WorkloadNotReady"), {"since": timedelta(seconds=900)}, "Failed", id="overdue"),
        pytest.param(
            report(reason="WorkloadNotReady"),
            {"since": timedelta(days=1), "revision": "0.0.1"},
            "Progressing",
            id="a new chart has a new deadline",
        ),
    ],
)
def test_health(summary, stored, expected):
    assert assess(summary, **stored) == expected


def test_a_failure_between_two_good_reports_is_remembered_for_that_revision():
    later = NOW + timedelta(seconds=1)
    installed = report(report(reason="Progressing"), ready=True)
    recovered = report(report(installed, at=later), at=later + timedelta(seconds=1), ready=True)
    heartbeat = report(recovered, at=later + timedelta(minutes=1), ready=True)
    assert [one.releases[0].last_failure for one in (installed, recovered, heartbeat)] == [None, later, later]
    assert (heartbeat.heard_at, heartbeat.content_hash) == (later + timedelta(minutes=1), recovered.content_hash)
    assert report(heartbeat, ready=True, revision="0.0.3").releases[0].last_failure is None
