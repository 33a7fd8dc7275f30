"""The reconciler of our own SPIRE server's k8s_psat cluster list.

Watches: Targets with `spec.spire`, and their kubeconfigs as the registrar reads them.

Writes: the list and the kubeconfigs into a Secret, and an annotation that restarts the server when the list changes.

Always holds: changes are gathered and restarts are spaced, since each restart is an outage.
"""

from datetime import datetime, timedelta

from legation.api import keys, names
from legation.api.base import Key
from legation.api.login import Login
from legation.errors import Blocked, Failure, Stalled, Waiting
from legation.hub.context import Hub
from legation.hub.published import Published, PublishedValue
from legation.hub.watches import on_edit
from legation.kube import resources, secrets
from legation.kube.controller import Controller, Watch
from legation.reasons import Reason
from legation.spire import psat
from legation.spire.domain import TrustDomain

_KEY: Key = ("", "clusters")
_DIGEST = f"{keys.GROUP}/clusters"
_DELAYS_BETWEEN_RESTARTS = 6  # each is an outage, and any tenant can cause one
_RECHECK = timedelta(minutes=1)


class Clusters:
    def __init__(self, hub: Hub, domain: TrustDomain) -> None:
        self._hub = hub
        self._domain = domain
        self._kubeconfigs = Published[bytes]()  # empty takes a Target off the list; one that is not here stays as it is
        self.outcome = PublishedValue[tuple[dict[Key, bool] | None, str]]()
        """For each Target, whether the list has room for it; and why the list could not be written."""
        self._gathering_since: datetime | None = None
        self._quiet_until = hub.now()

    @property
    def is_ours(self) -> bool:
        return self._domain.enabled and bool(self._domain.settings.release)

    def controller(self) -> Controller:
        return Controller(
            name="spire-clusters",
            watches=[
                Watch(self._kubeconfigs, lambda _, old, new: [] if new is None else self._gather_changes()),
                on_edit(self._hub.cache.targets, lambda target: self._gather_changes() if target.spec.spire else []),
            ],
            all_keys=lambda: [_KEY],
            reconcile=self._reconcile,
        )

    def set_login(self, target: Key, login: Login | None) -> None:
        if self.is_ours:
            self._kubeconfigs.publish(target, psat.proxied(target, login) if login else b"")

    def _gather_changes(self) -> list[Key]:
        self._gathering_since = self._gathering_since or self._hub.now()
        return [_KEY]

    def problem(self, target: Key) -> Blocked | None:
        """Why the server does not know this cluster."""
        has_room, failure = self.outcome.value or (None, "")
        if failure:
            return Waiting(Reason.SPIRE_UNAVAILABLE, f"The server's cluster list cannot be kept: {failure}.")
        if has_room is None or has_room.get(target):
            return None
        if target in has_room:
            return Stalled(
                Reason.TOO_MANY_CLUSTERS, "The server's list of clusters is full; remove spec.spire from another."
            )
        return Waiting(Reason.AWAITING_SPIRE, "The server is about to be restarted with this cluster in its list.")

    async def _reconcile(self, _: Key) -> datetime:
        since = self._gathering_since
        if since is not None and self._hub.now() < (
            due := max(since + self._domain.settings.restart_delay, self._quiet_until)
        ):
            return due
        self._gathering_since = None
        try:
            self.outcome.set((await self._write_list(), ""))
        except Failure as error:
            self.outcome.set((None, str(error)))
            raise
        return self._hub.now() + _RECHECK

    async def _write_list(self) -> dict[Key, bool]:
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
            self._quiet_until = self._hub.now() + self._domain.settings.restart_delay * _DELAYS_BETWEEN_RESTARTS
        return has_room

    def _gather(self, stored: dict[str, bytes]) -> tuple[dict[str, bytes], dict[Key, bool]]:
        targets = sorted(filter(psat.is_listed, self._hub.cache.targets), key=lambda target: target.key)
        for gone in set(self._kubeconfigs.keys()) - {target.key for target in targets}:
            self._kubeconfigs.publish(gone, None)
        known = {target.key: self._kubeconfigs.get(target.key) for target in targets}
        wanted = {t.key: stored.get(psat.file_of(t)) if known[t.key] is None else known[t.key] for t in targets}
        return psat.packed([(t, kubeconfig) for t in targets if (kubeconfig := wanted[t.key])], stored)
