"""The Target reconciler.

Watches: Targets, their ServiceAccounts, Roles, RoleBindings, Secrets and TargetReports, overdue heartbeats, the hub's
CA, and what the features delivery, trust, spire and changes publish.

Writes: those objects, the credential that delivery is to put into the charts, and the Target's status, which nothing
else writes.

Always holds: an old token is deleted only once the agent has reported with the new one, or once no agent can get that.
A revocation waits for nothing, and is carried out even on hold, which is how the operator is paused during a restore.

A user revokes a Target, and it gets no new token. Delivery withdraws one token when somebody who could read it in the
charts may no longer have it, and that token is replaced.
"""

from dataclasses import dataclass
from datetime import datetime

from prometheus_client import Counter

from legation.api import conditions
from legation.api.base import Condition, Key
from legation.api.kubeconfig import Claims
from legation.api.target import AgentAbilities, AgentCredential, Delivery, Target
from legation.credentials import plan, status
from legation.credentials.children import TokenSecret
from legation.credentials.identity import Identities
from legation.credentials.tokens import Tokens
from legation.errors import Blocked, Failure, Stalled, Waiting
from legation.hub import health
from legation.hub.context import Hub
from legation.hub.reports import join_state
from legation.hub.results import Credential, CredentialResult, DeliveryResult, NoCredential, RenderInputs
from legation.hub.revocation import pin_revocation
from legation.reasons import Reason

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
class _Outcome:
    """The state of a Target's credential after a reconcile."""

    condition: Condition | None
    """None while nothing can be said yet."""
    credential: AgentCredential | None = None
    requeue_at: datetime | None = None


