"""The AgentTrust: the gateway's pinned address, who is behind, and each next phase of a CA rotation."""

import asyncio
from collections import Counter
from datetime import datetime, timedelta

from prometheus_client import Gauge

from legation import pki
from legation.api import conditions, keys, times, trust
from legation.api.base import Condition, Key
from legation.api.trust import MAX_SHOWN, PHASES, AgentTrust, Behind, Counts, GatewayAccess
from legation.errors import Blocked
from legation.hub.heartbeats import Heartbeat, Heartbeats
from legation.fleet.lag import ClusterLag, WorkerLag
from legation.hub.host_records import HostRecords
from legation.hub.context import Hub
from legation.hub.watches import edited
from legation.kube.health import CERTIFICATE_EXPIRY
from legation.kube.queue import WorkQueue
from legation.protocol.settings import Trust
from legation.trust import rotation
from legation.trust import hosts
from legation.trust.installation_secret import InstallationSecret
from legation.trust.agent_settings import AgentSettings
from legation.trust.hosts import Lag

_PHASE = Gauge("legation_ca_rotation_phase", "1 for the phase that the gateway's CA is in.", ["phase"])
_BEHIND = Gauge("legation_agents_behind", "Agents that lack the present trust.", ["kind"])
_RECHECK = timedelta(minutes=1)
_GATHER_SECONDS = 0.5

Lags = dict[tuple[str, str], Lag | None]
"""By kind and namespace/name."""


