"""What a person applies to a target cluster once. From then on the cluster follows the bootstrap chart. No I/O."""

from legation.api import names
from legation.api.base import Json
from legation.api.registry import RegistrySpec
from legation.api.target import Target
from legation.delivery import encryption, flux
from legation.kube.resources import CLUSTER_ROLE_BINDINGS, CONFIG_MAPS, SERVICE_ACCOUNTS


def first_contact(target: Target, registry: RegistrySpec, *, namespace: str, interval: str) -> list[Json]:
    """The source is named for the chart, so the HelmRelease changes its chart and its guard's key in one write."""
    url, account = registry.url(target.bootstrap_repository), target.spec.flux_service_account
    name = names.bootstrap_source(target.bootstrap_chart)
    source = flux.source(name, registry, url, flux.NEWEST, insecure=registry.plain_http, interval=interval)
    release = flux.own_release(names.BOOTSTRAP, source, account)
    guard = {"kind": "ConfigMap", "name": names.JOINED, "valuesKey": target.bootstrap_chart}
    release["spec"]["valuesFrom"] = [guard, dict(encryption.VALUES_FROM)]
    objects = [_within(namespace, body) for body in (chart_name_guard(target), source, release)]
    return [*_administrator(namespace, account), *objects] if account else objects


def chart_name_guard(target: Target) -> Json:
    """Keeps a cluster from following a bootstrap chart of another name, which makes Flux uninstall every Release.

    The API server refuses to change the key, and Flux reads a HelmRelease's values before it uninstalls anything. The
    bootstrap chart holds this ConfigMap too, so a cluster has it whenever it was joined.
    """
    metadata = {"name": names.JOINED, "annotations": {"helm.sh/resource-policy": "keep"}}
    return CONFIG_MAPS.typed({"metadata": metadata, "immutable": True, "data": {target.bootstrap_chart: "{}"}})


def _administrator(namespace: str, account: str) -> list[Json]:
    binding = {
        "metadata": {"name": f"legation:{namespace}:{account}"},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": namespace}],
    }
    made = SERVICE_ACCOUNTS.typed({"metadata": {"name": account}})
    return [_within(namespace, made), CLUSTER_ROLE_BINDINGS.typed(binding)]


def _within(namespace: str, body: Json) -> Json:
    return {**body, "metadata": {**body["metadata"], "namespace": namespace}}
