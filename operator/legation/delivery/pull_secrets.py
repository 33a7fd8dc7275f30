"""Reads the login that a Registry delivers to its clusters, and works out which of them do not use it yet."""

import asyncio
from collections import defaultdict
from time import monotonic

from legation.api import conditions, names
from legation.api.base import Condition, Key
from legation.api.registry import MAX_PENDING, PendingTarget, PullSecretStatus, Registry
from legation.api.target import Target
from legation.delivery.pull_trial import PullLogin
from legation.errors import Blocked, Stalled, Waiting
from legation.hub.context import Hub
from legation.hub.published import Published
from legation.hub.reports import ReportSummary
from legation.kube import resources, secrets
from legation.oci.access import login_from_secret
from legation.protocol import pull_login
from legation.reasons import Reason

_REREAD_SECONDS = 5
_LOGIN_LIMIT = 16 * 1024


class PullSecrets:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self.login_ids = Published[str]()
        """By Registry, the ID of the login that was last read, if that could be used."""
        self._read: dict[Key, tuple[tuple[str, int], float, PullLogin | Blocked]] = {}
        self._locks: defaultdict[Key, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def login_for(self, registry: Registry) -> PullLogin | None:
        """None also for a Secret that cannot be used, which must hold up no token."""
        found = await self._login(registry, _REREAD_SECONDS)
        return found if isinstance(found, PullLogin) else None

    async def progress(self, registry: Registry) -> tuple[Condition | None, PullSecretStatus | None]:
        kind, login = conditions.PULL_SECRET_DELIVERED, await self._login(registry, 0)
        if login is None:
            return None, None
        if isinstance(login, Blocked):
            return conditions.false(kind, login.reason, str(login)), None
        users = self._hub.cache.targets_by_registry[registry.key]
        targets = [target for target in users if self._hub.grants.may_refer(target, Registry, registry.key)]
        pending = [
            PendingTarget(target="/".join(target.key), message=obstacle)
            for target in targets
            if (obstacle := _obstacle(target, self._hub.cache.reports.get(target.key), login))
        ]
        status = PullSecretStatus(id=login.id, pending_count=len(pending), pending=tuple(pending[:MAX_PENDING]))
        if not pending:
            message = "Every Target pulls with this login, so the one before it may be disabled."
            return conditions.true(kind, Reason.DELIVERED, message), status
        named = ", ".join(entry.target for entry in pending[:5]) + (" and others" if len(pending) > 5 else "")
        message = (
            f"Keep the old login valid: {len(pending)} of {len(targets)} Targets have not pulled with the new one "
            f"({named}). status.pullSecret.pending says why."
        )
        return conditions.false(kind, Reason.AWAITING_AGENT, message), status

    async def _login(self, registry: Registry, max_age: float) -> PullLogin | Blocked | None:
        key, spec = registry.key, (registry.metadata.uid, registry.metadata.generation)
        if (ref := registry.spec.target_pull_secret_ref) is None:
            self._read.pop(key, None)
            return None
        async with self._locks[key]:
            known = self._read.get(key)
            if known and known[0] == spec and monotonic() - known[1] < max_age:
                return known[2]
            found = await self._fetch((key[0], ref.name), registry.spec.hostname)
            self._read[key] = spec, monotonic(), found
            self.login_ids.publish(key, found.id if isinstance(found, PullLogin) else None)
            return found

    async def _fetch(self, key: Key, host: str) -> PullLogin | Blocked:
        label = "/".join(key)
        if (secret := await self._hub.client.get(resources.SECRETS, key)) is None:
            return Waiting(
                Reason.SECRET_NOT_FOUND, f"Secret {label} does not exist; create it or correct the Registry."
            )
        try:
            login = login_from_secret(secrets.decode(secret), host)
        except ValueError as error:
            return Stalled(Reason.SECRET_INVALID, f"Secret {label} is no registry login: {error}.")
        if not login.password or len(f"{login.username}{login.password}".encode()) > _LOGIN_LIMIT:
            return Stalled(
                Reason.SECRET_INVALID, f"Secret {label} needs a user name and a password, of 16 KiB at most."
            )
        config = pull_login.docker_config(host, login.username, login.password)
        # The ID is published. With the UID in it, only those who can read the Secret could test a guess against it.
        return PullLogin(names.digest(secret["metadata"]["uid"], config.decode()), config)


def _obstacle(target: Target, report: ReportSummary | None, login: PullLogin) -> str | None:
    state = report.pull_secret if report else None
    if state is not None and state.id == login.id:
        return None if state.in_use else state.message or "Flux is trying the new login."
    if target.revoked:
        return "The Target is revoked, so it is not given the new login."
    return (
        "Its agent has not reported on the new login. It must be current, connected, and installed by an annotated "
        "Release, on a cluster with the present output of `legation target join`."
    )
