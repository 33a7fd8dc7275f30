"""A rollout's decisions, on a supplied clock."""

from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from legation.api import keys
from legation.api.base import Condition
from legation.api.release import Release
from legation.errors import Stalled
from legation.hub import record_format
from legation.hub.rollout_records import RolloutRecord
from legation.rollouts import history, stages
from legation.rollouts.members import Member
from legation.rollouts.requests import Request, spec_digest


class Fleet:
    """Each Target's name begins with its stage's. All are healthy on revision 1, and revision 2 has just come."""

    def __init__(self, names="a1 b1 b2 c1", *, a=(), b=(), **rollout):
        self.now, self.record = datetime(2026, 1, 1, tzinfo=UTC), RolloutRecord(release=("n", "shop"))
        self.members = {}
        for name in names.split():
            self.add(name)
        self.spec, self.notes, self.version = {}, {}, 1
        self.step()
        self.report(*self.members)
        listed = [
            {"name": n, "targetSelector": {"matchLabels": {"ring": n}}, **dict(more)}
            for n, more in (("a", a), ("b", b))
        ]
        self.spec["rollout"] = {"stages": listed, **rollout}
        self.change()

    def add(self, name):
        self.members[name] = Member(("n", name), {"ring": name[0]}, connected=True, connected_since=self.now)

    @property
    def release(self):
        spec = {"componentVersionRef": {"name": "v"}, "values": {"version": self.version}, **self.spec}
        return Release.model_validate({"metadata": {"name": "shop", "annotations": self.notes}, "spec": spec})

    def step(self, seconds=0):
        """One reconcile, through the stored form, and then the pushes."""
        self.now += timedelta(seconds=seconds)
        members = list(self.members.values())
        record = history.with_revision(self.record, str(self.version), "chart", (), self.now)
        record = history.following(record, self.release, members)
        record, self.progress = stages.advance(record, self.release, members, None, self.now)
        record = history.pruned(record, {member.revision for member in members})
        self.record = record_format.loads(RolloutRecord, record_format.dumps(record))
        for member in members:
            if (
                revision := self.record.revision_for(member.key, member.labels)
            ) != member.revision and not member.obstacle:
                member.revision, member.last_failure = revision, None
                member.health = "Progressing" if member.connected else "Unknown"
        return self.progress.phase, self.progress.stage

    def change(self):
        self.version += 1
        return self.step()

    def report(self, *names, health="Healthy"):
        for member in map(self.members.get, names):
            if member.health == "Healthy" != health:
                member.last_failure = self.now
            member.health, member.connected = health, health != "Unknown"
        return self.step()

    def ask(self, annotation, stage, revision):
        self.now += timedelta(seconds=1)
        self.notes[annotation] = str(Request(stage, revision, spec_digest(self.release), self.now.isoformat(), "eve"))
        return self.step()

    @property
    def revisions(self):
        return "".join(str(member.revision) for member in self.members.values())


def test_a_stage_passes_only_on_this_revision_and_the_unmatched_come_last():
    fleet = Fleet()
    assert (fleet.step(), fleet.revisions) == (("Progressing", "a"), "2111")
    assert (fleet.report("a1"), fleet.revisions) == (("Progressing", "b"), "2221")
    assert (fleet.report("b1", "b2"), fleet.revisions) == (("Progressing", "remaining"), "2222")
    assert (fleet.report("c1"), fleet.record.stable) == (("Complete", None), 2)


def test_a_soak_ends_exactly_on_time_and_starts_again_after_any_failure():
    fleet = Fleet(a={"soak": "30m"})
    fleet.report("a1")
    assert fleet.progress.due == fleet.now + timedelta(minutes=30)
    fleet.members["a1"].last_failure = fleet.now + timedelta(minutes=28)  # it was over before any reconcile
    assert fleet.step(29 * 60) == ("Progressing", "a")
    assert fleet.step(30 * 60 - 1) == ("Progressing", "a")
    assert fleet.step(1) == ("Progressing", "b")


def test_a_second_change_starts_again_and_each_target_keeps_what_it_has_until_its_turn():
    fleet = Fleet(b={"maxConcurrent": 1})
    fleet.report("a1")
    assert (fleet.change(), fleet.revisions) == (("Progressing", "a"), "3211")
    fleet.report("b1")
    assert (fleet.report("a1"), fleet.revisions) == (("Progressing", "b"), "3311")


def test_a_target_that_is_added_or_relabelled_gets_its_stages_revision_unless_it_is_suspended():
    fleet = Fleet()
    fleet.add("a2")
    fleet.add("b3")
    fleet.members["a1"].labels, fleet.members["b1"].labels = {"ring": "b"}, {"ring": "a"}
    assert (fleet.step()[1], fleet.revisions) == ("a", "121121")
    fleet.spec["suspend"] = True
    fleet.step()
    fleet.members["c1"].labels = {"ring": "a"}
    assert (fleet.report("b1", "a2"), fleet.change(), fleet.revisions) == (
        ("Waiting", None),
        ("Waiting", None),
        "121121",
    )
    fleet.spec["suspend"] = False
    assert (fleet.step(), fleet.revisions) == (("Progressing", "a"), "131331")


