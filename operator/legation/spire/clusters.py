"""Keeps our own server's k8s_psat cluster list in a Secret, and restarts the server for a changed list."""

from collections.abc import Callable
from datetime import datetime, timedelta

from legation.api import keys, names, times
from legation.api.base import Key
from legation.api.login import Login
from legation.errors import Blocked, Failure
from legation.hub.context import Hub
from legation.kube import resources, secrets
from legation.kube.queue import WorkQueue
from legation.spire import psat
from legation.spire.domain import TrustDomain

_KEY: Key = ("", "clusters")
_DIGEST = f"{keys.GROUP}/clusters"
_DELAYS_BETWEEN_RESTARTS = 6  # each is an outage, and any tenant can cause one
_RECHECK = timedelta(minutes=1)


class Clusters:
    def __init__(self, hub: Hub, domain: TrustDomain, changed: Callable[[Key], None]) -> None:
        self._hub = hub
        self._domain = domain
        self._changed = changed
        self._kubeconfigs: dict[Key, bytes | None] = {}  # a Target that is not here keeps what is stored
        self._has_room: dict[Key, bool] | None = None
        self._failure: Failure | None = None
        self._gathering_since: datetime | None = None
        self._quiet_until = times.now()
        self.queue = WorkQueue("spire-clusters", self._reconcile, lambda: [_KEY] * self._is_ours)

    @property
    def _is_ours(self) -> bool:
        return self._domain.enabled and bool(self._domain.settings.release)

    def note(self, target: Key, login: Login | None) -> None:
        kubeconfig = psat.screened(target, login) if login else None
        if self._is_ours and self._kubeconfigs.get(target, b"") != kubeconfig:
            self._kubeconfigs[target] = kubeconfig
            self.wake()

    def wake(self) -> None:
        if self._is_ours:
            self._gathering_since = self._gathering_since or times.now()
            self.queue.add(_KEY)

    def problem(self, target: Key) -> Blocked | None:
        """Why the server does not know this cluster."""
        if self._failure is not None:
            return Blocked("SpireUnavailable", f"The server's cluster list cannot be kept: {self._failure}.")
        if self._has_room is None or self._has_room.get(target):
            return None
        if target in self._has_room:
            return Blocked("TooManyClusters", "The server's list of clusters is full; remove spec.spire from another.")
        return Blocked("AwaitingSpire", "The server is about to be restarted with this cluster in its list.")

    async def _reconcile(self, _: Key) -> datetime:
        since = self._gathering_since
        if since is not None and times.now() < (
            due := max(since + self._domain.settings.restart_delay, self._quiet_until)
        ):
            return due
        self._gathering_since, before = None, (self._has_room, str(self._failure))
        try:
            self._has_room, self._failure = await self._publish(), None
        except Failure as error:
            self._failure = error
            raise
        finally:
            if before != (self._has_room, str(self._failure)):
                for target in filter(psat.is_listed, self._hub.cache.targets):
                    self._changed(target.key)
        return times.now() + _RECHECK

    async def _publish(self) -> dict[Key, bool]:
        client, namespace, release = self._hub.client, self._hub.namespace, self._domain.settings.release
        secret = await client.get(resources.SECRETS, key := (namespace, f"{release}-clusters"))
        if secret is not None and not keys.is_ours(secret["metadata"].get("labels")):
            raise Failure(f"Secret {key[1]} lacks the label {keys.OURS}, so it is left alone")
        data, has_room = self._gather(stored := secrets.decode(secret or {}))
        if secret is None and data:
            metadata = {"namespace": namespace, "name": key[1], "labels": keys.labels("spire-clusters")}
            await client.create(resources.SECRETS, {"metadata": metadata, "data": secrets.encode(data)})
        elif data != stored:
            await client.patch(resources.SECRETS, key, {"data": dict.fromkeys(stored) | secrets.encode(data)})
        if (server := await client.get(resources.STATEFUL_SETS, (namespace, release))) is None:
            raise Failure(f"there is no StatefulSet {release}; correct spire.server.release, or make it empty")
        # The server reads a kubeconfig at each attestation, so only a change to the list itself calls for a restart.
        digest = names.digest(data[psat.LIST].decode()) if psat.LIST in data else None
        if server["spec"]["template"]["metadata"].get("annotations", {}).get(_DIGEST) != digest:
            restart = {"spec": {"template": {"metadata": {"annotations": {_DIGEST: digest}}}}}
            await client.patch(resources.STATEFUL_SETS, (namespace, release), restart)
            self._quiet_until = times.now() + self._domain.settings.restart_delay * _DELAYS_BETWEEN_RESTARTS
        return has_room

    def _gather(self, stored: dict[str, bytes]) -> tuple[dict[str, bytes], dict[Key, bool]]:
        targets = sorted(filter(psat.is_listed, self._hub.cache.targets), key=lambda target: target.key)
        for gone in self._kubeconfigs.keys() - {target.key for target in targets}:
            del self._kubeconfigs[gone]
        wanted = {t.key: self._kubeconfigs.get(t.key, stored.get(psat.file_of(t))) for t in targets}
        return psat.packed([(t, kubeconfig) for t in targets if (kubeconfig := wanted[t.key])], stored)
