"""The hub's address and CA: following the file, and who is behind."""

from datetime import timedelta
from itertools import count

import pytest

from legation import pki
from legation.api import keys, times
from legation.credentials.settings import HubAccess
from legation.hub.context import Hub
from legation.trust.clusters import Clusters

OLD, NEW = (pki.new_authority(name, now=times.now(), lifetime=timedelta(days=1)) for name in ("old", "new"))
BOTH = OLD.certificate + NEW.certificate


@pytest.fixture
def file(tmp_path):
    (tmp_path / "ca.crt").write_bytes(OLD.certificate)
    return tmp_path / "ca.crt"


@pytest.fixture
def settings(file):
    return HubAccess.load("https://hub.example.com/", file, "1h")


def test_a_changed_file_counts_once_it_has_settled_and_keys_stay_behind(settings, file):
    file.write_bytes(NEW.certificate)
    assert not settings.refresh()
    file.write_bytes(BOTH + NEW.key)
    assert [settings.refresh() for _ in range(3)] == [False, True, False]
    assert settings.ca == BOTH


@pytest.mark.parametrize(
    "kept",
    [None, 0, 100, *(pytest.param(len(NEW.certificate) + more, id=f"{more} of the second") for more in (3, 20, 100))],
)
def test_a_missing_empty_or_cut_file_keeps_the_last_good_ca_and_is_logged_once(settings, file, kept, caplog):
    file.unlink()
    if kept is not None:
        file.write_bytes((NEW.certificate + OLD.certificate)[:kept])
    assert not any(settings.refresh(at_once=True) for _ in range(3))
    assert (settings.ca, len(caplog.records)) == (OLD.certificate, 1)
    file.write_bytes(NEW.certificate)
    assert settings.refresh(at_once=True)


async def test_who_is_behind(settings, file):
    hub, calls, versions = Hub(None, "solar", "system", times.now), [], count(1)
    targets, reports, clusters = hub.cache.targets, hub.cache.reports, Clusters(hub)
    hub.results.hub_digest.set(settings.digest)
    for watch in clusters.watches(("", "default"), 0):
        watch.source.listen(lambda *change, watch=watch: calls.extend(watch.to_keys(*change)))

    def put(store, name, annotations=(), **spec):
        """Whether a reconcile was asked for."""
        calls.clear()
        metadata = {"namespace": "n", "name": name, "uid": name, "resourceVersion": str(next(versions))}
        store.update({"metadata": metadata | {"annotations": dict(annotations)}, "spec": spec})
        return bool(calls)

    async def standing():
        return {name: current async for (_, name), current in clusters.up_to_date()}

    heard = {"lastReportTime": "2020-01-01T00:00:00Z"}
    assert not any(put(store, name) for name in ("silent", "old", "new") for store in (targets, reports))
    assert put(reports, "old", **heard)
    assert put(reports, "new", **heard, hubDigest=settings.digest)
    assert not put(reports, "new", lastReportTime="2020-01-01T00:01:00Z", hubDigest=settings.digest)
    assert await standing() == {"old": False, "new": True}
    assert put(targets, "old", {keys.CREDENTIAL: "revoked"})
    assert await standing() == {"new": True}
    assert HubAccess.load("https://other.example.com", file, "1h").digest != settings.digest
    file.write_bytes(BOTH)
    settings.refresh(at_once=True)
    hub.results.hub_digest.set(settings.digest)
    assert await standing() == {"new": False}
    hub.results.hub_digest.set(None)
    assert await standing() == {}
