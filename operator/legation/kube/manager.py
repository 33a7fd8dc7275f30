"""Runs the informers, the election and every controller, and derives the probes from them."""

import asyncio
import gc
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial
from time import monotonic
from typing import Any

from legation.errors import Failure
from legation.kube.controller import Controller, Hooks, Service, Watch
from legation.kube.informer import Informer
from legation.kube.lease import Election, Handover
from legation.kube.queue import WorkQueue
from legation.kube.resources import Key

_SILENT_WATCH_SECONDS = 120
_STUCK_RECONCILE_SECONDS = 900


class Manager:
    def __init__(
        self,
        election: Election,
        informers: Sequence[Informer[Any]],
        controllers: Sequence[Controller],
        services: Sequence[Service],
        hooks: Sequence[Hooks],
        *,
        hold: bool,
        clock: Callable[[], datetime],
        is_webhook_busy: Callable[[], bool] = lambda: False,
    ) -> None:
        self._election = election
        self._informers = informers
        self._hooks = hooks
        self._is_webhook_busy = is_webhook_busy
        self._queues = [_queue_for(controller, clock, self._should_slow_down) for controller in controllers]
        queues = (
            Service(queue.run, controller.leader_only, controller.runs_on_hold)
            for controller, queue in zip(controllers, self._queues, strict=True)
        )
        self._services = [service for service in (*queues, *services) if service.runs_on_hold or not hold]
        self._started = False

    async def run(self) -> None:
        """Run until cancelled. Nothing starts before every informer has its first list."""
        try:
            async with asyncio.TaskGroup() as tasks:
                for informer in self._informers:
                    tasks.create_task(informer.run())
                for informer in self._informers:
                    await informer.synced.wait()
                for on_synced in filter(None, (hooks.on_synced for hooks in self._hooks)):
                    on_synced()
                gc.freeze()  # what exists now lives for good, so the collector need not walk it again and again
                self._start(tasks, leader_only=False)
                tasks.create_task(self._election.run(self._lead, self._handover_note))
                self._started = True
        finally:
            for on_exit in filter(None, (hooks.on_exit for hooks in self._hooks)):
                await on_exit()

    def why_not_alive(self) -> str | None:
        """A restart cannot fix the API server, and the kubelet's back-off would outlast its outage."""
        if self._election.answered_for > _SILENT_WATCH_SECONDS and (silent := self._silent_watch()):
            return silent
        for queue in self._queues:
            if queue.longest_reconcile() > _STUCK_RECONCILE_SECONDS:
                return f"a reconcile of the controller {queue.name} has run for {_STUCK_RECONCILE_SECONDS} s"
        return None

    def why_unready(self) -> str | None:
        waiting = filter(None, (service.why_unready() for service in self._services))
        starting = next(waiting, None) if self._started else "the caches are not filled yet"
        return self._silent_watch() or self.why_not_alive() or starting

    def _should_slow_down(self) -> bool:
        """Backlogs leave the API server to people's writes and to revocations."""
        return self._is_webhook_busy() or any(queue.has_urgent_work() for queue in self._queues)

    async def _lead(self, handover: Handover) -> None:
        # From here on our own writes keep the caches right, but they may lack some of the last leader's.
        await asyncio.gather(*(informer.catch_up() for informer in self._informers))
        for on_elected in filter(None, (hooks.on_elected for hooks in self._hooks)):
            on_elected(handover)
        try:
            async with asyncio.TaskGroup() as tasks:
                self._start(tasks, leader_only=True)
        finally:
            for on_step_down in filter(None, (hooks.on_step_down for hooks in self._hooks)):
                await on_step_down()

    def _start(self, tasks: asyncio.TaskGroup, *, leader_only: bool) -> None:
        for service in self._services:
            if service.leader_only == leader_only:
                tasks.create_task(service.run())

    def _handover_note(self) -> str | None:
        return next((hooks.handover_note() for hooks in self._hooks if hooks.handover_note), None)

    def _silent_watch(self) -> str | None:
        for informer in self._informers:
            if monotonic() - informer.confirmed_at > _SILENT_WATCH_SECONDS:
                return f"the watch on {informer.resource.plural} has not worked for {_SILENT_WATCH_SECONDS} s"
        return None


def _queue_for(
    controller: Controller, clock: Callable[[], datetime], should_slow_down: Callable[[], bool]
) -> WorkQueue:
    async def reconcile(key: Key) -> datetime | None:
        try:
            return await controller.reconcile(key)
        except Failure as error:
            if controller.on_failure:
                await controller.on_failure(key, error)
            raise

    queue = WorkQueue(
        controller.name,
        reconcile,
        controller.all_keys,
        workers=controller.workers,
        group_workers=controller.group_workers,
        group_of=controller.group_of,
        is_urgent=controller.is_urgent,
        can_wait=controller.can_wait,
        max_backoff=controller.max_backoff,
        clock=clock,
        should_slow_down=should_slow_down,
    )
    for watch in controller.watches:
        watch.source.listen(partial(_enqueue, queue, watch))
    return queue


def _enqueue(queue: WorkQueue, watch: Watch[Any], key: Key, old: object, new: object) -> None:
    for mapped in watch.to_keys(key, old, new) if queue.is_running else ():
        if watch.delay:
            queue.add_after(mapped, watch.delay)
        else:
            queue.add(mapped)
