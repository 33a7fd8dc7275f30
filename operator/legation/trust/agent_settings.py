"""What hosts are to trust, as every replica sees it. This is the `Installation` that the other features use."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta

from legation import pki
from legation.api import names, times, trust
from legation.api.base import Json, Key
from legation.api.trust import AgentTrustSpec
from legation.errors import Blocked
from legation.hub.host_records import HostRecord
from legation.hub.context import Hub
from legation.hub.watches import edited
from legation.kube import resources, secrets
from legation.kube.queue import WorkQueue
from legation.oci.access import login_from_secret
from legation.protocol.settings import Trust, Update
from legation.trust.installation_secret import InstallationSecret

_RECHECK = timedelta(seconds=10)  # the ConfigMap and the Secret are the user's, and not watched


class AgentSettings:
    def __init__(self, hub: Hub, identity: InstallationSecret, *, attested_only: bool, hold: bool) -> None:
        self._hub = hub
        self._identity = identity
        self._attested_only = attested_only
        self._hold = hold
        self._current: Trust | None = None
        self._listeners: list[Callable[[], None]] = []
        self.steady = asyncio.Lock()
        self.queue = WorkQueue("settings", self._look, lambda: [trust.DEFAULT])
        hub.cache.trusts.listen(lambda key, old, new: self.queue.add(key) if edited(old, new) else None)
        identity.listen(lambda: self.queue.add(trust.DEFAULT))

    @property
    def id(self) -> str:
        return self._identity.id

    @property
    def url(self) -> str:
        return self._identity.url

    @property
    def ca_bundle(self) -> str:
        return self._identity.ca_bundle.decode()

    def listen(self, changed: Callable[[], None]) -> None:
        self._listeners.append(changed)

    async def pin_url(self) -> None:
        if self._identity.pinned_url is None:
            await self._identity.pin(self.url)

    async def trust(self) -> Trust:
        certificates = []
        if ref := self._spec.trusted_certs_ref:
            texts = (await self._read(resources.CONFIG_MAPS, ref.name)).get("data") or {}
            certificates = [found for _, text in sorted(texts.items()) for found in pki.certificates_in(text.encode())]
            if not certificates:
                raise Blocked(
                    "CertificateInvalid", f"ConfigMap {ref.name}, the AgentTrust's, holds no PEM certificate."
                )
        revision = ""
        if ref := self._spec.registry_credentials_ref:
            secret = await self._read(resources.SECRETS, ref.name)
            # A bare username and password would not say which registry may be given them.
            if ".dockerconfigjson" not in secrets.decode(secret):
                raise Blocked("SecretInvalid", f"Secret {ref.name} needs the key .dockerconfigjson.")
            revision = names.digest(secret["metadata"]["uid"], secret["metadata"]["resourceVersion"])
        found = Trust(
            ca_bundle=self.ca_bundle,
            trusted_certs=pki.pem(certificates).decode(),
            registry_revision=revision,
            serving=self._identity.newly_serving,
        )
        self._note(found)
        return found

    def share_of(self, record: HostRecord, given: Trust) -> Trust:
        """A self-hosted agent's owner logs in to the registry, and an agent may have to attest to be given a login."""
        if record.machine is None or (self._attested_only and record.machine.template.identity == "EnrolmentCode"):
            return given.model_copy(update={"registry_revision": ""})
        return given

    async def update_for(self, record: HostRecord, known: Sequence[str]) -> Update | None:
        if self._hold or self._current is None or self.share_of(record, self._current).digest in known:
            return None
        await self._identity.refresh()  # a replica that is behind must not take back a CA that another has handed out
        with contextlib.suppress(Blocked):
            if (wanted := self.share_of(record, await self.trust())).digest not in known:
                registries = record.machine.registries if record.machine and wanted.registry_revision else ()
                return Update(trust=wanted, logins=await self.docker_config(registries))
        return None

    async def docker_config(self, registries: Sequence[str]) -> Json:
        logins = {}
        if registries and (ref := self._spec.registry_credentials_ref):
            data = secrets.decode(await self._read(resources.SECRETS, ref.name))
            for host in registries:
                with contextlib.suppress(ValueError):  # it may have no login for a public registry
                    address = "https://index.docker.io/v1/" if host == "docker.io" else host
                    login = login_from_secret({".dockerconfigjson": data.get(".dockerconfigjson", b"")}, host)
                    logins[address] = {"auth": login.header.removeprefix("Basic ")}
                    if login.identity_token:
                        logins[address]["identitytoken"] = login.identity_token
        return {"auths": logins}

    @property
    def _spec(self) -> AgentTrustSpec:
        found = self._hub.cache.trusts.get(trust.DEFAULT)
        return found.spec if found else AgentTrustSpec()

    async def _read(self, resource: resources.Resource, name: str) -> Json:
        if (body := await self._hub.client.get(resource, (self._hub.namespace, name))) is None:
            where = f"{resource.kind} {self._hub.namespace}/{name}"
            raise Blocked("TrustNotFound", f"{where} does not exist; create it or correct the AgentTrust.")
        return body

    async def _look(self, _: Key) -> datetime:
        try:
            await self.trust()
        except Blocked:  # the AgentTrust says why, and agents keep what they have
            self._note(None)
        return times.now() + _RECHECK

    def _note(self, found: Trust | None) -> None:
        if found != self._current:
            self._current = found
            for changed in self._listeners:
                changed()
