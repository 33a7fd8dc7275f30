"""The operator's settings. Each feature declares its own flags, as the parameters of its `from_flags`."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, get_origin

from legation.audit.settings import AuditSettings
from legation.changes.settings import ChangeSettings
from legation.credentials.settings import HubAccess
from legation.hosts.settings import HostSettings
from legation.runs.settings import RunSettings
from legation.spire.settings import SpireSettings
from legation.trust.settings import GatewaySettings


@dataclass(frozen=True)
class ProcessSettings:
    name: Annotated[str, "The Helm release's name."]
    namespace: Annotated[str, "The operator's own namespace."]
    pod_name: Annotated[str, "This replica's name in the Lease."]
    webhook_host: Annotated[list[str], "A name for the webhook's certificate. May be repeated."]
    service_account_dir: Path
    listen: str
    health_port: int
    webhook_port: Annotated[int, "The webhook's port."] = 9443
    gateway_port: Annotated[int, "The gateway's port."] = 8443
    own_certificate: Annotated[bool, "Make and renew the webhook's certificate."] = True
    hold: Annotated[bool, "Mint, repair and push nothing. Revocation still works."] = False


@dataclass(frozen=True)
class Settings:
    process: ProcessSettings
    access: HubAccess | None
    gateway: GatewaySettings
    hosts: HostSettings
    runs: RunSettings
    changes: ChangeSettings
    spire: SpireSettings | None
    audit: AuditSettings


_READERS: dict[str, Callable[..., Any]] = {
    "process": ProcessSettings,
    "access": HubAccess.from_flags,
    "gateway": GatewaySettings.from_flags,
    "hosts": HostSettings.from_flags,
    "runs": RunSettings.from_flags,
    "changes": ChangeSettings.from_flags,
    "spire": SpireSettings.from_flags,
    "audit": AuditSettings.from_flags,
}
"""For each field of `Settings`, what makes it. A parameter that is annotated with a help text is a flag."""


def flags() -> Iterator[tuple[inspect.Parameter, str]]:
    """Each flag, with its help text."""
    for reader in _READERS.values():
        for parameter in inspect.signature(reader).parameters.values():
            if get_origin(parameter.annotation) is Annotated:
                yield parameter, parameter.annotation.__metadata__[0]


def read(values: Mapping[str, Any]) -> Settings:
    """Raises Failure for a value that cannot be used."""
    return Settings(
        **{
            name: reader(**{flag: values[flag] for flag in inspect.signature(reader).parameters if flag in values})
            for name, reader in _READERS.items()
        }
    )
