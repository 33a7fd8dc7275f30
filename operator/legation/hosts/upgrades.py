"""Upgrades a running agent to its host's AgentRelease: in batches, after its runs, and not past a failure."""

import asyncio
import re
import secrets
from dataclasses import dataclass
from datetime import datetime, timedelta

from legation.api import conditions, keys, names
from legation.api.base import Condition
from legation.api.conditions import UPGRADED
from legation.api.host import AgentHost, AgentRelease
from legation.errors import Blocked, Failure
from legation.hub.heartbeats import Heartbeat
from legation.hub.host_records import Installed, HostRecord, HostRecords, Upgrading
from legation.hub.context import Hub
from legation.hosts.images import ImageSet, images_for, installed
from legation.hosts.signatures import Signatures
from legation.hosts.status import Observation
from legation.protocol.upgrades import Upgrade

_FETCHING = timedelta(minutes=45)  # for the updater to verify and pull, before its own timeout begins


@dataclass(frozen=True)
class UpgradeSettings:
    batch_size: int
    timeout: timedelta


def precedence(version: str) -> tuple[object, ...] | None:
    """As semantic versions are ordered."""
    if not (match := re.fullmatch(r"(\d+)\.(\d+)\.(\d+)(?:-(.+))?", version, re.ASCII)):
        return None
    suffix = [(0, int(part), "") if part.isdigit() else (1, 0, part) for part in (match[4] or "").split(".")]
    return *map(int, match.group(1, 2, 3)), match[4] is None, suffix


class Upgrades:
    def __init__(
        self, hub: Hub, records: HostRecords, signatures: Signatures, images: ImageSet, settings: UpgradeSettings
    ) -> None:
        self._hub = hub
        self._records = records
        self._signatures = signatures
        self._images = images
        self._settings = settings
        self._admitting = asyncio.Lock()
        self._in = records.informer.index(lambda stored: stored.value.host[0] if stored.value.upgrade else None)

    def deadline(self, record: HostRecord) -> datetime | None:
        up = record.upgrade
        return up.since + _FETCHING + self._settings.timeout if up and up.phase == "Swapping" else None

    async def advance(self, observed: Observation) -> Condition | None:
        """Takes one step. A change to the record calls for another pass by itself."""
        host, record, heartbeat, up = observed.host, observed.record, observed.heartbeat, observed.record.upgrade
        done = (
            up and heartbeat and up.order.id and (heartbeat.report.upgrade.id, heartbeat.report.upgrade.state) == (up.order.id, "Done")
        )
        if up is not None and (up.phase == "Swapping" or done):  # even if we had given up on it
            return await self._await_outcome(observed, up)
        ref = host.spec.agent_release_ref
        release = self._hub.cache.agent_releases.get(("", ref.name)) if ref else None
        if up is not None and (release is None or up.attempt != _attempt(host, release)):
            up = (await self._set(record, None)).upgrade
        if release is None or heartbeat is None or observed.phase != "Online":
            if up is not None and up.phase == "Draining":  # it must not hold its place in the batch
                await self._set(record, None)
            return _failure(up) if up and up.phase == "Failed" else None
        if _runs(record, heartbeat, release):
            await self._set(record, None)
            return conditions.true(UPGRADED, "UpToDate", f"It runs AgentRelease {release.metadata.name}.")
        if up is not None and up.phase == "Failed":
            return _failure(up)
        try:
            _check(observed, heartbeat, release)
            up = await self._admit(observed, release)
            if heartbeat.report.running == 0:
                await self._order(observed, up)
        except Blocked as error:
            await self._set(record, None)
            return conditions.false(UPGRADED, error.reason, str(error))
        return conditions.false(UPGRADED, "Upgrading", "It takes no new runs, and is upgraded when it has none.")

    async def _admit(self, observed: Observation, release: AgentRelease) -> Upgrading:
        """A namespace is a rollout of its own, so one tenant's failure holds up no other."""
        wanted = installed(release)
        async with self._admitting:
            records = (stored.value for stored in self._in[observed.host.key[0]])
            others = {r.host[1]: r.upgrade for r in records if r.upgrade and r.host != observed.host.key}
            if failed := [name for name, up in others.items() if (up.phase, up.release) == ("Failed", wanted)]:
                raise Blocked("UpgradeHalted", f"The upgrade failed on AgentHost {failed[0]}; mend or undo that first.")
            if observed.record.upgrade is not None:
                return observed.record.upgrade
            if sum(up.phase != "Failed" for up in others.values()) >= self._settings.batch_size:
                raise Blocked("Queued", "It waits for its turn; hosts.upgrades.batchSize are upgraded at a time.")
            up = Upgrading(attempt=_attempt(observed.host, release), release=wanted, phase="Draining", since=observed.now)
            await self._set(observed.record, up)
            return up

    async def _order(self, observed: Observation, up: Upgrading) -> None:
        images = images_for(self._hub, observed.host, self._images)
        named = self._hub.cache.agent_releases[("", up.release.name)].spec.images
        try:
            agent = await self._signatures.resolved(images.agent)
            for image in filter(None, (agent, named.runner)):
                await self._signatures.refuse_attested(image, images.signer_of(image))
        except Blocked as error:
            if error.reason not in ("ImageNotFound", "ImageUnverified"):
                raise Failure(str(error)) from None  # it passes, and no host has been touched
            await self._set(observed.record, up.but(phase="Failed", error=str(error)))
            return
        timeout = int(self._settings.timeout.total_seconds())
        order = Upgrade(
            id=secrets.token_hex(8),
            agent=agent,
            runner=named.runner or "",
            timeout=timeout,
            not_after=observed.now + _FETCHING,
        )
        await self._set(observed.record, up.but(phase="Swapping", since=observed.now, order=order))

    async def _await_outcome(self, observed: Observation, up: Upgrading) -> Condition:
        outcome = observed.heartbeat.report.upgrade if observed.heartbeat else None
        state = outcome.state if outcome and outcome.id == up.order.id else "Working"
        if state == "Done":
            await self._records.update(observed.record.agent_id, lambda r: r.but(release=up.release, upgrade=None))
            self._hub.status.event(observed.host, "Upgraded", f"It now runs AgentRelease {up.release.name}.")
        elif outcome and state == "Failed":
            await self._set(
                observed.record, up.but(phase="Failed", error=f"{outcome.error.rstrip('.')}. The earlier agent runs on")
            )
        elif observed.now >= (self.deadline(observed.record) or observed.now):
            await self._set(
                observed.record, up.but(phase="Failed", error="Its updater gave no answer; look at the machine")
            )
        return conditions.false(UPGRADED, "Upgrading", "Its updater verifies the new images, and swaps the agent.")

    async def _set(self, record: HostRecord, upgrade: Upgrading | None) -> HostRecord:
        return await self._records.update(record.agent_id, lambda r: r.but(upgrade=upgrade))


