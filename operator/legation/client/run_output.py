"""Reads a run's output, a little more each time."""

from collections.abc import AsyncIterator

from legation.api import names
from legation.api.run import AgentRun
from legation.kube import resources
from legation.kube.client import Client
from legation.protocol.work import LOSS_KEY, loss_note


class OutputReader:
    def __init__(self, client: Client, run: AgentRun) -> None:
        self._client = client
        self._run = run
        self._page, self._read = 0, ""

    async def more(self, latest: AgentRun) -> AsyncIterator[str]:
        async for text in self._stored():
            yield text
        if self._read != LOSS_KEY and (loss := latest.output_loss):  # there was no page to hold the note
            self._read = LOSS_KEY
            yield loss_note(loss)

    async def _stored(self) -> AsyncIterator[str]:
        namespace, id = self._run.key[0], self._run.booked_as or self._run.id
        while True:
            # A page is complete once the next exists, so that is asked first.
            keys = ((namespace, names.log_page(id, self._page + ahead)) for ahead in (1, 0))
            following, current = [await self._client.get(resources.CONFIG_MAPS, key) for key in keys]
            for key, text in sorted((current or {}).get("data", {}).items()):
                if key > self._read:
                    self._read = key
                    yield text
            if following is None:
                return
            self._page += 1
