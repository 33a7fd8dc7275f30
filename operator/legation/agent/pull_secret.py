"""Puts the login that the bootstrap chart offers into the cluster's pull Secret, once Flux has pulled with it."""

import asyncio
import contextlib
import logging
from collections.abc import Callable

from legation.agent import observe
from legation.agent.link import Link
from legation.api import names
from legation.api.base import Json, Key
from legation.api.report import PullSecretState
from legation.backoff import Backoff
from legation.errors import Failure
from legation.kube import resources, secrets
from legation.kube.client import ApiError, Client
from legation.kube.informer import Informer
from legation.protocol import pull_login

log = logging.getLogger(__name__)

_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 30.0


class PullSecretUpdater:
    """It polls, since it may read only the few objects that the chart names."""

    def __init__(
        self, local: Client, link: Link, releases: Informer[observe.Observed], changed: Callable[[], None]
    ) -> None:
        self.state: PullSecretState | None = None
        self._local = local
        self._link = link
        self._releases = releases
        self._changed = changed
        self._woken = asyncio.Event()
        releases.listen(lambda _, old, new: self.wake() if any(r and r.pull_login for r in (old, new)) else None)

    def wake(self) -> None:
        self._woken.set()

    async def run(self) -> None:
        backoff = Backoff(_FIRST_PAUSE, _LONGEST_PAUSE)
        while True:
            self._woken.clear()
            if (state := await self._reconcile()) != self.state:
                if state:
                    log.info("Pull login %s: %s", state.id, state.message or "it is in the pull Secret")
                self.state = state
                backoff.reset()
                self._changed()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._woken.wait(), backoff.next())
                backoff.reset()

    async def _reconcile(self) -> PullSecretState | None:
        if (connection := self._link.connection) is None:
            return None
        for namespace, login_id in sorted({release.pull_login for release in self._releases if release.pull_login}):
            try:
                if offer := await self._offer((namespace, names.pull_trial(login_id)), connection.target):
                    await self._take_up(namespace, offer, connection.target)
                    return PullSecretState(id=login_id, in_use=True)
            except Failure as error:
                return PullSecretState(id=login_id, message=observe.for_report(str(error)))
        return None

    async def _offer(self, key: Key, target: Key) -> Json | None:
        """None if it is for another Target's agent on this cluster."""
        try:
            secret = await self._local.get(resources.SECRETS, key)
        except ApiError as error:
            if error.status == 403:
                return None
            raise
        return secret if secrets.decode(secret or {}).get(pull_login.TARGET) == "/".join(target).encode() else None

    async def _take_up(self, namespace: str, offer: Json, target: Key) -> None:
        """Raises a Failure that says what is still missing."""
        data = secrets.decode(offer)
        login = data.get(pull_login.CONFIG, b"")
        if sealed := data.get(pull_login.SEALED):
            recipient, _, ciphertext = sealed.decode(errors="replace").partition(":")
            try:
                login = self._link.unseal(recipient, ciphertext, pull_login.purpose(target))
            except Failure as error:
                raise Failure(f"The new login cannot be opened: {error}") from None
            if login != data.get(pull_login.CONFIG):
                await self._write(offer, login)

        name, sources = (
            data.get(key, b"").decode(errors="replace") for key in (pull_login.REPLACES, pull_login.SOURCES)
        )
        live = await self._local.get(resources.SECRETS, (namespace, name))
        if live is None or live.get("type") != pull_login.SECRET_TYPE:
            raise Failure(f"The cluster needs the Secret {namespace}/{name}, of type {pull_login.SECRET_TYPE}.")
        try:
            content = pull_login.merged(secrets.decode(live)[pull_login.CONFIG], login)
        except ValueError as error:
            raise Failure(f"The new login cannot be put in Secret {namespace}/{name}: {error}.") from None
        if content is not None:
            for source in sources.split(" "):
                await self._require_pull((namespace, source))
            await self._write(live, content)

    async def _require_pull(self, source: Key) -> None:
        body = await self._local.get(resources.OCI_REPOSITORIES, source)
        ready = observe.current_condition(body, "Ready") if body else {}
        if ready.get("status") != "True":
            raise Failure(f"Flux has not pulled with the new login. {ready.get('message', '')}".strip())

    async def _write(self, secret: Json, config: bytes) -> None:
        """Only on the version that was read, so that nobody's edit is lost."""
        read = {"resourceVersion": secret["metadata"]["resourceVersion"]}
        patch = {"metadata": read, "data": secrets.encode({pull_login.CONFIG: config})}
        await self._local.patch(resources.SECRETS, resources.key_of(secret), patch)
