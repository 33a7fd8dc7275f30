"""The reconciler of the webhook's certificate.

Watches: the certificate's Secret and the two webhook configurations. Every replica runs this, and compare-and-swap on
the one Secret makes them agree.

Writes: the Secret and the configurations' CA bundle. It loads the certificate into the webhook's server.
"""

import asyncio
import base64
import ssl
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

from legation import pki
from legation.api import keys
from legation.api.base import Json, Key
from legation.errors import Failure
from legation.hub.context import Hub
from legation.kube import resources, secrets
from legation.kube.controller import Controller, Watch
from legation.kube.health import CERTIFICATE_EXPIRY

_INJECT_CA_FROM = "cert-manager.io/inject-ca-from"


def renewed(data: Mapping[str, bytes], hosts: Sequence[str], now: datetime) -> dict[str, bytes]:
    """The Secret's data with whatever is missing, damaged or due made anew. `ca.crt` has the signing CA first."""
    data = dict(data)
    authority = pki.pair_in(data, "ca")
    if authority is None or authority.is_due(now):
        authority = pki.new_authority("legation-webhook", now=now, lifetime=pki.AUTHORITY_LIFETIME)
        # The last CA stays trusted, since another replica serves its certificate for a moment longer.
        last = pki.pem(pki.certificates_in(data.get("ca.crt", b""))[:1])
        data |= {"ca.crt": authority.certificate + last, "ca.key": authority.key}
    return data | pki.serving_data(data, authority, hosts, now)


class Certificate:
    """With `managed` false, somebody else, such as cert-manager, writes the Secret and the CA bundle."""

    def __init__(self, hub: Hub, hosts: Sequence[str], *, managed: bool) -> None:
        self.tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self.loaded = asyncio.Event()
        self._client = hub.client
        self._now = hub.now
        self._key = secret = hub.namespace, f"{hub.release}-webhook-tls"
        self._hosts = hosts
        self._managed = managed
        self._secrets = hub.cache.watch_one(resources.SECRETS, secret)
        self._configurations = [
            hub.cache.watch_one(resource, ("", hub.release))
            for resource in (resources.MUTATING_CONFIGURATIONS, resources.WEBHOOK_CONFIGURATIONS)
        ]

    def controller(self) -> Controller:
        return Controller(
            name="webhook-certificate",
            watches=[Watch(informer, lambda *_: [self._key]) for informer in (self._secrets, *self._configurations)],
            all_keys=lambda: [self._key],
            reconcile=self._reconcile,
            max_backoff=5,
            leader_only=False,
            runs_on_hold=True,
        )

    async def _reconcile(self, key: Key) -> datetime:
        secret = self._secrets.get(key)
        if self._managed and not self._is_handed_to_cert_manager():
            secret = await self._renew(secret)
            await self._publish(secrets.decode(secret)["ca.crt"])
        if (pair := pki.pair_in(secrets.decode(secret or {}), "tls")) is None:
            raise Failure("the webhook's Secret has no usable tls.crt and tls.key yet")
        pair.load_into(self.tls)
        CERTIFICATE_EXPIRY.labels("webhook").set(pair.parsed.not_valid_after_utc.timestamp())
        self.loaded.set()
        return self._now() + timedelta(hours=1)

    def _is_handed_to_cert_manager(self) -> bool:
        """In the upgrade that does so the old replicas run on, and each write of theirs would cause a new issuance."""
        configurations = (found for informer in self._configurations for found in informer)
        return any(_INJECT_CA_FROM in found["metadata"].get("annotations", {}) for found in configurations)

    async def _renew(self, secret: Json | None) -> Json:
        if secret is not None and not keys.is_ours(secret["metadata"].get("labels")):
            raise Failure(f"this Secret lacks the label {keys.OURS}; delete it, or set webhook.certManager.enabled")
        data = secrets.encode(renewed(secrets.decode(secret or {}), self._hosts, self._now()))
        if secret is None:
            metadata = {"namespace": self._key[0], "name": self._key[1], "labels": keys.labels("webhook")}
            return await self._secrets.create({"metadata": metadata, "type": "kubernetes.io/tls", "data": data})
        if data == secret["data"]:
            return secret
        return self._secrets.update(await self._client.replace(resources.SECRETS, {**secret, "data": data}))

    async def _publish(self, bundle: bytes) -> None:
        encoded = base64.b64encode(bundle).decode()
        for store, configuration in ((kind, found) for kind in self._configurations for found in kind):
            hooks = configuration["webhooks"]
            if any(hook["clientConfig"].get("caBundle") != encoded for hook in hooks):
                hooks = [{**hook, "clientConfig": {**hook["clientConfig"], "caBundle": encoded}} for hook in hooks]
                body = {**configuration, "webhooks": hooks}
                store.update(await self._client.replace(store.resource, body))
