"""The informers. One serves each of our kinds, and a feature adds its own for the objects that it makes."""

from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import Any, TypeVar

from legation.api import keys
from legation.api.agent import WithAgent
from legation.api.base import Json, Key, Object
from legation.api.binding import Profile, ReleaseBinding
from legation.api.change import ClusterChange
from legation.api.grant import ReferenceGrant
from legation.api.host import AgentHost, AgentRelease
from legation.api.hostclass import AgentHostClass
from legation.api.registry import Registry
from legation.api.release import ComponentVersion, Release
from legation.api.report import TargetReport
from legation.api.route import AgentRoute
from legation.api.run import AgentRun
from legation.api.run_schedule import AgentRunSchedule
from legation.api.target import Target
from legation.api.trust import AgentTrust
from legation.api.window import ChangeWindow
from legation.api.workload import WorkloadIdentity
from legation.hub.interning import interned
from legation.hub.reports import ReportSummary
from legation.hub.resources import resource_of
from legation.kube.client import Client
from legation.kube.handler_informer import HandlerInformer
from legation.kube.informer import Informer
from legation.kube.resources import Resource, key_of

T = TypeVar("T")
Kind = TypeVar("Kind", bound=Object)
Added = TypeVar("Added", bound=Informer[Any])


class Cache:
    def __init__(self, client: Client, namespace: str, clock: Callable[[], datetime], *, workloads: bool) -> None:
        """With `workloads`, a TargetReport's list of them is kept too. It is most of a report."""
        self.client = client
        self.namespace = namespace
        self.informers: list[Informer[Any]] = []
        """All that must be in sync before anything is reconciled or admitted."""
        # Kopf watches these four; see handlers.py.
        self.targets = self._fed_by_kopf(Target)
        self.releases = self._fed_by_kopf(Release)
        self.hosts = self._fed_by_kopf(AgentHost)

        def read_report(body: Json) -> ReportSummary:
            return ReportSummary.read(body, clock(), self.reports.get(key_of(body)), workloads=workloads)

        self.reports: HandlerInformer[ReportSummary] = self._add(
            HandlerInformer(client, resource_of(TargetReport), read_report)
        )
        self.registries = self._watch_kind(Registry)
        self.components = self._watch_kind(ComponentVersion)
        self.profiles = self._watch_kind(Profile)
        self.bindings = self._watch_kind(ReleaseBinding)
        self.grants = self._watch_kind(ReferenceGrant)
        self.host_classes = self._watch_kind(AgentHostClass)
        self.windows = self._watch_kind(ChangeWindow)
        self.agent_releases = self._watch_kind(AgentRelease)
        self.routes = self._watch_kind(AgentRoute)
        self.trusts = self._watch_kind(AgentTrust)
        self.runs = self._watch_kind(AgentRun)
        self.schedules = self._watch_kind(AgentRunSchedule)
        self.changes = self._watch_kind(ClusterChange)
        self.identities = self._watch_kind(WorkloadIdentity)
        self.hosts_by_class = self.hosts.index(lambda host: host.class_key)
        self.targets_in = self.targets.index(lambda target: target.metadata.namespace)
        self.targets_by_registry = self.targets.index(lambda target: target.registry_key)
        self.releases_by_component = self.releases.index(lambda release: release.component_key)
        self.routes_in = self.routes.index(lambda route: route.metadata.namespace)
        self.grants_in = self.grants.index(lambda grant: grant.metadata.namespace)

    def watch(self, resource: Resource, parse: Callable[[Json], T], selector: str) -> Informer[T]:
        """The objects with these labels, in every namespace."""
        return self._add(Informer(self.client, resource, parse, labelSelector=selector))

    def watch_own(self, resource: Resource, parse: Callable[[Json], T], component: str) -> Informer[T]:
        """The objects of one component of ours, in the operator's namespace."""
        selector = f"{keys.OURS},{keys.COMPONENT}={component}"
        return self._add(Informer(self.client, resource, parse, self.namespace, labelSelector=selector))

    def watch_one(self, resource: Resource, key: Key) -> Informer[Json]:
        return self._add(Informer[Json](self.client, resource, dict, key[0], fieldSelector=f"metadata.name={key[1]}"))

    def _watch_kind(self, kind: type[Kind]) -> Informer[Kind]:
        parse = partial(_parse, kind)
        return self._add(Informer(self.client, resource_of(kind), parse, fallback=partial(_with_last_spec, kind)))

    def _fed_by_kopf(self, kind: type[Kind]) -> HandlerInformer[Kind]:
        parse = partial(_parse, kind)
        return self._add(HandlerInformer(self.client, resource_of(kind), parse, partial(_with_last_spec, kind)))

    def _add(self, informer: Added) -> Added:
        self.informers.append(informer)
        return informer


def _parse(kind: type[Kind], body: Json) -> Kind:
    try:
        return interned(kind.model_validate(body))
    except ValueError:  # a status that cannot be read is dropped, and the next write replaces it
        return interned(kind.model_validate({name: part for name, part in body.items() if name != "status"}))


def _with_last_spec(kind: type[Kind], body: Json, last: Kind | None) -> Kind | None:
    """The last readable spec with the new metadata, which holds any revocation.

    An agent that never had a readable spec is cached with an empty one, and only while it is revoked.
    """
    spec = last.wire()["spec"] if last else {}
    try:
        found = _parse(kind, body | {"spec": spec})
        if not isinstance(found, WithAgent):
            return found if last else None
        is_placeholder = last is None or (
            _is_revoked(last) and spec == _parse(kind, body | {"spec": {}}).wire()["spec"]
        )
    except ValueError:
        return last
    return found if _is_revoked(found) or not is_placeholder else None


def _is_revoked(one: Object) -> bool:
    return isinstance(one, WithAgent) and one.revoked
