"""The kubeconfig that an agent is given, and what can be read from the token in it."""

import base64
import hashlib
import json
from dataclasses import dataclass
from datetime import UTC, datetime

import jwt

from legation import clientconfig
from legation.api import keys
from legation.api.base import Json, Key

# The Secret on a target with the private key that opens a sealed kubeconfig, and the Target as NAMESPACE/NAME.
RECIPIENT_SECRET = "legation-recipient"
RECIPIENT_KEY = "key"
RECIPIENT_TARGET = "target"

_SEALED = "legation-sealed.v1:"
_TEMPLATE = """\
apiVersion: v1
kind: Config
current-context: hub
clusters:
- name: hub
  cluster:
    server: {server}
    certificate-authority-data: {ca}
users:
- name: agent
  user:
    token: {token}
contexts:
- name: hub
  context:
    cluster: hub
    user: agent
    namespace: {namespace}
    extensions:
    - name: {extension}
      extension:
        name: {target}
"""


def render(*, server: str, ca: bytes, token: str, target: Key) -> str:
    """A kubeconfig that also names its Target, so that an agent needs nothing else. Every value is quoted."""
    fields = {"server": server, "ca": base64.b64encode(ca).decode(), "token": token, "extension": keys.TARGET}
    fields |= {"namespace": target[0], "target": target[1]}
    return _TEMPLATE.format_map({name: json.dumps(value) for name, value in fields.items()})


def purpose(target: Key) -> tuple[str, ...]:
    """What a kubeconfig is sealed for. It opens for no other Target, even under the same key."""
    return "target-credential", *target


def as_sealed(recipient: str, ciphertext: str) -> str:
    """What takes a kubeconfig's place in a chart. The recipient is named only so that a wrong key can be explained."""
    return f"{_SEALED}{recipient}:{ciphertext}"


def sealed_parts(content: bytes) -> tuple[str, str] | None:
    """The recipient and the ciphertext, or None if `content` is not sealed."""
    if not content.startswith(_SEALED.encode()):
        return None
    recipient, _, ciphertext = content.decode(errors="replace").removeprefix(_SEALED).partition(":")
    return recipient, ciphertext


def hub_digest(server: str, ca: bytes) -> str:
    """Hubs and agents of different versions compare this, so it must not change."""
    return "sha256:" + hashlib.sha256(server.rstrip("/").encode() + b"\0" + ca).hexdigest()


def hub_digest_in(content: bytes, context: Json) -> str | None:
    """The digest of a context's cluster. None for a kubeconfig that does not hold its CA itself."""
    try:
        cluster = clientconfig.parse(content).cluster(context.get("cluster", ""))
    except ValueError:
        return None
    return hub_digest(cluster.server, ca) if cluster and (ca := cluster.certificate_authority_data) else None


def named_target(context: Json) -> str | None:
    """The Target that a context of `render`'s names."""
    extensions = (entry for entry in context.get("extensions") or () if entry.get("name") == keys.TARGET)
    return next((str(entry["extension"]["name"]) for entry in extensions), None)


@dataclass(frozen=True, slots=True)
class Claims:
    """What a ServiceAccount token says of itself. Only the API server can tell whether it is true."""

    id: str
    issued_at: datetime
    expires_at: datetime
    subject: str
    account_uid: str
    secret_uid: str | None
    signer: str
    """The key, issuer and audience. Tokens that share them die together when one of them changes."""


def read_claims(token: str) -> Claims | None:
    """None for anything but a ServiceAccount token from the TokenRequest API."""
    try:
        decoded = jwt.decode_complete(token, options={"verify_signature": False})
        claims = decoded["payload"]
        bound = claims["kubernetes.io"]
        return Claims(
            id=claims["jti"],
            issued_at=datetime.fromtimestamp(claims["iat"], UTC),
            expires_at=datetime.fromtimestamp(claims["exp"], UTC),
            subject=claims["sub"],
            account_uid=bound["serviceaccount"]["uid"],
            secret_uid=bound["secret"]["uid"] if "secret" in bound else None,
            signer=f"{decoded['header'].get('kid')} {claims['iss']} {claims['aud']}",
        )
    except (jwt.InvalidTokenError, KeyError, TypeError, ValueError, OverflowError, OSError):
        return None
