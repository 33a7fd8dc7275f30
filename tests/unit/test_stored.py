import json

import pytest

from legation.api.base import Changeable
from legation.changes import records as change_records
from legation.delivery import records as delivery_records
from legation.hub import host_records, record_format, run_records


class Part(Changeable):
    size: int = 0


class First(Changeable):
    main_part: Part | None = None
    parts: tuple[Part, ...] = ()
    named: dict[str, Part] = {}


class Second(First):
    added_later: str | None = None


FIRST, SECOND = (record_format.Format(kind, "record.json", "mainPart parts named") for kind in (First, Second))
LATER = {"size": 1, "colour": {"deep": [None, 2**60]}}


def rewritten(record, edit):
    return json.loads(FIRST.write(edit(FIRST.read({"record.json": json.dumps(record)})))["record.json"])


def test_unknown_fields_survive_a_rewrite_at_any_depth():
    record = {"mainPart": LATER, "parts": [{"size": 2}, LATER], "named": {"a": LATER}, "future": None}
    after = rewritten(record, lambda old: old.but(main_part=old.main_part.but(size=5), parts=old.parts[1:]))
    assert after == record | {"mainPart": LATER | {"size": 5}, "parts": [LATER]}


def test_unknown_fields_go_with_the_part_that_they_describe():
    assert rewritten({"mainPart": LATER}, lambda old: old.but(main_part=Part()))["mainPart"] == {"size": 0}


def test_what_was_read_equals_what_was_written():
    value = Second(main_part=Part(), added_later="x")
    assert SECOND.read(SECOND.write(value)) == value


def test_a_new_field_survives_a_replica_of_the_first_release():
    data = SECOND.write(Second(added_later="kept"))
    theirs = First.model_validate_json(data["record.json"]).but(parts=(Part(),))
    data["record.json"] = theirs.model_dump_json(by_alias=True, exclude_none=True).encode()
    assert SECOND.read(data) == Second(added_later="kept", parts=(Part(),))
    assert SECOND.read(data | SECOND.write(Second())).added_later is None


@pytest.mark.parametrize("module", [host_records, run_records, change_records, delivery_records])
def test_the_first_releases_fields_are_all_still_read(module):
    fields = {field.alias for field in module.FORMAT.kind.model_fields.values()}
    assert set(module.FORMAT.first_fields.split()) <= fields


def test_a_machines_launch_template_is_stored_under_its_first_name():
    assert host_records.Machine.model_fields["template"].alias == "blueprint"
