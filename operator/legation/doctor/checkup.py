"""Runs every check, side by side. One that cannot finish says so, and stops no other."""

import asyncio
from collections.abc import AsyncIterator, Callable

from legation.doctor import accounts, agents, hub
from legation.doctor.findings import CannotCheckError, Finding, failed, not_checked
from legation.doctor.install import Install
from legation.errors import Failure
from legation.kube.client import ApiError, AuthenticationError

Check = Callable[[Install], AsyncIterator[Finding]]

CHECKS: dict[str, Check] = {
    "operator": hub.operator,
    "webhook": hub.webhook,
    "certificates": hub.certificates,
    "hub-address": agents.address,
    "tokens": agents.tokens,
    "registries": accounts.registries,
    "gateway": agents.gateway,
    "classes": accounts.classes,
    "spire": agents.spire,
}


async def examine(install: Install) -> list[tuple[str, Finding]]:
    """Raises if the hub does not know the user or does not answer, since nothing could then be checked."""
    try:
        await install.client.request("GET", "/version")
    except AuthenticationError:
        raise
    except ApiError as error:
        if error.status != 403:
            raise Failure(f"{error}; check --kubeconfig and --context") from None
    found = await asyncio.gather(*(_findings(check, install) for check in CHECKS.values()))
    return [(name, finding) for name, findings in zip(CHECKS, found, strict=True) for finding in findings]


async def _findings(check: Check, install: Install) -> list[Finding]:
    findings = []
    try:
        async for finding in check(install):
            findings.append(finding)
    except CannotCheckError as error:
        findings.append(not_checked(str(error)))
    except ApiError as error:
        fix = "Try again; if it stays so, see the API server's log."
        findings.append(not_checked(str(error)) if error.status == 403 else failed(str(error), fix))
    except Failure as error:
        findings.append(failed(f"{error}.", "Correct that chart value, and upgrade the release."))
    return findings
