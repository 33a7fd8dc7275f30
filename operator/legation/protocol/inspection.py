"""What an inspection may read, which the hub and the agent each check, and its answer. No I/O."""

import re
import zlib
from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

import orjson

from legation.api.base import LABEL
from legation.api.inspection import TargetInspectionSpec
from legation.errors import Failure
from legation.protocol import sealing

MAX_LOG = 512 * 1024
"""Of a longer log, the end is sent."""
MAX_BODY = 8 << 20
"""Of any other answer. It must also fit the object once it is compressed."""

_GROUP = rf"/(api|apis/{LABEL}(\.{LABEL})*)/{LABEL}"
_DISCOVERY = re.compile(rf"/api|/apis|/version|{_GROUP}")
_NAMESPACED = re.compile(
    rf"{_GROUP}/namespaces/(?P<namespace>{LABEL})/(?P<resource>{LABEL})(/\w[-\w.:]*(/(?P<subresource>[^/]+))?)?",
    re.ASCII,
)
_SUBRESOURCES = (None, "log", "status", "scale")
_PARAMETERS = {
    *("labelSelector", "fieldSelector", "limit", "continue", "includeObject", "timeout", "resourceVersion"),
    *("container", "previous", "sinceSeconds", "sinceTime", "timestamps", "tailLines", "limitBytes", "stream"),
}


class NotInspectableError(Failure):
    pass


def is_discovery(request: TargetInspectionSpec) -> bool:
    """Whether it only asks which kinds there are."""
    return _DISCOVERY.fullmatch(request.path) is not None


def is_log(request: TargetInspectionSpec) -> bool:
    return (parts := _NAMESPACED.fullmatch(request.path)) is not None and parts["subresource"] == "log"


def check(request: TargetInspectionSpec, namespaces: Collection[str] | None) -> str | None:
    """Returns the namespace that it reads in, if any. With `namespaces` None, those are not known yet."""
    if request.query.keys() & {"follow", "watch"}:
        raise NotInspectableError("an inspection gives one answer, so it cannot follow or watch; ask again later")
    if unknown := request.query.keys() - _PARAMETERS:
        raise NotInspectableError(f"an inspection does not take the parameter {min(unknown)!r}")
    if is_discovery(request):
        return None
    allowed = f"; the agent allows {', '.join(namespaces)}" if namespaces else ""
    if (parts := _NAMESPACED.fullmatch(request.path)) is None:
        raise NotInspectableError(f"only what is within one namespace can be inspected{allowed}")
    if parts["resource"] == "secrets":
        raise NotInspectableError("Secrets are never inspected")
    if parts["subresource"] not in _SUBRESOURCES:
        raise NotInspectableError("of an object's subresources, only log, status and scale can be inspected")
    if namespaces is not None and parts["namespace"] not in namespaces:
        raise NotInspectableError(f"the namespace {parts['namespace']} cannot be inspected{allowed}")
    return parts["namespace"]


@dataclass(frozen=True)
class Answer:
    status: int
    content_type: str
    body: bytes
    is_cut: bool = False
    """It is the end of a longer log."""

    @classmethod
    def refusal(cls, status: int, message: str) -> Self:
        """In the API server's form, so that kubectl prints the message."""
        body = {"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": status, "message": message}
        return cls(status, "application/json", orjson.dumps(body))

    def seal(self, recipient: str, inspection_id: str) -> str:
        head = orjson.dumps([self.status, self.content_type, self.is_cut])
        return sealing.seal(zlib.compress(head + b"\n" + self.body, 1), recipient, _purpose(inspection_id))

    @classmethod
    def unseal(cls, sealed: str, key: str, inspection_id: str) -> Self:
        """Whoever runs the cluster wrote it, so it is bounded here too."""
        try:
            unpacking = zlib.decompressobj()
            content = unpacking.decompress(sealing.unseal(sealed, key, _purpose(inspection_id)), MAX_BODY + 1024)
            if not unpacking.eof:
                raise ValueError
            head, _, body = content.partition(b"\n")
            status, content_type, is_cut = orjson.loads(head)
            return cls(int(status), re.sub("[^ -~]", "", content_type), body, bool(is_cut))
        except (Failure, zlib.error, ValueError, TypeError):
            raise Failure("the agent's answer cannot be read") from None


def _purpose(inspection_id: str) -> list[str]:
    return ["inspection", inspection_id]
