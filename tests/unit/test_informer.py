"""The cache, through the real client, against a scripted API server: these orders cannot be had from a real one."""

import asyncio
import contextlib
import json

import pytest
from aiohttp import web

from legation.kube import client as client_module
from legation.kube import handler_informer
from legation.kube import informer as informer_module
from legation.kube.handler_informer import HandlerInformer
from legation.kube.informer import Informer
from legation.kube.resources import CONFIG_MAPS
from tests.rig.scripted import client_of, until

KEY = ("n", "a")


def thing(version, name="a", uid="u1", **more):
    return {
        "metadata": {"namespace": "n", "name": name, "uid": uid, "resourceVersion": str(version)},
        "v": version,
        **more,
    }


class Server:
    def __init__(self):
        self.items, self.version = [thing(5)], 5
        self.events, self.watches, self.missed = asyncio.Queue(), [], []
        self.silent, self.lists, self.whole_lists, self.drops = False, 0, 0, 0

    async def answer(self, request):
        if request.method == "DELETE":
            return web.json_response({"kind": "Status"})
        if self.drops:
            self.drops -= 1
            request.transport.abort()
        if "watch" not in request.query:
            self.lists += 1
            self.whole_lists += "PartialObjectMetadata" not in request.headers["Accept"]
            return web.json_response({"metadata": {"resourceVersion": str(self.version)}, "items": self.items})
        self.watches.append(request.query["resourceVersion"])
        stream = web.StreamResponse()
        await stream.prepare(request)
        if request.query["timeoutSeconds"] == "1" and not self.silent:
            await stream.write(b"".join(json.dumps(event).encode() + b"\n" for event in self.missed))
            return stream
        while True:
            await stream.write(json.dumps(await self.events.get()).encode() + b"\n")


@contextlib.asynccontextmanager
async def scripted(kind):
    async with client_of((server := Server()).answer) as client:
        store = kind(client, CONFIG_MAPS, lambda body: int(body["v"]))
        task = asyncio.create_task(store.run())
        await store.synced.wait()

        yield server, store
        task.cancel()


@pytest.fixture
async def rig():
    async with scripted(Informer) as (server, store):

        async def send(*events):
            marker = f"marker{server.events.qsize()}{len(store.keys())}"
            last = int(events[-1][1]["metadata"]["resourceVersion"])
            for kind, body in (*events, ("ADDED", thing(last, marker, marker))):
                server.events.put_nowait({"type": kind, "object": body})
            await until(lambda: store.get(("n", marker)))

        yield server, store, send


@pytest.fixture
async def handled(monkeypatch):
    """An informer whose events come from a handler, which here is the test."""
    monkeypatch.setattr(informer_module, "_JUST_LISTED_SECONDS", 0)
    monkeypatch.setattr(handler_informer, "_GRACE_SECONDS", 0.05)
    async with scripted(HandlerInformer) as pair:
        yield pair


async def test_an_older_event_does_not_undo_our_write(rig):
    _, store, send = rig
    store.update(thing(9))
    await send(("MODIFIED", thing(7)))
    assert store[KEY] == 9


async def test_an_older_event_does_not_bring_back_what_we_deleted(rig):
    _, store, send = rig
    await store.delete(KEY, "u1")
    await send(("MODIFIED", thing(7)))
    assert store.get(KEY) is None


async def test_a_late_reply_does_not_bring_back_what_the_watch_saw_go(rig):
    _, store, send = rig
    await send(("DELETED", thing(8)))
    store.update(thing(7))
    assert store.get(KEY) is None


async def test_the_deletion_of_an_object_leaves_one_that_was_recreated_with_its_name(rig):
    _, store, send = rig
    store.update(thing(9, uid="u2"))
    await send(("DELETED", thing(8)))
    assert store[KEY] == 9


async def test_an_unreadable_object_holds_up_no_other(rig):
    _, store, send = rig
    await send(("ADDED", {**thing(6, "bad", "u3"), "v": "x"}), ("MODIFIED", thing(7)))
    assert (store.get(("n", "bad")), store[KEY]) == (None, 7)


@pytest.mark.parametrize(
    ("items", "expected"), [([], None), ([thing(2)], 2)], ids=["deleted in the gap", "etcd restored"]
)
async def test_after_410_the_list_is_the_truth(rig, items, expected):
    server, store, _ = rig
    changes = []
    store.listen(lambda *change: changes.append(change))
    server.items, server.version = items, 3
    server.events.put_nowait({"type": "ERROR", "object": {"code": 410}})
    await until(lambda: changes)
    assert changes == [(KEY, 5, expected)]


async def test_catching_up_brings_what_a_stalled_watch_has_missed(rig, monkeypatch):
    server, store, send = rig
    monkeypatch.setattr(informer_module, "_JUST_LISTED_SECONDS", 0)
    await until(lambda: server.watches)
    server.missed = [{"type": "MODIFIED", "object": thing(7)}]
    await store.catch_up()
    assert store[KEY] == 7
    await until(lambda: server.watches == ["5", "5", "7"])
    await send(("MODIFIED", thing(8)))
    assert store[KEY] == 8


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(client_module, "WATCH_GRACE", 0.1 - informer_module.WATCH_SECONDS)


