"""Which images a host starts with, and who must have signed them. No I/O."""

from dataclasses import dataclass, field

from semver import Version

from legation.api import names
from legation.api.host import AgentHost, AgentRelease, Images
from legation.api.signer import Signer
from legation.errors import Waiting
from legation.hub.context import Hub
from legation.hub.host_records import Installed
from legation.image_names import split
from legation.protocol.policy import UpgradesPolicy
from legation.reasons import Reason


@dataclass(frozen=True)
class ImageSet:
    agent: str
    runner: str
    spire_agent: str
    kubernetes: str
    signer: Signer | None
    official: tuple[str, Signer] | None
    """The registry path of the project's own releases, and their signer."""
    release_signer: Signer | None = None
    release: Installed = field(default_factory=Installed)
    released: tuple[str, ...] = ()
    """Those that the AgentRelease names. The others are the chart's."""

    def signer_of(self, image: str) -> Signer | None:
        return self.release_signer or self._charts_signer(image)

    def signers_of(self, image: str) -> list[Signer]:
        """Any of these will do at a first boot. The chart's images need not be signed again for an AgentRelease."""
        charts = None if image in self.released else self._charts_signer(image)
        return list(dict.fromkeys(filter(None, (charts, self.signer_of(image)))))

    def _charts_signer(self, image: str) -> Signer | None:
        return self.official[1] if self.official and image.startswith(f"{self.official[0]}/") else self.signer


def images_for(hub: Hub, host: AgentHost, chart: ImageSet) -> ImageSet:
    if ref := host.spec.agent_release_ref:
        if (release := hub.cache.agent_releases.get(("", ref.name))) is None:
            message = f"AgentRelease {ref.name} does not exist; create it or correct agentReleaseRef."
            raise Waiting(Reason.AGENT_RELEASE_NOT_FOUND, message)
    else:
        final = (release for release in hub.cache.agent_releases if "-" not in release.spec.version)
        release = max(final, key=lambda r: (Version.parse(r.spec.version), r.key), default=None)
    named = release.spec.images if release else Images()
    return ImageSet(
        agent=named.agent or chart.agent,
        runner=named.runner or chart.runner,
        spire_agent=named.spire_agent or chart.spire_agent,
        kubernetes=named.kubernetes or chart.kubernetes,
        signer=chart.signer,
        release_signer=release.spec.signer if release else None,
        official=chart.official,
        release=installed(release) if release else Installed(),
        released=tuple(filter(None, (named.agent, named.runner))),
    )


def installed(release: AgentRelease) -> Installed:
    name, spec = release.metadata.name, release.spec
    return Installed(
        name=name, version=spec.version, mark=names.digest(name, spec.images.agent or "", spec.images.runner or "")
    )


def upgrades_policy(images: ImageSet) -> UpgradesPolicy | None:
    if (signer := images.signer_of(images.agent)) is None:
        return None
    agent, runner = split(images.agent).repository, split(images.runner).repository
    return UpgradesPolicy(repository=agent, runner_repository=runner, signer=signer)
