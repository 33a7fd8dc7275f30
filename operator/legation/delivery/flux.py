"""The Flux objects that Legation renders. They have no namespace, so they land beside the bootstrap. No I/O."""

from legation.api import keys, names
from legation.api.base import Json
from legation.api.registry import RegistrySpec
from legation.api.release import Artifact, Release
from legation.delivery.selection import depends_on
from legation.kube.resources import HELM_CHARTS, HELM_RELEASES, HELM_REPOSITORIES, OCI_REPOSITORIES
from legation.oci.chart import CONTENT_TYPE

NEWEST = {"semver": ">=0.0.0"}

_RETRY = "1m"
_RETRY_FOR_TOKEN = "20s"


def is_on(registry: RegistrySpec, url: str) -> bool:
    return url.lower().startswith(f"oci://{registry.hostname.lower()}/")


def source(name: str, registry: RegistrySpec, url: str, ref: Json, *, insecure: bool, interval: str = "10m") -> Json:
    spec = {
        "interval": interval,
        "url": url,
        "ref": ref,
        "layerSelector": {"mediaType": CONTENT_TYPE, "operation": "copy"},
    }
    extras: Json = {"insecure": True} if insecure else {}
    # A cloud's provider fails on a host that is not that cloud's, and a Release's chart may be anywhere.
    if registry.target_provider and is_on(registry, url):
        extras["provider"] = registry.target_provider
    if registry.target_pull_secret_name:
        extras["secretRef"] = {"name": registry.target_pull_secret_name}
    if registry.target_ca_secret_name:
        extras["certSecretRef"] = {"name": registry.target_ca_secret_name}
    return OCI_REPOSITORIES.typed({"metadata": {"name": name}, "spec": spec | extras})


def pinned_source(release: str, registry: RegistrySpec, url: str, ref: Json, *, insecure: bool) -> Json:
    """A source for one chart, named after it.

    Changing a source in place does not wake its HelmRelease until the new chart is pulled. So a missing chart would
    leave the old one Ready, and new values could be installed with it.
    """
    return source(names.source(release, url, *ref.values()), registry, url, ref, insecure=insecure)


def helm_chart(release: str, registry: RegistrySpec, chart: Artifact) -> tuple[Json, Json]:
    """A HelmChart and its classic HelmRepository, named as by `pinned_source`. The Registry's login is not for it."""
    name = names.source(release, chart.repository, chart.chart_name, chart.tag)
    spec: Json = {"interval": "1h", "url": chart.repository}
    if chart.target_secret_name:
        spec["secretRef"] = {"name": chart.target_secret_name}
    if registry.target_ca_secret_name:
        spec["certSecretRef"] = {"name": registry.target_ca_secret_name}
    source_ref = {"kind": HELM_REPOSITORIES.kind, "name": name}
    wanted = {"interval": "10m", "chart": chart.chart_name, "version": chart.tag, "sourceRef": source_ref}
    return (
        HELM_CHARTS.typed({"metadata": {"name": name}, "spec": wanted}),
        HELM_REPOSITORIES.typed({"metadata": {"name": name}, "spec": spec}),
    )


def own_release(name: str, source: Json, account: str | None) -> Json:
    """Installs the bootstrap or a wrapper, which hold only Flux objects and what they read.

    A Secret may pass from one wrapper to another. The new one takes it over, and drift correction puts it back if the
    old one removes it afterwards.
    """
    body = _helm_release(name, source, account, wait=False, retry=_RETRY_FOR_TOKEN)
    body["spec"]["driftDetection"] = {"mode": "enabled"}
    return body


def application(name: str, source: Json, account: str | None, release: Release, *, is_needed: bool) -> Json:
    """Installs a Release's own chart. One that another `is_needed` for is Ready only once it runs."""
    helm = release.spec.helm
    retry = _RETRY_FOR_TOKEN if release.wants_credential else _RETRY
    wait = helm.wait or (is_needed and not release.wants_credential)
    body = _helm_release(name, source, helm.service_account_name or account, wait=wait, retry=retry)
    spec = body["spec"]
    if helm.release_name:
        spec["releaseName"] = helm.release_name
    if helm.drift_detection:
        spec["driftDetection"] = {"mode": "enabled"}
    if needed := depends_on(release):
        spec["dependsOn"] = [{"name": names.install(unique_name)} for unique_name in needed]
    if release.spec.values_from:
        spec["valuesFrom"] = [reference.wire() for reference in release.spec.values_from]
    # CRDs are applied before Helm checks who owns what, so an install that may yet be refused replaces none.
    spec["install"]["crds"] = "CreateReplace" if helm.take_ownership else "Create"
    spec["upgrade"]["crds"] = "CreateReplace"
    if not helm.take_ownership:
        spec["install"]["disableTakeOwnership"] = spec["upgrade"]["disableTakeOwnership"] = True
    if helm.timeout:
        spec["timeout"] = helm.timeout
    if release.spec.target_namespace:
        spec["targetNamespace"] = release.spec.target_namespace
        spec["install"]["createNamespace"] = True
    return body


def reported_as(unique_name: str, revision: str) -> dict[str, str]:
    """The annotations by which the agent knows a Release's two HelmReleases."""
    return {keys.RELEASE: unique_name, keys.REVISION: revision}


def _helm_release(name: str, source: Json, account: str | None, *, wait: bool, retry: str) -> Json:
    """A failure is retried in place, without end. Flux's remediation would uninstall, and delete volume claims.

    Waiting holds one of helm-controller's few workers, which a new token needs too.
    """
    waiting = {} if wait else {"disableWait": True}
    action = {"strategy": {"name": "RetryOnFailure", "retryInterval": retry}, **waiting}
    spec = {
        "interval": "10m",
        "releaseName": name,
        "chartRef": {"kind": source["kind"], "name": source["metadata"]["name"]},
        "install": {**action},
        "upgrade": {**action},
        **({} if wait else {"uninstall": waiting}),
        **({"serviceAccountName": account} if account else {}),
    }
    return HELM_RELEASES.typed({"metadata": {"name": name}, "spec": spec})
