"""A Target's identity: minting, rotating, retiring and revoking its tokens."""

import asyncio
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from prometheus_client import REGISTRY

from legation.api import conditions
from legation.api.base import Key
from legation.api.release import Release
from legation.api.target import Target
from legation.credentials import plan
from legation.credentials.children import ROTATION
from legation.credentials.identity import Identities, owners_of
from legation.credentials.live_tokens import LiveTokens
from legation.credentials.metrics import TokenMetrics
from legation.credentials.overdue import OverdueHeartbeats
from legation.credentials.reconciler import TargetReconciler
from legation.credentials.settings import HubAccess
from legation.credentials.tokens import Tokens
from legation.hub.context import Hub
from legation.hub.feature import Feature
from legation.hub.reports import ReportSummary, is_connected
from legation.hub.target_tokens import TargetTokens
from legation.hub.watches import on_change
from legation.kube.controller import Controller, Hooks, Service, Watch
from legation.kube.lease import Handover

_CA_POLL_SECONDS = 1


def setup(hub: Hub, access: HubAccess | None) -> Feature[TargetTokens]:
    """`access` is None while agent credentials are switched off."""
    cache, results, identities = hub.cache, hub.results, Identities(hub)
    tokens = Tokens(hub, identities, access) if access else None
    results.hub_digest.set(access.digest if access else None)
    REGISTRY.register(TokenMetrics(cache.targets))

    def is_urgent(key: Key) -> bool:
        target = cache.targets.get(key)
        return target is not None and identities.must_be_revoked(target)

    def is_due_to_rotate(key: Key) -> bool:
        """A fleet's rotations begin only as fast as they finish, so that a new Target does not wait behind them."""
        target, newest = cache.targets.get(key), plan.newest_minted(identities.secrets_of(key))
        if target is None or newest is None or newest.claims is None or newest.expired(hub.now()):
            return False
        request = target.rotation_request
        is_asked = request is not None and newest.annotations.get(ROTATION) != plan.request_digest(request)
        return is_asked or plan.renew_at(newest.claims) <= hub.now()

    def on_elected(handover: Handover) -> None:
        results.credentials.clear()
        identities.token_cache_delay.take_over(handover)
        if access and access.refresh(at_once=True):  # a replica that stood by must not hand out the CA it started with
            results.hub_digest.set(access.digest)

    overdue, reports = OverdueHeartbeats(hub), Watch(cache.reports, partial(_unless_heartbeat, hub))
    heartbeats = Controller(
        name="overdue-heartbeats",
        watches=[reports],
        all_keys=cache.reports.keys,
        reconcile=overdue.reconcile,
        runs_on_hold=True,
    )
    controller = Controller(
        name="credentials",
        watches=[
            Watch(cache.targets, hub.status.unless_own_write),
            reports,
            Watch(overdue.since),
            *(on_change(informer, owners_of) for informer in identities.informers),
            *([Watch(tokens.rejected)] if tokens else []),
            Watch(results.hub_digest, lambda *_: cache.targets.keys()),
            Watch(results.gateway, lambda *_: [report.key for report in cache.reports if report.signing_key]),
            Watch(results.deliveries),
            Watch(cache.releases, partial(_awaiting_deadline, hub)),
            Watch(results.withdrawals),
            Watch(results.workloads_registered),
            Watch(results.changes_ready),
        ],
        all_keys=lambda: {*cache.targets.keys(), *identities.owners()},
        reconcile=TargetReconciler(hub, identities, tokens).reconcile,
        on_failure=hub.status.show_refusals(cache.targets),
        workers=6,  # more would only queue in the API server, ahead of revocations and of people's writes
        group_workers=4,
        is_urgent=is_urgent,
        can_wait=is_due_to_rotate,
        runs_on_hold=True,
    )
    tasks: list[Callable[[], Coroutine[Any, Any, None]]] = (
        [tokens.probe, partial(_follow_ca, hub, access)] if tokens and access else []
    )
    return Feature(
        provides=LiveTokens(identities, hub.now),
        controllers=[controller, heartbeats],
        services=[Service(task, runs_on_hold=True) for task in tasks],
        hooks=Hooks(
            on_synced=lambda: identities.token_cache_delay.start_watching(hub.now()),
            on_elected=on_elected,
            handover_note=lambda: identities.token_cache_delay.note(hub.now()),
        ),
    )


def _unless_heartbeat(hub: Hub, key: Key, old: ReportSummary | None, new: ReportSummary | None) -> list[Key]:
    """A plain heartbeat needs no reconcile. `OverdueHeartbeats` sees it when the last one would be overdue."""
    if old and new and old.heard_at and new.heard_at and new.heard_at >= old.heard_at:
        target = hub.cache.targets.get(key)
        connected = target.status.condition(conditions.AGENT_CONNECTED) if target else None
        in_time = is_connected(old, hub.now())
        if connected and connected.holds and in_time and old.content_hash == new.content_hash:
            return []
    return [key]


def _awaiting_deadline(hub: Hub, key: Key, old: Release | None, new: Release | None) -> list[Key]:
    """The Targets of a Release whose `progressDeadline` has changed, with those whose status is yet to name it."""
    before, after = (one and one.spec.rollout and one.spec.rollout.progress_deadline for one in (old, new))
    if before == after:
        return []

    def has_it(target: Target) -> bool:
        result = hub.results.deliveries.of(target)
        return bool(target.delivered(key) or (result and result.delivery and result.delivery.of(key)))

    return [target.key for target in hub.cache.targets if has_it(target)]


async def _follow_ca(hub: Hub, access: HubAccess) -> None:
    while True:
        await asyncio.sleep(_CA_POLL_SECONDS)
        if access.refresh():
            hub.results.hub_digest.set(access.digest)
