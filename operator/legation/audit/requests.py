"""Learns from admission who asks for a write, and records the act once a watch shows that it was stored.

The webhook gives the write a fresh ID, in an annotation. Only a write that is stored brings that ID back, so a dry run
or a request that is refused later gives no record, and only the replica that was asked records it. Whoever calls the
webhook's port directly gets an ID too, but the API server's own call replaces it.
"""

import secrets
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta

from legation.api import audit, keys, names
from legation.api.audit import AuditRecord
from legation.api.base import Json
from legation.audit import acts
from legation.audit.acts import State
from legation.hub.audit import REQUESTED_BY, AuditTrail
from legation.hub.feature import Answer
from legation.protocol import spire_admin

WRITE_SEEN_WITHIN = timedelta(seconds=45)  # a stalled watch is replaced by then
DELETION_SEEN_WITHIN = timedelta(
    seconds=10
)  # shorter, since a deletion that was refused cannot be told from its repeat
_AT_ONCE = timedelta(seconds=1)
_MOST_AWAITED = 20_000
_CREDENTIAL = "authentication.kubernetes.io/credential-id"
_IMPERSONATOR = "originaluser.jetstack.io-user"


@dataclass(frozen=True, slots=True)
class _Request:
    id: str
    at: datetime
    who: Json
    before: State | None
    fields: str = ""


class Requests:
    def __init__(self, trail: AuditTrail, clock: Callable[[], datetime]) -> None:
        self._trail = trail
        self._now = clock
        self._writes: dict[str, _Request] = {}  # by ID, the oldest first
        self._deletions: dict[str, _Request] = {}  # by the object's UID, likewise

    def admit(self, review: Json) -> Answer:
        """For the `request` of an AdmissionReview."""
        old, new, is_real = review.get("oldObject"), review.get("object"), not review.get("dryRun")
        before, fields = old and State.of_body(old), acts.changed_fields(old, new) if old and new else []
        # An object is deleted once, so all who record that agree on the ID.
        id = names.digest(before.uid, length=24) if before and not new else secrets.token_hex(12)
        request = _Request(id, self._now(), _who(review["userInfo"]), before, ", ".join(fields)[:500])
        self._forget_old(request.at)
        is_real = is_real and len(self._writes) + len(self._deletions) < _MOST_AWAITED
        if new is None:
            if is_real and before:
                self._await_deletion(before.uid, request)
            return Answer(audit_id=request.id)
        if is_real and (fields or any(acts.between(before, _with_generation(State.of_body(new), before)))):
            self._writes[request.id] = request
            return Answer(_annotating(new, request.id), request.id)
        return Answer(_annotating(new, before and before.marks.get("id")))

    def observe(self, kind: str, body: Json, is_deleted: bool) -> None:
        """For each event of a watch."""
        meta = body["metadata"]
        if self._writes and (request := self._writes.pop(meta.get("annotations", {}).get(keys.AUDIT_ID), None)):
            for action in acts.between(request.before, State.of_body(body)):
                self._record(request, action, kind, body)
        if (is_deleted or "deletionTimestamp" in meta) and (request := self._deletions.pop(meta["uid"], None)):
            is_first = request.before is not None and "deleting" not in request.before.marks
            if is_first and self._now() - request.at < DELETION_SEEN_WITHIN:
                self._record(request, acts.DELETE, kind, body)

    def _await_deletion(self, uid: str, request: _Request) -> None:
        """A deletion can carry no ID. If two people ask for it at once, neither is blamed."""
        other = self._deletions.pop(uid, None)
        if other and other.before and request.before and "deleting" in request.before.marks.keys() - other.before.marks:
            request = other  # which has worked, though the watch has yet to show it
        elif other and request.at - other.at < _AT_ONCE and other.who["user"] != request.who["user"]:
            both = f"asked for by both {other.who['user']} and {request.who['user']}"
            request = _Request(request.id, request.at, {"user": audit.UNKNOWN}, request.before, both)
        self._deletions[uid] = request

    def _record(self, request: _Request, action: str, kind: str, body: Json) -> None:
        meta = body["metadata"]
        record = AuditRecord(
            id=f"{request.id}-{action}",
            time=request.at,
            action=action,
            kind=kind,
            namespace=meta.get("namespace", ""),
            name=meta["name"],
            uid=meta["uid"],
            after=request.before.version if request.before else 0,
            detail=request.fields or None if action == acts.DELETE else acts.detail(action, body, request.fields),
            **request.who,
        )
        self._trail.record(record)

    def _forget_old(self, now: datetime) -> None:
        for awaited, life in ((self._writes, WRITE_SEEN_WITHIN), (self._deletions, DELETION_SEEN_WITHIN)):
            while awaited and now - awaited[oldest := next(iter(awaited))].at > life:
                del awaited[oldest]


def name_requester(review: Json) -> Answer:
    """Has the API server sign, into a token of the gateway's admin, who asked for it."""
    asked = review["object"]["spec"].get("audiences") or []
    if spire_admin.AUDIENCE not in asked:
        return Answer()
    audiences = [audience for audience in asked if not audience.startswith(REQUESTED_BY)]
    audiences.append(REQUESTED_BY + review["userInfo"]["username"])
    return Answer([{"op": "replace", "path": "/spec/audiences", "value": audiences}])


def _who(userinfo: Json) -> Json:
    """Of the extras only two are kept, since an authenticator may put a credential among the others."""

    def extra(name: str) -> str | None:
        return next((str(value)[:256] for value in userinfo.get("extra", {}).get(name, ())), None)

    return {
        "user": str(userinfo["username"])[:512],
        "groups": tuple(str(group)[:128] for group in userinfo.get("groups", ())[:32]),
        "impersonator": extra(_IMPERSONATOR),
        "credential_id": extra(_CREDENTIAL),
    }


def _with_generation(sent: State, before: State | None) -> State:
    """The API server sets the generation after admission, whatever was sent."""
    return sent._replace(marks=sent.marks | {"generation": before.marks["generation"]}) if before else sent


def _annotating(body: Json, id: str | None) -> list[Json]:
    """A JSON patch. A write that is no act keeps the ID that is there, so a manifest that holds one causes no drift."""
    notes, path = body["metadata"].get("annotations"), f"/metadata/annotations/{keys.AUDIT_ID.replace('/', '~1')}"
    if (notes or {}).get(keys.AUDIT_ID) == id:
        return []
    if id is None:
        return [{"op": "remove", "path": path}]
    if notes is None:
        return [{"op": "add", "path": "/metadata/annotations", "value": {keys.AUDIT_ID: id}}]
    return [{"op": "add", "path": path, "value": id}]
