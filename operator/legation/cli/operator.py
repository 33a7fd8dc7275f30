"""`legation operator`: the chart's values, as flags."""

import os
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from legation.cli.serve import POD_ACCOUNT, AccountDir, HealthPort, Listen, LogLevel, serve
from legation.errors import Failure

if TYPE_CHECKING:
    from legation.api.signer import Signer


def operator(
    name: Annotated[str, typer.Option(help="The Helm release's name.")],
    namespace: Annotated[str, typer.Option(help="The operator's own namespace.")],
    pod_name: Annotated[str, typer.Option(help="This replica's name in the Lease.")],
    webhook_host: Annotated[list[str], typer.Option(help="A name for the webhook's certificate. May be repeated.")],
    agent_apiserver_url: Annotated[str, typer.Option(help="The hub's address, as agents reach it. Empty is off.")] = "",
    agent_apiserver_ca_file: Annotated[Path | None, typer.Option(help="Its CA. Defaults to the pod's.")] = None,
    agent_token_ttl: Annotated[str, typer.Option(help="The token lifetime to ask for.")] = "8760h",
    registry_identity: Annotated[
        list[str] | None, typer.Option(help="An entry of registryIdentities, as JSON. May be repeated.")
    ] = None,
    gateway_url: Annotated[
        str, typer.Option(help="The gateway's address, as host agents reach it. Empty is off.")
    ] = "",
    gateway_tls_secret: Annotated[str, typer.Option(help="A Secret with your own certificate for the gateway.")] = "",
    gateway_ca_lifetime: Annotated[str, typer.Option(help="How long each new CA of the gateway lasts.")] = "87600h",
    gateway_port: Annotated[int, typer.Option(help="The gateway's port.")] = 8443,
    host_agent_image: Annotated[
        str, typer.Option(help="The agent's image, where no AgentRelease names one.")
    ] = "legation",
    host_runner_image: Annotated[str, typer.Option(help="The runner's image, likewise.")] = "legation",
    host_spire_image: Annotated[str, typer.Option(help="The SPIRE agent's image, likewise.")] = "spire-agent",
    host_kubernetes_image: Annotated[str, typer.Option(help="The image for Kubernetes work, likewise.")] = "legation",
    signer_identity: Annotated[str, typer.Option(help="The pattern of the images' keyless signer.")] = "",
    signer_issuer: Annotated[str, typer.Option(help="That signer's issuer.")] = "",
    signer_public_key: Annotated[str, typer.Option(help="Or the images' signing key, as PEM.")] = "",
    official_registry: Annotated[str, typer.Option(help="Where the project's own images are.")] = "",
    official_identity: Annotated[str, typer.Option(help="The pattern of their keyless signer.")] = "",
    official_issuer: Annotated[str, typer.Option(help="That signer's issuer.")] = "",
    changes: Annotated[bool, typer.Option(help="Let ClusterChanges be proposed and carried out.")] = False,
    proposal_ttl: Annotated[str, typer.Option(help="How long a change waits for a decision.")] = "24h",
    approval_ttl: Annotated[str, typer.Option(help="How long after its approval it may begin.")] = "15m",
    run_retention: Annotated[str, typer.Option(help="How long a finished run is kept.")] = "168h",
    worker_namespace: Annotated[str, typer.Option(help="The namespace of the worker's Jobs.")] = "",
    worker_serves: Annotated[list[str] | None, typer.Option(help="A namespace whose runs it takes, or *.")] = None,
    worker_limit: Annotated[int, typer.Option(help="How many runs it has at once.")] = 10,
    host_start_timeout: Annotated[str, typer.Option(help="How long a VM's agent has to come online.")] = "15m",
    upgrade_batch_size: Annotated[int, typer.Option(help="How many hosts of a namespace are upgraded at once.")] = 3,
    upgrade_timeout: Annotated[str, typer.Option(help="How long an upgraded agent has to come online.")] = "5m",
    sweep_interval: Annotated[str, typer.Option(help="How often each cloud is searched for leaks.")] = "10m",
    sweep_min_age: Annotated[str, typer.Option(help="The age under which a sweep spares a resource.")] = "15m",
    spire_trust_domain: Annotated[str, typer.Option(help="SPIRE's trust domain. Empty is off.")] = "",
    spire_server_address: Annotated[str, typer.Option(help="The SPIRE server, as its agents reach it.")] = "",
    spire_release: Annotated[str, typer.Option(help="The release of legation-spire, if the server is that.")] = "",
    spire_address: Annotated[str, typer.Option(help="The SPIRE server, as the operator reaches it.")] = "",
    spire_admin_secret: Annotated[str, typer.Option(help="A Secret with the operator's admin X.509-SVID.")] = "",
    spire_workload_socket: Annotated[str, typer.Option(help="A Workload API that gives it instead.")] = "",
    spire_host_token_ttl: Annotated[str, typer.Option(help="The life of a host agent's JWT-SVID.")] = "5m",
    spire_max_entries: Annotated[int, typer.Option(help="The most workload entries for one Target.")] = 1000,
    spire_restart_delay: Annotated[
        str, typer.Option(help="How long changes to its cluster list are gathered.")
    ] = "30s",
    spire_accept_unscreened_clusters: Annotated[
        bool, typer.Option(help="Register Targets with an existing server, where they can obtain any ID.")
    ] = False,
    require_attestation: Annotated[bool, typer.Option(help="Give credentials only to attested agents.")] = False,
    sandbox_dir: Annotated[Path | None, typer.Option(hidden=True)] = None,
    hold: Annotated[bool, typer.Option(help="Mint, repair and push nothing. Revocation still works.")] = False,
    own_certificate: Annotated[bool, typer.Option(help="Make and renew the webhook's certificate.")] = True,
    service_account_dir: AccountDir = POD_ACCOUNT,
    listen: Listen = "",
    webhook_port: Annotated[int, typer.Option(help="The webhook's port.")] = 9443,
    health_port: HealthPort = 8080,
    log_level: LogLevel = "info",
    json_logs: Annotated[bool, typer.Option(help="Log one JSON object a line.")] = False,
) -> None:
    """Run the operator, in a pod of the hub."""
    if json_logs:
        log_as_json()

    from legation.credentials.settings import HubAccess

    hub = HubAccess.load(agent_apiserver_url, agent_apiserver_ca_file or service_account_dir / "ca.crt", agent_token_ttl)

    from legation import app
    from legation.api.times import duration_setting
    from legation.changes.records import ChangeSettings
    from legation.hosts.launch_templates import HostSettings
    from legation.hosts.clouds.registry_provider import RegistryIdentity
    from legation.hosts.images import ImageSet
    from legation.hosts.upgrades import UpgradeSettings
    from legation.protocol.settings import AGENT_UID
    from legation.runs.placement import RunSettings
    from legation.sandbox import jobs, programs
    from legation.sandbox.local import LocalCloud
    from legation.spire.settings import SpireSettings
    from legation.trust.installation_secret import GatewaySettings

    official = _signer("official", official_identity, official_issuer)
    images = ImageSet(
        agent=host_agent_image,
        runner=host_runner_image,
        spire_agent=host_spire_image,
        kubernetes=host_kubernetes_image,
        signer=_signer("hosts.signer", signer_identity, signer_issuer, signer_public_key),
        official=(official_registry.rstrip("/"), official) if official and official_registry else None,
    )
    ca_lifetime = duration_setting("gateway.caLifetime", gateway_ca_lifetime, "24h", "876000h")
    retention = duration_setting("runs.retention", run_retention, "1s", "87600h")
    identities = [RegistryIdentity.parse(entry) for entry in registry_identity or ()]
    hosts = HostSettings(
        images=images,
        upgrades=UpgradeSettings(
            upgrade_batch_size, duration_setting("hosts.upgrades.timeout", upgrade_timeout, "1s", "1h")
        ),
        start_timeout=duration_setting("hosts.startTimeout", host_start_timeout, "1s", "24h"),
        sweep_interval=duration_setting("hosts.sweep.interval", sweep_interval, "1s", "24h"),
        sweep_min_age=duration_setting("hosts.sweep.minAge", sweep_min_age, "1s", "168h"),
        registry_identities=identities,
        find_cosign=programs.cosign if sandbox_dir else None,
    )
    spire = None
    if spire_trust_domain:
        spire = SpireSettings(
            trust_domain=spire_trust_domain,
            server_address=spire_server_address,
            release=spire_release,
            address=spire_address,
            admin_secret=spire_admin_secret,
            workload_socket=spire_workload_socket,
            require_attestation=require_attestation,
            accepts_unscreened_clusters=spire_accept_unscreened_clusters,
            host_token_ttl=duration_setting("spire.hostTokenTTL", spire_host_token_ttl, "5s", "1h"),
            max_entries=spire_max_entries,
            restart_delay=duration_setting("spire.restartDelay", spire_restart_delay, "1s", "1h"),
            agent_uids=frozenset({AGENT_UID, *([os.getuid()] if sandbox_dir else [])}),  # its hosts are processes
        )
    settings = app.Settings(
        name=name,
        namespace=namespace,
        pod=pod_name,
        service_account_dir=service_account_dir,
        hub=hub,
        hold=hold,
        listen=listen,
        health_port=health_port,
        webhook_port=webhook_port,
        webhook_hosts=webhook_host,
        own_certificate=own_certificate,
        gateway=GatewaySettings.load(gateway_url, gateway_tls_secret, ca_lifetime),
        gateway_port=gateway_port,
        hosts=hosts,
        spire=spire,
        changes=ChangeSettings(
            enabled=changes,
            proposal_life=duration_setting("changes.proposalTTL", proposal_ttl, "1s", "744h"),
            approval_life=duration_setting("changes.approvalTTL", approval_ttl, "1s", "24h"),
        ),
        runs=RunSettings(retention, worker_namespace, frozenset(worker_serves or ()), worker_limit),
        registry_identities=identities,
        kubelet=partial(jobs.run, sandbox_dir, worker_namespace) if sandbox_dir and worker_serves else None,
        local_cloud=LocalCloud(sandbox_dir) if sandbox_dir else None,
    )
    serve(app.run(settings), log_level)


def log_as_json() -> None:
    """Call it before `serve`, which keeps a handler that is there already."""
    import logging

    from pythonjsonlogger.orjson import OrjsonFormatter

    names = {"levelname": "level", "name": "logger", "exc_info": "traceback"}
    handler = logging.StreamHandler()
    handler.setFormatter(OrjsonFormatter("%(levelname)s %(name)s %(message)s", rename_fields=names, timestamp="time"))
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)


def _signer(setting: str, identity: str, issuer: str, public_key: str = "") -> "Signer | None":
    import re

    from legation.api.signer import Signer

    if not (identity or issuer or public_key):
        return None
    try:
        re.compile(identity)
        if bool(identity) == bool(issuer) != bool(public_key):
            return Signer(identity=identity or None, issuer=issuer or None, public_key=public_key or None)
    except (ValueError, re.error):
        pass
    raise Failure(f"{setting} needs a regular expression as identity and an https:// issuer, or else a PEM publicKey")
