"""The audit reconciler and the trail with a backlog, through the real client, against a scripted API server."""

import asyncio
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from aiohttp import web

from legation.api import keys
from legation.api.audit import AuditRecord
from legation.api.target import Target
from legation.audit.reconciler import AuditReconciler
from legation.audit.trail import Trail, key_of
from tests.rig.scripted import client_of, until


class Rig:
    def __init__(self):
        self.now, self.targets = datetime(2030, 1, 1, tzinfo=UTC), {}
        self.users, self.reads, self.hanging = [], [], None

    async def answer(self, request):
        if request.method == "POST" and self.hanging is not None:
            self.hanging += 1
            await asyncio.Future()
        elif request.method == "POST":
            self.users.append((await request.json())["message"].partition(":")[0])
        elif "/n/events" in request.path:
            self.reads.append(request.path)
        return web.json_response({"metadata": {}, "items": []})

    def create(self, name, audit_id=""):
        metadata = {"namespace": "n", "name": name, "uid": name, "resourceVersion": "7"}
        metadata["annotations"] = {keys.AUDIT_ID: audit_id}
        self.targets["n", name] = Target.model_validate({"metadata": metadata, "spec": {}})
        return key_of("Target", "n", name)


def creation(rig, name):
    place = {"kind": "Target", "namespace": "n", "name": name, "uid": name}
    return AuditRecord(id=f"{name}-create", time=rig.now, user="ann", action="create", **place)


@pytest.fixture
async def audited():
    async with client_of((rig := Rig()).answer) as client:
        trail, hub = Trail(client, "own", None), SimpleNamespace(client=client, namespace="own", now=lambda: rig.now)
        reconciler = AuditReconciler(hub, {"Target": rig.targets}, trail)
        ledger = asyncio.create_task(reconciler.keep_ledger())
        await until(lambda: reconciler.is_loaded.value)
        yield rig, trail, reconciler
        ledger.cancel()


async def test_a_record_that_waits_for_its_event_is_not_made_again_as_by_nobody_known(audited):
    rig, trail, reconciler = audited
    key, woken = rig.create("edge", "id"), []
    trail.listen(lambda *change: woken.extend(reconciler.on_record(*change)))
    trail.record(creation(rig, "edge"))
    for _ in range(2):
        await reconciler.reconcile(key)
        rig.now += timedelta(minutes=10)
    assert (rig.users, rig.reads) == ([], [])

    posting = asyncio.create_task(trail.run())
    await until(lambda: woken == [key])
    posting.cancel()
    assert await reconciler.reconcile(key) is None
    assert (rig.users, rig.reads) == (["ann"], [])


async def test_one_list_of_events_serves_a_whole_backlog_of_acts_that_no_replica_was_asked_about(audited):
    rig, _, reconciler = audited
    for number in range(20):
        await reconciler.reconcile(rig.create(f"t{number}"))
        rig.now += timedelta(seconds=5)
    assert (rig.users, len(rig.reads)) == (["unknown"] * 20, 1)


async def test_an_act_that_another_replica_was_asked_about_is_looked_for_in_a_later_list(audited):
    rig, _, reconciler = audited
    await reconciler.reconcile(rig.create("unasked"))
    rig.now = await reconciler.reconcile(key := rig.create("asked", "id")) + timedelta(minutes=1)
    await reconciler.reconcile(key)
    assert (rig.users, len(rig.reads)) == (["unknown"] * 2, 2)


async def test_several_events_are_posted_at_once_and_those_under_way_are_not_lost_at_the_exit(audited):
    rig, trail, _ = audited
    rig.hanging, posting = 0, asyncio.create_task(trail.run())
    for number in range(20):
        trail.record(creation(rig, f"t{number}"))
    await until(lambda: rig.hanging > 1)
    posting.cancel()
    await asyncio.sleep(0.1)
    rig.hanging = None
    await trail.flush()
    assert rig.users == ["ann"] * 20
