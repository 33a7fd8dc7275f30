"""The console reads of a run's output only what is new."""

import asyncio

from legation.api import names
from legation.api.run import AgentRun
from legation.console.outputs import KEPT, TAIL, Outputs


class Pages:
    """A client that has only these ConfigMaps."""

    def __init__(self, run, *pages):
        self.run, self.pages, self.read = run, list(pages), set()

    async def get(self, _resource, key):
        await asyncio.sleep(0)
        for number, chunks in enumerate(self.pages):
            if key[1] == names.log_page(self.run.id, number):
                self.read.add(number)
                return {"data": dict(chunks)}
        return None


def run_of(uid):
    spec = {"ansible": {"hosts": ["a"], "playbook": "[]"}}
    return AgentRun.model_validate({"metadata": {"namespace": "n", "name": "run", "uid": uid}, "spec": spec})


async def test_a_refresh_reads_only_from_the_last_page_on_and_two_at_once_agree():
    client = Pages(run := run_of("first"), {"0": "a" * TAIL}, {"1": "b"})
    outputs = Outputs(client)
    assert await outputs.end_of(run) == "a" * (TAIL - 1) + "b"
    client.read.clear()
    client.pages[1]["2"] = "c"
    client.pages += [{"3": "d"}, {"4": "e"}]
    assert await asyncio.gather(outputs.end_of(run), outputs.end_of(run)) == ["a" * (TAIL - 4) + "bcde"] * 2
    assert client.read == {1, 2, 3}


async def test_a_recreated_run_shows_nothing_of_it_and_only_the_last_few_are_kept():
    client = Pages(run := run_of("first"), {"0": "a"}, {"1": "b"})
    outputs = Outputs(client)
    await outputs.end_of(run)
    assert {await outputs.end_of(run_of(str(number))) for number in range(KEPT)} == {""}
    client.read.clear()
    assert (await outputs.end_of(run), client.read) == ("ab", {0, 1})
