"""The hub's worker: carries out the one run that its Job was made for."""

import ctypes
import sys
from pathlib import Path

from legation.agent.execution import Limits, ProcessEngine
from legation.agent.gateway import GatewayClient
from legation.agent.jobs import Run
from legation.errors import Failure
from legation.protocol.settings import SETTINGS_FILE, WORKER_KEYS_FILE, Settings
from legation.protocol.signing import PrivateKeys
from legation.protocol.verdict import Verdict

_PR_SET_DUMPABLE = 4


async def run(config: Path, via: str) -> None:
    # The playbook runs as the same user, and this process holds the cloud's token and the claim that gets another.
    if sys.platform == "linux" and ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0):
        raise Failure("the worker cannot close its memory to the playbook; allow prctl in its seccomp profile")
    settings = Settings.model_validate_json((config / SETTINGS_FILE).read_bytes())
    keys = PrivateKeys.model_validate_json((config / WORKER_KEYS_FILE).read_bytes())
    # Its NetworkPolicy is its policy, and its loopback leads only to its own pod.
    limits = Limits(policy=None, verdict=Verdict(), allow_loopback=True)
    async with GatewayClient(settings, via=via) as gateway, ProcessEngine() as engine:
        await Run(settings.agent_id, gateway, lambda: keys).carry_out(engine, lambda: limits)
