"""Pins hosts' images to their digests, and verifies their signatures on the hub, before any machine pulls them."""

import asyncio
import json
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from time import monotonic

from legation import net
from legation.api.base import Json
from legation.api.signer import Signer
from legation.errors import Blocked, Failure, Stalled
from legation.hosts.clouds.registries import RegistryLogins
from legation.hosts.images import ImageSet
from legation.hub.installation import Installation
from legation.image_names import registry_of, split
from legation.oci.access import Access, login_from_docker_config
from legation.oci.client import RegistryClient
from legation.protocol import cosign
from legation.protocol.policy import KubernetesPolicy
from legation.reasons import Reason

# How long an answer stands, so that hosts that start together run cosign once.
_PASSED_SECONDS, _FAILED_SECONDS = 300.0, 5.0
_AT_ONCE = 2  # each cosign takes about 100 MB of the pod's memory
_REMEDY = (
    "Sign it with the signer's key or identity. The hub must reach its registry; for a private one, set the "
    "AgentTrust's registryCredentialsRef, or add the registry to the chart value registryIdentities."
)


class ImageError(Stalled):
    """The image does not exist, or its signature does not verify."""


class Signatures:
    def __init__(
        self, installation: Installation, identities: RegistryLogins, find_cosign: Callable[[], Path] | None
    ) -> None:
        self._installation = installation
        self._identities = identities
        self._find_cosign = find_cosign
        self._answers: dict[str, tuple[Failure | None, float]] = {}
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._running = asyncio.Semaphore(_AT_ONCE)

    async def first_boot(self, images: ImageSet) -> ImageSet:
        """With the agent's image, which is the updater's too, and the runner's pinned and verified. Raises Blocked."""
        agent, runner = [
            await self._verified(image, images.signers_of(image)) for image in (images.agent, images.runner)
        ]
        return replace(images, agent=agent, runner=runner)

    async def kubernetes_policy(self, images: ImageSet) -> KubernetesPolicy:
        """Raises Blocked with why Kubernetes work must stay off."""
        if (signer := images.signer_of(images.kubernetes)) is None:
            message = f"the image {images.kubernetes} has no signer; set hosts.signer or an AgentRelease's"
            raise Stalled(Reason.NO_SIGNER, message)
        await self.refuse_attested(image := await self.resolved(images.kubernetes), signer)
        return KubernetesPolicy(image=image, signer=signer)

    async def refuse_attested(self, image: str, signer: Signer | None) -> None:
        """For an image that the machine's updater verifies. An old one would take an attestation for a signature."""
        if signer is not None and isinstance(failure := await self._failure(image, signer), cosign.OnlyAttestedError):
            raise ImageError(Reason.IMAGE_UNVERIFIED, f"{image} is not verified: {cosign.cause(failure)}")

    async def resolved(self, image: str) -> str:
        """The image by its digest."""
        name, tag, digest = split(image)
        if not digest:
            host, trusted = registry_of(name), (await self._installation.trust()).trusted_certs
            repository = name.removeprefix(f"{host}/")
            repository = f"library/{repository}" if host == "docker.io" and "/" not in repository else repository
            login = login_from_docker_config(json.dumps({"auths": await self._logins(host)}).encode(), host)
            plain = not trusted and net.is_loopback(re.sub(r":\d+$", "", host))  # as Docker has it
            async with RegistryClient(Access(host, plain, login, trusted or None)) as client:
                if not (digest := await client.image_digest(repository, tag or "latest") or ""):
                    raise ImageError(Reason.IMAGE_NOT_FOUND, f"the image {image} does not exist")
        return f"{name}@{digest}"

    async def _verified(self, image: str, signers: list[Signer]) -> str:
        if not signers:
            return image
        try:
            pinned = await self.resolved(image)
        except Blocked as error:
            failure: Failure | None = error
        else:
            for signer in signers:
                if (failure := await self._failure(pinned, signer)) is None:
                    return pinned
        cause = cosign.cause(str(failure)).rstrip(".")
        raise ImageError(
            Reason.IMAGE_UNVERIFIED,
            f"The image {image} is not verified, so no agent starts from it: {cause}. {_REMEDY}",
        )

    async def _failure(self, image: str, signer: Signer) -> Failure | None:
        async with self._locks[subject := signer.vouching_for(image)]:
            failure, until = self._answers.get(subject, (None, float("-inf")))
            if monotonic() >= until:
                failure = await self._ask_cosign(image, signer)
                self._answers[subject] = failure, monotonic() + (_FAILED_SECONDS if failure else _PASSED_SECONDS)
            return failure

    async def _ask_cosign(self, image: str, signer: Signer) -> Failure | None:
        try:
            program = str(await asyncio.to_thread(self._find_cosign)) if self._find_cosign else "cosign"
            logins, trust = await self._logins(registry_of(image)), await self._installation.trust()
            async with self._running:
                await cosign.check(image, signer, logins, trust.trusted_certs, program)
        except Failure as error:
            return error
        return None

    async def _logins(self, host: str) -> dict[str, Json]:
        """The login that hosts are given for this registry, or else one from the operator's cloud identity."""
        logins: dict[str, Json] = (await self._installation.docker_config([host]))["auths"]
        if not logins and (identity := self._identities.for_host(host)):
            return {host: {"auth": (await identity.current()).header.removeprefix("Basic ")}}
        return logins
