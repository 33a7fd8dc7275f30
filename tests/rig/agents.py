"""Many real host agents in one thread, each with its own folder, which can be switched off and on."""

import asyncio
import contextlib
import json
import threading
from datetime import timedelta

from legation.agent import host as host_agent
from legation.agent.execution import ProcessEngine
from legation.api import times
from legation.protocol import codes
from tests.rig.api import eventually

_POLICY = json.dumps({"jobTypes": [], "ranges": [], "ports": []})


class Agents:
    def __init__(self, world, folder):
        self._world, self._folder, self._running = world, folder, {}
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever)
        self._thread.start()

    def install(self, *names):
        """What `legation host enrol` and its script do."""
        api, given = self._world.api, {name: codes.new_code() for name in names}
        for name, code in given.items():
            uid = api.create("AgentHost", name, spec={})["metadata"]["uid"]
            api.annotate(
                "AgentHost", name, "enrol", codes.offer(codes.digest_of(code), times.now() + timedelta(minutes=15), uid)
            )
        for name, code in given.items():
            settings = eventually(lambda name=name: api.get("AgentHost", name)["status"]["enrolment"]["settings"])
            for folder in ("config", "state"):
                (self._folder / name / folder).mkdir(parents=True)
            for file, text in (("settings.json", json.dumps(settings)), ("code", code), ("policy.yaml", _POLICY)):
                (self._folder / name / "config" / file).write_text(text)

    def start(self, *names):
        for name in names:
            agent = host_agent.run(self._folder / name, engine=ProcessEngine(), allow_loopback=True)
            self._running[name] = asyncio.run_coroutine_threadsafe(agent, self._loop)

    def stop(self, *names):
        for name in names:
            agent = self._running.pop(name)
            assert agent.cancel(), f"{name} had crashed: {agent.exception()!r}"

    def close(self):
        async def wind_down():
            await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True)

        with contextlib.closing(self._loop):
            try:
                self.stop(*list(self._running))
                asyncio.run_coroutine_threadsafe(wind_down(), self._loop).result(30)
            finally:
                self._loop.call_soon_threadsafe(self._loop.stop)
                self._thread.join()