def _attempt(host: AgentHost, release: AgentRelease) -> str:
    return names.digest(installed(release).mark, host.metadata.annotations.get(keys.UPGRADE, ""))


def _runs(record: HostRecord, heartbeat: Heartbeat, release: AgentRelease) -> bool:
    """Of an agent that somebody else started, only its version is known."""
    known: Installed | None = record.release
    return known.mark == installed(release).mark if known else heartbeat.report.version == release.spec.version


def _check(observed: Observation, heartbeat: Heartbeat, release: AgentRelease) -> None:
    name, agent = release.metadata.name, observed.record.agent
    if agent is None or not agent.attested or not heartbeat.report.upgradable:
        message = (
            "It cannot be upgraded in place, which needs SPIRE and a signer at its start. "
            f"Stop and start it, or enrol it again, for AgentRelease {name}."
        )
        raise Blocked("NeedsRecreate", message)
    present = (observed.record.release and observed.record.release.version) or heartbeat.report.version
    old, new = precedence(present), precedence(release.spec.version)
    if old and new and new < old and observed.host.metadata.annotations.get(keys.ALLOW_DOWNGRADE) != name:
        message = f"It runs {present}, which is newer. To go back, annotate it with {keys.ALLOW_DOWNGRADE}={name}."
        raise Blocked("DowngradeRefused", message)


def _failure(up: Upgrading) -> Condition:
    again = f"Any new value of the annotation {keys.UPGRADE} tries again."
    return conditions.false(
        UPGRADED, "UpgradeFailed", f"AgentRelease {up.release.name}: {up.error.rstrip('.')}. {again}"
    )
