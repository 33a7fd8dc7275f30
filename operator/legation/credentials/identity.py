"""Reads and writes a Target's children: the ServiceAccount, Role, RoleBinding, TargetReport and Secrets."""

import asyncio
from datetime import datetime
from typing import Any, TypeVar

from legation.api import keys, names
from legation.api.base import Json, Key
from legation.api.target import Target
from legation.credentials import children, plan
from legation.credentials.children import TokenSecret
from legation.credentials.token_cache import TokenCacheDelay
from legation.errors import Stalled
from legation.hub.child import Child
from legation.hub.context import Hub
from legation.hub.reports import ReportSummary
from legation.hub.resources import resource_of
from legation.hub.secret_store import RECORD_COMPONENTS
from legation.kube import resources
from legation.kube.client import ApiError
from legation.kube.informer import Informer
from legation.kube.store import Store
from legation.reasons import Reason

C = TypeVar("C", bound=Child)

# By exclusion, so that a token's Secret is still found and revoked if somebody has changed its component label.
_OTHER_SECRETS = ",".join(["run-content", "spire-clusters", "worker", keys.DELIVERY_RECORD, *RECORD_COMPONENTS])
TOKEN_SECRETS = f"{keys.OURS},{keys.COMPONENT} notin ({_OTHER_SECRETS})"


