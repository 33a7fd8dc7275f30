"""Reconciles HelmReleases as helm-controller does: first what a release needs, then the release itself."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime

from legation.api import times
from legation.errors import Blocked
from legation.kube import resources
from legation.kube.client import Client
from legation.kube.resources import Json, Key, key_of
from legation.sandbox.flux import chart, plan, values
from legation.sandbox.flux.actions import Actions, clear_failures
from legation.sandbox.flux.converge import Convergence, takes_request
from legation.sandbox.flux.helm import Helm
from legation.sandbox.flux.objects import FluxObject, after, condition_of, holds, unsupported
from legation.sandbox.flux.relay import Location, Relay
from legation.sandbox.flux.source import Sources

_UNSUPPORTED = (
    *("chart", "kubeConfig", "postRenderers", "healthCheckExprs", "test.enable"),
    *("valuesFrom.targetPath", "dependsOn.readyExpr", "driftDetection.ignore", "upgrade.preserveValues"),
    "install.skipCRDs",
)
_SOURCES = {resource.kind: resource for resource in (resources.OCI_REPOSITORIES, resources.HELM_CHARTS)}
_PREREQUISITES = ("DependencyNotReady", "ArtifactFailed", "SourceNotReady", "ValuesError")


class _WaitingError(Blocked):
    """Another object is not ready yet. This is looked at again after a fixed time, with no back-off."""


def source_key(release: Json) -> Key:
    reference = release["spec"].get("chartRef", {})
    return reference.get("namespace", release["metadata"]["namespace"]), reference.get("name", "")


class Releases:
    def __init__(
        self, client: Client, relay: Relay, sources: Sources, *, default_account: str, requeue_dependency: str
    ) -> None:
        self._client = client
        self._relay = relay
        self._sources = sources
        self._default_account = default_account
        self._requeue_dependency = requeue_dependency

    async def reconcile(self, key: Key) -> datetime | None:
        if (body := await self._client.get(resources.HELM_RELEASES, key)) is None:
            return None
        release = FluxObject(self._client, resources.HELM_RELEASES, body)
        if release.is_deleted:
            await self._finalize(release)
            return None
        await release.set_finalizer(present=True)
        try:
            if release.spec.get("suspend"):
                release.mark_observed()
                return None
            return await self._reconcile(release)
        except Blocked as error:
            release.mark("Ready", "False", error.reason, str(error))
            if isinstance(error, _WaitingError):
                return after(self._requeue_dependency)
            raise
        finally:
            await release.finish()

    async def _reconcile(self, release: FluxObject) -> datetime | None:
        spec, status = release.spec, release.status
        if refusal := unsupported(spec, _UNSUPPORTED):
            release.refuse(refusal)
            return None
        release.mark("Reconciling", "True", "Progressing", "Fulfilling prerequisites")
        await release.save()
        await self._check_dependencies(release)
        artifact = await self._artifact(release)
        config = await values.compose(self._client, release.key[0], spec)
        if (content := self._sources.content(artifact)) is None:
            raise _WaitingError("ArtifactFailed", "Source not ready: artifact not found")
        loaded = chart.load(content, artifact["revision"])
        if release.condition("Ready").get("reason") in _PREREQUISITES:
            release.mark("Ready", "Unknown", "Progressing", "reconciliation in progress")

        location, installed = self._desired_location(release), self._installed_location(release)
        if installed and (installed != location or status["history"][0]["chartName"] != loaded.name):
            await self._uninstall(release, installed)
            return times.now()
        attempt = {
            "lastAttemptedGeneration": release.generation,
            "lastAttemptedRevision": loaded.version,
            "lastAttemptedRevisionDigest": artifact["revision"].rpartition("@")[2],
            "lastAttemptedConfigDigest": values.digest(config),
        }
        if takes_request(release, "reset") or not attempt.items() <= status.items():
            clear_failures(status)
        status.update(attempt, storageNamespace=location.storage_namespace)
        with self._actions(release, location) as actions:
            return await Convergence(release, actions, loaded, config).run()

    async def _finalize(self, release: FluxObject) -> None:
        """A release stays installed if it is suspended, or if the ServiceAccount that would uninstall it is gone."""
        location = None if release.spec.get("suspend") else self._installed_location(release)
        account = self._account(release)
        if location and (not account or await self._client.get(resources.SERVICE_ACCOUNTS, (release.key[0], account))):
            try:
                await self._uninstall(release, location)
            finally:
                await release.save()
        await release.set_finalizer(present=False)

    async def _uninstall(self, release: FluxObject, location: Location) -> None:
        # Flux looks for objects that name no namespace in the present target namespace, even if that has just changed.
        with self._actions(release, replace(location, namespace=self._desired_location(release).namespace)) as actions:
            await actions.uninstall()
        clear_failures(release.status)
        del release.status["history"], release.status["storageNamespace"]

    async def _check_dependencies(self, release: FluxObject) -> None:
        for reference in release.spec.get("dependsOn", ()):
            key = reference.get("namespace", release.key[0]), reference["name"]
            found = await self._client.get(resources.HELM_RELEASES, key)
            if found is None:
                raise _WaitingError("DependencyNotReady", f"unable to get '{'/'.join(key)}' dependency: not found")
            if not (_is_observed(found) and holds(found, "Ready")):
                raise _WaitingError("DependencyNotReady", f"dependency '{'/'.join(key)}' is not ready")

    async def _artifact(self, release: FluxObject) -> Json:
        """A source that fails to fetch is still good for its last artifact, as long as its spec has not changed."""
        key = source_key(release.body)
        if (resource := _SOURCES.get(kind := release.spec["chartRef"]["kind"])) is None:
            raise Blocked("NotImplemented", f"the stand-in for Flux does not implement {kind}")
        if (source := await self._client.get(resource, key)) is None:
            name = f'{kind}.source.toolkit.fluxcd.io "{key[1]}"'
            raise Blocked("ArtifactFailed", f"could not get Source object: {name} not found")
        ready = condition_of(source, "Ready")
        if ready.get("status") == "False" and (holds(source, "Stalled") or not _is_observed(source)):
            why = ready["message"]
        elif not _is_observed(source):
            why = "latest generation of object has not been reconciled"
        elif "artifact" not in source["status"]:
            why = "does not have an artifact"
        else:
            return dict(source["status"]["artifact"])
        raise _WaitingError("SourceNotReady", f"{kind} '{'/'.join(key_of(source))}' is not ready: {why}")

    def _account(self, release: FluxObject) -> str:
        return str(release.spec.get("serviceAccountName", self._default_account))

    def _desired_location(self, release: FluxObject) -> Location:
        (home, name), spec, account = release.key, release.spec, self._account(release)
        user = f"system:serviceaccount:{home}:{account}" if account else None
        namespaces = spec.get("targetNamespace", home), spec.get("storageNamespace", home)
        return Location(plan.release_name(name, spec), *namespaces, user)

    def _installed_location(self, release: FluxObject) -> Location | None:
        if not (release.status.get("history") and (storage := release.status.get("storageNamespace"))):
            return None
        last = release.status["history"][0]
        desired = self._desired_location(release)
        return replace(desired, name=last["name"], namespace=last["namespace"], storage_namespace=storage)

    @contextlib.contextmanager
    def _actions(self, release: FluxObject, location: Location) -> Iterator[Actions]:
        with Helm.open(self._relay, location, release.key, release.spec) as helm:
            yield Actions(release, helm, self._relay, location)


def _is_observed(body: Json) -> bool:
    return bool(body.get("status", {}).get("observedGeneration") == body["metadata"]["generation"])
