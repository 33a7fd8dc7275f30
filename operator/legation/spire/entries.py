"""Our entries on the server. Their IDs name the installation and the owner, so nobody else's is ever touched."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable

from legation.api import names, spiffe
from legation.hub.installation import Installation
from legation.spire.domain import TrustDomain
from legation.spire.server import Entry

_PREFIX = "legation."
Likeness = tuple[str, str, tuple[str, ...]]
"""What the server compares to tell that it has an entry already."""


def is_legations(entry: Entry) -> bool:
    return entry.id.startswith(_PREFIX)


class Entries:
    def __init__(self, domain: TrustDomain, installation: Installation) -> None:
        self._domain = domain
        self._installation = installation
        self._ours: defaultdict[str, dict[Likeness, Entry]] = defaultdict(dict)
        self._others: set[Likeness] = set()
        self._current = False
        self._lock = asyncio.Lock()

    def doubt(self) -> None:
        """List the server's entries again before they are next relied on."""
        self._current = False

    async def owners(self) -> list[str]:
        async with self._lock:
            await self._load()
            return [owner for owner, held in self._ours.items() if held]

    async def of(self, owner: str) -> list[Entry]:
        async with self._lock:
            await self._load()
            return list(self._ours.get(owner, {}).values())

    async def keep(self, owner: str, entries: Iterable[Entry]) -> None:
        """Make these the owner's only entries. Those that must go, go first."""
        async with self._lock:
            await self._load()
            try:
                await self._change(owner, {_likeness(entry): entry for entry in entries})
            except BaseException:
                self.doubt()
                raise

    async def _change(self, owner: str, wanted: dict[Likeness, Entry]) -> None:
        server, held, prefix = self._domain.server, self._ours.pop(owner, {}), f"{self._prefix}{owner}."
        await server.delete([entry.id for like, entry in held.items() if like not in wanted])
        kept = {like: entry._replace(id=held[like].id) for like, entry in wanted.items() if like in held}
        await server.update([entry for like, entry in kept.items() if entry != held[like]])
        new = [
            entry._replace(id=prefix + names.digest(entry.path, entry.parent, *entry.selectors, length=24))
            for like, entry in wanted.items()
            if like not in held and like not in self._others
        ]
        for entry, made in zip(new, await server.create(new), strict=True):
            if made:
                kept[_likeness(entry)] = entry
            else:
                self._others.add(_likeness(entry))
        if kept:
            self._ours[owner] = kept

    async def _load(self) -> None:
        if self._current:
            return
        prefix = self._prefix
        self._ours.clear()
        self._others.clear()
        async for entry in self._domain.server.entries():
            if entry.id.startswith(prefix):
                self._ours[entry.id.removeprefix(prefix).partition(".")[0]][_likeness(entry)] = entry
            elif spiffe.is_managed(entry.path):
                self._others.add(_likeness(entry))
        self._current = True

    @property
    def _prefix(self) -> str:
        return f"{_PREFIX}{self._installation.id}."


def _likeness(entry: Entry) -> Likeness:
    return entry.path, entry.parent, entry.selectors
