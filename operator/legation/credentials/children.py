"""A Target's children: what each should be, and the slim form in which it is cached. No I/O."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from types import MappingProxyType
from typing import Self

import orjson

from legation.api import keys, kubeconfig, names, times
from legation.api.base import LABEL, Json, Key
from legation.api.report import PullSecretState, TargetReport
from legation.api.target import Target
from legation.hub.results import JoinState
from legation.kube import secrets
from legation.kube.resources import key_of, shared

# On the ServiceAccount: its tokens were revoked, so it is replaced before the Role gets rules again.
SPENT = f"{keys.GROUP}/revoked"
# On the Role: the highest Secret number used, kept while a revocation leaves no Secret.
LAST_SERIAL = f"{keys.GROUP}/last-serial"
# On a Secret, written together with its token.
TOKEN_ID = f"{keys.GROUP}/credential-id"
TOKEN_DIGEST = f"{keys.GROUP}/token-digest"
EXPIRES_AT = f"{keys.GROUP}/expires-at"
ROTATION = f"{keys.GROUP}/handled-rotation"
RECIPIENT = f"{keys.GROUP}/credential-recipient"
# On a Secret, written together with its sealed kubeconfig.
SEAL_DIGEST = f"{keys.GROUP}/seal-digest"

_RBAC = "rbac.authorization.k8s.io"
_LABELS = keys.labels("agent-credential")
_LABEL_KEYS = (*_LABELS, keys.TARGET)
_NAMING = (keys.TARGET, keys.TARGET_UID)
_NO_NOTES: Mapping[str, str] = MappingProxyType({})
_CONTENT = ("automountServiceAccountToken", "rules", "subjects")
_DEFAULT_HEARTBEAT = 60
_BOOTSTRAP = re.compile(rf"({LABEL})/{re.escape(names.BOOTSTRAP)}")


def fingerprint(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def seal_digest(data: Mapping[str, bytes]) -> str:
    """Ties a Secret's sealed kubeconfig, which the hub cannot open, to the plain one that it was made from."""
    return fingerprint(data.get("kubeconfig", b"") + b"\0" + data.get("sealed", b""))


def _content_of(body: Json) -> int:
    """A hash of the fields that we set on any kind of child. The API server stores an empty list as nothing."""
    fields = [None if body.get(name) == [] else body.get(name) for name in _CONTENT]
    return hash(orjson.dumps(fields, option=orjson.OPT_SORT_KEYS))


def _marks_of(meta: Json) -> int:
    """A hash of the labels, annotations and owner that every child has."""
    labels, notes = meta.get("labels") or {}, meta.get("annotations") or {}
    owners = (owner["uid"] for owner in meta.get("ownerReferences", ()))
    return hash((*map(labels.get, _LABEL_KEYS), *map(notes.get, _NAMING), *owners))


def _notes_of(meta: Json) -> Mapping[str, str]:
    """Our annotations, but for those that every child has."""
    notes = (meta.get("annotations") or {}).items()
    return {name: text for name, text in notes if name.startswith(keys.GROUP) and name not in _NAMING} or _NO_NOTES


@dataclass(frozen=True, slots=True)
class Child:
    key: Key
    uid: str
    ours: bool
    terminating: bool
    target: str
    target_uids: tuple[str, ...]
    """From its owners and its annotation."""
    annotations: Mapping[str, str]
    marks: int
    content: int
    role_ref: str

    @classmethod
    def parse(cls, body: Json, **more: object) -> Self:
        meta = body["metadata"]
        notes, ref = meta.get("annotations") or {}, body.get("roleRef")
        uids = {notes.get(keys.TARGET_UID, ""), *(owner["uid"] for owner in meta.get("ownerReferences", ()))}
        return cls(
            key=key_of(body),
            uid=meta["uid"],
            ours=keys.is_ours(meta.get("labels")),
            terminating="deletionTimestamp" in meta,
            target=shared(notes.get(keys.TARGET, "")),
            target_uids=shared(tuple(sorted(uids))),
            annotations=_notes_of(meta),
            marks=_marks_of(meta),
            content=_content_of(body),
            role_ref=f"{ref['kind']}/{ref['name']}" if ref else "",
            **more,
        )

    def made_for(self, target: Target) -> bool:
        """False for what an earlier Target of the same name left, and after a restore."""
        return target.metadata.uid in self.target_uids

    def has_content_of(self, wanted: Json) -> bool:
        return self.content == _content_of(wanted)

    def matches(self, wanted: Json) -> bool:
        meta = wanted["metadata"]
        return (
            self.has_content_of(wanted)
            and self.marks == _marks_of(meta)
            and _notes_of(meta).items() <= self.annotations.items()
        )


