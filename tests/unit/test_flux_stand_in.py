"""What the conformance suite cannot show: which Flux is chosen, and what the stand-in refuses."""

import pytest

from legation.errors import Failure
from legation.oci.chart import pack
from legation.sandbox.flux import chart, launch, objects, plan, registry

DIGEST = "sha256:" + "ab" * 32


@pytest.mark.parametrize(
    ("present", "said"),
    [
        pytest.param(3, "the real controllers, from {folder}", id="all three"),
        pytest.param(2, "the stand-in (not on PATH: kustomize-controller)", id="one is missing"),
    ],
)
def test_the_real_controllers_are_chosen_only_if_all_are_on_path(monkeypatch, tmp_path, present, said):
    for name in launch.CONTROLLERS[:present]:
        (tmp_path / name).touch(mode=0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert launch.describe() == said.format(folder=tmp_path)
    assert len(launch.real_controllers()) == (3 if present == 3 else 0)


def test_a_field_that_is_not_implemented_is_named():
    paths = ("test.enable", "valuesFrom.targetPath", "postRenderers")
    assert objects.unsupported({"test": {"enable": False}, "valuesFrom": [{"name": "a"}]}, paths) is None
    refusal = objects.unsupported({"valuesFrom": [{}, {"targetPath": "a"}], "postRenderers": [{}]}, paths)
    assert "spec.valuesFrom.targetPath, spec.postRenderers;" in refusal


def test_a_range_has_bounds_and_one_that_is_not_understood_is_refused():
    tags = ["latest", "1.9.0", "1.10.0", "1.11.0-rc.1", "2.0.0"]
    assert registry.newest_matching(tags, ">=1.0.0 <2.0.0") == "1.10.0"
    with pytest.raises(Failure, match="no match found"):
        registry.newest_matching(tags, ">2.0.0")
    with pytest.raises(Failure, match=r"and not '1\.x'"):
        registry.newest_matching(tags, "1.x")


def test_a_chart_must_be_an_archive_whose_version_is_its_tag():
    archive = pack({"name": "app", "version": "v1.2.3+build"}, {}).blobs[1]
    assert chart.load(archive, f"1.2.3_build@{DIGEST}").version == "1.2.3+abababababab"
    assert chart.load(archive, f"latest@{DIGEST}").version == "1.2.3+abababababab"
    with pytest.raises(Failure, match="does not match chart version"):
        chart.load(archive, f"1.2.4@{DIGEST}")
    with pytest.raises(Failure, match="Could not load chart"):
        chart.load(b"not an archive", DIGEST)


def test_a_release_name_is_shortened_only_beyond_helms_limit():
    assert plan.release_name("a" * 53, {}) == "a" * 53
    first, second = (plan.release_name("a" * 53 + end, {}) for end in "12")
    assert (len(first), len(second), first == second) == (53, 53, False)