class Identities:
    def __init__(self, hub: Hub) -> None:
        cache, self._client, self._now = hub.cache, hub.client, hub.now
        self.accounts = cache.watch(resources.SERVICE_ACCOUNTS, Child.parse, keys.OURS)
        self.roles = cache.watch(resources.ROLES, Child.parse, keys.OURS)
        self.bindings = cache.watch(resources.ROLE_BINDINGS, Child.parse, keys.OURS)
        self.secrets = cache.watch(resources.SECRETS, TokenSecret.read, TOKEN_SECRETS)
        self.informers: list[Informer[Any]] = [self.accounts, self.roles, self.bindings, self.secrets]
        self.reports = cache.reports
        self._secrets_of = self.secrets.index(
            lambda secret: (secret.key[0], secret.identity) if secret.serial else None
        )
        self.token_cache_delay = TokenCacheDelay(
            lambda: (*self.accounts.uids(), *(s.uid for s in self.secrets if s.serial))
        )
        self._revoked_accounts: set[str] = set()
        self._made_at: dict[str, int] = {}  # by UID, the resourceVersion of each ServiceAccount that we saw appear
        self._conflicts: set[tuple[str, Key]] = set()
        self.accounts.listen(self._note_creation)
        self.accounts.listen(self._note_removal)
        self.secrets.listen(self._note_removal)
        hub.cache.targets.listen(self._note_revocation)

    def owners(self) -> set[Key]:
        """The Targets, present or not, that have children."""
        owners = {owner for informer in self.informers for child in informer for owner in owners_of(child)}
        return owners | {report.key for report in self.reports if report.ours}

    def secrets_of(self, target: Key) -> list[TokenSecret]:
        return self._secrets_of[_identity_of(target)]

    def account_of(self, target: Target) -> Child | None:
        """The Target's ServiceAccount, unless its tokens must never work again."""
        account = self.accounts.get(_identity_of(target.key))
        return account if account and account.made_for(target) and not self.was_revoked(target) else None

    def was_revoked(self, target: Target) -> bool:
        account = self.accounts.get(_identity_of(target.key))
        return account is not None and (
            account.uid in self._revoked_accounts or children.REVOKED in account.annotations
        )

    def must_be_revoked(self, target: Target) -> bool:
        return (target.revoked or self.was_revoked(target)) and bool(self.secrets_of(target.key))

    def last_serial(self, target: Target) -> int:
        """The highest number known to have been used, whether or not its Secret is still there."""
        role, credential = self.roles.get(_identity_of(target.key)), target.status.agent_credential
        recorded = role.annotations.get(children.LAST_SERIAL, "") if role else ""
        named = names.split_credential_secret(credential.secret_name) if credential else None
        return max(int(recorded) if recorded.isdecimal() and len(recorded) < 10 else 0, named[1] if named else 0)

    async def ensure_access(self, target: Target, now: datetime) -> datetime | None:
        """Make or repair everything but the Secrets. Returns a time if the rights must be withheld until then."""
        key = _identity_of(target.key)
        inherited = any(child and not child.made_for(target) for child in (self.accounts.get(key), self.roles.get(key)))
        if inherited or self.was_revoked(target):
            await self._drop_account(target)
        await self.ensure(self.accounts, children.account(target))
        await self.ensure(self.reports, children.report(target))
        role, binding = children.role(target), children.binding(target)
        granted = _is_as_wanted(self.roles.get(key), role) and _is_as_wanted(self.bindings.get(key), binding)
        if not granted and (until := self.token_cache_delay.ends_at(key)) > now:
            return until
        # The Role comes first: a binding to somebody else's Role of this name would hand out its rules.
        await self.ensure(self.roles, role)
        await self._ensure_binding(target)
        return None

    async def revoke(self, target: Target) -> None:
        """Empty the Role, which refuses the next request, and delete the Secrets. No step waits for another."""
        key, secrets = _identity_of(target.key), self.secrets_of(target.key)
        newest = plan.newest_minted(secrets)
        emptied = children.emptied_role(target, max(self.last_serial(target), newest.serial if newest else 0))
        outcomes = await asyncio.gather(
            self.ensure(self.accounts, children.account(target, revoked=True)),
            self.ensure(self.roles, emptied),
            *(self.secrets.delete(secret.key, secret.uid) for secret in secrets),
            return_exceptions=True,
        )
        if isinstance(outcomes[1], BaseException) and (binding := self.bindings.get(key)):
            await self.bindings.delete(key, binding.uid)
        for outcome in outcomes:
            if isinstance(outcome, BaseException):
                raise outcome

    async def ensure_binding_and_report(self, target: Target) -> None:
        """Make or repair what `revoke` does not touch."""
        await self._ensure_binding(target)
        await self.ensure(self.reports, children.report(target))

    def exist_for(self, target: Key) -> bool:
        return bool(self._children_of(target))

    async def remove(self, target: Key) -> None:
        for store, child in self._children_of(target):
            await store.delete(child.key, child.uid)

    async def ensure(self, store: Store[C], wanted: Json) -> C:
        """Create `wanted`, or repair ours. Somebody else's object of that name is a Conflict."""
        key = resources.key_of(wanted)
        child = store.get(key)
        if child is not None and child.ours and child.terminating:
            await store.delete(key, child.uid)
            child = None
        child = child or await self._create(store, wanted)
        if not child.ours:
            raise Stalled(
                Reason.CONFLICT,
                f"{store.resource.kind} {key[1]} exists without the label {keys.OURS}, so it is left alone. "
                "Delete it, or give the Target another name.",
            )
        if child.matches(wanted):
            return child
        return await store.patch(key, child.uid, wanted)

    async def _create(self, store: Store[C], wanted: Json) -> C:
        key = resources.key_of(wanted)
        mark = store.resource.kind, key
        if mark not in self._conflicts:  # a lasting conflict is watched by reading, not by writes that fail
            try:
                return await store.create(wanted)
            except ApiError as error:
                if error.status != 409:
                    raise
        self._conflicts.discard(mark)
        body = await self._client.get(store.resource, key)
        if body is None:
            return await store.create(wanted)
        if keys.is_ours(body["metadata"].get("labels")):
            return store.update(body)
        self._conflicts.add(mark)
        return store.parse(body)

    async def _ensure_binding(self, target: Target) -> None:
        key = _identity_of(target.key)
        if (binding := self.bindings.get(key)) and binding.role_ref != f"Role/{key[1]}":
            await self.bindings.delete(key, binding.uid)  # roleRef cannot be patched
        await self.ensure(self.bindings, children.binding(target))

    async def _drop_account(self, target: Target) -> None:
        """A new UID kills every token of the old ServiceAccount, also those that no Secret of ours ever held."""
        await self.revoke(target)
        live = await self._client.get(resource_of(Target), target.key)
        if live is None or live["metadata"]["uid"] != target.metadata.uid or Target.model_validate(live).revoked:
            raise ApiError(409, "the cached Target is out of date")
        if account := self.accounts.get(_identity_of(target.key)):
            await self.accounts.delete(account.key, account.uid)

    def _children_of(self, target: Key) -> list[tuple[Store[Child] | Store[TokenSecret] | Store[ReportSummary], Child]]:
        key = _identity_of(target)
        found: list[tuple[Store[Child] | Store[TokenSecret] | Store[ReportSummary], Child | None]] = [
            (self.bindings, self.bindings.get(key)),
            (self.roles, self.roles.get(key)),
            *((self.secrets, secret) for secret in self.secrets_of(target)),
            (self.accounts, self.accounts.get(key)),
            (self.reports, self.reports.get(target)),
        ]
        return [(store, child) for store, child in found if child is not None and child.ours]

    def _note_creation(self, key: Key, old: Child | None, new: Child | None) -> None:
        if new is not None and (old is None or old.uid != new.uid) and self.accounts.synced.is_set():
            self._made_at[new.uid] = self.accounts.version_of(key)

    def _note_removal(self, key: Key, old: Child | None, new: Child | None) -> None:
        if old is not None and (new is None or new.uid != old.uid):
            self._revoked_accounts.discard(old.uid)
            self._made_at.pop(old.uid, None)
            self.token_cache_delay.saw_removal(
                (key[0], old.identity) if isinstance(old, TokenSecret) else key, self._now()
            )

    def _note_revocation(self, key: Key, _: Target | None, new: Target | None) -> None:
        """A revocation that is lifted before any reconcile has seen it must still kill the tokens.

        A watch that is behind may bring it after the ServiceAccount has been replaced, and the new one is spared.
        """
        account = self.accounts.get(_identity_of(key)) if new is not None and new.revoked else None
        if new and account and self._made_at.get(account.uid, 0) < int(new.metadata.resource_version):
            self._revoked_accounts.add(account.uid)


def _identity_of(target: Key) -> Key:
    return target[0], names.identity(target[1])


def owners_of(child: Child) -> list[Key]:
    """The Target that a child belongs to, if its name says so."""
    identity = child.identity if isinstance(child, TokenSecret) else child.key[1]
    name = names.target_of(identity) or child.target
    return [(child.key[0], name)] if names.identity(name) == identity else []


def _is_as_wanted(child: Child | None, wanted: Json) -> bool:
    return child is not None and not child.terminating and child.has_content_of(wanted)
