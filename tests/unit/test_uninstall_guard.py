"""What the uninstall's guard is told of the VMs, and when."""

from datetime import UTC, datetime, timedelta

import pytest

from legation.hosts.uninstall_guard import is_helms, summary, write_at


def at(second):
    return datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=second)


@pytest.mark.parametrize(
    ("count", "expected"),
    [(0, ""), (5, "a/0, a/1, a/2, a/3, a/4"), (6, "a/0, a/1, a/2, a/3, a/4 and 1 more")],
)
def test_the_first_few_hosts_are_named_in_a_fixed_order(count, expected):
    assert summary(("a", str(number)) for number in reversed(range(count))) == expected


@pytest.mark.parametrize(
    ("stored", "wanted", "written_at", "expected"),
    [
        pytest.param("", "", None, None, id="no VM and no ConfigMap"),
        pytest.param("a/b", "a/b", None, None, id="a restart"),
        pytest.param("", "a/b", at(39), at(40), id="the first VM is guarded at once"),
        pytest.param("a/b", "", at(39), at(40), id="the last VM is released at once"),
        pytest.param("a/b", "a/b, a/c", at(39), at(69), id="another VM waits"),
        pytest.param("a/b", "a/b, a/c", at(0), at(40), id="but not after a quiet spell"),
        pytest.param("a/b", "a/c", None, at(40), id="a new leader corrects it at once"),
    ],
)
def test_writes_are_spaced_unless_they_decide_an_uninstall(stored, wanted, written_at, expected):
    assert write_at(stored, wanted, written_at, at(40)) == expected


@pytest.mark.parametrize(
    ("annotations", "expected"),
    [
        pytest.param(["meta.helm.sh/release-name"], True, id="installed by Helm or Flux"),
        pytest.param([], False, id="rendered and applied"),
        pytest.param(["meta.helm.sh/release-name", "argocd.argoproj.io/tracking-id"], False, id="moved to Argo CD"),
    ],
)
def test_only_helms_own_install_is_left_to_the_hook(annotations, expected):
    assert is_helms({"metadata": {"annotations": dict.fromkeys(annotations, "x")}}) == expected