def test_an_offline_target_neither_passes_a_stage_nor_blocks_it():
    fleet = Fleet(b={"maxConcurrent": "10%"})
    fleet.report("b1", health="Unknown")
    assert (fleet.report("a1", health="Unknown"), fleet.step(7 * 86400)) == (("Waiting", "a"), ("Waiting", "a"))
    assert (fleet.report("a1"), fleet.revisions) == (("Progressing", "b"), "2121")
    assert (fleet.report("b2"), fleet.revisions) == (("Progressing", "remaining"), "2222")


def test_a_target_that_falls_silent_on_the_revision_keeps_its_place_until_the_deadline():
    fleet = Fleet(b={"maxConcurrent": 1}, progressDeadline="10m")
    fleet.report("a1")
    fleet.report("b1", health="Unknown")
    assert (fleet.step(599), fleet.progress.due, fleet.revisions) == (
        ("Progressing", "b"),
        fleet.now + timedelta(seconds=1),
        "2211",
    )
    assert (fleet.step(1), fleet.revisions) == (("Progressing", "b"), "2221")


@pytest.mark.parametrize(
    ("budget", "phase"), [(0, "Halted"), (1, "Progressing"), ("33%", "Halted"), ("34%", "Progressing")]
)
def test_the_budget_counts_the_stages_that_have_begun(budget, phase):
    fleet = Fleet(maxFailures=budget)
    fleet.report("a1")
    fleet.report("b1", health="Failed")
    assert (fleet.report("b2")[0], fleet.revisions[-1]) == (phase, "1" if phase == "Halted" else "2")


def test_a_failure_counts_until_the_target_is_healthy_even_in_a_stage_that_has_passed():
    fleet = Fleet()
    fleet.report("a1")
    for health in ("Failed", "Progressing", "Unknown"):
        assert fleet.report("a1", health=health) == fleet.report("b1", "b2") == ("Halted", "b")
    assert fleet.report("a1") == ("Progressing", "remaining")


def test_a_stage_in_which_all_have_failed_does_not_pass_within_any_budget():
    fleet = Fleet(maxFailures="100%")
    assert (fleet.report("a1", health="Failed"), fleet.revisions) == (("Waiting", "a"), "2111")


def test_a_target_that_keeps_flapping_fails_at_the_deadline():
    fleet = Fleet(a={"soak": "5m"}, progressDeadline="10m", onFailure="RollBack")
    for _ in range(10):
        assert fleet.report("a1") == fleet.report("a1", health="Progressing") == ("Progressing", "a")
        fleet.step(60)
    assert (fleet.progress.phase, fleet.revisions) == ("RolledBack", "1111")
    assert (fleet.change(), fleet.revisions) == (("Progressing", "a"), "3111")


def test_one_lapse_late_in_a_soak_is_no_failure():
    fleet = Fleet(a={"soak": "1h"}, progressDeadline="10m", onFailure="RollBack")
    for _ in range(2):
        fleet.report("a1")
        fleet.step(1800)
        assert fleet.report("a1", health="Progressing") == fleet.step(599) == ("Progressing", "a")


def test_a_soak_does_not_pass_on_a_target_that_has_just_returned():
    fleet = Fleet("a1 a2 b1", a={"soak": "30m"})
    fleet.report("a2", health="Unknown")
    fleet.report("a1")
    fleet.step(1799)
    fleet.members["a2"].connected_since = fleet.now
    fleet.report("a2")
    assert (fleet.report("a1", health="Unknown"), fleet.step(1), fleet.step(1799)) == (("Progressing", "a"),) * 2 + (
        ("Progressing", "b"),
    )


def test_charts_that_cannot_be_pushed_fail_from_when_that_began():
    fleet = Fleet()
    member = fleet.members["a1"]
    member.revision, member.health = 1, "Healthy"
    assert fleet.step(86400) == ("Progressing", "a")  # the operator was down
    member.revision = 1
    member.push_failure = Condition(
        type="", status="False", reason="", message="No answer", last_transition_time=fleet.now
    )
    assert (fleet.step(900), "No answer" in fleet.progress.message) == (("Halted", "a"), True)


def test_a_fix_reaches_targets_that_the_last_revision_held_or_silenced():
    fleet = Fleet(a={"maxConcurrent": 1})
    fleet.report("a1", health="Unknown")
    assert (fleet.change(), fleet.revisions) == (("Waiting", "a"), "3111")
    fleet.members["a1"].obstacle = Stalled("TargetFieldMissing", "a typo")
    fleet.report("a1")
    fleet.change()
    assert fleet.record.revision_for(("n", "a1"), {"ring": "a"}) == 4


