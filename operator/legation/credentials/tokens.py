"""Mints tokens into Secrets, and notices those that have died early."""

import asyncio
from collections.abc import Iterator
from datetime import datetime
from functools import lru_cache, partial

from legation.api import kubeconfig, names, times
from legation.api.base import Json, Key
from legation.api.target import Target
from legation.credentials import children, plan
from legation.credentials.children import TokenSecret
from legation.credentials.identity import Identities
from legation.credentials.probe import Probe, Probed
from legation.credentials.settings import HubAccess
from legation.errors import Failure, Waiting
from legation.hub.context import Hub
from legation.hub.published import Published
from legation.hub.results import Credential
from legation.kube import resources, secrets
from legation.protocol import sealing
from legation.reasons import Reason

_PROBE_SECONDS = 10


class Tokens:
    def __init__(self, hub: Hub, identities: Identities, access: HubAccess) -> None:
        self._hub = hub
        self._identities = identities
        self._access = access
        self.lifetime = access.token_ttl
        self.rejected = Published[str]()
        """For a Target, the ID of the token that the API server no longer accepts."""

    def current(self, target: Target, now: datetime) -> TokenSecret | None:
        """The newest credential, if it is this very Target's own and nothing says that it is dead."""
        account = self._identities.account_of(target)

        def works(secret: TokenSecret) -> bool:
            claims = secret.claims
            return (
                claims is not None
                and account is not None
                and not secret.terminating
                and claims.subject == "system:serviceaccount:{}:{}".format(*account.key)
                and (claims.account_uid, claims.secret_uid) == (account.uid, secret.uid)
                and claims.expires_at > now
                and claims.id != self.rejected.get(target.key)
            )

        found = self._identities.secrets_of(target.key)
        return plan.usable(found, last_serial=self._identities.last_serial(target), works=works)

    def deliverable(self, target: Target, now: datetime) -> Credential | None:
        """A token goes only to the recipient that it was minted for."""
        current = self.current(target, now)
        if current is None or current.claims is None or current.recipient != target.spec.credential_recipient:
            return None
        if current.recipient:
            return Credential.of(current.claims.id, partial(str, current.sealed)) if current.sealed else None
        render = partial(_kubeconfig, self._access.url, self._access.ca, current.token, target.key)
        return Credential.of(current.claims.id, render)

    def kubeconfig_of(self, target: Target, token: str) -> str:
        return _kubeconfig(self._access.url, self._access.ca, token, target.key)

    async def catch_up(self, target: Target) -> None:
        """Status can be ahead of our watch just after a change of leader. That must not look like a lost Secret."""
        if (credential := target.status.agent_credential) is None:
            return
        key = target.metadata.namespace, credential.secret_name
        cached = self._identities.secrets.get(key)
        if cached is not None and not cached.is_empty:
            return
        body = await self._hub.client.get(resources.SECRETS, key)
        if body is not None and TokenSecret.read(body).ours:
            self._identities.secrets.update(body)

    async def mint(self, target: Target, serial: int) -> None:
        """The empty Secret records the intent. One write then adds the token and the request that it answers."""
        if recipient := target.spec.credential_recipient:
            _seal(b"", recipient, target)  # no token is minted that could not be delivered
        previous = plan.newest_minted(self._identities.secrets_of(target.key))
        secret = await self._identities.ensure(self._identities.secrets, children.secret(target, serial))
        if not secret.is_empty:
            return  # the cache was behind
        account = target.metadata.namespace, names.identity(target.metadata.name)
        token = await self._hub.client.request_token(account, self._access.token_ttl, (secret.key[1], secret.uid))
        claims = await self._checked_claims(target, token)
        record = {
            children.TOKEN_ID: claims.id,
            children.TOKEN_DIGEST: children.fingerprint(token.encode()),
            children.EXPIRES_AT: times.stamp(claims.expires_at),
        }
        if target.rotation_request is not None:
            record[children.ROTATION] = plan.request_digest(target.rotation_request)
        elif previous is not None and children.ROTATION in previous.annotations:
            record[children.ROTATION] = previous.annotations[children.ROTATION]  # Flux may put that value back
        patch = self._filled({"metadata": {"annotations": record}}, target, token, recipient)
        await self._identities.secrets.patch(secret.key, secret.uid, patch)
        self.rejected.publish(target.key, None)

    async def repair(self, target: Target, secret: TokenSecret) -> None:
        """Sealing gives other bytes each time, and so another chart. It is repeated only for another kubeconfig."""
        wanted = children.secret(target, secret.serial)
        expected = children.fingerprint(self.kubeconfig_of(target, secret.token).encode())
        if secret.kubeconfig_digest != expected or (secret.recipient and not secret.sealed):
            wanted = self._filled(wanted, target, secret.token, secret.recipient)
        elif secret.matches(wanted):
            return
        await self._identities.secrets.patch(secret.key, secret.uid, wanted)

    async def probe(self) -> None:
        """Look for dead tokens, for ever."""
        probe = Probe(self._hub.client)
        while True:
            signers = {secret.claims.signer for secret in self._identities.secrets if secret.claims}
            for dead in await probe.dead(map(self._signed_by, signers)):
                self.rejected.publish(dead.target, dead.id)
            await asyncio.sleep(_PROBE_SECONDS)

    def _signed_by(self, signer: str) -> Iterator[Probed]:
        """The current tokens of one signing key. Lazy, since the probe mostly stops at the first."""
        for key in self._hub.cache.targets.keys():  # noqa: SIM118 (a snapshot, as the probe awaits in between)
            target = self._hub.cache.targets.get(key)
            secret = self.current(target, self._hub.now()) if target and not target.revoked else None
            if secret and secret.claims and secret.claims.signer == signer:
                yield Probed(key, secret.claims.id, secret.token)

    async def _checked_claims(self, target: Target, token: str) -> kubeconfig.Claims:
        """Refuse a token that would itself need replacing at once, which would make minting a loop."""
        claims = kubeconfig.read_claims(token)
        if claims is None:
            raise Waiting(
                Reason.MINT_FAILED, "The API server's tokens have no `jti`; Legation needs Kubernetes 1.32 or later."
            )
        if plan.renew_at(claims) <= self._hub.now():
            raise Waiting(Reason.MINT_FAILED, "A new token is already due for renewal; set the operator's clock right.")
        if self.rejected.get(target.key) and not await self._hub.client.accepts(token):
            raise Waiting(
                Reason.MINT_FAILED, "The API server refuses the tokens that it issues; check its signing keys."
            )
        return claims

    def _filled(self, patch: Json, target: Target, token: str, recipient: str | None) -> Json:
        """`patch` with the Secret's data, and with the annotations that must be written along with it."""
        data = {"token": token.encode(), "kubeconfig": self.kubeconfig_of(target, token).encode()}
        marks: dict[str, str | None] = {children.RECIPIENT: recipient}
        if recipient:
            data["sealed"] = _seal(data["kubeconfig"], recipient, target)
            marks[children.SEAL_DIGEST] = children.seal_digest(data)
        metadata = patch["metadata"]
        return {"metadata": metadata | {"annotations": metadata["annotations"] | marks}, "data": secrets.encode(data)}


@lru_cache(64)  # each reconcile of a Target needs its own four times
def _kubeconfig(server: str, ca: bytes, token: str, target: Key) -> str:
    return kubeconfig.render(server=server, ca=ca, token=token, target=target)


def _seal(content: bytes, recipient: str, target: Target) -> bytes:
    try:
        ciphertext = sealing.seal(content, recipient, kubeconfig.purpose(target.key))
    except Failure:
        raise Waiting(
            Reason.MINT_FAILED,
            "spec.credentialRecipient is not a usable X25519 public key; "
            "make one with `legation target join --sealed --replace-key`.",
        ) from None
    return kubeconfig.as_sealed(recipient, ciphertext).encode()
