"""The gateway's routes for a run's executor. Each may be repeated without harm, so none is noted against replays."""

from legation.api import times
from legation.api.base import Json
from legation.hub.dispatch import RunDispatch, Executor
from legation.gateway.ratelimit import ConcurrencyLimit, RateLimit
from legation.gateway.callers import Call, Callers
from legation.protocol import work
from legation.protocol.work import RunAction

_PART_COST = 4  # its answer is up to a megabyte


class RunRoutes:
    def __init__(self, callers: Callers, dispatch: RunDispatch) -> None:
        self._callers = callers
        self._dispatch = dispatch
        self._per_run = RateLimit(50, "a run may send {} requests a second")
        self._per_executor = RateLimit(100, "an agent may send {} requests a second for all its runs")
        self._at_once = ConcurrencyLimit(24, "an agent may have {} requests for its runs under way")

    async def answer(self, run_id: str, action: RunAction, token: str, svid: str, body: bytes) -> Json:
        expected, path = self._dispatch.executor_of(run_id), work.path(run_id, action)
        if isinstance(expected, str):
            record, keys, _ = await self._callers.recognise(Call(expected, path, token, svid, body))
            executor = Executor(expected, keys, record)
        else:
            self._callers.verify(Call(run_id, path, token, svid, body), [expected], times.now())
            executor = Executor(run_id, expected, None)
        cost = _PART_COST if action == "content" else 1
        self._per_run.take(run_id, cost)
        self._per_executor.take(executor.id, cost)
        with self._at_once.held_by(executor.id):
            if executor.host is not None:
                await self._callers.confirm(executor.id, executor.keys)
            return await self._dispatch.answer(run_id, action, executor, body)
