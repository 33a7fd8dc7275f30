"""The gateway's routes for a run's executor. Each may be repeated without harm, so none is noted against replays."""

from dataclasses import replace
from functools import partial
from typing import get_args

from legation.api.base import Json
from legation.gateway.callers import Callers
from legation.gateway.ratelimit import ConcurrencyLimit, RateLimit
from legation.hub.dispatch import Executor
from legation.hub.feature import Call, Route
from legation.protocol import signing, work
from legation.protocol.messages import PublicKeys
from legation.protocol.work import RunAction
from legation.runs.dispatcher import RunDispatcher

_PART_COST = 4  # its answer is up to a megabyte


class RunRoutes:
    def __init__(self, callers: Callers, dispatcher: RunDispatcher) -> None:
        self._callers = callers
        self._dispatcher = dispatcher
        self._per_run = RateLimit(50, "a run may send {} requests a second")
        self._per_executor = RateLimit(100, "an agent may send {} requests a second for all its runs")
        self._at_once = ConcurrencyLimit(24, "an agent may have {} requests for its runs under way")

    def routes(self) -> list[Route]:
        actions: tuple[RunAction, ...] = get_args(RunAction)
        return [Route(work.path("{id}", action), partial(self._answer, action), work.MAX_BODY) for action in actions]

    async def _answer(self, action: RunAction, call: Call) -> Json:
        expected = self._dispatcher.executor_of(run_id := call.id) or await self._look_up(call)
        if isinstance(expected, str):
            record, keys, _ = await self._callers.recognise(replace(call, id=expected))
            executor = Executor(expected, keys, record)
        else:
            self._callers.verify(call, [expected])
            executor = Executor(run_id, expected, None)
        cost = _PART_COST if action == "content" else 1
        self._per_run.take(run_id, cost)
        self._per_executor.take(executor.id, cost)
        with self._at_once.held_by(executor.id):
            if executor.host is not None:
                await self._callers.confirm(executor.id, executor.keys)
            return await self._dispatcher.answer(run_id, action, executor, call.body)

    async def _look_up(self, call: Call) -> str | PublicKeys:
        """An executor stops its work when told that its run is gone, so a cache that may be behind must not say so.

        Only an enrolled agent may cost a call to the API server. Others are refused, and an executor retries that.
        """
        agent_id = signing.claimed_issuer(call.token)
        await self._callers.recognise(replace(call, id=agent_id))
        self._per_executor.take(agent_id)
        with self._at_once.held_by(agent_id):
            return await self._dispatcher.look_up(call.id)
