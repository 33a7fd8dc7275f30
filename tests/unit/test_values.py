import pytest

from legation.api.release import ReleaseSpec
from legation.api.target import Target
from legation.errors import Blocked
from legation.hub import values
from legation.oci import ranges

USERDATA = {"zero": 0, "off": False, "a.b": {"zones": ["x", "y"]}, "merge": {"<<": 1}, "big": "x" * 60_000}
TARGET = Target.model_validate({"metadata": {"name": "t", "labels": {"k": ""}}, "spec": {"userdata": USERDATA}})


def taken(*paths):
    entries = [{"path": f"v['{number}']", "fieldPath": path} for number, path in enumerate(paths)]
    spec = ReleaseSpec.model_validate(
        {"componentVersionRef": {"name": "v"}, "values": {"v": 1}, "valuesFromTarget": entries}
    )
    return list(values.merged(spec, {}, values.fields_of(spec, TARGET))["v"].values())


def test_a_field_keeps_its_type_and_an_empty_one_is_not_missing():
    paths = "spec.userdata.zero", "spec.userdata.off", 'spec.userdata["a.b"].zones[1]', "metadata.labels.k"
    assert list(map(repr, taken(*paths))) == ["0", "False", "'y'", "''"]


@pytest.mark.parametrize(
    ("paths", "words"),
    [
        (["spec.userdata['a.b'].zones[2]"], "has no spec.userdata"),
        (["spec.userdata.zero.below"], "has no spec.userdata.zero.below"),
        (["spec.userdata.merge"], "reads as a merge"),
        (["spec.userdata.big"] * 5, "over 262144 bytes"),
    ],
)
def test_a_field_that_cannot_be_used_is_named(paths, words):
    with pytest.raises(Blocked, match=words):
        taken(*paths)


@pytest.mark.parametrize(
    ("text", "tags"),
    [
        (None, "1.9 v2.1.0 2.2.0_b1 3.0.0"),
        (">= v2.0.0, < 3", "v2.1.0 2.2.0_b1"),
        ("^2.1 || 1.x", "1.9 v2.1.0 2.2.0_b1"),
        (">=3.0.0-0", "3.0.0-rc.1 3.0.0"),
    ],
)
def test_which_tags_a_range_takes(text, tags):
    listed = ["latest", "1.9", "v2.1.0", "2.2.0_b1", "3.0.0-rc.1", "3.0.0", "sha256-ab.sig", "7"]
    assert [tag for tag in listed if (found := ranges.version_of(tag)) and found in ranges.parse(text)] == tags.split()
