"""Checks of what agents depend on: the hub's address and CA, their tokens, the gateway and SPIRE."""

import contextlib
from collections.abc import AsyncIterator, Sequence
from datetime import timedelta

from legation import clientconfig, pki
from legation.api import conditions, times
from legation.api.target import Target
from legation.doctor import probes
from legation.doctor.findings import CannotCheckError, Finding, failed, not_checked, ok, warning
from legation.doctor.hub import validity
from legation.doctor.install import Install, Operator
from legation.kube import resources, secrets
from legation.kube.client import ApiError
from legation.protocol import spire_admin
from legation.spire.settings import host_and_port

_URL = "controller.agent.apiserverURL"
_CA = "controller.agent.apiserverCAFile"
_POD_CA = resources.CONFIG_MAPS, "kube-root-ca.crt", "ca.crt"
_NAMED = 3


async def address(install: Install) -> AsyncIterator[Finding]:
    one = await install.operator()
    if not (url := one.flag("agent-apiserver-url").rstrip("/")):
        yield warning("Agent credentials are off, so no Target gets one.", f"To add clusters, set {_URL}.")
        return
    # Not within the dial: its timeout would cancel the list of Targets, which other checks wait for too.
    ca = "" if probes.is_internal(url) else await _given_ca(install, one)

    async def attempt() -> Finding:
        if not ca:
            return failed(
                "The CA for agents is missing, or is no PEM certificate.", f"Mount one, and name it in {_CA}."
            )
        # A hub may refuse a stranger even its version.
        if (status := await probes.status_of("GET", f"{url}/version", ca)) not in (200, 401, 403):
            return failed(f"{url} answers HTTP {status}, as no API server would.", f"Correct {_URL}.")
        return ok(f"{url} answers, and the CA that agents are given verifies it.")

    untrusted = f"Mount that address's CA and name it in {_CA}, or set {_URL} to a name that is in the certificate."
    yield await probes.dial(url, attempt, setting=_URL, untrusted=untrusted)


async def _given_ca(install: Install, one: Operator) -> str:
    """From where the operator reads it, which needs no Target and no look at a token."""
    file = one.flag("agent-apiserver-ca-file")
    if (source := one.source_of(file) if file else _POD_CA) is None:
        return await _issued_ca(install)
    resource, name, key = source
    if (body := await install.client.get(resource, (one.namespace, name))) is None and not file:
        return await _issued_ca(install)
    if resource is resources.SECRETS:
        content = secrets.decode(body or {}).get(key, b"")
    else:
        content = (body or {}).get("data", {}).get(key, "").encode()
    return pki.bundle_in(content)


async def _issued_ca(install: Install) -> str:
    for target in await install.targets:
        if credential := target.status.agent_credential:
            data = await install.secret((target.metadata.namespace, credential.secret_name))
            with contextlib.suppress(LookupError, ValueError):
                cluster = clientconfig.parse(data["kubeconfig"]).clusters[0].cluster
                return pki.bundle_in(cluster.certificate_authority_data)
    raise CannotCheckError("The CA for agents is in no ConfigMap or Secret, and no Target has been given it yet.")


async def tokens(install: Install) -> AsyncIterator[Finding]:
    held = [
        (target, credential)
        for target in await install.targets
        if (credential := target.status.agent_credential) and credential.lifetime
    ]
    if not held:
        raise CannotCheckError("No Target has a token yet, and only a token shows the cluster's cap.")
    now = times.now() + install.client.clock_offset()
    if expired := [target for target, credential in held if credential.expires_at <= now]:
        yield failed(
            f"The newest token has expired for {_named(expired)}.",
            "Get the operator running and off hold; it then mints another. `legation status` says what stops it.",
        )
    asked = times.duration_setting(
        "controller.agent.tokenTTL", (await install.operator()).flag("agent-token-ttl") or "8760h", "10m", "1193046h"
    )
    granted = [(target, times.parse_duration(credential.lifetime)) for target, credential in held]
    if capped := [target for target, lifetime in granted if lifetime < asked - timedelta(seconds=5)]:
        shortest = min(lifetime for _, lifetime in granted)
        yield warning(
            f"Tokens last as little as {times.format_duration(shortest)}, not {times.format_duration(asked)}, for "
            f"{_named(capped)}. An agent that is away for {times.format_duration(shortest / 5)} may miss a renewal.",
            "Raise the API server's --service-account-max-token-expiration, or lower controller.agent.tokenTTL to "
            "the cap. If you have just raised either, `legation rotate` the Targets.",
        )
    elif not expired:
        yield ok(f"The cluster grants the {times.format_duration(asked)} that is asked for.")


