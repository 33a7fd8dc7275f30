"""The reconcilers of each Target's SPIRE entries, and of WorkloadIdentities.

Watches: Targets with `spec.spire`, the workloads in their reports, WorkloadIdentities, and the server's cluster list.

Writes: entries on the SPIRE server, each Target's kubeconfig for `clusters.py`, the condition WorkloadsRegistered as a
result that the Target reconciler puts into the status, and the status of each WorkloadIdentity.

Always holds: a report that names no workloads takes no identity away, and a revocation waits for no other Target.
"""

from datetime import datetime, timedelta

from legation.api import conditions, login, names, spiffe
from legation.api.base import Condition, Key
from legation.api.login import Login
from legation.api.target import Target, TargetSpire
from legation.errors import Blocked, Stalled, Waiting
from legation.hub.context import Hub
from legation.kube import resources, secrets
from legation.reasons import Reason
from legation.spire import registration
from legation.spire.clusters import Clusters
from legation.spire.domain import TrustDomain
from legation.spire.entries import Entries
from legation.spire.server import Entry

OWNER = "target-"
_RECHECK = timedelta(minutes=1)  # a tenant's Secret is not watched
_TYPE = conditions.WORKLOADS_REGISTERED
_UNSCREENED = (
    "This hub's SPIRE server lacks our sidecar, so whoever runs this cluster could obtain any ID, and nothing new is "
    "registered. Remove spec.spire and take the cluster off the server's list, or have an administrator accept that "
    "with the chart value spire.server.acceptUnscreenedClusters=true."
)


def owner_of(target: Key) -> str:
    return OWNER + names.digest(*target, length=24)


