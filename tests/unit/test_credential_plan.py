from datetime import UTC, datetime, timedelta

import pytest

from legation.api import times
from legation.api.kubeconfig import Claims
from legation.credentials import children, plan, status
from legation.credentials.plan import Keep, Mint
from legation.credentials.token_cache import TokenCacheDelay
from legation.hub.reports import ReportSummary
from legation.kube.lease import Handover


def at(minute):
    return datetime(2027, 1, 4, tzinfo=UTC) + timedelta(minutes=minute)


def body(**metadata):
    return {"metadata": {"namespace": "n", "name": "x", "uid": "u", **metadata}}


def secret(serial, issued=0, answers=None):
    """One hour long."""
    marks = {children.TOKEN_ID: f"id{serial}", children.EXPIRES_AT: times.stamp(at(issued + 60))}
    marks |= {children.ROTATION: plan.request_digest(answers)} if answers is not None else {}
    claims = Claims(f"id{serial}", at(issued), at(issued + 60), "", "", "", "")
    return children.TokenSecret.parse(body(annotations=marks), serial=serial, claims=claims)


def empty(serial):
    return children.TokenSecret.parse(body(), serial=serial)


def report(token=None, *releases, **more):
    return ReportSummary.parse(body(), credential_id=token, releases=releases, **more)


@pytest.mark.parametrize(
    ("secrets", "last", "asked", "minute", "expected"),
    [
        pytest.param([], 0, None, 0, Mint(1, "First"), id="nothing yet"),
        pytest.param([empty(1)], 0, None, 0, Mint(1, "First"), id="a crash left an empty Secret"),
        pytest.param([secret(1)], 1, None, 47.99, Keep(at(48)), id="kept until due"),
        pytest.param([secret(1)], 1, None, 48, Mint(2, "Renewal"), id="renewed exactly when due"),
        pytest.param([secret(1)], 1, "a", 0, Mint(2, "Requested"), id="a new value"),
        pytest.param([secret(1)], 1, "", 0, Mint(2, "Requested"), id="an empty value is a value"),
        pytest.param([secret(1), empty(2)], 1, "a", 0, Mint(2, "Requested"), id="a crash in a rotation"),
        pytest.param([secret(2, answers="a")], 0, "a", 0, Keep(at(48)), id="a handled value, with no status"),
        pytest.param([secret(2, answers="a")], 2, None, 0, Keep(at(48)), id="the annotation is removed"),
        pytest.param([secret(9), secret(10)], 0, "a", 0, Mint(11, "Requested"), id="ten is more than nine"),
        pytest.param([secret(1)], 2, None, 0, Mint(3, "Replaced"), id="the newest was deleted"),
        pytest.param([], 7, None, 0, Mint(8, "Replaced"), id="numbers go on after a revocation"),
    ],
)
def test_minting(secrets, last, asked, minute, expected):
    held = plan.usable(secrets, last_serial=last, works=lambda _: True)
    assert plan.plan_minting(secrets, held, last_serial=last, request=asked, now=at(minute)) == expected


def test_an_older_token_never_stands_in_for_a_dead_one():
    assert plan.usable([secret(1), secret(2)], last_serial=0, works=lambda held: held.serial == 1) is None


@pytest.mark.parametrize(
    ("seen", "token_revisions", "proven"),
    [
        pytest.param(report("id2"), {}, True, id="by hand"),
        pytest.param(None, {}, False, id="no report"),
        pytest.param(report(), {}, False, id="an empty report"),
        pytest.param(report("id2"), None, False, id="charts not compared yet"),
        pytest.param(report("id2", ("a", "2", None)), {"a": "2"}, True, id="delivered"),
        pytest.param(report("id1", ("a", "2", None)), {"a": "2"}, False, id="ready, but the old token"),
        pytest.param(report("id2", ("a", "1", None)), {"a": "2"}, False, id="the old revision"),
        pytest.param(report("id2", ("a", "2", "Failed")), {"a": "2"}, False, id="not ready"),
        pytest.param(report("id2", ("a", "2", None)), {"a": None}, False, id="the push failed"),
        pytest.param(report("id2", ("a", "2", None)), {"a": "2", "b": "2"}, False, id="one of two Releases"),
    ],
)
def test_proof(seen, token_revisions, proven):
    assert (plan.missing_proof(secret(2), seen, token_revisions) is None) == proven


@pytest.mark.parametrize(("proven", "minute", "gone"), [(False, 59, []), (False, 60, [1]), (True, 50, [1, 2])])
def test_retirement(proven, minute, gone):
    secrets = [secret(1), secret(2, issued=10), secret(3, issued=48), empty(4)]
    assert [held.serial for held in plan.plan_retirement(secrets, secrets[2], proven=proven, now=at(minute))] == gone


@pytest.mark.parametrize(("minute", "reason"), [(2.99, "Reporting"), (3, "HeartbeatMissed")])
def test_three_missed_heartbeats_disconnect(minute, reason):
    assert status.connection(report(heard_at=at(0)), at(minute)).reason == reason


def test_quarantine_lasts_15_seconds_from_the_last_removal():
    quarantine = TokenCacheDelay(list)
    quarantine.saw_removal(("n", "a"), at(0))
    quarantine.saw_removal(("n", "a"), at(0.1))
    assert quarantine.ends_at(("n", "a")) == at(0.35)
    assert quarantine.ends_at(("n", "b")) < at(0)
    assert quarantine.note(at(0.3)) is None


@pytest.mark.parametrize(
    ("present", "handover", "waits"),
    [
        pytest.param([], "first", False, id="a new installation"),
        pytest.param(["b", "a"], "clean", False, id="nothing went"),
        pytest.param(["a"], "clean", True, id="something went unseen"),
        pytest.param(["a", "b"], "crash", True, id="nothing is known"),
    ],
)
def test_a_new_leader_waits_unless_it_can_prove_that_nothing_went(present, handover, waits):
    note = TokenCacheDelay(lambda: ["a", "b"]).note(at(0)) if handover == "clean" else None
    quarantine = TokenCacheDelay(lambda: present)
    quarantine.start_watching(at(1))
    quarantine.take_over(Handover(handover == "first", note))
    assert (quarantine.ends_at(("n", "a")) == at(1.25)) == waits
