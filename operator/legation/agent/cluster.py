"""The cluster agent: reports on change and as a heartbeat, and outlasts any outage of the hub."""

import asyncio
import contextlib
import logging
import random
from datetime import timedelta
from functools import partial
from time import monotonic
from typing import Any

from prometheus_client import Counter, Gauge

from legation import __version__
from legation.agent import observe, readiness
from legation.agent.abilities.worker import Worker
from legation.agent.link import SPACING, Link
from legation.agent.pull_secret import PullSecretUpdater
from legation.api import times
from legation.api.report import ReleaseState, TargetReportSpec
from legation.backoff import Backoff
from legation.errors import Failure
from legation.kube import health, resources
from legation.kube.client import Client
from legation.kube.informer import Informer

log = logging.getLogger(__name__)

_REPORTS = Counter("legation_agent_reports_total", "Reports sent to the hub.", ["result"])
_LAST_REPORT = Gauge("legation_agent_last_report_timestamp_seconds", "When the hub last took a report.")
_TICK = 0.5  # changes within one tick share a report
_MAX_BACKOFF = 30.0
_STUCK_SECONDS = 300
_FIRST_LIST_SECONDS = 10


class ClusterAgent:
    def __init__(self, local: Client, link: Link, interval: timedelta, worker: Worker, *, workloads: bool) -> None:
        self._worker = worker
        self._must_report = False
        self._link = link
        self._interval = interval.total_seconds()
        self._releases = Informer(local, resources.HELM_RELEASES, observe.read_helm_release)
        self._nodes = Informer(local, resources.NODES, observe.read_node)
        self._pods = Informer(local, resources.PODS, observe.read_pod)
        self._installed = [
            Informer(local, kind, partial(readiness.read, kind), labelSelector=readiness.INSTALLED_BY_HELM)
            for kind in readiness.CHECKS
        ]
        self._pull_secret = PullSecretUpdater(local, link, self._releases, self._mark_changed)
        self._changed = True
        self._ticked_at = monotonic()
        self._releases.listen(self._note_change)
        self._nodes.listen(self._note_change)
        self._not_awaited: list[Informer[Any]] = [*self._installed, *([self._pods] if workloads else [])]
        for store in self._not_awaited:
            store.listen(self._note_change)
        for result in ("success", "failure"):
            _REPORTS.labels(result)

    async def run(self, listen: str, port: int) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(health.serve(listen, port, live=self._stuck, ready=self._unready))
                tasks.create_task(self._releases.run(empty_on=404))  # Flux is not installed
                tasks.create_task(self._nodes.run())
                tasks.create_task(self._pull_secret.run())
                for store in self._not_awaited:
                    # Without the right to list workloads, Flux's verdict stands, or no rotation could finish.
                    tasks.create_task(store.run(empty_on=403 if store in self._installed else None))
                    tasks.create_task(self._report_after(store.synced))
                await self._releases.synced.wait()
                await self._nodes.synced.wait()
                with contextlib.suppress(TimeoutError):  # so that a restart does not show every Release as not ready
                    async with asyncio.timeout(_FIRST_LIST_SECONDS):
                        await asyncio.gather(*(store.synced.wait() for store in self._installed))
                tasks.create_task(self._worker.run(self._report_again))
                await self._keep_reporting()
        finally:
            await self._link.close()

    async def _keep_reporting(self) -> None:
        report, due, earliest = None, 0.0, 0.0
        backoff = Backoff(1, min(self._interval, _MAX_BACKOFF))
        while True:
            self._ticked_at = monotonic()
            if await self._link.refresh():
                due, self._changed = 0.0, True
                backoff.reset()
                self._pull_secret.wake()
            if self._must_report and not backoff.is_active:
                due, self._must_report = 0.0, False
            if self._changed:
                self._changed = False
                if (fresh := self._observe(report)) != report:
                    report, due = fresh, due if backoff.is_active else 0.0
                    states = report.releases or ()
                    log.info("%d of %d releases are ready", sum(state.ready for state in states), len(states))
            if report and self._link.connection and monotonic() >= max(due, earliest):
                try:
                    await self._link.connection.send(report)
                except Failure as error:
                    log.warning("The report failed: %s", error)
                    _REPORTS.labels("failure").inc()
                    due = monotonic() + backoff.next()
                else:
                    log.log(logging.INFO if backoff.is_active else logging.DEBUG, "The hub took the report")
                    _REPORTS.labels("success").inc()
                    _LAST_REPORT.set_to_current_time()
                    earliest, due = monotonic() + SPACING, monotonic() + self._interval * random.uniform(0.9, 1)
                    backoff.reset()
            await asyncio.sleep(_TICK)

    async def _report_after(self, listed: asyncio.Event) -> None:
        """Reports do not wait for every list: one may have to prove a new token."""
        await listed.wait()
        self._changed = True

    def _observe(self, last: TargetReportSpec | None) -> TargetReportSpec:
        accounts = (account for account, _ in self._pods)
        workloads, omitted = observe.workloads(accounts) if self._pods.synced.is_set() else (None, 0)
        now = times.now() + (self._link.connection.client.clock_offset() if self._link.connection else timedelta())
        return TargetReportSpec(
            workloads=workloads,
            workloads_omitted=omitted or None,
            heartbeat_seconds=round(self._interval),
            agent_version=__version__,
            releases=observe.with_failures(self._release_states(), (last and last.releases) or (), now),
            pull_secret=self._pull_secret.state,
            delivery_key_fingerprints=observe.key_fingerprints(self._releases),
            capacity=observe.capacity(self._nodes),
            abilities=self._worker.abilities,
        )

    def _release_states(self) -> tuple[ReleaseState, ...]:
        if unlisted := [store.resource.plural for store in self._installed if not store.synced.is_set()]:
            lack = f"The agent has not been able to list {', '.join(unlisted)}; see its log."
            return observe.release_states(self._releases, lambda release: lack)
        failing = [pod for _, pod in self._pods if pod]
        unready = readiness.by_release((entry for store in self._installed for entry in store), failing)
        return observe.release_states(self._releases, unready.get)

    def _report_again(self) -> None:
        self._must_report = True

    def _mark_changed(self) -> None:
        self._changed = True

    def _note_change(self, _: object, old: object, new: object) -> None:
        self._changed |= old != new

    def _stuck(self) -> str | None:
        return "the report loop has stopped" if monotonic() - self._ticked_at > _STUCK_SECONDS else None

    def _unready(self) -> str | None:
        """The hub has no part in this: its outage must not fail the Helm upgrade that brings a new token."""
        synced = self._releases.synced.is_set() and self._nodes.synced.is_set()
        return self._stuck() or (None if synced else "this cluster's HelmReleases and nodes are not listed yet")
