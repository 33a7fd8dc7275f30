"""Upgrades a running agent to its host's AgentRelease: in batches, after its runs, and not past a failure."""

import asyncio
import secrets
from dataclasses import replace
from datetime import datetime, timedelta

from semver import Version

from legation.api import conditions, keys, names
from legation.api.base import Condition
from legation.api.conditions import UPGRADED
from legation.api.host import AgentHost, AgentRelease
from legation.errors import Blocked, Failure, Stalled, Waiting
from legation.hosts.images import ImageSet, images_for, installed
from legation.hosts.settings import UpgradeSettings
from legation.hosts.signatures import ImageError, Signatures
from legation.hosts.status import Observation
from legation.hub.context import Hub
from legation.hub.heartbeats import Heartbeat
from legation.hub.host_records import HostRecord, HostRecords, Installed, Upgrading
from legation.protocol.upgrades import Upgrade
from legation.reasons import Reason

_FETCHING = timedelta(minutes=45)  # for the updater to verify and pull, before its own timeout begins


def is_downgrade(present: str, wanted: str) -> bool:
    return Version.is_valid(present) and Version.is_valid(wanted) and Version.parse(wanted) < Version.parse(present)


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
        """Takes one step. A change to the record queues the host again."""
        host, record, heartbeat, up = observed.host, observed.record, observed.heartbeat, observed.record.upgrade
        done = (
            up
            and heartbeat
            and up.order.id
            and (heartbeat.report.upgrade.id, heartbeat.report.upgrade.state) == (up.order.id, "Done")
        )
        if up is not None and (up.phase == "Swapping" or done):  # even if we had given up on it
            return await self._await_outcome(observed, up)
        ref = host.spec.agent_release_ref
        release = self._hub.cache.agent_releases.get(("", ref.name)) if ref else None
        if up is not None and (release is None or up.attempt != _attempt(host, release)):
            observed, up = replace(observed, record=await self._set(record, None)), None
        if release is None or heartbeat is None or not observed.takes_orders:
            if up is not None and up.phase == "Draining":  # it must not hold its place in the batch
                await self._set(record, None)
            return _failure(up) if up and up.phase == "Failed" else None
        if _runs(record, heartbeat, release):
            await self._set(record, None)
            return conditions.true(UPGRADED, Reason.UP_TO_DATE, f"It runs AgentRelease {release.metadata.name}.")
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
        return conditions.false(UPGRADED, Reason.UPGRADING, "It takes no new runs, and is upgraded when it has none.")

    async def _admit(self, observed: Observation, release: AgentRelease) -> Upgrading:
        """A namespace is a rollout of its own, so one tenant's failure holds up no other."""
        wanted = installed(release)
        async with self._admitting:
            records = (stored.value for stored in self._in[observed.host.key[0]])
            others = {r.host[1]: r.upgrade for r in records if r.upgrade and r.host != observed.host.key}
            if failed := [name for name, up in others.items() if (up.phase, up.release) == ("Failed", wanted)]:
                raise Waiting(
                    Reason.UPGRADE_HALTED, f"The upgrade failed on AgentHost {failed[0]}; fix or undo that first."
                )
            if observed.record.upgrade is not None:
                return observed.record.upgrade
            if sum(up.phase != "Failed" for up in others.values()) >= self._settings.batch_size:
                raise Waiting(Reason.QUEUED, "It waits for its turn; hosts.upgrades.batchSize are upgraded at a time.")
            up = Upgrading(
                attempt=_attempt(observed.host, release), release=wanted, phase="Draining", since=observed.now
            )
            await self._set(observed.record, up)
            return up

    async def _order(self, observed: Observation, up: Upgrading) -> None:
        images = images_for(self._hub, observed.host, self._images)
        named = self._hub.cache.agent_releases[("", up.release.name)].spec.images
        try:
            agent = await self._signatures.resolved(images.agent)
            for image in filter(None, (agent, named.runner)):
                await self._signatures.refuse_attested(image, images.signer_of(image))
        except ImageError as error:
            await self._set(observed.record, up.but(phase="Failed", error=str(error)))
            return
        except Blocked as error:
            raise Failure(str(error)) from None  # it is retried, and the host keeps its place in the batch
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
        return conditions.false(UPGRADED, Reason.UPGRADING, "Its updater verifies the new images, and swaps the agent.")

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
        raise Stalled(Reason.NEEDS_RECREATE, message)
    present = (observed.record.release and observed.record.release.version) or heartbeat.report.version
    allowed = observed.host.metadata.annotations.get(keys.ALLOW_DOWNGRADE) == name
    if is_downgrade(present, release.spec.version) and not allowed:
        message = f"It runs {present}, which is newer. To go back, annotate it with {keys.ALLOW_DOWNGRADE}={name}."
        raise Stalled(Reason.DOWNGRADE_REFUSED, message)


def _failure(up: Upgrading) -> Condition:
    again = f"Any new value of the annotation {keys.UPGRADE} tries again."
    return conditions.false(
        UPGRADED, Reason.UPGRADE_FAILED, f"AgentRelease {up.release.name}: {up.error.rstrip('.')}. {again}"
    )