class TargetReconciler:
    def __init__(self, hub: Hub, identities: Identities, tokens: Tokens | None) -> None:
        """`tokens` is None while agent credentials are switched off."""
        self._hub = hub
        self._identities = identities
        self._tokens = tokens
        for cause in _CAUSES:
            _MINTED.labels(cause)

    async def reconcile(self, key: Key) -> datetime | None:
        target, now = self._hub.cache.targets.get(key), self._hub.now()
        if target is None or target.metadata.deletion_timestamp:
            self._hub.results.credentials.remove(key)
            await self._delete_identity(key, target)
            return None
        error = None
        try:
            outcome = await self._reconcile_credential(target, now)
        except Failure as failure:
            error = _as_mint_error(failure)
            outcome = self._after_failure(target, error)
        newest = plan.newest_minted(self._identities.secrets_of(key))
        self._hub.results.credentials.set(
            target, CredentialResult(self.credential_for(target), newest.token_id if newest else None)
        )
        overdue_at = await self._write_status(target, outcome, error, now)
        if error:
            raise error
        return min(filter(None, (outcome.requeue_at, overdue_at)), default=None)

    def credential_for(self, target: Target) -> Credential | NoCredential:
        """What goes into the Target's charts."""
        if target.revoked or target.registry_key is None:
            return NoCredential.WITHHELD
        if self._tokens is None:
            return NoCredential.PENDING if self._identities.secrets_of(target.key) else NoCredential.WITHHELD
        return self._tokens.deliverable(target, self._hub.now()) or NoCredential.PENDING

    async def _reconcile_credential(self, target: Target, now: datetime) -> _Outcome:
        stored = _Outcome(target.status.condition(conditions.CREDENTIAL_READY), target.status.agent_credential)
        if target.revoked and (self._tokens or self._identities.exist_for(target.key)):
            return await self._revoke(target)
        if self._hub.hold or self._tokens is None:
            if self._identities.was_revoked(target):
                await self._identities.revoke(target)
                return _Outcome(status.REVOCATION_LIFTED if self._hub.hold else status.DISABLED)
            if self._hub.hold:
                return stored
            await pin_revocation(self._hub.cache.targets, target)
            if self._identities.secrets_of(target.key):
                return _Outcome(status.NOT_RENEWED, stored.credential)
            return _Outcome(status.DISABLED)
        if until := await self._identities.ensure_access(target, now):
            lifted = stored.condition is not None and stored.condition.reason == Reason.REVOKED
            return _Outcome(status.REVOCATION_LIFTED if lifted else None, self._stored_if_usable(target), until)
        current = await self._mint_if_due(target, self._tokens, now)
        return await self._retire_old_tokens(target, self._tokens, current, now)

    async def _revoke(self, target: Target) -> _Outcome:
        try:
            await self._identities.revoke(target)
        finally:
            await pin_revocation(self._hub.cache.targets, target)
        if self._tokens and not self._hub.hold:
            await self._identities.ensure_binding_and_report(target)
        return _Outcome(status.REVOKED)

    async def _mint_if_due(self, target: Target, tokens: Tokens, now: datetime) -> tuple[TokenSecret, Claims]:
        """Returns the Secret of the token that the agent is to use."""
        await tokens.catch_up(target)
        withdrawal, _ = self._hub.results.withdrawals.get(target.key) or (None, False)
        step = plan.plan_minting(
            self._identities.secrets_of(target.key),
            tokens.current(target, now),
            last_serial=self._identities.last_serial(target),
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
            raise Waiting(Reason.MINT_FAILED, "The identity changed while its token was minted; it is tried again.")
        if isinstance(step, plan.Mint):
            event = "Issued" if step.cause == "First" else "Rotated"
            cause = _CAUSES[step.cause].format(because=withdrawal and withdrawal.because)
            self._hub.status.event(target, event, f"Minted Secret {current.key[1]} {cause}.")
        await tokens.repair(target, current)
        return current, current.claims

    async def _retire_old_tokens(
        self, target: Target, tokens: Tokens, minted: tuple[TokenSecret, Claims], now: datetime
    ) -> _Outcome:
        (current, claims), delivered = minted, self._delivery_result(target)
        report = self._hub.cache.reports.get(target.key)
        missing = plan.missing_proof(current, report, delivered.token_revisions if delivered else None)
        withdrawal, is_deliverable = self._hub.results.withdrawals.get(target.key) or (None, False)
        silent = status.connection(report, now).reason == Reason.HEARTBEAT_MISSED
        unprovable = plan.unprovable_token(withdrawal, delivered=is_deliverable, silent=silent)
        secrets = self._identities.secrets_of(target.key)
        retired = plan.plan_retirement(secrets, current, proven=missing is None, now=now, unprovable=unprovable)
        for secret in retired:
            await self._identities.secrets.delete(secret.key, secret.uid)
            message = f"Deleted Secret {secret.key[1]}, whose token is no longer in use."
            self._hub.status.event(target, "Retired", message)
        previous = sum(secret.serial < current.serial for secret in secrets) - len(retired)
        condition = status.issued(current, claims, tokens.lifetime, missing if previous else None)
        if previous and delivered is None and _status_describes(target, current.key[1]):
            condition = target.status.condition(conditions.CREDENTIAL_READY) or condition  # just restarted
        return _Outcome(condition, status.credential(target, current, claims, previous), plan.renew_at(claims))

    def _after_failure(self, target: Target, error: Blocked) -> _Outcome:
        if target.revoked and not self._identities.secrets_of(target.key):
            return _Outcome(status.REVOKED)
        condition = conditions.false(conditions.CREDENTIAL_READY, error.reason, str(error))
        return _Outcome(condition, self._stored_if_usable(target))

    def _stored_if_usable(self, target: Target) -> AgentCredential | None:
        current = self._tokens.current(target, self._hub.now()) if self._tokens else None
        return target.status.agent_credential if current else None

    def _delivery_result(self, target: Target) -> DeliveryResult | None:
        """None until the charts have been rendered for the Target's present spec and credential."""
        result = self._hub.results.deliveries.of(target)
        if result is None or result.inputs is None:
            return result
        joined = join_state(self._hub.cache.reports.get(target.key))
        return result if result.inputs == RenderInputs.of(self.credential_for(target), joined) else None

    async def _write_status(
        self, target: Target, outcome: _Outcome, error: Blocked | None, now: datetime
    ) -> datetime | None:
        """Returns when a Release will be overdue."""
        results, stored = self._hub.results, target.status
        if (delivered := self._delivery_result(target)) is None:
            # After a restart, what is stored stands until the charts have been compared with the registry again.
            same_token = _secret_name(outcome.credential) == _secret_name(stored.agent_credential)
            rendered = _if_current(target, conditions.RELEASES_RENDERED) if same_token else None
            delivery_key_problem = stored.condition(conditions.DELIVERY_KEY_APPLIED)
            delivered = DeliveryResult(
                None, rendered or status.RENDERING, stored.delivery, delivery_key_problem=delivery_key_problem
            )
        connected = status.connection(self._hub.cache.reports.get(target.key), now)
        delivery, deadlines = self._with_health(target, delivered.delivery, now)
        registered = results.workloads_registered.of(target) or _if_current(target, conditions.WORKLOADS_REGISTERED)
        changes_ready = results.changes_ready.of(target) or _if_current(target, conditions.CHANGES_READY)
        hold = self._hub.why_held("nothing is minted, repaired or pushed") if self._hub.hold else None
        summary = status.summary(
            target, outcome.condition, delivered.condition, hold=hold, stalled=isinstance(error, Stalled)
        )
        details = (
            outcome.condition,
            None if self._hub.hold and delivered.condition == status.RENDERING else delivered.condition,
            delivered.delivery_key_problem,
            connected,
            health.summary(delivery.releases) if delivery and delivery.releases else None,
            registered if target.spec.spire else None,
            changes_ready if target.spec.changes else None,
        )
        await self._hub.status.write(
            self._hub.cache.targets,
            target,
            [*summary, *filter(None, details)],
            now=now,
            agent_credential=outcome.credential,
            delivery=delivery,
            abilities=self._abilities(target),
        )
        return min(filter(None, deadlines), default=None)

    def _abilities(self, target: Target) -> AgentAbilities | None:
        report, stored = self._hub.cache.reports.get(target.key), target.status.abilities
        if report is None or report.abilities is None or not report.signing_key:
            return None
        gateway = self._hub.results.gateway.value or (stored.gateway if stored else None)  # just after a restart
        return AgentAbilities(inspect=report.abilities.inspect, changes=report.abilities.changes, gateway=gateway)

    def _with_health(
        self, target: Target, delivery: Delivery | None, now: datetime
    ) -> tuple[Delivery | None, list[datetime | None]]:
        if delivery is None:
            return None, []
        cache, releases, deadlines = self._hub.cache, [], []
        for rendered in delivery.releases:
            release = cache.releases.get(rendered.release_key)
            found = health.assess(rendered, release, target, cache.reports.get(target.key), now)
            releases.append(found.shown_in(rendered))
            deadlines.append(found.fails_at)
        return delivery.model_copy(update={"releases": tuple(releases)}), deadlines

    async def _delete_identity(self, key: Key, deleting: Target | None) -> None:
        """Do not leave a deleted Target's token to the garbage collector, which may be slow or told to orphan it."""
        if not self._identities.exist_for(key) or (self._hub.hold and deleting is None):
            return
        if deleting is not None or await self._hub.client.get(self._hub.cache.targets.resource, key) is None:
            await self._identities.remove(key)


def _as_mint_error(error: Failure) -> Blocked:
    if isinstance(error, Blocked):
        return error
    return Waiting(Reason.MINT_FAILED, f"The API server did not take a write, which is retried: {error}")


def _if_current(target: Target, type: str) -> Condition | None:
    """The stored condition, if it is about the present spec."""
    stored = target.status.condition(type)
    return stored if stored and stored.observed_generation == target.metadata.generation else None


def _secret_name(credential: AgentCredential | None) -> str | None:
    return credential.secret_name if credential else None


def _status_describes(target: Target, secret_name: str) -> bool:
    stored = target.status.condition(conditions.CREDENTIAL_READY)
    return stored is not None and stored.holds and _secret_name(target.status.agent_credential) == secret_name
