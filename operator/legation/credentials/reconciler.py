"""The Target reconciler, which is also the one writer of a Target's status."""

import asyncio
from dataclasses import dataclass, replace
from datetime import datetime

from prometheus_client import Counter

from legation.api import conditions, times
from legation.api.base import Condition, Key
from legation.api.report import PullSecretState
from legation.api.target import AgentCredential, Target
from legation.credentials import plan, status
from legation.credentials.children import ReportSummary
from legation.credentials.identity import Identities
from legation.trust.clusters import Lag
from legation.credentials.settings import HubAccess
from legation.credentials.tokens import Tokens
from legation.errors import Blocked, Failure
from legation.hub.results import Credential, Deliveries, JoinState, NoCredential
from legation.hub.context import Hub
from legation.kube.queue import WorkQueue

_CA_POLL_SECONDS = 1
_MINTED = Counter("legation_credential_rotations_total", "Tokens minted, by cause.", ["cause"])
_CAUSES: dict[plan.Cause, str] = {
    "First": "as the first credential",
    "Requested": "on request",
    "Renewal": "because under 20% of the last token's lifetime was left",
    "Replaced": "because the last token was revoked, lost or dead",
    "Recipient": "because spec.credentialRecipient changed",
    "Withdrawn": "because {because}",
}


@dataclass(frozen=True)
class Found:
    """What a pass made of the credential. There is no condition while nothing can be said yet."""

    condition: Condition | None
    credential: AgentCredential | None = None
    due: datetime | None = None