async def gateway(install: Install) -> AsyncIterator[Finding]:
    trust = await install.trust()
    access = trust.status.gateway if trust else None
    try:
        url = (await install.operator()).flag("gateway-url").rstrip("/")
    except (CannotCheckError, ApiError):
        if access is None:
            raise
        url = access.url
    if not url:
        yield ok("It is off. Hosts need gateway.url.")
        return
    if trust is None or (ready := trust.status.condition(conditions.READY)) is None:
        yield failed("The AgentTrust has no status.", "Get the operator running and off hold; it writes one.")
        return
    if not ready.holds:
        yield failed(f"The AgentTrust is not ready ({ready.reason}).", ready.message)
    if behind := trust.status.agents.behind + trust.status.agents.need_recreate:
        yield warning(f"Hosts that lack the present trust: {behind}.", "See which and why in `legation trust status`.")
    if access is None:
        raise CannotCheckError(f"The AgentTrust does not have the CA of {url} yet.")

    async def attempt() -> Finding:
        if (status := await probes.status_of("POST", url + spire_admin.path("bundle"), access.ca_bundle)) != 401:
            return failed(
                f"{url} answers HTTP {status}, where the gateway would ask for a token.",
                "Point gateway.url, and any Ingress or load balancer behind it, at the gateway's Service.",
            )
        return ok(f"{url} answers, and the CA that hosts are given verifies it.")

    untrusted = "Pass TLS through to the gateway, or name the certificate that is served in gateway.tls.existingSecret."
    yield await probes.dial(url, attempt, setting="gateway.url", untrusted=untrusted)


async def spire(install: Install) -> AsyncIterator[Finding]:
    one = await install.operator()
    if one.flag("spire-trust-domain"):
        async for finding in _spire_server(install, one):
            yield finding
    else:
        yield ok("It is off.")
    troubled: dict[str, list[Target]] = {}
    for target in await install.targets:
        found = target.status.condition(conditions.WORKLOADS_REGISTERED)
        if found and not found.holds and found.reason.startswith("Spire"):
            troubled.setdefault(found.message, []).append(target)
    for message, targets in troubled.items():
        yield failed(f"The operator cannot register the workloads of {_named(targets)}.", message)


async def _spire_server(install: Install, one: Operator) -> AsyncIterator[Finding]:
    release, bundle = one.flag("spire-release"), ""
    name = one.flag("spire-admin-secret") or (release and f"{release}-admin")
    if name and not one.flag("spire-workload-socket") and not one.flag("spire-address").startswith("unix://"):
        fix = (
            f"Put a current admin X.509-SVID and the trust bundle in Secret {name}."
            if one.flag("spire-admin-secret")
            else f"The server's pod renews it; see `kubectl -n {one.namespace} describe statefulset {release}`."
        )
        try:
            data = await install.secret((one.namespace, name))
        except ApiError as error:
            yield not_checked(f"The operator's admin identity cannot be read. {error}")
        else:
            bundle = pki.bundle_in(data.get("ca.crt", b""))
            if (pair := pki.pair_in(data, "tls")) is None or not bundle:
                yield failed(f"Secret {one.namespace}/{name} has no matching tls.crt and tls.key, or no ca.crt.", fix)
            else:
                yield validity("The operator's admin identity", pair.parsed, fix, now=times.now())
    server = one.flag("spire-server-address")

    async def attempt() -> Finding:
        await probes.greet_spire(*host_and_port("spire.serverAddress", server), bundle)
        return ok(f"{server} answers" + (", and the trust bundle verifies it." if bundle else "; it was not verified."))

    untrusted = "Pass TLS through to the SPIRE server, and check that spire.serverAddress is this trust domain's."
    yield await probes.dial(f"tls://{server}", attempt, setting="spire.serverAddress", untrusted=untrusted)


def _named(targets: Sequence[Target]) -> str:
    names = ", ".join("/".join(target.key) for target in targets[:_NAMED])
    return f"{names} and {len(targets) - _NAMED} more" if len(targets) > _NAMED else names
