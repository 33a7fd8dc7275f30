from datetime import UTC, datetime

import pytest
from aiohttp import web

from legation.api import conditions, keys
from legation.api.target import Target
from legation.hub.resources import resource_of
from legation.hub.status import StatusWriter
from legation.kube.events import Recorder
from legation.kube.store import Store
from legation.reasons import Reason
from tests.rig.scripted import client_of

KEY = "n", "edge"


def target(version, status=None, **metadata):
    place = {"namespace": "n", "name": "edge", "uid": "u", "generation": 1, "resourceVersion": str(version)}
    return {"metadata": place | metadata, "spec": {}, "status": status or {}}


def now():
    return datetime(2030, 1, 1, tzinfo=UTC)


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (lambda status: target(2, status), []),
        (lambda status: target(3, status, annotations={keys.CREDENTIAL: keys.REVOKED}), [KEY]),
        (lambda status: target(3, status | {"conditions": []}), [KEY]),
    ],
    ids=["only that", "an edit came first", "another status"],
)
async def test_a_write_of_the_status_queues_its_object_only_if_it_brings_news(stored, expected):
    async def answer(request):
        return web.json_response(stored((await request.json())[1]["value"]))

    async with client_of(answer) as client:
        store, queued = Store(client, resource_of(Target), Target.model_validate), []
        writer, subject = StatusWriter(Recorder(client, now), now), store.update(target(1))
        store.listen(lambda *change: queued.extend(writer.unless_own_write(*change)))
        assert await writer.write(store, subject, [conditions.true(conditions.READY, Reason.RECONCILED, "It is.")])
        assert queued == expected
        store.update(target(4))
        assert queued == [*expected, KEY]
