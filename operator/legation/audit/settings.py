"""The chart's `audit` and `notifications` values."""

from dataclasses import dataclass
from typing import Annotated, Self

from legation.audit.routes import NotificationRoute


@dataclass(frozen=True)
class AuditSettings:
    endpoint: str
    endpoint_secret: str
    destinations_secret: str
    routes: tuple[NotificationRoute, ...]
    console_url: str

    @classmethod
    def from_flags(
        cls,
        audit_url: Annotated[str, "Where to send each audit record as a CloudEvent."] = "",
        audit_secret: Annotated[str, "A Secret with that endpoint's `authorization` and `ca.crt`."] = "",
        notification_secret: Annotated[str, "A Secret with an Apprise URL for each destination."] = "",
        notification_route: Annotated[list[str] | None, "What goes to whom, as JSON. May be repeated."] = None,
        console_url: Annotated[str, "The shared console, which notifications link to."] = "",
    ) -> Self:
        routes = tuple(map(NotificationRoute.read, notification_route or ()))
        return cls(audit_url, audit_secret, notification_secret, routes, console_url.rstrip("/"))
