"""Our entries on the server. Their IDs name the installation and the owner, so nobody else's is ever touched."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable

from legation.api import names, spiffe
from legation.hub.installation import Installation
from legation.spire.domain import TrustDomain
from legation.spire.server import Entry

_PREFIX = "legation."
EntryKey = tuple[str, str, tuple[str, ...]]
"""What the server compares to tell that it has an entry already."""


def is_legations(entry: Entry) -> bool:
    return entry.id.startswith(_PREFIX)


class Entries:
    def __init__(self, domain: TrustDomain, installation: Installation) -> None:
        self._domain = domain
        self._installation = installation
        self._ours: defaultdict[str, dict[EntryKey, Entry]] = defaultdict(dict)
        self._others: set[EntryKey] = set()
        self._current = False
        self._lock = asyncio.Lock()

    def invalidate(self) -> None:
        """List the server's entries again before they are next relied on."""
        self._current = False

    async def owners(self) -> list[str]:
        async with self._lock:
            await self._load()
            return [owner for owner, present in self._ours.items() if present]

    async def of(self, owner: str) -> list[Entry]:
        async with self._lock:
            await self._load()
            return list(self._ours.get(owner, {}).values())

    async def replace(self, owner: str, entries: Iterable[Entry]) -> None:
        """Make these the owner's only entries. Those that must go, go first."""
        async with self._lock:
            await self._load()
            try:
                await self._change(owner, {_key_of(entry): entry for entry in entries})
            except BaseException:
                self.invalidate()
                raise

    async def delete_at_once(self, owner: str, which: Callable[[Entry], bool] = lambda _: True) -> None:
        """For a revocation: delete the known entries without waiting for anybody's turn. Call `replace` afterwards."""
        try:
            await self._domain.server.delete([entry.id for entry in self._ours.get(owner, {}).values() if which(entry)])
        except BaseException:
            self.invalidate()
            raise

    async def _change(self, owner: str, wanted: dict[EntryKey, Entry]) -> None:
        server, present, prefix = self._domain.server, self._ours.pop(owner, {}), f"{self._prefix}{owner}."
        await server.delete([entry.id for key, entry in present.items() if key not in wanted])
        kept = {key: entry._replace(id=present[key].id) for key, entry in wanted.items() if key in present}
        await server.update([entry for key, entry in kept.items() if entry != present[key]])
        new = [
            entry._replace(id=prefix + names.digest(entry.path, entry.parent, *entry.selectors, length=24))
            for key, entry in wanted.items()
            if key not in present and key not in self._others
        ]
        for entry, made in zip(new, await server.create(new), strict=True):
            if made:
                kept[_key_of(entry)] = entry
            else:
                self._others.add(_key_of(entry))
        if kept:
            self._ours[owner] = kept

    async def _load(self) -> None:
        if self._current:
            return
        prefix, ours, others = self._prefix, defaultdict[str, dict[EntryKey, Entry]](dict), set()
        async for entry in self._domain.server.entries():
            if entry.id.startswith(prefix):
                ours[entry.id.removeprefix(prefix).partition(".")[0]][_key_of(entry)] = entry
            elif spiffe.is_managed(entry.path):
                others.add(_key_of(entry))
        self._ours, self._others = ours, others
        self._current = True

    @property
    def _prefix(self) -> str:
        return f"{_PREFIX}{self._installation.id}."


def _key_of(entry: Entry) -> EntryKey:
    return entry.path, entry.parent, entry.selectors
