"""The cached objects that more than one feature reads, and the status writer for all of them."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, TypeVar

from legation.api import conditions, keys, times
from legation.api.agent import WithAgent
from legation.api.base import Condition, Json, Key, Object, Reconciled
from legation.api.binding import Profile, ReleaseBinding
from legation.api.change import ClusterChange
from legation.api.grant import ReferenceGrant
from legation.api.host import AgentHost, AgentRelease
from legation.api.hostclass import AgentHostClass
from legation.api.registry import Registry
from legation.api.release import ComponentVersion, Release
from legation.api.route import AgentRoute
from legation.api.run import AgentRun
from legation.api.target import Target
from legation.api.trust import AgentTrust
from legation.api.window import ChangeWindow
from legation.api.workload import WorkloadIdentity
from legation.fleet.remarks import Remarks
from legation.hub.interning import interned
from legation.kube.client import ApiError, Client
from legation.kube.events import Recorder
from legation.kube.resources import Resource
from legation.kube.informer import Informer

Kind = TypeVar("Kind", bound=Object)
R = TypeVar("R", bound=Reconciled)
A = TypeVar("A", bound=WithAgent)

_SUMMARIES = (conditions.RECONCILING, conditions.STALLED)


def resource_of(kind: type[Object]) -> Resource:
    return Resource(keys.API_VERSION, kind.__name__, kind.plural)


def edited(old: Object | None, new: Object | None) -> bool:
    """Whether an object appeared, went, or changed in anything but its status."""
    if old is None or new is None:
        return True
    before, after = old.metadata, new.metadata
    return before != after.model_copy(update={"resource_version": before.resource_version})


def not_granted(source: Object, kind: type[Object], key: Key) -> str:
    origin = f"{type(source).__name__} in {source.metadata.namespace}"
    return f"{kind.__name__} {'/'.join(key)} is not granted; add a ReferenceGrant in {key[0]} from {origin}."


class Hub:
    def __init__(self, client: Client, namespace: str) -> None:
        self.client = client
        self.namespace = namespace
        """The operator's own."""
        self.events = Recorder(client)
        self.remarks = Remarks()
        self.stores: list[Informer[Any]] = []
        """Every store that must be in sync before anything is reconciled or admitted."""
        self.targets = self._watch(Target)
        self.registries = self._watch(Registry)
        self.components = self._watch(ComponentVersion)
        self.releases = self._watch(Release)
        self.profiles = self._watch(Profile)
        self.bindings = self._watch(ReleaseBinding)
        self.grants = self._watch(ReferenceGrant)
        self.hosts = self._watch(AgentHost)
        self.host_classes = self._watch(AgentHostClass)
        self.windows = self._watch(ChangeWindow)
        self.agent_releases = self._watch(AgentRelease)
        self.routes = self._watch(AgentRoute)
        self.trusts = self._watch(AgentTrust)
        self.runs = self._watch(AgentRun)
        self.changes = self._watch(ClusterChange)
        self.identities = self._watch(WorkloadIdentity)
        self.hosts_by_class = self.hosts.index(lambda host: host.class_key)
        self.targets_in = self.targets.index(lambda target: target.metadata.namespace)
        self.targets_by_registry = self.targets.index(lambda target: target.registry_key)
        self.grants_in = self.grants.index(lambda grant: grant.metadata.namespace)

    def _watch(self, kind: type[Kind]) -> Informer[Kind]:
        store = Informer(self.client, resource_of(kind), lambda body: interned(kind.model_validate(body)))
        self.stores.append(store)
        return store

    def watch_one(self, resource: Resource, key: Key) -> Informer[Json]:
        store: Informer[Json] = Informer(self.client, resource, dict, key[0], fieldSelector=f"metadata.name={key[1]}")
        self.stores.append(store)
        return store

    def may_refer(self, source: Object, kind: type[Object], key: Key) -> bool:
        namespace, name = key
        if namespace == source.metadata.namespace:
            return True
        return any(grant.allows(source, kind, name) for grant in self.grants_in[namespace])

    def event(self, subject: Object, reason: str, message: str, *, warning: bool = False) -> None:
        reference = {**subject.reference(), "namespace": subject.metadata.namespace}
        self.events.record(reference, reason, message, warning=warning)

    async def pin_revocation(self, store: Informer[A], subject: A) -> None:
        """Flux drops what kubectl wrote, unless a second manager has applied the same value.

        A revocation that Flux itself applied is not pinned, so that removing it from Git lifts it.
        """
        if subject.revoked and not subject.revocation_applied:
            meta = subject.metadata
            pin = {"namespace": meta.namespace, "name": meta.name, "uid": meta.uid}
            # With the resourceVersion, a revocation that has just been lifted is not put back.
            pin |= {"resourceVersion": meta.resource_version}
            annotations = {keys.CREDENTIAL: meta.annotations[keys.CREDENTIAL]}
            store.update(await self.client.apply(store.resource, {"metadata": {**pin, "annotations": annotations}}))

    async def report(
        self, store: Informer[R], subject: R, fresh: Iterable[Condition], *, now: datetime | None = None, **fields: object
    ) -> None:
        """Write the status if it changed, and post an event for each condition that broke or recovered."""
        known, generation = subject.status, subject.metadata.generation
        stamped = conditions.stamped(known, fresh, generation=generation, now=now or times.now())
        status = known.model_copy(update={"observed_generation": generation, "conditions": stamped, **fields})
        if status == known:
            return
        try:
            body = await self.client.replace_status(store.resource, subject.key, subject.metadata.uid, status.wire())
        except ApiError as error:
            if error.status == 404:
                return
            raise
        store.update(body)
        details = [condition for condition in stamped if condition.type not in (conditions.READY, *_SUMMARIES)]
        for new in details or stamped:
            if _is_news(known.condition(new.type), new):
                self.event(subject, new.reason, new.message, warning=not new.holds)


def _is_news(old: Condition | None, new: Condition) -> bool:
    if new.type in _SUMMARIES or new.reason in conditions.UNREMARKABLE:
        return False
    if new.holds:
        return old is not None and old.status == "False"
    return old is None or (old.status, old.reason) != (new.status, new.reason)
