"""Keeps each Target's alias and workload entries. The outcome is a remark that the Target reconciler writes."""

from datetime import datetime, timedelta
from typing import NamedTuple

from legation.api import conditions, login, names, spiffe, times
from legation.api.base import Condition, Json, Key
from legation.api.login import Login
from legation.api.report import TargetReport
from legation.api.target import Target, TargetSpire
from legation.api.workload import WorkloadIdentity
from legation.errors import Blocked
from legation.hub.context import Hub
from legation.hub.watches import edited
from legation.hub.resources import resource_of
from legation.kube import resources, secrets
from legation.kube.queue import WorkQueue
from legation.kube.informer import Informer
from legation.spire import registration
from legation.spire.clusters import Clusters
from legation.spire.domain import TrustDomain
from legation.spire.entries import Entries
from legation.spire.server import Entry

OWNER = "target-"
_RECHECK = timedelta(minutes=1)  # a tenant's Secret is not watched
_TYPE = conditions.WORKLOADS_REGISTERED
_UNSCREENED = (
    "This hub's SPIRE server has no keeper, so whoever runs this cluster could obtain any ID, and nothing new is "
    "registered. Remove spec.spire and take the cluster off the server's list, or have an administrator accept that "
    "with the chart value spire.server.acceptUnscreenedClusters=true."
)


class Reported(NamedTuple):
    workloads: str | None
    """As one text, since a fleet has very many."""
    omitted: int


def _read_report(body: Json) -> Reported:
    spec = body.get("spec") or {}
    return Reported(" ".join(spec["workloads"]) if "workloads" in spec else None, spec.get("workloadsOmitted", 0))


def owner_of(target: Key) -> str:
    return OWNER + names.digest(*target, length=24)