class CredentialReconciler:
    deliveries: Deliveries

    def __init__(self, hub: Hub, access: HubAccess | None, *, hold: bool) -> None:
        self._hub = hub
        self._hold = hold
        self._access = access
        self.identities = Identities(hub)
        self.lag = Lag(hub.cache.targets, self.identities.reports, access)
        self._tokens = Tokens(hub, self.identities, access) if access else None
        # More would only queue in the API server, ahead of revocations and of people's writes.
        self.queue = WorkQueue(
            "credentials", self._reconcile, self.all_keys, workers=6, group_workers=3, is_urgent=self._is_urgent
        )
        hub.cache.targets.listen(lambda key, old, new: self.wake(key))
        self.identities.listen(self.wake)
        hub.remarks.listen(self.wake)
        self.identities.reports.listen(self._report_changed)
        for cause in _CAUSES:
            _MINTED.labels(cause)

    @property
    def enabled(self) -> bool:
        return self._tokens is not None

    async def run(self) -> None:
        if self._tokens is None or self._access is None:
            await self.queue.run()
            return
        if self._access.refresh(at_once=True):  # a replica that stood by must not hand out the CA that it started with
            self._hub_changed()
        await asyncio.gather(self.queue.run(), self._tokens.probe(self.wake), self._follow_ca(self._access))

    def wake(self, key: Key) -> None:
        self.queue.add(key)

    def credential_for(self, target: Target) -> Credential | NoCredential:
        if target.revoked or (self._tokens is None and not self.identities.secrets_of(target.key)):
            return NoCredential.WITHHELD
        if self._tokens is None:
            return NoCredential.PENDING
        current = self._tokens.current(target, times.now())
        if current is None or current.claims is None or current.recipient != target.spec.credential_recipient:
            return NoCredential.PENDING
        content = current.sealed if current.recipient else self._tokens.kubeconfig_of(target, current.token)
        return Credential(current.claims.id, content) if content else NoCredential.PENDING

    def newest_token_of(self, key: Key) -> str | None:
        newest = plan.newest_minted(self.identities.secrets_of(key))
        return newest.token_id if newest else None

    def joined(self, key: Key) -> JoinState:
        report = self.identities.reports.get(key)
        return report.joined if report else JoinState()

    def pull_secret_of(self, key: Key) -> PullSecretState | None:
        report = self.identities.reports.get(key)
        return report.pull_secret if report else None

    async def _follow_ca(self, access: HubAccess) -> None:
        while True:
            await asyncio.sleep(_CA_POLL_SECONDS)
            if access.refresh():
                self._hub_changed()

    def _hub_changed(self) -> None:
        for target in self._hub.cache.targets:
            self.wake(target.key)
        self.lag.announce()

    async def _reconcile(self, key: Key) -> datetime | None:
        target, now = self._hub.cache.targets.get(key), times.now()
        if target is None or target.metadata.deletion_timestamp:
            await self._clear_away(key, target)
            return None
        failure = None
        try:
            found = await self._settle(target, now)
        except Failure as error:
            failure, found = error, self._failed(target, error)
        self.deliveries.wake(key)
        lapses = await self._report(target, found, now)
        if failure:
            raise failure
        return min(filter(None, (found.due, lapses)), default=None)

    async def _settle(self, target: Target, now: datetime) -> Found:
        known = Found(target.status.condition(conditions.CREDENTIAL_READY), target.status.agent_credential)
        if target.revoked and (self._tokens or self.identities.exist_for(target.key)):
            return await self._revoke(target)
        if self._hold or self._tokens is None or self._access is None:
            if self.identities.was_revoked(target):
                await self.identities.cut_off(target)
                return Found(status.LIFTED if self._hold else status.DISABLED)
            if self._hold:
                return known
            await pin_revocation(self._hub.cache.targets, target)
            if self.identities.secrets_of(target.key):
                return Found(status.NOT_RENEWED, known.credential)
            return Found(status.DISABLED)
        if until := await self.identities.establish(target, now):
            lifted = known.condition is not None and known.condition.reason == "Revoked"
            return Found(status.LIFTED if lifted else None, self._still_held(target, now), until)
        return await self._keep_fresh(target, self._tokens, self._access, now)

    async def _revoke(self, target: Target) -> Found:
        try:
            await self.identities.cut_off(target)
        finally:
            await pin_revocation(self._hub.cache.targets, target)
        if self._tokens and not self._hold:
            await self.identities.keep_in_place(target)
        return Found(status.REVOKED)

    async def _keep_fresh(self, target: Target, tokens: Tokens, access: HubAccess, now: datetime) -> Found:
        await tokens.catch_up(target)
        withdrawal = self.deliveries.withdrawal_for(target.key)
        step = plan.plan_minting(
            self.identities.secrets_of(target.key),
            tokens.current(target, now),
            last_serial=self.identities.last_serial(target),
            request=target.rotation_request,
            now=now,
            recipient=target.spec.credential_recipient,
            withdrawn=withdrawal.token if withdrawal else None,
        )
        if isinstance(step, plan.Mint):
            await tokens.mint(target, step.serial)
            _MINTED.labels(step.cause).inc()
        current = tokens.current(target, now)
        if current is None or current.claims is None:
            raise Blocked("MintFailed", "The identity changed while its token was minted; it is tried again.")
        if isinstance(step, plan.Mint):
            reason = "Issued" if step.cause == "First" else "Rotated"
            cause = _CAUSES[step.cause].format(because=withdrawal and withdrawal.because)
            self._hub.status.event(target, reason, f"Minted Secret {current.key[1]} {cause}.")
        await tokens.repair(target, current)

        rendered = self.deliveries.outcome_for(target)
        report = self.identities.reports.get(target.key)
        awaited = plan.awaited(current, report, rendered.token_revisions if rendered else None)
        silent = status.connection(report, now)[0].reason == "HeartbeatMissed"
        given_up = plan.beyond_proof(withdrawal, delivered=self.deliveries.delivers_token_to(target.key), silent=silent)
        secrets = self.identities.secrets_of(target.key)
        retired = plan.plan_retirement(secrets, current, proven=awaited is None, now=now, given_up=given_up)
        for secret in retired:
            await self.identities.secrets.delete(secret.key, secret.uid)
            self._hub.status.event(target, "Retired", f"Deleted Secret {secret.key[1]}, whose token is no longer in use.")
        previous = sum(secret.serial < current.serial for secret in secrets) - len(retired)
        condition = status.issued(current, current.claims, access.token_ttl, awaited if previous else None)
        if previous and rendered is None and _describes(target, current.key[1]):
            condition = target.status.condition(conditions.CREDENTIAL_READY) or condition  # just restarted
        return Found(condition, status.credential(target, current, current.claims, previous), plan.renew_at(current.claims))

    def _failed(self, target: Target, error: Failure) -> Found:
        if isinstance(error, Blocked):
            reason, message = error.reason, str(error)
        else:
            reason, message = "MintFailed", f"The API server did not take a write, which is retried: {error}"
        if target.revoked and not self.identities.secrets_of(target.key):
            return Found(status.REVOKED)
        credential = self._still_held(target, times.now())
        return Found(conditions.false(conditions.CREDENTIAL_READY, reason, message), credential)

    def _still_held(self, target: Target, now: datetime) -> AgentCredential | None:
        current = self._tokens.current(target, now) if self._tokens else None
        return target.status.agent_credential if current else None

    async def _report(self, target: Target, found: Found, now: datetime) -> datetime | None:
        outcome = self.deliveries.outcome_for(target)
        stored = target.status.condition(conditions.RELEASES_RENDERED)
        if outcome is not None:
            rendered, delivery = outcome.condition, outcome.delivery
        else:
            # After a restart the stored outcome stands until the charts have been compared again.
            unchanged = _secret_name(found.credential) == _secret_name(target.status.agent_credential)
            stands = stored is not None and stored.observed_generation == target.metadata.generation and unchanged
            rendered, delivery = stored if stored and stands else status.RENDERING, target.status.delivery
        connected, lapses = status.connection(self.identities.reports.get(target.key), now)
        fresh = status.summary(target, found.condition, rendered, hold=self._hold)
        registered = self._hub.remarks.on(target, conditions.WORKLOADS_REGISTERED) if target.spec.spire else None
        changeable = self._hub.remarks.on(target, conditions.CHANGES_READY) if target.spec.changes else None
        key_problem = outcome.key_problem if outcome else target.status.condition(conditions.DELIVERY_KEY_APPLIED)
        fresh += filter(None, (found.condition, rendered, key_problem, connected, registered, changeable))
        await self._hub.status.write(
            self._hub.cache.targets, target, fresh, now=now, agent_credential=found.credential, delivery=delivery
        )
        return lapses

    async def _clear_away(self, key: Key, deleting: Target | None) -> None:
        """Do not leave a deleted Target's token to the garbage collector, which may be slow or told to orphan it."""
        if not self.identities.exist_for(key) or (self._hold and deleting is None):
            return
        if deleting is not None or await self._hub.client.get(self._hub.cache.targets.resource, key) is None:
            await self.identities.remove(key)

    def all_keys(self) -> list[Key]:
        return list({*self._hub.cache.targets.keys(), *self.identities.owners()})

    def _is_urgent(self, key: Key) -> bool:
        target = self._hub.cache.targets.get(key)
        return target is not None and self.identities.needs_cutting_off(target)

    def _report_changed(self, key: Key, old: ReportSummary | None, new: ReportSummary | None) -> None:
        """A plain heartbeat needs no pass: the one that is due when the last would have lapsed will see it."""
        if old and new and old.heard_at and new.heard_at and new.heard_at >= old.heard_at:
            target = self._hub.cache.targets.get(key)
            connected = target.status.condition(conditions.AGENT_CONNECTED) if target else None
            in_time = status.connection(old, times.now())[0].holds
            if connected and connected.holds and in_time and replace(old, heard_at=new.heard_at) == new:
                return
        self.wake(key)


def _secret_name(credential: AgentCredential | None) -> str | None:
    return credential.secret_name if credential else None


def _describes(target: Target, secret_name: str) -> bool:
    stored = target.status.condition(conditions.CREDENTIAL_READY)
    return stored is not None and stored.holds and _secret_name(target.status.agent_credential) == secret_name
