"""The end of each run's output, kept so that a page that refreshes reads only what is new."""

import asyncio
from dataclasses import dataclass, field

from legation.api.run import AgentRun
from legation.client.run_output import OutputReader
from legation.kube.client import Client

TAIL = 200_000
KEPT = 16


@dataclass
class _Tail:
    transcript: OutputReader
    text: str = ""
    reading: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Two tabs may show one run."""


class Outputs:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._tails: dict[str, _Tail] = {}
        """By the run's UID, with the one that was shown last at the end."""

    async def end_of(self, run: AgentRun) -> str:
        tail = self._tails.pop(run.metadata.uid, None) or _Tail(OutputReader(self._client, run))
        self._tails[run.metadata.uid] = tail
        if len(self._tails) > KEPT:
            del self._tails[next(iter(self._tails))]
        async with tail.reading:
            async for text in tail.transcript.more(run):
                tail.text = (tail.text + text)[-TAIL:]
        return tail.text
