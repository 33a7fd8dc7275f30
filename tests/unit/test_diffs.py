"""What an approver reads."""

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from legation.api.change import MAX_DIFF, Preview
from legation.changeset import diffs


def added(value):
    return [line[1:] for line in diffs.between({}, {"data": {"key": value}})[3:]]


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        ("Größe 大阪", "Größe 大阪"),
        ("𠮷 🚀", '"𠮷 🚀"'),
        ("ö\x1b[2J", r'"ö\e[2J"'),
        ("pay\u202eroll\u200b", r'"pay\u202eroll\u200b"'),
        ("a\u00a0b\u3164\U000e0041", r'"a\xa0b\u3164\U000e0041"'),
        (r"pay\u202eroll", r"pay\u202eroll"),
        (r"C:\U0001F680", r'"C:\\U0001F680"'),
    ],
)
def test_only_what_cannot_be_seen_is_escaped(value, shown):
    assert added(value)[1] == f"  key: {shown}\n"


@given(st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\n") | st.sampled_from('\\U"0')))
def test_two_values_never_look_the_same(value):
    lines = added(value)
    assert yaml.safe_load("".join(lines))["data"]["key"] == value
    assert all(line.removesuffix("\n").isprintable() for line in lines)


def test_a_diff_is_cut_between_lines_and_by_its_bytes():
    assert diffs.fitting(["大阪\n"] * 3, 15) == ["大阪\n"] * 2


def test_a_stored_diff_that_was_cut_with_no_warning_is_shown_with_one():
    assert "cut off" in Preview(step="", diff="-" * MAX_DIFF).notices[0]
    assert Preview(step="", diff="-" * (MAX_DIFF - 1)).notices == ()
