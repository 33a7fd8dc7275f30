import re

from hypothesis import given
from hypothesis import strategies as st

from legation.api import names
from legation.api.target import Target

LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
SUBDOMAIN = re.compile(rf"{LABEL}(\.{LABEL})*")
OCI_PATH = re.compile(r"[a-z0-9]+((\.|-+)[a-z0-9]+)*(/[a-z0-9]+((\.|-+)[a-z0-9]+)*)*")

joints = st.lists(st.tuples(st.sampled_from([".", "-", "--"]), st.text("ab1", min_size=1, max_size=3)), max_size=12)
kubernetes_names = st.builds(
    lambda parts, times: ("a" + "".join(a + b for a, b in parts) * times)[:253].rstrip(".-"), joints, st.integers(1, 60)
)


@given(kubernetes_names, kubernetes_names)
def test_every_derived_name_fits_where_it_is_used(target, other):
    limits = [
        (names.credential_secret(target, 9_999_999_999), 253),
        (names.label_value(target), 63),
        (names.install(other), 53),
        (names.wrapper(other), 53),
        (names.values_secret(other), 253),
        (names.route(target, "10.0.0.0/8"), 253),
        (names.profile_binding(other, "n", target), 253),
    ]
    for name, limit in limits:
        assert SUBDOMAIN.fullmatch(name) and len(name) <= limit
    for path in (names.bootstrap_repository("n" * 63, target), names.wrapper_repository("n" * 63, target, other)):
        assert OCI_PATH.fullmatch(path) and len(path) <= 144


@given(kubernetes_names, st.integers(1, 10**9))
def test_a_secrets_name_gives_back_its_identity_and_number(target, serial):
    assert names.split_credential_secret(names.credential_secret(target, serial)) == (names.identity(target), serial)
    assert names.target_of(names.identity(target)) in (target, None)


@given(kubernetes_names)
def test_nobody_can_choose_the_short_form_of_another_name(name):
    short = names.shorten(name, 63)
    assert short == name or names.shorten(short, 63) != short


@given(kubernetes_names)
def test_no_install_can_take_a_wrappers_or_the_bootstraps_name(name):
    assert "." not in names.install(name)
    assert "." in names.wrapper(name) and "." in names.BOOTSTRAP and names.wrapper(name) != names.BOOTSTRAP


@given(kubernetes_names, st.integers(0, 252), st.sampled_from(["a", "b", ".a", "-a"]))
def test_names_that_differ_anywhere_never_share_a_derived_one(name, at, more):
    other = (name[:at].rstrip(".-") or "b") + more + name[at + 2 :].lstrip(".-")
    for derive in (
        names.identity,
        names.label_value,
        names.install,
        names.values_secret,
        lambda it: names.bootstrap_repository("n", it),
        lambda it: names.route(it, "10.0.0.0/8"),
        lambda it: names.agent_id("n", it),
    ):
        assert (derive(name) == derive(other)) == (name == other)


@given(st.lists(st.text("ab", min_size=1, max_size=40), min_size=4, max_size=8))
def test_wherever_two_names_are_parted_what_is_derived_from_both_differs(words):
    pairs = [("-".join(words[:at]), "-".join(words[at:])) for at in range(1, len(words))]
    for derive in (
        names.agent_id,
        lambda first, second: names.wrapper_repository("n", first, second),
        lambda first, second: names.profile_binding(first, "n", second),
        lambda first, second: names.profile_binding("p", first, second),
    ):
        assert len({derive(*pair) for pair in pairs}) == len(pairs)


@given(kubernetes_names, st.text("0123456789abcdef", min_size=10, max_size=32))
def test_a_vms_name_suits_every_cloud(host, nonce):
    assert re.fullmatch("[a-z][-a-z0-9]{0,38}[a-z0-9]", names.machine(host, nonce))


def test_ordinary_names_are_left_readable():
    assert names.credential_secret("cluster-1", 2) == "solar-agent-cluster-1-2"
    assert names.bootstrap_repository("prod", "eu.cluster-1") == "prod/bootstrap-eu.cluster-1"
    assert (names.install("agent"), names.values_secret("solar-agent")) == ("agent", "solar-agent-agent")


def test_two_targets_never_share_a_wrapper_chart():
    assert names.wrapper_repository("n", "a-b", "c") != names.wrapper_repository("n", "a", "b-c")


def test_our_charts_keep_the_names_that_clusters_have_them_under():
    """Flux uninstalls a release whose chart changes its name."""
    first = Target.model_validate({"metadata": {"namespace": "a", "name": "edge"}})
    second = Target.model_validate({"metadata": {"namespace": "a", "name": "new"}, "spec": {"formerName": "edge"}})
    for target in (first, second):
        assert (target.bootstrap_chart, target.wrapper_chart("app")) == (
            "bootstrap-edge",
            "release-edge-app-9bbcb8b2da3d",
        )
    assert first.bootstrap_repository == "a/bootstrap-edge"
    assert second.bootstrap_repository not in ("a/bootstrap-edge", "a/bootstrap-new")
