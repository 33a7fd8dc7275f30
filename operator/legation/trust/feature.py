"""The installation's identity, what agents trust, and the phased rotation of the gateway's CA."""

from legation.admission.refusals import need_secret, same_spec
from legation.api.base import Key
from legation.api.trust import DEFAULT, AgentTrust
from legation.hub.author import Author
from legation.hub.context import Hub
from legation.hub.feature import Feature, Rule
from legation.hub.heartbeats import Heartbeat
from legation.hub.installation import Installation
from legation.hub.watches import on_edit
from legation.kube.controller import Controller, Watch
from legation.trust.agent_settings import AgentSettings
from legation.trust.clusters import Clusters
from legation.trust.installation_secret import InstallationSecret
from legation.trust.reconciler import TrustReconciler
from legation.trust.settings import GatewaySettings

_GATHER_SECONDS = 0.5  # a reconcile of the AgentTrust reads the whole fleet


def setup(hub: Hub, gateway: GatewaySettings, *, attested_only: bool) -> Feature[Installation]:
    """With `attested_only`, registry credentials go only to agents that attest through SPIRE."""
    secret, clusters = InstallationSecret(hub, gateway), Clusters(hub)
    settings = AgentSettings(hub, secret, attested_only=attested_only)

    def if_settings_differ(_: Key, old: Heartbeat | None, new: Heartbeat | None) -> list[Key]:
        before, after = (one and (one.report.settings_digest, one.report.refused) for one in (old, new))
        return [DEFAULT] if before != after else []

    def if_workers_count(*_: object) -> list[Key]:
        return [DEFAULT] if secret.rotation.phase != "Stable" or gateway.tls_secret else []

    async def check_trust(author: Author, new: AgentTrust, old: AgentTrust | None) -> None:
        if not same_spec(new, old):
            await need_secret(author, "registryCredentialsRef", hub.namespace, new.spec.registry_credentials_ref)

    controllers = [
        Controller(
            name="installation",
            watches=secret.watches(secret.key),
            all_keys=lambda: [secret.key],
            reconcile=secret.reconcile,
            max_backoff=5,
            leader_only=False,
            runs_on_hold=True,
        ),
        Controller(
            name="settings",
            watches=[on_edit(hub.cache.trusts), *secret.watches(DEFAULT)],
            all_keys=lambda: [DEFAULT],
            reconcile=settings.reconcile,
            leader_only=False,
            runs_on_hold=True,
        ),
        Controller(
            name="trust",
            watches=[
                on_edit(hub.cache.trusts),
                *secret.watches(DEFAULT),
                Watch(settings.published, lambda *_: [DEFAULT]),
                *clusters.watches(DEFAULT, _GATHER_SECONDS),
                Watch(hub.host_records.informer, lambda *_: [DEFAULT], _GATHER_SECONDS),
                Watch(hub.heartbeats.informer, if_settings_differ, _GATHER_SECONDS),
                Watch(hub.cache.runs, if_workers_count, _GATHER_SECONDS),
            ],
            all_keys=lambda: [DEFAULT],
            reconcile=TrustReconciler(hub, secret, settings, clusters).reconcile,
            on_failure=hub.status.show_refusals(hub.cache.trusts),
            max_backoff=10,
        ),
    ]
    return Feature(provides=settings, controllers=controllers, rules=[Rule(AgentTrust, check_trust)])
