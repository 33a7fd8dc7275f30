"""Runs cosign with the registry logins and trusted certificates that are in force on this machine."""

from pathlib import Path

from legation.agent import docker, overrides
from legation.api.signer import Signer
from legation.errors import Failure
from legation.protocol import cosign
from legation.protocol.verdict import Verdict


async def verify(home: Path, image: str, signer: Signer) -> Verdict:
    subject = signer.vouching_for(image)
    try:
        await cosign.check(image, signer, docker.logins(home), overrides.in_force(home).trust.trusted_certs)
    except (Failure, OSError) as error:
        return Verdict(subject=subject, error=cosign.cause(error))
    return Verdict(subject=subject, passed=True)


def environment(home: Path, scratch: Path) -> dict[str, str]:
    return cosign.environment(docker.logins(home), overrides.in_force(home).trust.trusted_certs, scratch)
