"""The objects that say which hosts have a VM. The chart's policies refuse to delete one while it names any.

The ConfigMap `<release>-machines` is the operator's own, and Helm deletes it as a hook. `<release>-uninstall` is the
chart's, and is the first thing that Argo CD deletes. The operator's namespace, with the records, has an annotation.

Watches: those three objects, and hosts' records as their VMs come and go. Writes: the list of hosts in each object.
"""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Any

from legation.api import keys
from legation.api.base import Json, Key
from legation.hub.context import Hub
from legation.hub.host_records import StoredHost
from legation.kube.controller import Watch
from legation.kube.resources import CONFIG_MAPS, NAMESPACES

_MACHINES = f"{keys.GROUP}/machines"
_NAMED = 5
_SPACING = timedelta(seconds=30)
_BY_HELM = "meta.helm.sh/release-name"
_BY_OTHERS = {"argocd.argoproj.io/tracking-id", "kubectl.kubernetes.io/last-applied-configuration"}


def summary(hosts: Iterable[Key]) -> str:
    """For the refusal's message. Empty if there is none."""
    found = sorted(hosts)
    named = ", ".join("/".join(key) for key in found[:_NAMED])
    return f"{named} and {len(found) - _NAMED} more" if len(found) > _NAMED else named


def write_at(stored: str, wanted: str, written_at: datetime | None, now: datetime) -> datetime | None:
    """Whether there is any VM is written at once. Which ones can wait, so that a wave of launches costs few writes."""
    if stored == wanted:
        return None
    return max(written_at + _SPACING, now) if stored and wanted and written_at else now


def is_helms(body: Json) -> bool:
    """Whether Helm manages it, whose `--no-hooks` must meet no refusal. Its mark stays when Argo CD takes over."""
    annotations = body["metadata"].get("annotations") or {}
    return _BY_HELM in annotations and not _BY_OTHERS & annotations.keys()


class UninstallGuard:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._records = hub.host_records
        self._own, charts = (hub.namespace, f"{hub.release}-machines"), (hub.namespace, f"{hub.release}-uninstall")
        self._stores = {key: hub.cache.watch_one(CONFIG_MAPS, key) for key in (self._own, charts)}
        self._namespace: Key = "", hub.namespace
        self._stores[self._namespace] = hub.cache.watch_one(NAMESPACES, self._namespace)
        self._written_at: dict[Key, datetime] = {}

    def watches(self) -> list[Watch[Any]]:
        return [*map(Watch, self._stores.values()), Watch(self._records.informer, self._for_host_record)]

    def all_keys(self) -> list[Key]:
        return list(self._stores)

    async def reconcile(self, key: Key) -> datetime | None:
        store, now = self._stores[key], self._hub.now()
        body, hosts = store.get(key), summary(record.host for record in self._records.all() if record.machine)
        if key == self._namespace:
            stored = (body or {}).get("metadata", {}).get("annotations", {}).get(_MACHINES, "")
        else:
            stored = (body or {}).get("data", {}).get("hosts", "")
            hosts = "" if key != self._own and (body is None or is_helms(body)) else hosts
        if (due := write_at(stored, hosts, self._written_at.get(key), now)) != now:
            return due
        if key == self._namespace:
            patch = {"metadata": {"annotations": {_MACHINES: hosts or None}}}
            store.update(await store.client.patch(NAMESPACES, key, patch))
        elif key == self._own:
            metadata = {"namespace": key[0], "name": key[1], "labels": keys.labels("machines")}
            store.update(await store.client.apply(CONFIG_MAPS, {"metadata": metadata, "data": {"hosts": hosts}}))
        else:
            store.update(await store.client.patch(CONFIG_MAPS, key, {"data": {"hosts": hosts}}))
        self._written_at[key] = now
        return None

    def _for_host_record(self, _: Key, old: StoredHost | None, new: StoredHost | None) -> list[Key]:
        return self.all_keys() if bool(old and old.value.machine) != bool(new and new.value.machine) else []
