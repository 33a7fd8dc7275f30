"""The Kopf handlers, for the kinds that change most and for the admission webhook.

An event handler puts the object into its informer. That updates the cache and queues every controller that watches
the kind. A Target's controller is declared in `credentials/feature.py`, and `credentials/reconciler.py` writes its
status.

There are no timers, indexes, change handlers or peering. They are slower, and they write on users' objects.
"""

import asyncio
import logging
from collections.abc import Callable
from typing import Any

import kopf

from legation.admission.webhook import Webhook
from legation.api.keys import GROUP, VERSION
from legation.backoff import Backoff
from legation.hub.cache import Cache
from legation.kube import informer, kopf_runtime
from legation.kube.client import WATCH_GRACE

log = logging.getLogger(__name__)


def event_handlers(cache: Cache) -> kopf.OperatorRegistry:
    registry = kopf.OperatorRegistry()

    @kopf.on.event(GROUP, VERSION, "targets", registry=registry)
    async def on_target(event: Any, **_: Any) -> None:
        cache.targets.handle(event["type"], event["object"])

    @kopf.on.event(GROUP, VERSION, "targetreports", registry=registry)
    async def on_target_report(event: Any, **_: Any) -> None:
        cache.reports.handle(event["type"], event["object"])

    @kopf.on.event(GROUP, VERSION, "releases", registry=registry)
    async def on_release(event: Any, **_: Any) -> None:
        cache.releases.handle(event["type"], event["object"])

    @kopf.on.event(GROUP, VERSION, "agenthosts", registry=registry)
    async def on_agent_host(event: Any, **_: Any) -> None:
        cache.hosts.handle(event["type"], event["object"])

    return registry


def admission_handlers(webhook: Webhook) -> kopf.OperatorRegistry:
    """A handler's ID is its path in the chart's webhook configurations."""
    registry = kopf.OperatorRegistry()
    for plural, validate in webhook.validators():
        kopf.on.validate(GROUP, VERSION, plural, id=plural, registry=registry)(validate)
    for plural, mutate in webhook.mutators():
        kopf.on.mutate(GROUP, VERSION, plural, id="stamp", registry=registry)(mutate)
    return registry


async def serve_admission(cache: Cache, webhook: Webhook, on_signal: Callable[[], object]) -> None:
    """The webhook has a Kopf operator of its own, so that replacing a watch never interrupts it."""
    settings = kopf_runtime.new_settings()
    settings.admission.server = webhook.serve
    await kopf_runtime.run(admission_handlers(webhook), settings, cache.client, on_signal)
    raise RuntimeError("Kopf has stopped serving the webhook")


async def watch(cache: Cache, on_signal: Callable[[], object]) -> None:
    """Run the event handlers for ever, and start Kopf's watches anew if one ends or is found stalled."""
    settings, backoff = kopf_runtime.new_settings(), Backoff(0.2, 5)
    settings.watching.server_timeout = informer.WATCH_SECONDS
    settings.watching.client_timeout = informer.WATCH_SECONDS + WATCH_GRACE
    settings.watching.chunk_size = 1  # enough for the informer to learn that Kopf has listed
    settings.queueing.idle_timeout = 0.1  # until then Kopf keeps a task for each object
    informers = (cache.targets, cache.reports, cache.releases, cache.hosts)
    while True:
        for one in informers:
            one.stalled.clear()
        running = asyncio.create_task(kopf_runtime.run(event_handlers(cache), settings, cache.client, on_signal))
        tasks = [running, *(asyncio.create_task(one.stalled.wait()) for one in informers)]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            outcome, *_ = await asyncio.gather(*tasks, return_exceptions=True)
        if stalled := [one.resource.plural for one in informers if one.stalled.is_set()]:
            log.warning("The watch on %s has stalled, and is replaced", " and ".join(stalled))
            backoff.reset()
        else:
            log.warning("Kopf's watches have ended (%s), and are started again", type(outcome).__name__)
            await asyncio.sleep(backoff.next())
