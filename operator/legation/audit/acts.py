"""What counts as an act: the parts of an object that are audited, and the names for their changes. No I/O."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import orjson

from legation.api import keys, names
from legation.api.base import Json, Metadata

CREATE, EDIT, DELETE, FINISH = "create", "edit", "delete", "finish"
_ORDERS = {
    keys.CREDENTIAL: "revoke",
    keys.ROTATE: "rotate",
    keys.START: "start",
    keys.STOP: "stop",
    keys.RESTART: "restart",
    keys.UPGRADE: "upgrade",
    keys.ENROL: "enrol",
    keys.MIGRATE: "migrate",
    keys.CANCEL: "cancel",
    keys.APPROVED_BY: "approve",
    keys.REJECTED_BY: "reject",
    keys.APPROVE_STAGE: "approve-stage",
    keys.ROLLBACK_TO: "roll-back",
    keys.ROTATE_CA: "rotate-ca",
    keys.ABANDON: "abandon-ca-rotation",
    keys.REPIN: "repin-url",
    keys.TAKE_INVENTORY: "take-inventory",
}
_SWITCHES = (keys.TARGET_CREDENTIAL, keys.SPIRE_AGENT, keys.ALLOW_DOWNGRADE)
_EDITS = frozenset({EDIT, "suspend", "resume", "upgrade"})
_DETAIL_LIMIT = 500


class State(NamedTuple):
    uid: str
    version: int
    """The resourceVersion at which it was seen."""
    marks: dict[str, str]
    """What acts change, with digests in place of whatever a user typed."""

    @classmethod
    def of(cls, meta: Metadata, *, suspended: bool) -> Self:
        notes = meta.annotations
        marks = {
            "id": notes.get(keys.AUDIT_ID, "")[:32],
            "generation": str(meta.generation),
            "labels": meta.labels and names.digest(*(part for pair in sorted(meta.labels.items()) for part in pair)),
            "switches": any(map(notes.get, _SWITCHES)) and names.digest(*(notes.get(key, "") for key in _SWITCHES)),
            "suspended": suspended and "true",
            "deleting": meta.deletion_timestamp and "true",
        }
        marks |= {action: names.digest(notes[key]) for key, action in _ORDERS.items() if key in notes}
        if notes.get(keys.CANCEL) == "false":
            del marks["cancel"]
        return cls(meta.uid, int(meta.resource_version or 0), {name: str(mark) for name, mark in marks.items() if mark})

    @classmethod
    def of_body(cls, body: Json) -> Self:
        meta = Metadata.model_validate({"name": "", **body["metadata"]})  # with generateName, it has none yet
        return cls.of(meta, suspended=_part(body, "spec").get("suspend") is True)


def between(before: State | None, after: State | None) -> Iterator[str]:
    """The acts that lead from one state of an object to another."""
    old, new = before.marks if before else {}, after.marks if after else {}
    changed = {name for name in old.keys() | new.keys() if old.get(name) != new.get(name)}
    if after is None:
        yield from [] if "deleting" in old else [DELETE]
        return
    if before is None:
        yield CREATE
        changed &= {"revoke", "deleting", FINISH}
    yield from (action for action in _ORDERS.values() if action in changed and action in new)
    if "revoke" in changed and "revoke" not in new:
        yield "reinstate"
    if "labels" in changed:
        yield "label"
    is_upgrade = "upgrade" in changed and "upgrade" in new  # which sets the spec and a switch with it
    if "suspended" in changed:
        yield "suspend" if "suspended" in new else "resume"
    elif changed & {"generation", "switches"} and "deleting" not in changed and not is_upgrade:
        yield EDIT
    if FINISH in changed and FINISH in new:
        yield FINISH
    if "deleting" in changed:
        yield DELETE


def family(action: str) -> str:
    """Several changes of a spec can add up to one of another name, as a suspension and its end do to an edit."""
    return EDIT if action in _EDITS else action


def changed_fields(old: Json, new: Json) -> list[str]:
    """The names of the spec's fields that differ, and of the annotations that work like fields."""
    before, after = (
        _part(body, "spec") | {key: _part(body["metadata"], "annotations").get(key) for key in _SWITCHES}
        for body in (old, new)
    )
    return sorted(name for name in before.keys() | after.keys() if _text(before.get(name)) != _text(after.get(name)))


def detail(action: str, body: Json, fields: str) -> str | None:
    """Enough to tell the act once its object is gone. It is only ever names and numbers, so it holds no secret."""
    notes, spec = _part(body["metadata"], "annotations"), _part(body, "spec")
    work = _part(spec, "ansible") or _part(spec, "kubernetes")
    target = _part(spec, "targetRef") or _part(work, "targetRef")
    playbook = _part(work, "git") or _part(work, "configMapRef")
    preview = _part(body, "status").get("previewDigest")
    schedule = _part(body["metadata"], "labels").get(keys.SCHEDULE)
    details: dict[str, list[Any]] = {
        CREATE: [
            target and f"Target {target['name']}",
            playbook.get("path") and f"playbook {playbook['path']}",
            schedule and f"schedule {schedule} by {notes.get(keys.PROPOSED_BY)}",
        ],
        "approve": [preview and f"preview {preview}"],
        "approve-stage": [notes.get(keys.APPROVE_STAGE)],
        "roll-back": [f"to revision {notes.get(keys.ROLLBACK_TO)}"],
        "upgrade": [_part(spec, "agentReleaseRef").get("name"), fields],
    }
    parts = details.get(action, [fields] if action in _EDITS else [])
    return ", ".join(filter(None, parts))[:_DETAIL_LIMIT] or None


def _part(body: Json, name: str) -> Json:
    """The mutating webhook is asked before the schema is checked."""
    return part if isinstance(part := body.get(name), dict) else {}


def _text(value: object) -> bytes:
    """To Python, `1` and `true` are equal."""
    return orjson.dumps(value, option=orjson.OPT_SORT_KEYS)
