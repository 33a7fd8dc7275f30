"""Checks an image's signature with cosign, for the hub and for the updater alike."""

import asyncio
import contextlib
import json
import os
import re
import ssl
import tempfile
from collections.abc import Mapping
from pathlib import Path

from legation.api.base import Json
from legation.api.signer import Signer
from legation.errors import Failure
from legation.protocol.masking import masked

_TIMEOUT = 120
# Nothing else is passed on, since COSIGN_*, SIGSTORE_* and TUF_* change what cosign trusts.
_INHERITED = ("PATH", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
# What `cosign sign` writes, in a bundle and in the format before it. A bundle of any other type is an attestation.
_SIGNATURES = {"https://sigstore.dev/cosign/sign/v1", "cosign container image signature"}


class OnlyAttestedError(Failure):
    """The signer has made a statement about the image, such as a scan's result, and has not signed it."""


def arguments(image: str, signer: Signer, key_file: Path) -> list[str]:
    """For cosign. `key_file` is where the signer's public key will be, if it has one."""
    if signer.public_key and not (signer.identity or signer.issuer):
        return ["verify", f"--key={key_file}", "--insecure-ignore-tlog", "--", image]  # the log is Sigstore's
    if signer.public_key or not (signer.identity and signer.issuer):
        raise Failure("the signer needs identity and issuer, or publicKey")
    try:
        re.compile(signer.identity)
    except re.error as error:
        if "unbalanced parenthesis" in error.msg:  # `a)|(b` would undo the anchors; cosign judges all other syntax
            raise Failure("the signer's identity closes a parenthesis that it never opened") from None
    identity = f"--certificate-identity-regexp=^(?:{signer.identity})$"
    return ["verify", identity, f"--certificate-oidc-issuer={signer.issuer}", "--", image]


async def check(
    image: str, signer: Signer, logins: Mapping[str, Json], trusted_certs: str, program: str = "cosign"
) -> None:
    """Raises Failure unless the signer has signed this digest. `logins` are the `auths` of a Docker configuration."""
    try:
        with tempfile.TemporaryDirectory(prefix="cosign-") as scratch:
            key_file = Path(scratch, "signer.pub")
            key_file.write_text((signer.public_key or "").strip() + "\n")
            env, (verb, *rest) = environment(logins, trusted_certs, Path(scratch)), arguments(image, signer, key_file)
            types = _types_for(image, await _run([program, verb, *rest], env))
            if types and not types & _SIGNATURES:
                # Once an image has any bundle, cosign no longer looks for a signature in the earlier format.
                with contextlib.suppress(Failure):
                    types |= _types_for(image, await _run([program, verb, "--new-bundle-format=false", *rest], env))
    except OSError as error:
        raise Failure(f"cannot run cosign: {error.strerror}") from None
    if not types:
        raise Failure("cosign did not confirm this digest; sign the image by its digest")
    if not types & _SIGNATURES:
        raise OnlyAttestedError(
            f"cosign found no signature, only an attestation ({', '.join(sorted(types))}); sign it with `cosign sign`"
        )


def cause(error: Exception | str) -> str:
    """Fit for a condition's message."""
    return " ".join(masked(str(error)).split())[:512]


def environment(logins: Mapping[str, Json], trusted_certs: str, scratch: Path) -> dict[str, str]:
    """With the logins and the trusted certificates as files in `scratch`."""
    env = {name: value for name, value in os.environ.items() if name.upper() in _INHERITED}
    system, bundle = ssl.get_default_verify_paths().cafile, scratch / "ca.crt"
    bundle.write_bytes((Path(system).read_bytes() if system else b"") + b"\n" + trusted_certs.encode())
    (scratch / "config.json").write_text(json.dumps({"auths": logins}))
    return env | dict.fromkeys(("HOME", "TMPDIR", "DOCKER_CONFIG"), str(scratch)) | {"SSL_CERT_FILE": str(bundle)}


async def _run(command: list[str], env: dict[str, str]) -> bytes:
    pipe = asyncio.subprocess.PIPE
    try:
        process = await asyncio.create_subprocess_exec(
            *command, env=env, stdin=asyncio.subprocess.DEVNULL, stdout=pipe, stderr=pipe
        )
    except FileNotFoundError:
        raise Failure("cosign is not on PATH; use an image that has it") from None
    try:
        output, complaint = await asyncio.wait_for(process.communicate(), _TIMEOUT)
    except TimeoutError:
        raise Failure(f"cosign took over {_TIMEOUT} s; check the egress that this kind of signer needs") from None
    finally:
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            await process.communicate()
    if process.returncode != 0:
        why = complaint.decode(errors="replace").rpartition("error during command execution:")[2].strip()
        raise Failure(f"cosign: {why or f'exit status {process.returncode}'}")
    return output


def _types_for(image: str, output: bytes) -> set[str]:
    """Of the statements that cosign has verified about exactly this digest."""
    try:
        claims = [statement["critical"] for statement in json.loads(output)]
        digest = image.rpartition("@")[2]
        return {str(claim["type"]) for claim in claims if claim["image"]["docker-manifest-digest"] == digest}
    except (ValueError, LookupError, TypeError):
        return set()
