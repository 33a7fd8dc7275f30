"""Checks of what the operator logs in to: registries and clouds."""

import asyncio
from collections.abc import AsyncIterator

from legation import pki
from legation.api import conditions
from legation.api.base import Condition, Reconciled
from legation.api.hostclass import AgentHostClass
from legation.api.registry import Registry
from legation.doctor import probes
from legation.doctor.findings import Finding, failed, not_checked, ok, warning
from legation.doctor.install import Install
from legation.errors import Blocked
from legation.kube.client import ApiError
from legation.oci.access import Access, login_from_secret
from legation.oci.client import RegistryClient
from legation.reasons import Reason

_AT_ONCE = 16


def _current(subject: Reconciled, type: str) -> Condition | None:
    found = subject.status.condition(type)
    return found if found and found.observed_generation == subject.metadata.generation else None


async def registries(install: Install) -> AsyncIterator[Finding]:
    turn = asyncio.Semaphore(_AT_ONCE)

    async def check(registry: Registry) -> Finding:
        async with turn:
            return await _registry(install, registry)

    for finding in await asyncio.gather(*map(check, await install.every(Registry))) or [ok("There are none.")]:
        yield finding


async def _registry(install: Install, registry: Registry) -> Finding:
    """The operator's word counts first: it is the one that pushes, and its network is not ours."""
    name, host = f"Registry {'/'.join(registry.key)}", registry.spec.hostname
    if (ready := _current(registry, conditions.READY)) and not ready.holds:
        return failed(f"The operator cannot use {name} ({ready.reason}).", ready.message)
    elsewhere = "Make sure that the remote clusters can pull from it, or set spec.hostname to an address that they can."
    if probes.is_internal(f"//{host}"):
        return warning(f"{name}: {host} resolves only inside the cluster.", elsewhere)
    if registry.spec.hub_provider:
        if ready:
            return ok(f"{name} accepts the operator's cloud identity, which cannot be tried from here.")
        return not_checked(f"The operator has not tried {name} as it is now, and only it has the cloud identity.")
    try:
        async with RegistryClient(await _access(install, registry)) as client:
            await client.ping()
    except ApiError as error:
        if ready:
            return ok(f"{name} accepts the operator's login. It was not tried from here, for want of its Secret.")
        return not_checked(f"{name} has no status yet, and its Secret cannot be read. {error}")
    except ValueError as error:
        return failed(f"{name} is not usable: {error}.", "Correct the Registry, or the Secrets that it names.")
    except Blocked as error:
        if error.reason in (Reason.REGISTRY_UNREACHABLE, Reason.REGISTRY_UNTRUSTED):
            seen = "works for the operator, but not" if ready else "has no status yet, and does not work"
            return warning(f"{name} {seen} from here. {error}", elsewhere)
        return failed(f"{name} does not work ({error.reason}).", str(error))
    return ok(f"{name} answers at {host}" + (" and accepts its login." if registry.spec.solar_secret_ref else "."))


async def _access(install: Install, registry: Registry) -> Access:
    spec, namespace, login, ca = registry.spec, registry.metadata.namespace, None, None
    if ref := spec.solar_secret_ref:
        if not (data := await install.secret((namespace, ref.name))):
            raise ValueError(f"Secret {ref.name} is missing or empty")
        login = login_from_secret(data, spec.hostname)
    if ref := spec.ca_secret_ref:
        data = await install.secret((namespace, ref.name))
        if not (ca := pki.bundle_in(data.get("ca.crt", b""))):
            raise ValueError(f"Secret {ref.name} has no PEM certificate in ca.crt")
    return Access(spec.hostname, spec.plain_http, login, ca)


async def classes(install: Install) -> AsyncIterator[Finding]:
    """Only the operator has a class's cloud identity, so its conditions are all there is to go by."""
    for finding in [_class(subject) for subject in await install.every(AgentHostClass)] or [ok("There are none.")]:
        yield finding


def _class(subject: AgentHostClass) -> Finding:
    name = f"AgentHostClass {subject.metadata.name}"
    for type, trouble, fix in (
        (conditions.CREDENTIALS_VALID, "has no access to its cloud", "Correct its credentials, or their rights."),
        (conditions.SUBNET_READY, "cannot read a subnet", "Correct the subnet, or let the credentials read it."),
    ):
        if (found := _current(subject, type)) is None:
            return not_checked(f"The operator has not tried {name} as it is now.")
        if found.reason == Reason.CLOUD_BUSY:
            return warning(f"The cloud of {name} is busy. {found.message}", "Wait; the operator tries again.")
        if found.reason in (Reason.NO_EGRESS, Reason.SUBNET_SHARED):
            return failed(f"A launch in {name} would fail ({found.reason}).", found.message)
        if not found.holds:
            return failed(f"{name} {trouble} ({found.reason}). {found.message}", fix)
    for problem in subject.status.problems:
        return failed(f"A launch in {name} would fail ({problem.reason}).", problem.message)
    return ok(f"{name}: the cloud accepts its credentials, and its subnets can be read.")
