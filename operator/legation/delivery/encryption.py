"""A Target's delivery key, which keeps what is secret in its charts from whoever can pull them. No I/O.

Helm decrypts on the cluster, so a chart needs no program of ours to get its plain values. That fixes the cipher:
AES-256-CBC, as Helm's `decryptAES` reads it.
"""

import base64
import hashlib
import hmac
import json
import os
from dataclasses import dataclass, field
from typing import Self

from cryptography.hazmat.primitives import ciphers, padding

from legation.api import keys, names
from legation.api.base import Json, Key
from legation.errors import Blocked, Stalled
from legation.kube import secrets
from legation.kube.resources import SECRETS, key_of
from legation.reasons import Reason

_SIZE = 32
_HUB_KEY = "key"
_VALUES_KEY = "values.yaml"

VALUES_FROM = {"kind": "Secret", "name": names.DELIVERY_KEY, "valuesKey": _VALUES_KEY, "optional": True}
"""How a HelmRelease reads the key. It is optional so that the chart, and not Flux, says what is missing."""


@dataclass(frozen=True, slots=True)
class DeliveryKey:
    raw: bytes = field(default_factory=lambda: os.urandom(_SIZE), repr=False)

    @classmethod
    def read(cls, secret: Json) -> Self | Blocked:
        """From its Secret on the hub."""
        name = key_of(secret)[1]
        if not keys.is_ours(secret["metadata"].get("labels")):
            return Stalled(Reason.CONFLICT, f"Secret {name} exists without the label {keys.OURS}; delete it.")
        try:
            raw = base64.b64decode(secrets.decode(secret).get(_HUB_KEY, b""))
        except ValueError:
            raw = b""
        if len(raw) != _SIZE:
            remedy = "restore it, or apply `legation target join --replace-key` on the cluster"
            return Stalled(Reason.DELIVERY_KEY_INVALID, f"Secret {name} holds no delivery key; {remedy}.")
        return cls(raw)

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(self._text).hexdigest()

    def encrypt(self, text: bytes) -> bytes:
        """The IV is an HMAC of the text, so the same text gives the same chart, which is not pushed again."""
        iv = hmac.digest(hmac.digest(self.raw, b"legation.v1 iv", "sha256"), text, "sha256")[:16]
        padder = padding.PKCS7(128).padder()
        cipher = ciphers.Cipher(ciphers.algorithms.AES256(self.raw), ciphers.modes.CBC(iv)).encryptor()
        return base64.b64encode(iv + cipher.update(padder.update(text) + padder.finalize()) + cipher.finalize())

    def on_hub(self, target: Key) -> Json:
        """It has no owner and not the Target's label, so neither a restore nor a revocation by hand deletes it."""
        namespace, name = secret_of(target)
        metadata = {"labels": keys.labels(keys.DELIVERY_RECORD), "annotations": {keys.TARGET: target[1]}}
        data = secrets.encode({_HUB_KEY: self._text})
        return {"metadata": {"namespace": namespace, "name": name, **metadata}, "data": data}

    def on_cluster(self, namespace: str) -> Json:
        """With this label, Flux acts on a new key at once."""
        labels = {"reconcile.fluxcd.io/watch": "Enabled"}
        data = secrets.encode({_VALUES_KEY: json.dumps({"deliveryKey": self._text.decode()}).encode()})
        metadata = {"name": names.DELIVERY_KEY, "namespace": namespace, "labels": labels}
        return SECRETS.typed({"metadata": metadata, "type": "Opaque", "data": data})

    @property
    def _text(self) -> bytes:
        return base64.b64encode(self.raw)


def secret_of(target: Key) -> Key:
    return target[0], names.delivery_key_secret(target[1])