class TrustReconciler:
    def __init__(
        self,
        hub: Hub,
        identity: InstallationSecret,
        trusted: AgentSettings,
        records: HostRecords,
        heartbeats: Heartbeats,
        clusters: ClusterLag,
        workers: WorkerLag,
    ) -> None:
        self._hub = hub
        self._identity = identity
        self._trusted = trusted
        self._records = records
        self._heartbeats = heartbeats
        self._clusters = clusters
        self._workers = workers
        self._timer: asyncio.TimerHandle | None = None
        self.queue = WorkQueue("trust", self._reconcile, lambda: [trust.DEFAULT], max_backoff=10)
        hub.cache.trusts.listen(lambda key, old, new: self.queue.add(key) if edited(old, new) else None)
        identity.listen(lambda: self.queue.add(trust.DEFAULT))
        trusted.listen(lambda: self.queue.add(trust.DEFAULT))
        clusters.listen(self._soon)
        records.informer.listen(lambda *_: self._soon())
        heartbeats.informer.listen(self._heartbeat_changed)
        hub.cache.runs.listen(
            lambda *_: self._soon() if identity.rotation.phase != "Stable" or identity.gateway.tls_secret else None
        )

    async def _reconcile(self, key: Key) -> datetime:
        store, now = self._hub.cache.trusts, times.now()
        subject = store.get(key) or await store.create({"metadata": {"name": key[1]}})
        lags: Lags = {
            ("Target", "/".join(target)): None if current else Lag("It uses another address or CA of the hub.")
            for target, current in self._clusters.standing()
        }
        try:
            await self._repin(subject)
            given = await self._trusted.trust()
        except Blocked as error:
            not_ready = conditions.false(conditions.READY, error.reason, str(error))
            if error.reason == "NoGateway":
                await self._report(subject, not_ready, lags, now)
                return now + _RECHECK
            # Who is behind cannot be told, so what was last known stands.
            await self._hub.status.write(store, subject, [not_ready], pinned_url=self._identity.pinned_url)
            if self._identity.rotation.phase != "Stable":
                await self._rotate(subject, acknowledged=False, now=now)
            raise
        async with self._trusted.steady:  # so that no VM is recorded with CAs that this step leaves behind
            lags |= self._host_lags(given, now)
            if await self._rotate(subject, acknowledged=not _awaited(subject, lags), now=now):
                return now
        expiry = min((ca.not_valid_after_utc for ca in self._identity.signers), default=None)
        if expiry:
            CERTIFICATE_EXPIRY.labels("gateway-ca").set(expiry.timestamp())
        access = GatewayAccess(
            url=self._identity.gateway.url,
            ca_bundle=given.ca_bundle,
            namespace=self._hub.namespace,
            release=self._identity.release,
        )
        fields = {"ca_expires_at": expiry, "settings_digest": given.digest, "gateway": access}
        await self._report(subject, self._ready(), lags, now, **fields)
        return now + _RECHECK

    def _host_lags(self, given: Trust, now: datetime) -> Lags:
        signers = set(map(pki.fingerprint, self._identity.signers))
        lags: Lags = {
            ("AgentHost", "/".join(record.host)): hosts.lag_of(
                record, self._heartbeats.of(record), self._trusted.share_of(record, given), signers, now
            )
            for record in self._records.all()
            if hosts.is_live(record) and not self._records.is_cut_off(record)
        }
        if self._identity.rotation.phase == "Distributing" or self._identity.gateway.tls_secret:
            why = Lag("The hub's worker has it, and knows only the old CA. It ends by itself.")
            lags |= {
                ("AgentRun", "/".join(run)): why for run, bundle in self._workers.bundles() if bundle != given.ca_bundle
            }
        return lags

    async def _rotate(self, subject: AgentTrust, *, acknowledged: bool, now: datetime) -> bool:
        identity, annotations = self._identity, subject.metadata.annotations
        if identity.gateway.tls_secret:
            return False
        lifetime = identity.gateway.ca_lifetime
        if (
            step := rotation.step(identity.data, annotations, acknowledged=acknowledged, lifetime=lifetime, now=now)
        ) is None:
            return False
        await identity.replace(step.data)
        if step.reason:
            self._hub.status.event(subject, step.reason, step.message, warning=step.reason == "NotAbandoned")
        return True

    def _ready(self) -> Condition:
        gateway, subject = self._identity.gateway, self._hub.cache.trusts.get(trust.DEFAULT)
        if self._trusted.url != gateway.url:
            message = (
                f"gateway.url is {gateway.url}, but agents are pinned to {self._trusted.url} and are still given that. "
                f"To move, annotate this object with {keys.REPIN}={gateway.url}, and then stop and start every host."
            )
            return conditions.false(conditions.READY, "URLChanged", message)
        if gateway.tls_secret and subject and keys.ROTATE_CA in subject.metadata.annotations:
            message = f"Change your own CA in Secret {gateway.tls_secret}, and remove the annotation {keys.ROTATE_CA}."
            return conditions.false(conditions.READY, "NotOurCA", message)
        return conditions.true(conditions.READY, "Current", "Hosts that start now get these settings.")

    async def _report(self, subject: AgentTrust, ready: Condition, lags: Lags, now: datetime, **fields: object) -> None:
        state, before = (
            self._identity.rotation,
            {(entry.kind, entry.name): entry.since for entry in subject.status.behind},
        )
        # Hosts come first, since only they can hold up a rotation.
        behind = [
            Behind(
                kind=kind,
                name=name,
                since=before.get((kind, name), now.replace(microsecond=0)),
                why=lag.why,
                needs_recreate=lag.needs_recreate,
            )
            for (kind, name), lag in sorted(lags.items(), key=lambda item: item[0])
            if lag is not None
        ]
        hosts, clusters = _counts(lags, "AgentHost"), _counts(lags, "Target")
        for phase in PHASES:
            _PHASE.labels(phase).set(phase == state.phase)
        for kind, counts in (("AgentHost", hosts), ("Target", clusters)):
            _BEHIND.labels(kind).set(counts.behind + counts.need_recreate)
        await self._hub.status.write(
            self._hub.cache.trusts,
            self._hub.cache.trusts.get(subject.key) or subject,
            [ready],
            now=now,
            pinned_url=self._identity.pinned_url,
            phase=state.phase,
            phase_since=state.since,
            agents=hosts,
            clusters=clusters,
            behind=tuple(behind[:MAX_SHOWN]),
            waiting_for=tuple(_awaited(subject, lags)[:MAX_SHOWN]) if state.phase != "Stable" else (),
            **fields,
        )

    async def _repin(self, subject: AgentTrust) -> None:
        """The annotation must spell out the new address, so one that is left behind consents to no later change."""
        configured, asked = self._identity.gateway.url, subject.metadata.annotations.get(keys.REPIN, "").rstrip("/")
        if self._trusted.url != configured == asked:
            await self._identity.pin(configured)
            self._hub.status.event(subject, "Repinned", f"Agents are now given {configured}; running ones are cut off.")

    def _heartbeat_changed(self, _: Key, old: Heartbeat | None, new: Heartbeat | None) -> None:
        if not (
            old
            and new
            and (old.report.settings_digest, old.report.refused) == (new.report.settings_digest, new.report.refused)
        ):
            self._soon()

    def _soon(self) -> None:
        """A pass reads the whole fleet, so changes that come together share one."""

        def due() -> None:
            self._timer = None
            self.queue.add(trust.DEFAULT)

        self._timer = self._timer or asyncio.get_running_loop().call_later(_GATHER_SECONDS, due)


def _awaited(subject: AgentTrust, lags: Lags) -> list[str]:
    excluded = set(subject.spec.excluded_hosts)
    return sorted(
        name
        for (kind, name), lag in lags.items()
        if lag and lag.awaited and (kind == "AgentRun" or (kind == "AgentHost" and name not in excluded))
    )


def _counts(lags: Lags, kind: str) -> Counts:
    found = Counter(lag and lag.needs_recreate for (its_kind, _), lag in lags.items() if its_kind == kind)
    return Counts(total=found.total(), current=found[None], behind=found[False], need_recreate=found[True])
