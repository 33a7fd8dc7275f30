"""The public surface only grows, and the check of that notices each kind of removal."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from hack.surface import compare

ROOT = Path(__file__).parents[2]
TARGETS, CODE = "crds/targets.yaml", "operator/legation"
# A file, a pattern whose first match is replaced, the replacement, and what the check must then say.
EDITS = [
    ("crds/agentroutes.yaml", "(?s).+", "kind: Gone", "crd > AgentRoute: removed"),
    (TARGETS, " renderRegistryRef:", " other:", "Target > v1alpha1 > spec > renderRegistryRef: removed"),
    ("crds/targetreports.yaml", "- lreport", "- other", "TargetReport: names lost lreport"),
    ("crds/targetreports.yaml", "maximum: 3600", "maximum: 60", "heartbeatSeconds: maximum went from 3600 to 60"),
    ("crds/targetreports.yaml", "type: integer(?=\n +description)", "type: string", 'type went from "integer" to'),
    ("crds/targetreports.yaml", "1970-01-01", "2000-01-01", "lastReportTime: new rule self >= timestamp"),
    ("crds/clusterchanges.yaml", "- DaemonSet", "- Other", "restart > kind: enum lost DaemonSet"),
    ("crds/clusterchanges.yaml", "( +)- targetRef", r"\1- targetRef\n\1- ticket", "spec > ticket: new, and required"),
    ("crds/clusterchanges.yaml", r"pattern: \^", "pattern: ^x", "pattern went from"),
    *(
        (
            f"charts/{chart}/values.schema.json",
            '"pullPolicy"',
            '"other"',
            rf"values > {chart} > [\w >]*pullPolicy: removed",
        )
        for chart in ("legation", "legation-agent", "legation-spire", "legation-spire-agent")
    ),
    ("charts/legation/values.yaml", "hold: false", "hold: true", "legation > hold: default went from false to true"),
    (f"{CODE}/api/keys.py", "/rotate-ca", "/other", "annotation > rotate-ca: removed"),
    ("docs/conditions.md", "`HeartbeatMissed`", "`Other`", "reason > HeartbeatMissed: removed"),
    (f"{CODE}/cli/main.py", r"app.command\(\)\(doctor.doctor\)", "", "command > legation > doctor: removed"),
    (f"{CODE}/cli/commands.py", ' "-y",', "", "revoke > target > -y: removed"),
    (f"{CODE}/cli/common.py", 'YAML = "yaml"', "", "status > --output: enum lost yaml"),
    (f"{CODE}/cli/spire.py", r'(X.509-SVID."\)\]) = "1h"', r"\1 = ...", "--x509-ttl: required went from none to true"),
    (f"{CODE}/kube/lease.py", "legation_leader", "legation_other", "metric > legation_leader: removed"),
    (f"{CODE}/kube/client.py", '"method", "code"', '"method"', "legation_api_requests_total: labels lost code"),
    (f"{CODE}/credentials/metrics.py", "legation_previous_tokens", "x", "legation_previous_tokens: removed"),
    (f"{CODE}/protocol/spire_admin.py", '"ban", ', "", "route > POST /v1/spire/ban: removed"),
    ("Dockerfile", '"-P", ', "", "image > legation-runner: entrypoint went from"),
    ("pyproject.toml", "kubectl-legation =", "other =", "program > kubectl-legation: removed"),
    (f"{CODE}/api/kubeconfig.py", "def named_target", "def other", "kubeconfig > named_target: removed"),
    (f"{CODE}/api/text.py", 'also: str = ""', "also: str", r"printable > \(also\): required went"),
    (f"{CODE}/api/login.py", "where: str", "place: str", r"Login > read > \(where\): removed"),
    (f"{CODE}/api/login.py", "def kubeconfig", "def other", "Login > kubeconfig: removed"),
    (f"{CODE}/api/change.py", "    rejected_by: .*", "", "ClusterChangeStatus > rejected_by: removed"),
    (f"{CODE}/api/change.py", '"Proposed", ', "", "change > Phase: members lost Proposed"),
]


def check(tree):
    command = [sys.executable, "-m", "hack.surface", "check", tree]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)


def test_the_public_surface_only_grows():
    done = check(ROOT)
    assert done.returncode == 0, done.stderr


def test_each_kind_of_removal_fails_the_check(tmp_path):
    for folder in ("operator", "crds", "charts", "docs"):
        shutil.copytree(ROOT / folder, tmp_path / folder, symlinks=True)
    for file in ("Dockerfile", "pyproject.toml", "CHANGELOG.md"):
        shutil.copy(ROOT / file, tmp_path)
    for file, pattern, replacement, _ in EDITS:
        text, count = re.subn(pattern, replacement, (tmp_path / file).read_text(), count=1)
        assert count, f"{file} no longer has {pattern}; choose another edit of that kind"
        (tmp_path / file).write_text(text)
    done = check(tmp_path)
    assert done.returncode == 1 and "Traceback" not in done.stderr, done.stderr
    assert [words for *_, words in EDITS if not re.search(words, done.stderr)] == []


@pytest.mark.parametrize(
    ("old", "new", "certainties"),
    [
        ({"maxLength": 5, "minimum": 1, "enum": [1]}, {"maxLength": 6, "minimum": 0, "enum": [1, 2]}, []),
        ({"maxLength": 5, "enum": [1], "pattern": "a", "required": True, "rules": ["a"]}, {}, []),
        ({"labels": ["a"]}, {"labels": ["b", "a"], "open": True, "position": 0}, []),
        ({}, {"rules": ["!has(self.added) || self.known"]}, []),
        ({}, {"rules": ["!has(self.known) || has(self.added)"]}, [False]),
        (
            {},
            {"maxItems": 5, "minLength": 1, "enum": [1], "pattern": "a", "format": "date", "required": True},
            [True] * 6,
        ),
        ({"minimum": 0, "open": True, "position": 0, "keyword": True}, {"minimum": 1, "position": 1}, [True] * 4),
        ({"pattern": "a", "default": 1, "annotation": "int"}, {"pattern": "b", "annotation": "str"}, [False] * 3),
    ],
)
def test_loosening_passes_and_tightening_does_not(old, new, certainties):
    known = {"a > known": {}}
    found = compare.changes({"a": old} | known, {"a": new, "b": {}, "b > c": {"required": True}} | known)
    assert [change.is_certain for change in found] == certainties


@pytest.mark.parametrize(
    ("listed", "words"),
    [
        ({"breaks": {"gone": "Use the other flag"}, "compatible": {"unsure": "It is wider."}}, None),
        ({"breaks": {"gone": "Use the other flag"}}, "unsure (undo it"),
        ({"compatible": {"gone": "Nobody uses it.", "unsure": "It is wider."}}, "gone (undo it"),
        *(
            ({"breaks": {"gone": step, "unsure": "Use the"}}, "gone (its step is not")
            for step in (None, "A feature", "An old step")
        ),
        ({"breaks": dict.fromkeys(("gone", "unsure", "stale"), "Use the")}, "stale (listed, but"),
    ],
)
def test_a_break_passes_only_with_its_step_in_the_changelog(listed, words):
    changelog = (
        "# Changelog\n\n## Unreleased\n\n### Upgrade steps\n\nUse the\nother flag.\n\n### Added\n\nA feature\n\n"
    )
    changelog += "## 0.1.0\n\n### Upgrade steps\n\nAn old step\n"
    found = [compare.Change("gone"), compare.Change("unsure", is_certain=False)]
    assert [words in problem for problem in compare.problems(found, listed, changelog)] == [True] * bool(words)
