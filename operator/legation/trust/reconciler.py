"""The AgentTrust reconciler.

Watches: the AgentTrust, the installation's Secret, and what each agent reports of its settings.

Writes: the pinned URL and each phase of a CA rotation into that Secret, and the AgentTrust's status.

Always holds: a rotation takes its next step only once every live agent has acknowledged the last.
"""

from collections import Counter
from datetime import datetime, timedelta
from heapq import nsmallest

from prometheus_client import Gauge

from legation import pki
from legation.api import conditions, keys, trust
from legation.api.base import Condition, Key
from legation.api.trust import MAX_SHOWN, PHASES, AgentTrust, Behind, Counts, GatewayAccess
from legation.errors import Blocked
from legation.hub.context import Hub
from legation.kube.health import CERTIFICATE_EXPIRY
from legation.protocol.settings import Trust
from legation.reasons import Reason
from legation.trust import hosts as host_agents
from legation.trust import rotation
from legation.trust.agent_settings import AgentSettings
from legation.trust.clusters import Clusters
from legation.trust.hosts import Lag
from legation.trust.installation_secret import InstallationSecret

_PHASE = Gauge("legation_ca_rotation_phase", "1 for the phase that the gateway's CA is in.", ["phase"])
_BEHIND = Gauge("legation_agents_behind", "Agents that lack the present trust.", ["kind"])
_RECHECK = timedelta(minutes=1)

Lags = dict[tuple[str, str], Lag | None]
"""By kind and namespace/name."""


class TrustReconciler:
    def __init__(self, hub: Hub, secret: InstallationSecret, settings: AgentSettings, clusters: Clusters) -> None:
        self._hub = hub
        self._secret = secret
        self._settings = settings
        self._records = hub.host_records
        self._heartbeats = hub.heartbeats
        self._clusters = clusters
        self._lease = f"{hub.namespace}/{hub.release}"

    async def reconcile(self, key: Key) -> datetime:
        store, now = self._hub.cache.trusts, self._hub.now()
        subject = store.get(key) or await store.create({"metadata": {"name": key[1]}})
        lags: Lags = {
            ("Target", "/".join(target)): None if current else Lag("It uses another address or CA of the hub.")
            async for target, current in self._clusters.up_to_date()
        }
        try:
            await self._repin(subject)
            given = await self._settings.trust()
        except Blocked as error:
            not_ready = conditions.false(conditions.READY, error.reason, str(error))
            if error.reason == Reason.NO_GATEWAY:
                await self._write_status(subject, not_ready, lags, now)
                return now + _RECHECK
            # Who is behind cannot be told, so what was last known stands.
            await self._hub.status.write(
                store, subject, [not_ready], pinned_url=self._secret.pinned_url, lease=self._lease
            )
            if self._secret.rotation.phase != "Stable":
                await self._rotate(subject, acknowledged=False, now=now)
            raise
        async with self._settings.rotation_lock:  # so that no VM is recorded with CAs that this step leaves behind
            lags |= self._host_lags(given, now)
            if await self._rotate(subject, acknowledged=not _awaited(subject, lags), now=now):
                return now
        expiry = min((ca.not_valid_after_utc for ca in self._secret.signers), default=None)
        if expiry:
            CERTIFICATE_EXPIRY.labels("gateway-ca").set(expiry.timestamp())
        access = GatewayAccess(
            url=self._secret.gateway.url,
            ca_bundle=given.ca_bundle,
            namespace=self._hub.namespace,
            release=self._hub.release,
        )
        fields = {"ca_expires_at": expiry, "settings_digest": given.digest, "gateway": access}
        await self._write_status(subject, self._ready(), lags, now, **fields)
        return now + _RECHECK

    def _host_lags(self, given: Trust, now: datetime) -> Lags:
        signers = set(map(pki.fingerprint, self._secret.signers))
        lags: Lags = {
            ("AgentHost", "/".join(record.host)): host_agents.lag_of(
                record, self._heartbeats.of(record), self._settings.for_host(record, given), signers, now
            )
            for record in self._records.all()
            if host_agents.is_live(record) and not self._records.is_cut_off(record)
        }
        if self._secret.rotation.phase == "Distributing" or self._secret.gateway.tls_secret:
            why = Lag("The hub's worker has it, and knows only the old CA. It ends by itself.")
            lags |= {
                ("AgentRun", "/".join(run)): why
                for run, bundle in self._hub.run_records.worker_bundles()
                if bundle != given.ca_bundle
            }
        return lags

    async def _rotate(self, subject: AgentTrust, *, acknowledged: bool, now: datetime) -> bool:
        secret, annotations = self._secret, subject.metadata.annotations
        if secret.gateway.tls_secret:
            return False
        lifetime = secret.gateway.ca_lifetime
        if (
            step := rotation.step(secret.data, annotations, acknowledged=acknowledged, lifetime=lifetime, now=now)
        ) is None:
            return False
        await secret.replace(step.data)
        if step.reason:
            self._hub.status.event(subject, step.reason, step.message, warning=step.reason == "NotAbandoned")
        return True

    def _ready(self) -> Condition:
        gateway, subject = self._secret.gateway, self._hub.cache.trusts.get(trust.DEFAULT)
        if self._settings.url != gateway.url:
            message = (
                f"gateway.url is {gateway.url}, but agents are pinned to {self._settings.url} and still get that. "
                f"To move, annotate this object with {keys.REPIN}={gateway.url}, and then stop and start every host."
            )
            return conditions.false(conditions.READY, Reason.URL_CHANGED, message)
        if gateway.tls_secret and subject and keys.ROTATE_CA in subject.metadata.annotations:
            message = f"Change your own CA in Secret {gateway.tls_secret}, and remove the annotation {keys.ROTATE_CA}."
            return conditions.false(conditions.READY, Reason.NOT_OUR_CA, message)
        return conditions.true(conditions.READY, Reason.CURRENT, "Hosts that start now get these settings.")

    async def _write_status(
        self, subject: AgentTrust, ready: Condition, lags: Lags, now: datetime, **fields: object
    ) -> None:
        state, before = (
            self._secret.rotation,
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
            for (kind, name), lag in nsmallest(MAX_SHOWN, ((who, lag) for who, lag in lags.items() if lag))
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
            pinned_url=self._secret.pinned_url,
            lease=self._lease,
            phase=state.phase,
            phase_since=state.since,
            agents=hosts,
            clusters=clusters,
            behind=tuple(behind),
            waiting_for=tuple(_awaited(subject, lags)[:MAX_SHOWN]) if state.phase != "Stable" else (),
            **fields,
        )

    async def _repin(self, subject: AgentTrust) -> None:
        """The annotation must spell out the new address, so one that is left behind consents to no later change."""
        configured, asked = self._secret.gateway.url, subject.metadata.annotations.get(keys.REPIN, "").rstrip("/")
        if self._settings.url != configured == asked:
            await self._secret.pin(configured)
            self._hub.status.event(subject, "Repinned", f"Agents are now given {configured}; running ones are cut off.")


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
