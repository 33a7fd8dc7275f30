"""The audit reconciler and the trail, through the real client, against an API server that is slow to take Events."""

import asyncio
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

from aiohttp import web

from legation.api import keys
from legation.api.audit import AuditRecord
from legation.api.target import Target
from legation.audit.reconciler import AuditReconciler
from legation.audit.trail import Trail, key_of
from tests.rig.scripted import client_of, until

START = datetime(2030, 1, 1, tzinfo=UTC)


async def test_a_record_that_waits_for_its_event_is_not_made_again_as_by_nobody_known():
    events, reads, now, targets = [], [], [START], {}

    async def answer(request):
        if request.method == "POST":
            events.append(await request.json())
        elif "events" in request.path:
            reads.append(request.path)
        return web.json_response({"metadata": {}, "items": []})

    async with client_of(answer) as client:
        trail = Trail(client, "own", None)
        hub = SimpleNamespace(client=client, namespace="own", now=lambda: now[0])
        reconciler, key = AuditReconciler(hub, {"Target": targets}, trail), key_of("Target", "n", "edge")
        woken = []
        trail.listen(lambda *change: woken.extend(reconciler.on_record(*change)))
        ledger = asyncio.create_task(reconciler.keep_ledger())
        await until(lambda: reconciler.is_loaded.value)

        metadata = {"namespace": "n", "name": "edge", "uid": "u", "resourceVersion": "7"}
        targets["n", "edge"] = Target.model_validate(
            {"metadata": metadata | {"annotations": {keys.AUDIT_ID: "id"}}, "spec": {}}
        )
        place = {"kind": "Target", "namespace": "n", "name": "edge", "uid": "u"}
        trail.record(AuditRecord(id="id-create", time=START, user="ann", action="create", **place))
        for now[0] in (START, START + timedelta(minutes=10)):
            await reconciler.reconcile(key)
        assert (events, reads) == ([], [])

        posting = asyncio.create_task(trail.run())
        await until(lambda: woken == [key])
        assert await reconciler.reconcile(key) is None
        assert ([event["message"].partition(":")[0] for event in events], reads) == (["ann"], [])
        for task in (ledger, posting):
            task.cancel()