def test_an_approval_is_needed_even_while_its_stage_has_no_target():
    fleet = Fleet("a1", b={"approvalRequired": True})
    assert fleet.report("a1") == ("Waiting", "b")
    fleet.add("b1")
    assert (fleet.step(), fleet.revisions) == (("Waiting", "b"), "21")


def test_a_first_rollout_can_be_suspended():
    fleet = Fleet()
    fleet.record = RolloutRecord(release=("n", "shop"))
    fleet.step()
    fleet.spec["suspend"] = True
    assert (fleet.step(), [member.revision for member in fleet.members.values()]) == (
        ("Waiting", None),
        [1, None, None, None],
    )


def test_a_target_that_is_held_holds_nobody_else_and_an_empty_stage_passes_nothing():
    fleet = Fleet()
    fleet.members["b1"].obstacle = Stalled("TargetFieldMissing", "no domain")
    fleet.report("a1")
    assert (fleet.report("b2"), fleet.revisions) == (("Progressing", "remaining"), "2122")
    fleet = Fleet("b1 c1")
    assert (fleet.progress.reason, fleet.revisions) == ("StageEmpty", "11")


def test_an_approved_stage_begins_only_while_the_one_before_is_still_healthy():
    fleet = Fleet(b={"approvalRequired": True})
    assert fleet.report("a1") == ("Waiting", "b")
    fleet.report("a1", health="Progressing")
    assert (fleet.ask(keys.APPROVAL_REQUEST, "b", 2), fleet.revisions) == (("Progressing", "a"), "2111")
    assert fleet.report("a1") == ("Progressing", "b")
    fleet.change()
    assert fleet.report("a1") == ("Waiting", "b")


def test_a_rollback_to_a_revision_that_never_passed_goes_through_the_stages():
    fleet = Fleet()
    fleet.change()
    assert (fleet.ask(keys.ROLLBACK_REQUEST, "", 2), fleet.revisions) == (("Progressing", "a"), "2111")
    assert (fleet.ask(keys.ROLLBACK_REQUEST, "", 1), fleet.revisions) == (("RolledBack", None), "1111")
    assert (fleet.ask(keys.ROLLBACK_REQUEST, "", 3), fleet.revisions) == (("Progressing", "a"), "3111")


def test_going_back_to_the_stable_revision_needs_no_stage():
    fleet = Fleet()
    fleet.change()
    for names in (["a1"], ["b1", "b2"], ["c1"]):
        fleet.report(*names)
    assert (fleet.ask(keys.ROLLBACK_REQUEST, "", 2), fleet.revisions) == (("Progressing", "a"), "2333")
    assert (fleet.ask(keys.ROLLBACK_REQUEST, "", 3), fleet.revisions) == (("Complete", None), "3333")


NAMES = st.sampled_from(["a1", "a2", "b1", "b2", "c1"])
HEALTH = st.sampled_from(["Healthy"] * 5 + ["Failed", "Progressing", "Unknown"])
EVENTS = st.tuples(st.sampled_from(["report"] * 8 + ["change", "suspend", "relabel", "back", "wait"]), NAMES, HEALTH)


@given(st.lists(EVENTS, max_size=40), st.sampled_from([None, 1]), st.sampled_from(["Halt", "RollBack"]))
def test_no_target_is_given_what_an_earlier_stage_has_not_been_healthy_on(events, at_once, on_failure):
    fleet = Fleet("a1 a2 b1 b2 c1", b={"maxConcurrent": at_once}, onFailure=on_failure)
    proved = {("a", 1), ("b", 1)}
    for event, name, health in events:
        member, before = fleet.members[name], {name: one.revision for name, one in fleet.members.items()}
        if event == "report":
            proved |= {(member.labels["ring"], member.revision)} if health == "Healthy" else set()
            fleet.report(name, health=health)
        elif event == "relabel" and name.endswith("2"):
            member.labels = {"ring": "ab"[member.labels["ring"] == "a"]}
            proved |= {(member.labels["ring"], member.revision)} if member.health == "Healthy" else set()
        elif event == "change":
            fleet.change()
        elif event == "back":
            fleet.ask(keys.ROLLBACK_REQUEST, "", max(fleet.version - 1, 1))
        elif event == "suspend":
            fleet.spec["suspend"] = not fleet.spec.get("suspend")
        fleet.step(600 * (event == "wait"))
        for name, one in fleet.members.items():
            if one.revision != before[name]:
                assert not fleet.spec.get("suspend")
                assert {(ring, one.revision) for ring in "ab" if ring < one.labels["ring"]} <= proved
        fleet.step()
        settled = fleet.record
        fleet.step()
        assert fleet.record == settled
