"""A revocation's entries go while every worker, and the lock on the entries, is taken by other Targets."""

import asyncio
import contextlib
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

from legation.api import keys, times
from legation.hub.context import Hub
from legation.spire.entries import Entries
from legation.spire.registrar import Registrar, owner_of
from legation.spire.server import Entry


async def test_a_revoked_target_is_urgent_and_its_entries_wait_for_nobody():
    hub, key = Hub(None, "solar", "system", times.now), ("n", "edge")
    entry = Entry("/tenant/n/a", "/cluster/n/edge", ("k8s:ns:a",), id=f"legation.i.{owner_of(key)}.1")

    async def listed():
        yield entry

    server = SimpleNamespace(entries=listed, delete=AsyncMock(), update=AsyncMock(), create=lambda _: asyncio.Future())
    domain = Mock(server=server)
    entries = Entries(domain, SimpleNamespace(id="i"))
    registrar = Registrar(hub, domain, entries, Mock())
    for version, annotations in enumerate(({}, {keys.CREDENTIAL: keys.REVOKED}), 1):
        metadata = {"namespace": "n", "name": "edge", "uid": "u", "resourceVersion": str(version)}
        spec = {"spire": {"kubeconfigSecretRef": {"name": "a"}}}
        hub.cache.targets.update({"metadata": metadata | {"annotations": annotations}, "spec": spec})
        assert registrar.is_urgent(key) == bool(annotations)

    other = asyncio.create_task(entries.replace("target-other", [entry._replace(path="/tenant/n/b")]))
    await asyncio.sleep(0.01)
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(registrar.reconcile_target(key), 0.1)
    server.delete.assert_any_call([entry.id])
    assert not other.done()
    other.cancel()