class Registrar:
    def __init__(self, hub: Hub, domain: TrustDomain, entries: Entries) -> None:
        self._hub = hub
        self._domain = domain
        self._entries = entries
        self._identities_in = hub.cache.identities.index(lambda identity: identity.metadata.namespace)
        self._targets_in = hub.cache.targets.index(lambda target: target.key[0] if target.spec.spire else None)
        # Few workers: the server writes one entry at a time, and a host that is starting waits in the same line.
        self.queue = WorkQueue("spire-targets", self._reconcile, self.all_keys, workers=4, group_workers=2)
        self.identities = WorkQueue("spire-identities", self._describe, hub.cache.identities.keys, workers=4)
        self.clusters = Clusters(hub, domain, self.queue.add)
        self._reports = Informer(hub.client, resource_of(TargetReport), _read_report)
        if domain.enabled:
            hub.stores.append(self._reports)
        self._reports.listen(self._report_changed)
        hub.cache.targets.listen(self._target_changed)
        hub.cache.identities.listen(self._identity_changed)

    def all_keys(self) -> list[Key]:
        return [target.key for target in self._hub.cache.targets if target.spec.spire]

    async def remove(self, owner: str) -> None:
        """Its nodes are evicted too, or they would serve a later Target of the same name."""
        aliases = [entry for entry in await self._entries.of(owner) if entry.parent == spiffe.SERVER]
        await self._entries.keep(owner, aliases)
        for alias in aliases:
            await self._evict(alias)
        await self._entries.keep(owner, ())

    async def _evict(self, alias: Entry) -> None:
        """A ban is left in place."""
        for agent in await self._domain.server.agents(alias.selectors):
            if not agent.banned:
                await self._domain.server.evict(agent.path)

    async def _reconcile(self, key: Key) -> datetime | None:
        target = self._hub.cache.targets.get(key)
        if target is None or target.spec.spire is None or target.metadata.deletion_timestamp:
            self._hub.remarks.drop(key, _TYPE)
            if self._domain.enabled:
                self.clusters.note(key, None)
                await self.remove(owner_of(key))
            return None
        try:
            self._hub.remarks.make(target, condition := await self._register(target, target.spec.spire))
        except Blocked as error:
            self._hub.remarks.make(target, conditions.false(_TYPE, error.reason, str(error)))
            if self._domain.enabled:
                raise
            return None
        # Flux applies a Target and its Secret in any order, so one that is missing is looked for sooner.
        return times.now() + (_RECHECK / 12 if condition.reason in ("SecretNotFound", "LoginInvalid") else _RECHECK)

    async def _register(self, target: Target, spire: TargetSpire) -> Condition:
        settings, owner = self._domain.settings, owner_of(target.key)
        if target.revoked:
            self.clusters.note(target.key, None)
            await self.remove(owner)
            return conditions.false(_TYPE, "Revoked", "The Target is revoked, so its workloads have no identity.")
        unusable = await self._read_login(target, spire)
        held, report = await self._entries.of(owner), self._reports.get(target.key) or Reported(None, 0)
        planned = registration.plan(
            target,
            registration.in_effect(self._identities_in[target.key[0]]),
            # An agent that has just started, or a restored report, says nothing yet. That takes no identity away.
            registration.workloads_in(held) if report.workloads is None else report.workloads.split(),
            existing={(entry.path, entry.selectors) for entry in held},
            trust_domain=settings.trust_domain,
            limit=settings.max_entries,
        )
        if not settings.takes_clusters:  # it has had spec.spire from before, so its workloads keep what they have
            kept = {(entry.path, entry.selectors) for entry in held}
            wanted = (planned.alias, *planned.workloads)
            await self._entries.keep(owner, [entry for entry in wanted if (entry.path, entry.selectors) in kept])
            return conditions.false(_TYPE, "ClusterUnscreened", _UNSCREENED)
        if not held:  # an earlier Target's nodes may have attested again before it left the server's list
            await self._evict(planned.alias)
        await self._entries.keep(owner, [planned.alias, *planned.workloads])
        problems = [*planned.problems, self.clusters.problem(target.key) if unusable is None else None]
        if report.omitted:
            message = f"The cluster has {report.omitted} more ServiceAccounts with pods than a report can hold."
            problems.append(Blocked("TooManyEntries", message))
        if report.workloads is None and not planned.workloads:
            message = "The cluster agent has reported no workloads; it must run, with its value reportWorkloads on."
            problems.append(Blocked("WorkloadsNotReported", message))
        if found := list(filter(None, [unusable, *problems])):
            return conditions.false(_TYPE, found[0].reason, " ".join(map(str, found)))
        count, name = len(planned.workloads), spiffe.cluster_name(target.key)
        return conditions.true(
            _TYPE, "Registered", f"Cluster {name} has {count} of up to {settings.max_entries} entries."
        )

    async def _read_login(self, target: Target, spire: TargetSpire) -> Blocked | None:
        """A Secret that is deleted takes the cluster off the list. One that is mistyped leaves the last good one."""
        key = target.key[0], spire.kubeconfig_secret_ref.name
        if (secret := await self._hub.client.get(resources.SECRETS, key)) is None:
            self.clusters.note(target.key, None)
            return Blocked("SecretNotFound", f"Secret {key[1]} does not exist; create it or correct spec.spire.")
        try:
            self.clusters.note(target.key, Login.read(secrets.decode(secret).get(login.KEY), f"Secret {key[1]}"))
        except Blocked as error:
            return error
        return None

    async def _describe(self, key: Key) -> None:
        if (identity := self._hub.cache.identities.get(key)) is None:
            return
        selected = sum(identity.spec.target_selector.matches(t.metadata.labels) for t in self._targets_in[key[0]])
        try:
            prefix = spiffe.uri(self._domain.settings.trust_domain, spiffe.workload(key[0], ""))
            if collision := identity.collision(registration.in_effect(self._identities_in[key[0]])):
                raise Blocked("PathCollides", f"{collision}.")
            ready = conditions.true(conditions.READY, "InEffect", f"IDs are {prefix}{identity.spec.path}")
        except Blocked as error:
            ready, selected = conditions.false(conditions.READY, error.reason, str(error)), 0
        await self._hub.status.write(self._hub.cache.identities, identity, [ready], targets=selected)

    def _report_changed(self, key: Key, old: Reported | None, new: Reported | None) -> None:
        if old != new and (target := self._hub.cache.targets.get(key)) and target.spec.spire:
            self.queue.add(key)

    def _target_changed(self, key: Key, old: Target | None, new: Target | None) -> None:
        if edited(old, new) and any(form and form.spec.spire for form in (old, new)):
            self.queue.add(key)
            self.clusters.wake()
            for identity in self._identities_in[key[0]]:
                self.identities.add(identity.key)

    def _identity_changed(self, key: Key, old: WorkloadIdentity | None, new: WorkloadIdentity | None) -> None:
        if edited(old, new):
            for identity in self._identities_in[key[0]]:
                self.identities.add(identity.key)
            for target in self._targets_in[key[0]]:
                self.queue.add(target.key)
