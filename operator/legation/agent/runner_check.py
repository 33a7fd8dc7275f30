"""Finds out whether this machine can confine a runner, so that the first run in a window is not the one to."""

import logging
from time import monotonic

from legation.agent.execution import Engine
from legation.errors import Failure
from legation.protocol import work
from legation.protocol.policy import Policy

log = logging.getLogger(__name__)

RETRY_SECONDS = 15


class RunnerCheck:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._passed = False
        self._due = 0.0
        self.error = ""

    async def update(self, policy: Policy | None) -> None:
        """It has to pass once in an agent's life, and not at all while the policy allows no runs."""
        if policy is None or not {work.ANSIBLE, work.KUBERNETES} & set(policy.job_types):
            self.error = ""
        elif not self._passed and monotonic() >= self._due:
            try:
                await self._engine.check()
            except Failure as failure:
                log.error("No run is taken, since no runner can be confined: %s", failure)
                self.error, self._due = " ".join(str(failure).split())[:512], monotonic() + RETRY_SECONDS
            else:
                self.error, self._passed = "", True