@dataclass(frozen=True, slots=True)
class TokenSecret(Child):
    """A credential Secret."""

    identity: str = ""
    serial: int = 0
    token: str = field(default="", repr=False)
    claims: kubeconfig.Claims | None = None
    """None unless the Secret still holds the very token that was minted into it."""
    kubeconfig_digest: str = ""
    sealed: str = field(default="", repr=False)
    """Empty unless it is the Secret's own kubeconfig, as we sealed it."""

    @classmethod
    def read(cls, body: Json) -> Self:
        identity, serial = names.split_credential_secret(body["metadata"]["name"]) or ("", 0)
        data = secrets.decode(body)
        annotations = body["metadata"].get("annotations") or {}
        recorded = annotations.get(TOKEN_DIGEST)
        intact = "sealed" in data and seal_digest(data) == annotations.get(SEAL_DIGEST)
        token = data["token"].decode() if "token" in data and fingerprint(data["token"]) == recorded else ""
        claims = kubeconfig.read_claims(token) if token else None
        return cls.parse(
            body,
            identity=shared(identity),
            serial=serial,
            token=token,
            claims=claims and replace(claims, signer=shared(claims.signer)),
            kubeconfig_digest=fingerprint(data["kubeconfig"]) if "kubeconfig" in data else "",
            sealed=data["sealed"].decode() if intact else "",
        )

    @property
    def recipient(self) -> str | None:
        """The one that the token was minted under. It is never delivered under another."""
        return self.annotations.get(RECIPIENT)

    @property
    def token_id(self) -> str | None:
        return self.annotations.get(TOKEN_ID)

    @property
    def blank(self) -> bool:
        """Made for a token that a crash or an error kept from being written."""
        return TOKEN_ID not in self.annotations and not self.kubeconfig_digest and not self.terminating

    def expired(self, now: datetime) -> bool:
        return "" < self.annotations.get(EXPIRES_AT, "") <= times.stamp(now)


@dataclass(frozen=True, slots=True)
class ReportSummary(Child):
    """A TargetReport."""

    credential_id: str | None = None
    hub_digest: str = ""
    heard_at: datetime | None = None
    heartbeat: timedelta = timedelta(seconds=_DEFAULT_HEARTBEAT)
    releases: tuple[tuple[str, str, str | None], ...] = ()
    """For each Release of ours: its uniqueName, its revision, and None if it is ready or else what is wrong."""
    pull_secret: PullSecretState | None = None
    joined: JoinState = field(default_factory=JoinState)

    @classmethod
    def read(cls, body: Json) -> Self:
        spec = TargetReport.model_validate(body).spec
        homes = [match[1] for state in spec.releases or () if (match := _BOOTSTRAP.fullmatch(state.name))]
        return cls.parse(
            body,
            credential_id=spec.credential_id,
            pull_secret=shared(spec.pull_secret),
            joined=JoinState(spec.delivery_key_fingerprints, shared(homes[0]) if len(homes) == 1 else None),
            hub_digest=shared(spec.hub_digest or ""),
            # A report dated in the future must not keep a dead agent connected.
            heard_at=min(spec.last_report_time, times.now()) if spec.last_report_time else None,
            heartbeat=shared(timedelta(seconds=spec.heartbeat_seconds or _DEFAULT_HEARTBEAT)),
            releases=tuple(
                shared((state.name, state.revision, None if state.ready else state.reason or "not ready"))
                for state in spec.releases or ()
                if "/" not in state.name
            ),
        )


def _metadata(target: Target, name: str, annotations: Mapping[str, str] | None = None) -> Json:
    meta = target.metadata
    return {
        "namespace": meta.namespace,
        "name": name,
        "labels": {**_LABELS, keys.TARGET: names.label_value(meta.name)},
        "annotations": {keys.TARGET: meta.name, keys.TARGET_UID: meta.uid, **(annotations or {})},
        "ownerReferences": [target.as_owner()],
    }


def account(target: Target, *, spent: bool = False) -> Json:
    metadata = _metadata(target, names.identity(target.metadata.name), {SPENT: "true"} if spent else None)
    return {"metadata": metadata, "automountServiceAccountToken": False}


def role(target: Target) -> Json:
    own = {"apiGroups": [keys.GROUP], "resourceNames": [target.metadata.name]}
    rules = [
        {**own, "resources": [Target.plural], "verbs": ["get"]},
        {**own, "resources": [TargetReport.plural], "verbs": ["get", "update"]},
    ]
    return {"metadata": _metadata(target, names.identity(target.metadata.name)), "rules": rules}


def emptied_role(target: Target, last_serial: int) -> Json:
    metadata = _metadata(target, names.identity(target.metadata.name), {LAST_SERIAL: str(last_serial)})
    return {"metadata": metadata, "rules": []}


def binding(target: Target) -> Json:
    name = names.identity(target.metadata.name)
    return {
        "metadata": _metadata(target, name),
        "roleRef": {"apiGroup": _RBAC, "kind": "Role", "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": target.metadata.namespace}],
    }


def report(target: Target) -> Json:
    return {"metadata": _metadata(target, target.metadata.name)}


def secret(target: Target, serial: int) -> Json:
    return {"metadata": _metadata(target, names.credential_secret(target.metadata.name, serial))}