async def test_a_silent_watch_is_replaced_and_does_not_count_as_alive(impatient, rig):
    server, store, _ = rig
    server.silent, confirmed_at = True, store.confirmed_at
    await until(lambda: len(server.watches) > 1)
    assert (set(server.watches), store.confirmed_at) == ({"5"}, confirmed_at)


async def test_an_event_may_be_as_large_as_json_makes_an_object(rig):
    _, store, send = rig
    await send(("MODIFIED", thing(7, data="\x01" * (1536 << 10))))
    assert store[KEY] == 7


async def test_a_listener_that_fails_stops_neither_the_watch_nor_the_next_listener(rig, caplog):
    _, store, send = rig
    heard = []
    store.listen(lambda *_: 1 / 0)
    store.listen(lambda key, old, new: heard.append((key, new)))
    await send(("MODIFIED", thing(7)))
    assert (KEY, 7) in heard and "ZeroDivisionError" in caplog.text


async def test_a_handlers_events_may_come_in_any_order_across_objects(handled):
    _, store = handled
    store.handle("ADDED", thing(9, uid="u2"))
    store.handle("MODIFIED", thing(7))
    store.handle("DELETED", thing(8))
    assert store[KEY] == 9
    store.handle("DELETED", thing(11, uid="u2"))
    store.update(thing(10, uid="u2"))
    store.handle("MODIFIED", thing(4, "listed-as-gone", "u3"))
    assert store.keys() == []


async def test_a_deletion_counts_even_if_a_later_list_has_come_first(handled):
    _, store = handled
    store.handle("DELETED", thing(5))
    assert store.keys() == []


@pytest.mark.parametrize("rest", [[], [thing(7)]], ids=["deleted", "changed"])
async def test_what_kopfs_list_leaves_out_is_made_up_at_once(handled, rest):
    server, store = handled
    server.items, server.version, announced = [thing(8, "b", "u2"), *rest], 8, []
    store.listen_to_events(lambda body, _: announced.append(body))
    store.handle(None, server.items[0])
    await until(lambda: sorted(store) == [*(one["v"] for one in rest), 8])
    assert all(one in announced for one in rest)
    await asyncio.sleep(0.1)
    assert not store.stalled.is_set()


async def test_the_list_that_follows_kopfs_is_repeated_if_it_gets_no_answer(handled):
    server, store = handled
    server.items, server.drops, announced = [thing(5), thing(6, "b", "u2")], 4, []
    store.update(server.items[1])
    store.listen_to_events(lambda body, _: announced.append(body))
    store.handle(None, server.items[0])
    await until(lambda: server.items[1] in announced)


@pytest.mark.parametrize(
    ("items", "version", "expected"),
    [([thing(7)], 7, 7), ([], 7, None), ([thing(2)], 3, 2)],
    ids=["changed", "deleted", "etcd restored"],
)
async def test_a_new_leader_catches_up_by_a_list_and_notices_that_the_watch_is_stalled(
    handled, items, version, expected
):
    server, store = handled
    await store.catch_up()
    await asyncio.sleep(0.1)
    assert not store.stalled.is_set()
    server.items, server.version = items, version
    await store.catch_up()
    assert store.get(KEY) == expected
    await until(store.stalled.is_set)


async def test_a_silent_watch_is_compared_with_a_list(monkeypatch):
    monkeypatch.setattr(informer_module, "WATCH_SECONDS", 0.05)
    async with scripted(HandlerInformer) as (server, store):
        server.items, server.version = [thing(7)], 7
        await until(lambda: store[KEY] == 7)


async def test_many_objects_are_listed_again_only_once_a_short_watch_shows_a_change(monkeypatch):
    monkeypatch.setattr(informer_module, "WATCH_SECONDS", 0.05)
    monkeypatch.setattr(informer_module, "MANY_OBJECTS", 0)
    async with scripted(HandlerInformer) as (server, store):
        await until(lambda: len(server.watches) > 2)
        assert (server.lists, set(server.watches)) == (2, {"5"})
        server.items, server.version, server.missed = [thing(7)], 7, [{"type": "MODIFIED", "object": thing(7)}]
        await until(lambda: store[KEY] == 7)


@pytest.fixture
def verifying(monkeypatch):
    monkeypatch.setattr(informer_module, "_VERIFY_SECONDS", (0.01, 0.02))
    monkeypatch.setattr(informer_module, "_BETWEEN_PAGES", 0)
    monkeypatch.setattr(informer_module, "WATCH_SECONDS", 1)  # which the scripted server ends at once


@pytest.mark.parametrize(
    ("items", "expected"),
    [([thing(7)], [7]), ([], []), ([thing(5), thing(6, "b", "u2")], [5, 6]), ([thing(2)], [2])],
    ids=["changed", "deleted", "added", "etcd restored"],
)
async def test_many_objects_are_listed_again_only_if_the_watch_has_missed_something(
    verifying, monkeypatch, items, expected
):
    monkeypatch.setattr(informer_module, "MANY_OBJECTS", 0)
    async with scripted(Informer) as (server, store):
        await until(lambda: server.lists > 3)
        assert server.whole_lists == 1
        server.items, server.version = items, 9
        await until(lambda: list(store) == expected)


async def test_few_objects_are_listed_again_now_and_then(verifying):
    async with scripted(Informer) as (server, store):
        server.items, server.version = [thing(7)], 7
        await until(lambda: store[KEY] == 7)
        assert server.lists == server.whole_lists
