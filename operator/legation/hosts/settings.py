"""The chart's `hosts`, `official` and `registryIdentities` values."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Self

from legation.api import times
from legation.api.signer import Signer
from legation.errors import Failure
from legation.hosts.clouds.registry_provider import RegistryIdentity
from legation.hosts.images import ImageSet


@dataclass(frozen=True)
class UpgradeSettings:
    batch_size: int
    timeout: timedelta


@dataclass(frozen=True)
class HostSettings:
    images: ImageSet
    upgrades: UpgradeSettings
    start_timeout: timedelta
    sweep_interval: timedelta
    sweep_min_age: timedelta
    registry_identities: Sequence[RegistryIdentity]
    find_cosign: Callable[[], Path] | None = None
    """For an operator that has no cosign on its PATH."""

    @classmethod
    def from_flags(
        cls,
        host_agent_image: Annotated[str, "The agent's image, where no AgentRelease names one."] = "legation",
        host_runner_image: Annotated[str, "The runner's image, likewise."] = "legation",
        host_spire_image: Annotated[str, "The SPIRE agent's image, likewise."] = "spire-agent",
        host_kubernetes_image: Annotated[str, "The image for Kubernetes work, likewise."] = "legation",
        signer_identity: Annotated[str, "The pattern of the images' keyless signer."] = "",
        signer_issuer: Annotated[str, "That signer's issuer."] = "",
        signer_public_key: Annotated[str, "Or the images' signing key, as PEM."] = "",
        official_registry: Annotated[str, "Where the project's own images are."] = "",
        official_identity: Annotated[str, "The pattern of their keyless signer."] = "",
        official_issuer: Annotated[str, "That signer's issuer."] = "",
        host_start_timeout: Annotated[str, "How long a VM's agent has to come online."] = "15m",
        upgrade_batch_size: Annotated[int, "How many hosts of a namespace are upgraded at once."] = 3,
        upgrade_timeout: Annotated[str, "How long an upgraded agent has to come online."] = "5m",
        sweep_interval: Annotated[str, "How often each cloud is searched for leaks."] = "10m",
        sweep_min_age: Annotated[str, "The age under which a sweep spares a resource."] = "15m",
        registry_identity: Annotated[
            list[str] | None, "An entry of registryIdentities, as JSON. May be repeated."
        ] = None,
    ) -> Self:
        official = _signer("official", official_identity, official_issuer)
        images = ImageSet(
            agent=host_agent_image,
            runner=host_runner_image,
            spire_agent=host_spire_image,
            kubernetes=host_kubernetes_image,
            signer=_signer("hosts.signer", signer_identity, signer_issuer, signer_public_key),
            official=(official_registry.rstrip("/"), official) if official and official_registry else None,
        )
        return cls(
            images=images,
            upgrades=UpgradeSettings(
                upgrade_batch_size, times.duration_setting("hosts.upgrades.timeout", upgrade_timeout, "1s", "1h")
            ),
            start_timeout=times.duration_setting("hosts.startTimeout", host_start_timeout, "1s", "24h"),
            sweep_interval=times.duration_setting("hosts.sweep.interval", sweep_interval, "1s", "24h"),
            sweep_min_age=times.duration_setting("hosts.sweep.minAge", sweep_min_age, "1s", "168h"),
            registry_identities=[RegistryIdentity.parse(entry) for entry in registry_identity or ()],
        )


def _signer(setting: str, identity: str, issuer: str, public_key: str = "") -> Signer | None:
    if not (identity or issuer or public_key):
        return None
    try:
        re.compile(identity)
        if bool(identity) == bool(issuer) != bool(public_key):
            return Signer(identity=identity or None, issuer=issuer or None, public_key=public_key or None)
    except (ValueError, re.error):
        pass
    raise Failure(f"{setting} needs a regular expression as identity and an https:// issuer, or else a PEM publicKey")
