"""One kind of resource in one place. Its operations, which Google keeps and lists by target, stand in for memory."""

import contextlib
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from legation.api.names import digest
from legation.hosts.clouds.gcp import marks
from legation.hosts.clouds.gcp.errors import NotFoundError, ResourceBusyError, failure_of, translated
from legation.hosts.clouds.provider import INSTALLATION, CloudRefusedError

LIMITS = {"timeout": 15.0, "retry": None}
"""For every call. The SDK's defaults wait, and retry, for ten minutes."""
_RECENT = timedelta(minutes=2)


def path_of(link: str) -> str:
    """`projects/...`, since the host in a link is not the one that we call."""
    return link[max(link.find("projects/"), 0) :]


def pending(history: list[Any]) -> bool:
    return any(operation.status.name != "DONE" for operation in history)


def recent(operation: Any, now: datetime) -> bool:
    return now - datetime.fromisoformat(operation.end_time or operation.insert_time) < _RECENT


@dataclass(frozen=True)
class Resources:
    """Writes use the `_unary` calls. The others poll through a client that ignores our endpoint."""

    kind: str
    client: Any
    operations: Any
    place: dict[str, str]
    """The project, and the zone or region if the kind has one."""
    installation: str
    now: Callable[[], datetime]

    def get(self, name: str) -> Any | None:
        with contextlib.suppress(NotFoundError), translated(f"read {self.kind} {name}"):
            return self.client.get(**self.place, **{self.kind: name}, **LIMITS)
        return None

    def every(self, matching: str | None = None) -> list[Any]:
        with translated(f"list the {self.kind}s of {self.place['project']}"):
            return list(self.client.list(request={**self.place, "filter": matching}, **LIMITS))

    def history(self, name: str) -> list[Any]:
        """The operations on this name, oldest first."""
        request = {**self.place, "filter": f'targetLink eq ".*/{self.kind}s/{name}"'}
        with translated(f"list the operations on {self.kind} {name}"):
            found = list(self.operations.list(request=request, **LIMITS))
        return sorted(found, key=lambda operation: datetime.fromisoformat(operation.insert_time))

    def owns(self, resource: Any) -> bool:
        return marks.read(resource).get(INSTALLATION) == self.installation

    def asked_for(self, operation: Any) -> bool:
        """Whether this installation began the operation."""
        return bool(operation.client_operation_id.replace("-", "").startswith(self._signature))

    def insert(self, resource: dict[str, Any]) -> None:
        """The name keeps a repeat from making a second one."""
        request = {**self.place, f"{self.kind}_resource": resource, "request_id": self._request_id()}
        with contextlib.suppress(ResourceBusyError), translated(f"create {self.kind} {resource['name']}"):
            self.client.insert_unary(request=request, **LIMITS)

    def ensure(self, resource: dict[str, Any]) -> Any | None:
        """Ours of this name once nothing is happening to it. If there is none, it is made."""
        name = resource["name"]
        # In this order: an insert that ends between the two reads would otherwise be missed by both.
        if pending(history := self.history(name)):
            return None
        if (found := self.get(name)) is None:
            self._raise_failure(history, "insert", f"create {self.kind} {name}")
            self.insert(resource)
            return None
        self.require_ours(found)
        return found

    def remove(self, name: str, may_go: Callable[[Any], bool] = lambda _: True) -> bool:
        """True once there is none of ours by this name, and none on its way."""
        history = self.history(name)
        found = self.get(name)
        if found is None:
            return not pending([operation for operation in history if self.asked_for(operation)])
        if not self.owns(found):
            return True
        if not pending(history) and may_go(found):
            self._raise_failure(history, "delete", f"delete {self.kind} {name}")
            request = {**self.place, self.kind: name, "request_id": self._request_id()}
            with contextlib.suppress(ResourceBusyError, NotFoundError), translated(f"delete {self.kind} {name}"):
                self.client.delete_unary(request=request, **LIMITS)
        return False

    def require_ours(self, resource: Any) -> None:
        if not self.owns(resource):
            raise CloudRefusedError(
                f"{path_of(resource.self_link)} exists and is not this installation's. Remove or rename it."
            )

    @property
    def _signature(self) -> str:
        return digest(self.installation)

    def _request_id(self) -> str:
        """An operation has no labels, but it echoes this. The rest is random, so that no old failure is replayed."""
        return str(uuid.UUID(self._signature + uuid.uuid4().hex[len(self._signature) :]))

    def _raise_failure(self, history: list[Any], verb: str, doing: str) -> None:
        # Only while it is news: a router's name is used again, and an old refusal must not bar it for good.
        last = history[-1] if history else None
        is_news = last is not None and last.operation_type == verb and recent(last, self.now())
        if is_news and (cause := failure_of(last)):
            raise CloudRefusedError(f"Cannot {doing}. {cause}")
