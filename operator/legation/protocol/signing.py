"""Signed requests: a short-lived JWT that names the gateway, the agent, the route and the body."""

import hashlib
import secrets
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Self

import jwt
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from pydantic import Field

from legation.api.base import Model
from legation.errors import Failure
from legation.protocol.messages import PublicKeys

_LIFETIME = 30
_SKEW = 30


class SignatureError(Failure):
    """The signature is missing, or another key's."""


class InvalidRequestError(Failure):
    """The signature is right, but for another time, gateway, agent, route or body."""


class PrivateKeys(Model):
    signing: Annotated[str, Field(repr=False)]
    sealing: Annotated[str, Field(repr=False)]

    @classmethod
    def generate(cls) -> Self:
        signing, sealing = Ed25519PrivateKey.generate(), X25519PrivateKey.generate()
        return cls(signing=signing.private_bytes_raw().hex(), sealing=sealing.private_bytes_raw().hex())

    @property
    def signer(self) -> Ed25519PrivateKey:
        return Ed25519PrivateKey.from_private_bytes(bytes.fromhex(self.signing))

    @property
    def public(self) -> PublicKeys:
        pair = self.signer, X25519PrivateKey.from_private_bytes(bytes.fromhex(self.sealing))
        signing, sealing = (key.public_key().public_bytes_raw().hex() for key in pair)
        return PublicKeys(signing=signing, sealing=sealing)


@dataclass(frozen=True)
class Request:
    """Everything that a signature vouches for."""

    gateway: str
    agent_id: str
    path: str
    body: bytes

    @property
    def _bound(self) -> dict[str, str]:
        return {
            "aud": self.gateway,
            "iss": self.agent_id,
            "htu": self.path,
            "sha256": hashlib.sha256(self.body).hexdigest(),
        }

    def sign(self, keys: PrivateKeys, now: datetime) -> str:
        issued = int(now.timestamp())
        claims = {**self._bound, "jti": secrets.token_hex(8), "iat": issued, "exp": issued + _LIFETIME}
        return jwt.encode(claims, keys.signer, "EdDSA")

    def verify(self, token: str, signing_key: str, now: datetime) -> tuple[str, int]:
        """The request's ID, and the second until which it is to be remembered: a replay must not pass."""
        unchecked = dict.fromkeys(("verify_aud", "verify_exp", "verify_iat", "verify_nbf"), False)  # by `now`, below
        try:
            key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(signing_key))
            claims = jwt.decode(token, key, ["EdDSA"], options={**unchecked, "require": ["jti", "iat", "exp"]})  # type: ignore[arg-type]
        except (jwt.InvalidTokenError, ValueError):
            raise SignatureError("the request is not signed with this host's key") from None
        if claims.get("aud") != self.gateway:
            raise InvalidRequestError(f"the request is for another gateway; this one is {self.gateway}")
        if not self._bound.items() <= claims.items() or len(claims["jti"]) > 32:
            raise InvalidRequestError("the signature is for another host, route or body")
        issued, expires = claims["iat"], claims["exp"]
        if type(issued) is not int or type(expires) is not int or expires - issued > _LIFETIME:
            raise InvalidRequestError(f"a request may be valid for at most {_LIFETIME} s")
        if not issued - _SKEW <= now.timestamp() < expires + _SKEW:
            raise InvalidRequestError("the request has expired, or the agent's clock is wrong")
        # What is remembered is also what counts towards an agent's rate, which back-dating must not get round.
        return claims["jti"], max(expires, int(now.timestamp()) + _LIFETIME) + _SKEW


def claimed_issuer(token: str) -> str:
    """Whose keys to verify it with. It proves nothing, and is empty for what is no token."""
    try:
        return str(jwt.decode(token, options={"verify_signature": False}).get("iss", ""))
    except (jwt.PyJWTError, ValueError, RecursionError):
        return ""