class Registrar:
    def __init__(self, hub: Hub, domain: TrustDomain, entries: Entries, clusters: Clusters) -> None:
        self._hub = hub
        self._domain = domain
        self._entries = entries
        self._clusters = clusters
        self.identities_in = hub.cache.identities.index(lambda identity: identity.metadata.namespace)
        self.targets_in = hub.cache.targets.index(lambda target: target.key[0] if target.spec.spire else None)

    def is_urgent(self, key: Key) -> bool:
        target = self._hub.cache.targets.get(key)
        registered = target and self._hub.results.workloads_registered.of(target)
        return bool(target and target.revoked and not (registered and registered.reason == Reason.REVOKED))

    def all_keys(self) -> list[Key]:
        return [target.key for target in self._hub.cache.targets if target.spec.spire]

    async def remove(self, owner: str) -> None:
        """Its nodes are evicted too, or they would serve a later Target of the same name."""
        await self._entries.delete_at_once(owner, lambda entry: entry.parent != spiffe.SERVER)
        aliases = [entry for entry in await self._entries.of(owner) if entry.parent == spiffe.SERVER]
        await self._entries.replace(owner, aliases)
        for alias in aliases:
            await self._evict(alias)
        await self._entries.replace(owner, ())

    async def _evict(self, alias: Entry) -> None:
        """A ban is left in place."""
        for agent in await self._domain.server.agents(alias.selectors):
            if not agent.banned:
                await self._domain.server.evict(agent.path)

    async def reconcile_target(self, key: Key) -> datetime | None:
        target = self._hub.cache.targets.get(key)
        if target is None or target.spec.spire is None or target.metadata.deletion_timestamp:
            self._hub.results.workloads_registered.remove(key)
            if self._domain.enabled:
                self._clusters.set_login(key, None)
                await self.remove(owner_of(key))
            return None
        try:
            self._hub.results.workloads_registered.set(
                target, condition := await self._register(target, target.spec.spire)
            )
        except Blocked as error:
            self._hub.results.workloads_registered.set(target, conditions.false(_TYPE, error.reason, str(error)))
            if self._domain.enabled:
                raise
            return None
        # Flux applies a Target and its Secret in any order, so one that is missing is looked for sooner.
        return self._hub.now() + (
            _RECHECK / 12 if condition.reason in (Reason.SECRET_NOT_FOUND, Reason.LOGIN_INVALID) else _RECHECK
        )

    async def _register(self, target: Target, spire: TargetSpire) -> Condition:
        settings, owner = self._domain.settings, owner_of(target.key)
        if target.revoked:
            self._clusters.set_login(target.key, None)
            await self.remove(owner)
            return conditions.false(_TYPE, Reason.REVOKED, "The Target is revoked, so its workloads have no identity.")
        unusable = await self._read_login(target, spire)
        present, report = await self._entries.of(owner), self._hub.cache.reports.get(target.key)
        workloads, omitted = (report.workloads, report.workloads_omitted) if report else (None, 0)
        planned = registration.plan(
            target,
            registration.in_effect(self.identities_in[target.key[0]]),
            # An agent that has just started, or a restored report, says nothing yet. That takes no identity away.
            registration.workloads_in(present) if workloads is None else workloads.split(),
            existing={(entry.path, entry.selectors) for entry in present},
            trust_domain=settings.trust_domain,
            limit=settings.max_entries,
        )
        if not settings.takes_clusters:  # it has had spec.spire from before, so its workloads keep what they have
            kept = {(entry.path, entry.selectors) for entry in present}
            wanted = (planned.alias, *planned.workloads)
            await self._entries.replace(owner, [entry for entry in wanted if (entry.path, entry.selectors) in kept])
            return conditions.false(_TYPE, Reason.CLUSTER_UNSCREENED, _UNSCREENED)
        if not present:  # an earlier Target's nodes may have attested again before it left the server's list
            await self._evict(planned.alias)
        await self._entries.replace(owner, [planned.alias, *planned.workloads])
        problems = [*planned.problems, self._clusters.problem(target.key) if unusable is None else None]
        if omitted:
            message = f"The cluster has {omitted} more ServiceAccounts with pods than a report can hold."
            problems.append(Stalled(Reason.TOO_MANY_ENTRIES, message))
        if workloads is None and not planned.workloads:
            message = "The cluster agent has reported no workloads; it must run, with its value reportWorkloads on."
            problems.append(Waiting(Reason.WORKLOADS_NOT_REPORTED, message))
        if found := list(filter(None, [unusable, *problems])):
            return conditions.false(_TYPE, found[0].reason, " ".join(map(str, found)))
        count, name = len(planned.workloads), spiffe.cluster_name(target.key)
        return conditions.true(
            _TYPE, Reason.REGISTERED, f"Cluster {name} has {count} of up to {settings.max_entries} entries."
        )

    async def _read_login(self, target: Target, spire: TargetSpire) -> Blocked | None:
        """A Secret that is deleted takes the cluster off the list. One that is mistyped leaves the last good one."""
        key = target.key[0], spire.kubeconfig_secret_ref.name
        if (secret := await self._hub.client.get(resources.SECRETS, key)) is None:
            self._clusters.set_login(target.key, None)
            return Waiting(Reason.SECRET_NOT_FOUND, f"Secret {key[1]} does not exist; create it or correct spec.spire.")
        try:
            self._clusters.set_login(target.key, Login.read(secrets.decode(secret).get(login.KEY), f"Secret {key[1]}"))
        except Blocked as error:
            return error
        return None

    async def reconcile_identity(self, key: Key) -> None:
        if (identity := self._hub.cache.identities.get(key)) is None:
            return
        selected = sum(identity.spec.target_selector.matches(t.metadata.labels) for t in self.targets_in[key[0]])
        try:
            prefix = spiffe.uri(self._domain.settings.trust_domain, spiffe.workload(key[0], ""))
            if collision := identity.collision(registration.in_effect(self.identities_in[key[0]])):
                raise Stalled(Reason.PATH_COLLIDES, f"{collision}.")
            ready = conditions.true(conditions.READY, Reason.IN_EFFECT, f"IDs are {prefix}{identity.spec.path}")
        except Blocked as error:
            ready, selected = conditions.false(conditions.READY, error.reason, str(error)), 0
        await self._hub.status.write(self._hub.cache.identities, identity, [ready], targets=selected)
